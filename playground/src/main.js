// Connects the editor, the fields and the buttons to the backend.

import { createElement, getElement } from "../../cnncalc/render/page/dom.js";
import { Backend } from "./backend.js";
import { Editor } from "./editor.js";
import { decodeFragment, encodeFragment } from "./links.js";
import {
  downloadPng,
  downloadSvg,
  downloadText,
  showDiagnostics,
  showFigure,
  showSteps,
  showTable,
} from "./results.js";

const FIELD_NAMES = ["inputs", "model", "variables"];
// The table updates at once. The figure and the steps wait for a pause, so that they do not delay the next table.
const PAUSE_MILLISECONDS = 150;
const MIN_FIGURE_WIDTH = 320;
const MAX_FILE_BYTES = 16 * 2 ** 20;

const backend = new Backend(setStatus);
const { examples } = await (await fetch("manifest.json")).json();
const editor = new Editor(getElement("editor"), requestUpdate);
let mayRunCode = true;
let editCount = 0;
let isUpdating = false;
let interruptPause = () => {};

function setStatus(message) {
  getElement("status").textContent = message;
}

function showError(message) {
  showDiagnostics([{ severity: "error", message }]);
}

function getDocument() {
  return { text: editor.getText(), ...Object.fromEntries(FIELD_NAMES.map((name) => [name, getElement(name).value])) };
}

function setDocument({ text, ...fields }, isTrusted) {
  mayRunCode = isTrusted;
  for (const name of FIELD_NAMES) getElement(name).value = fields[name] ?? "";
  editor.setText(text);
}

async function updateFigure() {
  const width = Math.max(getElement("figure").clientWidth, MIN_FIGURE_WIDTH);
  showFigure(await backend.call("draw", { width, style: getElement("style").value }));
}

/** Show the results of the current text. Stops early once a later edit has made them obsolete. */
async function updateResults() {
  const startCount = editCount;
  const isCurrent = () => editCount === startCount;
  const reply = await backend.call("analyze", {
    ...getDocument(),
    depth: getElement("depth").value,
    may_run_code: mayRunCode,
  });
  setStatus("");
  if (reply.table) showTable(reply.table);
  if (!isCurrent()) return;
  getElement("results").classList.toggle("outdated", !reply.table);
  getElement("blocked").hidden = !reply.isBlocked;
  editor.setLanguage(reply.language);
  editor.markDiagnostics(reply.diagnostics);
  showDiagnostics(reply.diagnostics, (range) => editor.selectRange(range));
  if (!reply.table) return;
  await waitForPause();
  if (isCurrent()) await updateFigure();
  if (isCurrent()) showSteps(await backend.call("explain"));
}

function waitForPause() {
  return new Promise((resolve) => {
    interruptPause = resolve;
    setTimeout(resolve, PAUSE_MILLISECONDS);
  });
}

/** Edits that arrive during an update are combined into one further update. */
async function requestUpdate() {
  editCount++;
  // Choosing an example again must restore it after an edit.
  if (editor.getText() !== examples[getElement("examples").value]) getElement("examples").value = "";
  interruptPause();
  if (isUpdating) return;
  isUpdating = true;
  getElement("results").ariaBusy = "true";
  // The editor cannot be changed from within its own change listener.
  await Promise.resolve();
  for (let shownCount = 0; shownCount !== editCount;) {
    shownCount = editCount;
    try {
      await updateResults();
    } catch (error) {
      setStatus("");
      getElement("results").classList.add("outdated");
      showError(error.message);
    }
  }
  isUpdating = false;
  getElement("results").ariaBusy = "false";
}

async function openFile(file) {
  if (file.size > MAX_FILE_BYTES) throw new Error(`${file.name} is larger than ${MAX_FILE_BYTES / 2 ** 20} MiB`);
  const content = await file.text();
  if (content.includes("\0")) throw new Error(`${file.name} is not text; read a model file with the cnncalc command`);
  const { text, message } = await backend.call("read_file", { name: file.name, text: content });
  if (message) throw new Error(message);
  setDocument({ text }, true);
}

/** Open the document in the URL's fragment, and return whether there is one. */
async function openLink() {
  try {
    const linked = await decodeFragment(location.hash);
    if (linked) setDocument(linked, false);
    return Boolean(linked);
  } catch {
    setStatus("");
    showError("the link is truncated or too long, so its text cannot be read");
    return true;
  }
}

async function copyLink() {
  history.replaceState(null, "", await encodeFragment(getDocument()));
  try {
    await navigator.clipboard.writeText(location.href);
    setStatus("Link copied.");
  } catch {
    setStatus("The link is in the address bar.");
  }
}

async function downloadTable({ format, suffix }) {
  const { text, message } = await backend.call("export", { format });
  if (message) setStatus(message);
  else downloadText(text, `network.${suffix}`);
}

function addListener(target, type, listener) {
  target.addEventListener(type, async (event) => {
    try {
      await listener(event);
    } catch (error) {
      showError(error.message);
    }
  });
}

function addListeners() {
  for (const name of [...FIELD_NAMES, "depth", "style"]) addListener(getElement(name), "input", requestUpdate);
  addListener(getElement("examples"), "change", ({ target }) => {
    if (target.value) setDocument({ text: examples[target.value] }, true);
  });
  addListener(getElement("run"), "click", () => {
    mayRunCode = true;
    return requestUpdate();
  });
  addListener(getElement("open"), "click", () => getElement("file").click());
  addListener(getElement("file"), "change", async ({ target }) => {
    const [file] = target.files;
    target.value = "";
    if (file) await openFile(file);
  });
  addListener(document, "dragover", (event) => event.preventDefault());
  addListener(document, "drop", async (event) => {
    const [file] = event.dataTransfer.files;
    if (!file) return;
    event.preventDefault();
    await openFile(file);
  });
  addListener(window, "hashchange", openLink);
  addListener(getElement("share"), "click", copyLink);
  addListener(getElement("download-svg"), "click", downloadSvg);
  addListener(getElement("download-png"), "click", downloadPng);
  for (const button of document.querySelectorAll("[data-format]")) {
    addListener(button, "click", () => downloadTable(button.dataset));
  }
}

getElement("examples").append(...Object.keys(examples).map((name) => createElement("option", {}, name)));
addListeners();
if (!(await openLink())) setDocument({ text: Object.values(examples)[0] }, true);
