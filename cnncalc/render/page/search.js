// Searches names, labels and shapes. Cancelling returns to the item that was selected before.

import { items } from "./data.js";
import { getElement } from "./dom.js";
import { highlightItems } from "./layer-list.js";
import { tree } from "./tree.js";

const normalizeText = (text) => text.toLowerCase().replaceAll("×", "x");
const searchTexts = items.map(({ name, label, output = "" }) => normalizeText(`${name}\n${label}\n${output}`));
const searchField = getElement("search");
let matches = [];
let originalItem;

function showMatchCount() {
  const position = matches.indexOf(tree.selected);
  const count = matches.length.toLocaleString("en");
  getElement("match-count").textContent = position < 0 ? `${count} found` : `${position + 1} of ${count}`;
}

function updateMatches() {
  const query = normalizeText(searchField.value.trim());
  originalItem = query ? (originalItem ?? tree.selected) : undefined;
  matches = [...items.keys()].filter((index) => query && searchTexts[index].includes(query));
  getElement("matches").hidden = !query;
  highlightItems(matches);
  if (matches.length && matches[0] !== tree.selected) tree.select(matches[0]);
  showMatchCount();
}

function selectNextMatch() {
  if (matches.length) tree.select(matches.find((index) => index > tree.selected) ?? matches[0]);
}

function selectPreviousMatch() {
  if (matches.length) tree.select(matches.findLast((index) => index < tree.selected) ?? matches.at(-1));
}

function cancelSearch() {
  const index = originalItem ?? tree.selected;
  searchField.value = "";
  updateMatches();
  tree.select(index);
  getElement("layers").focus();
}

function handleSearchKey(event) {
  if (event.key === "Escape") cancelSearch();
  else if (event.key === "Enter" && event.shiftKey) selectPreviousMatch();
  else if (event.key === "Enter") selectNextMatch();
}

export function initializeSearch() {
  tree.addEventListener("select", showMatchCount);
  searchField.addEventListener("input", updateMatches);
  searchField.addEventListener("keydown", handleSearchKey);
  getElement("next-match").addEventListener("click", selectNextMatch);
  getElement("previous-match").addEventListener("click", selectPreviousMatch);
  getElement("cancel-search").addEventListener("click", cancelSearch);
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === searchField) return;
    event.preventDefault();
    searchField.select();
  });
}
