// Shows the backend's replies. They are treated as text, never as markup, because the user's code can forge them.

import {
  createDefinitionList,
  createDiagnosticCard,
  createElement,
  getElement,
} from "../../cnncalc/render/page/dom.js";

const PNG_SCALE = 3;
const ALIGNMENT_CLASSES = { l: "text", r: "number" };

export function showTable({ title, columns, align, isOptional, rows, notes }) {
  const createCells = (tag, texts) =>
    texts.map((text, index) =>
      createElement(tag, { class: ALIGNMENT_CLASSES[align[index]], "data-optional": isOptional[index] }, text),
    );
  const createRow = ({ cells, indent, role, name }) => {
    const row = createElement("tr", { class: role, "data-name": name }, createCells("td", cells));
    row.style.setProperty("--indent", indent);
    return row;
  };
  const head = createElement("thead", {}, createElement("tr", {}, createCells("th", columns)));
  getElement("table-title").textContent = title;
  getElement("table").replaceChildren(
    createElement("table", {}, head, createElement("tbody", {}, rows.map(createRow))),
  );
  getElement("notes").replaceChildren(...notes.map((note) => createElement("p", {}, note)));
}

/** `onSelect` receives the source range of a diagnostic whose line number is clicked. */
export function showDiagnostics(diagnostics, onSelect) {
  const cards = diagnostics.map(({ range, severity, message, notes = [], help }) => {
    const button =
      range && createElement("button", { type: "button", onclick: () => onSelect(range) }, `Line ${range.line}`);
    return createDiagnosticCard({ severity, message, notes, help: help?.split("\n") ?? [] }, button);
  });
  getElement("diagnostics").replaceChildren(...cards);
}

export function showSteps({ layers = [], message }) {
  const sections = layers.flatMap(({ name, steps }) => [
    createElement("h3", {}, name),
    createDefinitionList("steps", steps),
  ]);
  getElement("steps").replaceChildren(message ?? "", ...sections);
}

const getFigureImage = () => getElement("figure").querySelector("img");

export function showFigure({ svg, message }) {
  if (!svg) {
    getElement("figure").replaceChildren(message);
    return;
  }
  // As an image, an SVG runs no script.
  const source = `data:image/svg+xml,${encodeURIComponent(svg)}`;
  const image = getFigureImage() ?? createElement("img", { alt: "The network's layers and their output shapes" });
  image.src = source;
  getElement("figure").replaceChildren(image);
}

export function downloadUrl(url, fileName) {
  createElement("a", { href: url, download: fileName }).click();
}

export function downloadText(text, fileName) {
  const url = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  downloadUrl(url, fileName);
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

export function downloadSvg() {
  const image = getFigureImage();
  if (image) downloadUrl(image.src, "network.svg");
}

export async function downloadPng() {
  const image = getFigureImage();
  if (!image) return;
  await image.decode();
  const [width, height] = [PNG_SCALE * image.naturalWidth, PNG_SCALE * image.naturalHeight];
  const canvas = createElement("canvas", { width, height });
  canvas.getContext("2d").drawImage(image, 0, 0, width, height);
  downloadUrl(canvas.toDataURL(), "network.png");
}
