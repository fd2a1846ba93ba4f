// Fills the header and starts the other parts. document.py inlines the imported modules into one scope.

import { initializeBars } from "./bars.js";
import { data, items } from "./data.js";
import { createDiagnosticCard, createElement, getElement, setChildren } from "./dom.js";
import { initializeLayerList } from "./layer-list.js";
import { createItemLink, findLinkedItem } from "./links.js";
import { showPanel } from "./panel.js";
import { initializeSearch } from "./search.js";
import { tree } from "./tree.js";

function createPrediction([label, probability]) {
  const element = createElement("li", {}, `${label} `, createElement("strong", {}, probability));
  element.style.setProperty("--probability", probability.replace("<", ""));
  return element;
}

/** A layer's diagnostic is shown in full in its panel, so the header has only its message and a link. */
function createHeaderDiagnostic(diagnostic) {
  const { severity, message, item } = diagnostic;
  if (item === null) return createDiagnosticCard(diagnostic);
  return createDiagnosticCard({ severity, message }, createItemLink(item, "Show the layer"));
}

function findInitialItem() {
  const firstError = data.diagnostics.find(({ severity, item }) => severity === "error" && item !== null);
  return (
    findLinkedItem() ??
    firstError?.item ??
    Math.max(
      items.findIndex((item) => item.window),
      0,
    )
  );
}

getElement("summary").textContent = data.summary;
getElement("notes").append(...data.notes.map((note) => createElement("p", {}, note)));
getElement("notes").hidden = !data.notes.length;
getElement("costs").open = matchMedia("(min-width: 821px) and (min-height: 600px)").matches;
setChildren(getElement("predictions"), data.predictions.map(createPrediction));
setChildren(getElement("diagnostics"), data.diagnostics.map(createHeaderDiagnostic));

if (items.length) {
  initializeLayerList();
  initializeBars();
  initializeSearch();
  tree.addEventListener("select", showPanel);
  addEventListener("popstate", () => tree.select(findInitialItem()));
  tree.updateLayout();
  tree.select(findInitialItem());
}
