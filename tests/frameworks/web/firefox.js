// Opens a page and the playground in Firefox, and prints what they show as JSON. Playwright needs its own build of
// Firefox, so this uses Puppeteer. Arguments: the Firefox executable, the page's URL and the playground's URL.

/* global process */
import { launch } from "puppeteer-core";

const [executablePath, pageUrl, playgroundUrl] = process.argv.slice(2);
const browser = await launch({ browser: "firefox", executablePath });
const errors = [];

async function openPage(url, readySelector) {
  const page = await browser.newPage();
  page.setDefaultTimeout(180_000);
  page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
  page.on("pageerror", (error) => errors.push(String(error)));
  await page.goto(url);
  await page.waitForSelector(readySelector);
  return page;
}

const readTexts = (page, selector) =>
  page.$$eval(selector, (elements) => elements.map((element) => element.textContent));

try {
  const page = await openPage(pageUrl, "#panel h2");
  const layers = {};
  await page.focus("#layers");
  await page.keyboard.press("Home");
  for (let count = (await readTexts(page, ".row")).length - 1; count > 0; count--) {
    await page.keyboard.press("ArrowDown");
    const [name] = await readTexts(page, "#panel h2");
    const [terms, texts] = [await readTexts(page, ".facts dt"), await readTexts(page, ".facts dd")];
    const [arithmetic] = await readTexts(page, ".arithmetic");
    layers[name] = { ...Object.fromEntries(terms.map((term, index) => [term, texts[index]])), arithmetic };
  }
  const playground = await openPage(playgroundUrl, "#results[aria-busy=false]");
  const totals = [await readTexts(playground, "#table .total td")];
  await playground.select("#examples", "pytorch_resnet18.py");
  await playground.waitForSelector("#results[aria-busy=false]");
  totals.push(await readTexts(playground, "#table .total td"));
  console.log(JSON.stringify({ layers, totals, errors }));
} finally {
  await browser.close();
}
