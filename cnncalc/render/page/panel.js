// The panel of the selected layer or block.

import { data, items } from "./data.js";
import { createDefinitionList, createDiagnosticCard, createElement, getElement, setChildren } from "./dom.js";
import { Inspector } from "./inspector.js";
import { createItemLink } from "./links.js";
import { isBlock, listDiagnostics, tree } from "./tree.js";

const MAX_LINKS = 40;
let inspector;

/** Return the layers outside an item that read it, or that read a layer inside it. */
function listConsumers(index) {
  const last = items[index].last ?? index;
  const readsItem = (other) => items[other].sources.some((source) => source >= index && source <= last);
  return [...items.keys()].filter((other) => other > last && !isBlock(other) && readsItem(other));
}

function createLinkLine(id, label, indices) {
  if (!indices.length) return null;
  const links = indices.slice(0, MAX_LINKS).flatMap((index) => [" ", createItemLink(index)]);
  const remainder = indices.length > MAX_LINKS && ` and ${indices.length - MAX_LINKS} more`;
  return createElement("p", { id, class: "links quiet" }, label, links, remainder);
}

export function showPanel() {
  const index = tree.selected;
  const item = items[index];
  const lastLayer = items[item.last ?? index];
  const derivation = data.derivations[item.derivation] ?? [];
  const diagnostics = listDiagnostics(index);
  const isUnknown = !item.facts && !diagnostics.length;
  inspector?.setPlaying(false);
  inspector = undefined;
  if (data.tensors[lastLayer.node]?.shape) {
    if (isBlock(index)) inspector = new Inspector({ ...lastLayer, window: null }, `Output of ${lastLayer.name}`);
    else inspector = new Inspector(item, "Output");
  }
  setChildren(
    getElement("panel"),
    createElement(
      "div",
      { class: "title" },
      createElement("h2", {}, item.name),
      createElement("p", { class: "quiet" }, item.description),
    ),
    createElement(
      "div",
      { class: "title" },
      createLinkLine("sources", "Reads", item.sources),
      createLinkLine("consumers", "Read by", listConsumers(index)),
    ),
    diagnostics.map((diagnostic) => createDiagnosticCard(diagnostic)),
    isUnknown && createElement("p", {}, "Its shape is unknown until the earlier error is fixed."),
    createElement(
      "div",
      { class: "columns" },
      createDefinitionList("facts", item.facts ?? []),
      createDefinitionList("steps", derivation),
    ),
    inspector?.element,
    lastLayer.largest && [
      createElement("h3", {}, "Largest values"),
      createDefinitionList("largest", lastLayer.largest),
    ],
  );
}
