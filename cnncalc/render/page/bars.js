// Bar charts of each visible row's cost. With many rows, a bar stands for a bin of them and shows the bin's largest.

import { items } from "./data.js";
import { createElement, createSvgElement, getElement, setChildren } from "./dom.js";
import { range } from "./format.js";
import { createItemLink } from "./links.js";
import { isExpanded, tree } from "./tree.js";

const COST_TITLES = ["Parameters", "MACs", "Live activations"];
const MAX_BINS = 60;
const MIN_BAR_PERCENT = 2;

class BarChart {
  #costIndex;
  #bins;
  #picture;

  constructor(costIndex, indices) {
    this.#costIndex = costIndex;
    const binSize = Math.ceil(indices.length / MAX_BINS);
    this.#bins = range(Math.ceil(indices.length / binSize)).map((bin) => {
      const members = indices.slice(bin * binSize, (bin + 1) * binSize);
      return { members, largest: this.#findLargest(members) };
    });
    const largest = this.#findLargest(indices);
    if (!this.#getAmount(largest)) return;
    const title = COST_TITLES[costIndex];
    const attributes = {
      viewBox: `0 0 ${this.#bins.length} 100`,
      preserveAspectRatio: "none",
      tabindex: 0,
      role: "slider",
      "aria-label": `${title} by layer`,
      "aria-valuemin": 0,
      "aria-valuemax": this.#bins.length - 1,
      onkeydown: (event) => this.#handleKey(event, largest),
    };
    const bars = this.#bins.map((bin, position) => this.#createBar(bin, position, this.#getAmount(largest)));
    this.#picture = createSvgElement("svg", attributes, bars);
    const caption = [`${title}: up to ${items[largest].costs[costIndex][1]}, in `, createItemLink(largest)];
    this.element = createElement("figure", {}, createElement("figcaption", {}, caption), this.#picture);
  }

  #getAmount(index) {
    return items[index].costs[this.#costIndex][0];
  }

  #findLargest(indices) {
    return indices.reduce((best, index) => (this.#getAmount(index) > this.#getAmount(best) ? index : best));
  }

  #describeBin({ members, largest }) {
    const text = `${items[largest].name}: ${items[largest].costs[this.#costIndex][1]}`;
    return members.length > 1 ? `${text}, the largest of ${members.length} rows` : text;
  }

  #createBar(bin, position, maxAmount) {
    const amount = this.#getAmount(bin.largest);
    const height = amount && Math.max((100 * amount) / maxAmount, MIN_BAR_PERCENT);
    return createSvgElement(
      "g",
      { onclick: () => tree.select(bin.largest) },
      createSvgElement("title", {}, this.#describeBin(bin)),
      createSvgElement("rect", { class: "bin", x: position, width: 1, height: 100 }),
      createSvgElement("rect", { class: "bar", x: position + 0.1, y: 100 - height, width: 0.8, height }),
    );
  }

  /** Arrow keys move between the bars that have a height, and Enter goes to the tallest. */
  #handleKey(event, largest) {
    const targets = this.#bins.map((bin) => bin.largest).filter((index) => this.#getAmount(index));
    const next = targets.find((index) => index > tree.selected);
    const previous = targets.findLast((index) => index < tree.selected);
    const choices = { ArrowRight: next, ArrowLeft: previous, Home: targets[0], End: targets.at(-1), Enter: largest };
    if (!(event.key in choices) || event.altKey) return;
    event.preventDefault();
    tree.select(choices[event.key] ?? tree.selected);
  }

  markSelection() {
    this.#bins.forEach((bin, position) => {
      const isSelected = bin.members.includes(tree.selected);
      this.#picture.children[position].classList.toggle("selected", isSelected);
      if (!isSelected) return;
      this.#picture.setAttribute("aria-valuenow", position);
      this.#picture.setAttribute("aria-valuetext", this.#describeBin(bin));
    });
  }
}

export function initializeBars() {
  let charts = [];
  tree.addEventListener("layout", () => {
    const indices = tree.visible.filter((index) => !isExpanded(index) && items[index].costs);
    charts = indices.length ? COST_TITLES.map((_, costIndex) => new BarChart(costIndex, indices)) : [];
    charts = charts.filter((chart) => chart.element);
    setChildren(
      getElement("bars"),
      charts.map((chart) => chart.element),
    );
    getElement("costs").hidden = !charts.length;
  });
  tree.addEventListener("select", () => charts.forEach((chart) => chart.markSelection()));
}
