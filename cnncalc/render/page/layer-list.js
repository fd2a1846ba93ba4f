// The list of layers and its edges. Only the rows in and near the viewport exist in the DOM.

import { items } from "./data.js";
import { createElement, createSvgElement, getElement, setChildren } from "./dom.js";
import { clamp } from "./format.js";
import { isBlock, isExpanded, listAncestors, listDiagnostics, tree } from "./tree.js";

const ROW_HEIGHT = 28;
const EXTRA_ROWS = 20;
const INDENT_WIDTH = 10;
const MAX_INDENT = 8;
const SPINE_X = 54;
const LANE_WIDTH = 7;
const LANE_COUNT = 6;

const listElement = getElement("layers");
const getRowCenter = (row) => (row + 0.5) * ROW_HEIGHT;
let edges = [];
let highlightedItems = new Set();

function getFamily(index) {
  if (!isBlock(index)) return items[index].family;
  return listDiagnostics(index).some(({ severity }) => severity === "error") ? "failed" : "block";
}

function createRow(index) {
  const item = items[index];
  const depth = listAncestors(index).length;
  const toggle = createElement("span", { class: "toggle" });
  toggle.style.marginLeft = `${Math.min(depth, MAX_INDENT) * INDENT_WIDTH}px`;
  if (isBlock(index)) toggle.textContent = item.isExpanded ? "▾" : "▸";
  function handleClick(event) {
    if (isBlock(index) && (event.target === toggle || index === tree.selected)) tree.toggle(index);
    else tree.select(index);
  }
  const attributes = {
    id: `item-${index}`,
    class: `row ${getFamily(index)}`,
    role: "treeitem",
    title: item.name,
    "aria-level": depth + 1,
    "aria-expanded": item.isExpanded,
    "aria-selected": index === tree.selected,
    onclick: handleClick,
  };
  const row = createElement("div", attributes, toggle, createElement("span", { class: "label" }, item.label));
  row.classList.toggle("match", highlightedItems.has(index));
  if (isExpanded(index)) return row;
  if (listDiagnostics(index).some(({ severity }) => severity === "warning")) {
    row.append(createElement("span", { class: "badge warning" }, "warning"));
  }
  if (item.frozen) row.append(createElement("span", { class: "badge" }, item.frozen));
  row.append(createElement("span", { class: "quiet" }, item.family === "failed" ? "fails" : item.output));
  return row;
}

/** Return the edges between rows. One that skips rows has a lane; shorter ones take the inner lanes, so that they nest. */
function computeEdges() {
  const pairs = new Map();
  items.forEach((item, index) => {
    for (const source of isBlock(index) ? [] : item.sources) {
      const [from, to] = [tree.rowIndices[source], tree.rowIndices[index]];
      if (from !== to) pairs.set(`${from} ${to}`, { from, to });
    }
  });
  const occupancy = Array.from({ length: LANE_COUNT }, () => new Uint8Array(tree.visible.length));
  const byLength = [...pairs.values()].sort((a, b) => a.to - a.from - (b.to - b.from));
  return byLength.map(({ from, to }) => {
    let nextRow = from + 1;
    while (isExpanded(tree.visible[nextRow])) nextRow++;
    if (nextRow === to) return { from, to };
    const freeLane = occupancy.findIndex((rows) => !rows.subarray(from, to).includes(1));
    const lane = freeLane < 0 ? LANE_COUNT - 1 : freeLane;
    occupancy[lane].fill(1, from, to);
    return { from, to, lane };
  });
}

function createEdge({ from, to, lane }) {
  const [startY, endY] = [getRowCenter(from), getRowCenter(to)];
  const path = createSvgElement("path", { d: `M${SPINE_X} ${startY}V${endY - 6}m-3 -4l3 4l3 -4` });
  if (lane !== undefined) {
    const x = SPINE_X - 14 - LANE_WIDTH * lane;
    path.setAttribute(
      "d",
      `M${SPINE_X} ${startY}H${x + 4}q-4 0 -4 4V${endY - 4}q0 4 4 4H${SPINE_X - 6}m-4 -3l4 3l-4 3`,
    );
    path.classList.add("skip");
  }
  path.classList.toggle("selected", [from, to].includes(tree.rowIndices[tree.selected]));
  return path;
}

function createMarker(index) {
  const y = getRowCenter(tree.rowIndices[index]);
  if (!isBlock(index)) return createSvgElement("circle", { class: getFamily(index), cx: SPINE_X, cy: y, r: 5.5 });
  const square = { class: getFamily(index), x: SPINE_X - 6, y: y - 6, width: 12, height: 12 };
  return !isExpanded(index) && createSvgElement("rect", square);
}

function renderRows() {
  const start = Math.max(Math.floor(listElement.scrollTop / ROW_HEIGHT) - EXTRA_ROWS, 0);
  const stop = start + Math.ceil(listElement.clientHeight / ROW_HEIGHT) + 2 * EXTRA_ROWS;
  const indices = tree.visible.slice(start, stop);
  getElement("rows").style.paddingTop = `${start * ROW_HEIGHT}px`;
  setChildren(getElement("rows"), indices.map(createRow));
  const nearbyEdges = edges.filter(({ from, to }) => from < stop && to >= start);
  setChildren(getElement("edges"), nearbyEdges.map(createEdge), indices.map(createMarker));
}

function updateHeight() {
  edges = computeEdges();
  const height = tree.visible.length * ROW_HEIGHT;
  getElement("rows").style.height = `${height}px`;
  getElement("edges").setAttribute("height", height);
}

function revealSelection() {
  const top = tree.rowIndices[tree.selected] * ROW_HEIGHT;
  const margin = clamp((listElement.clientHeight - ROW_HEIGHT) / 2, 0, 2 * ROW_HEIGHT);
  const minScroll = top + ROW_HEIGHT + margin - listElement.clientHeight;
  listElement.scrollTop = clamp(listElement.scrollTop, minScroll, top - margin);
  listElement.setAttribute("aria-activedescendant", `item-${tree.selected}`);
  renderRows();
}

function handleListKey(event) {
  const { selected, visible } = tree;
  const row = tree.rowIndices[selected];
  const pageRows = Math.floor(listElement.clientHeight / ROW_HEIGHT);
  const targetRows = { ArrowDown: row + 1, ArrowUp: row - 1, PageDown: row + pageRows, PageUp: row - pageRows };
  const targetRow = { ...targetRows, Home: 0, End: Infinity }[event.key];
  const toggleKeys = ["Enter", " ", isExpanded(selected) ? "ArrowLeft" : "ArrowRight"];
  if (event.altKey || event.metaKey) return;
  if (targetRow !== undefined) tree.select(visible[clamp(targetRow, 0, visible.length - 1)]);
  else if (isBlock(selected) && toggleKeys.includes(event.key)) tree.toggle(selected);
  else if (event.key === "ArrowLeft") tree.select(items[selected].parent ?? selected);
  else if (event.key === "ArrowRight" && isBlock(selected)) tree.select(selected + 1);
  else return;
  event.preventDefault();
}

export function highlightItems(indices) {
  highlightedItems = new Set(indices);
  renderRows();
}

export function initializeLayerList() {
  tree.addEventListener("layout", updateHeight);
  tree.addEventListener("select", revealSelection);
  listElement.addEventListener("scroll", renderRows);
  listElement.addEventListener("keydown", handleListKey);
  new ResizeObserver(revealSelection).observe(listElement);
  getElement("expand").addEventListener("click", () => tree.setAllExpanded(true));
  getElement("collapse").addEventListener("click", () => tree.setAllExpanded(false));
}
