// The window of one output element on the layer's input, and its arithmetic. The result itself is the executor's.

import { Board } from "./board.js";
import { data, readFloats, readIntegers } from "./data.js";
import { createButton, createElement } from "./dom.js";
import { FeatureMaps } from "./feature-maps.js";
import { flattenIndex, formatList, formatNumber, formatRanges, getAxisNames, range } from "./format.js";

const MAX_TABLE_COLUMNS = 16;
const MAX_WRITTEN_TERMS = 49;

const formatFactor = (value) => (value < 0 ? `(${formatNumber(value)})` : formatNumber(value));
const sumValues = (values) => values.reduce((sum, value) => sum + value, 0);

/** Return `texts`, or the first of them and a count if they are many. */
function abbreviateTerms(texts) {
  if (texts.length <= MAX_WRITTEN_TERMS) return texts;
  return [...texts.slice(0, 8), `… ${texts.length - 8} more`];
}

/** Return ranges of {start, count, step} for a list of indices: one if they are evenly spaced. */
function toRanges(indices) {
  const sorted = [...new Set(indices)].sort((a, b) => a - b);
  const step = sorted[1] - sorted[0] || 1;
  if (sorted.length && sorted.every((index, position) => index === sorted[0] + position * step)) {
    return [{ start: sorted[0], count: sorted.length, step }];
  }
  return sorted.map((start) => ({ start, count: 1, step: 1 }));
}

export class WindowView {
  #window;
  #node;
  #board;
  #inputMaps;
  #outputMaps;

  constructor(window, node, outputMaps) {
    this.#window = window;
    this.#node = node;
    this.#inputMaps = new FeatureMaps(window.source);
    this.#outputMaps = outputMaps;
    const axes = window.axes.slice(1);
    this.#board = new Board(
      "window",
      axes.map(({ size }) => size),
      axes.map(({ padding }) => padding),
    );
    this.board = this.#board.element;
    /** The output channels whose arithmetic the page has. */
    this.steppedChannels = Object.keys(window.steps?.filters ?? {}).map(Number);
  }

  /** Return, for each axis, the input index that each tap reads: -1 where it reads padding or nothing. */
  #getTaps(position) {
    return this.#window.axes.map(({ taps, kernel }, axis) => [
      ...readIntegers(taps).subarray(position[axis] * kernel, (position[axis] + 1) * kernel),
    ]);
  }

  /** Return, for each axis, the positions that the window covers. Those in the padding are out of range. */
  #getCoveredRanges(position) {
    if (this.#window.isTransposed)
      return this.#getTaps(position).map((taps) => toRanges(taps.filter((tap) => tap >= 0)));
    return this.#window.axes.map(({ kernel, stride, dilation, padding }, axis) => [
      { start: position[axis] * stride - padding[0], count: kernel, step: dilation },
    ]);
  }

  /** Draw the window of `element`, and return its description. */
  show([outputChannel, ...position]) {
    const { rank } = data.tensors[this.#node];
    const covered = this.#getCoveredRanges(position);
    const isEmpty = covered.some((ranges) => !ranges.length);
    const channel = this.#window.steps?.filters[outputChannel]?.channels[0];
    const slices = this.#getTaps(position)[0].filter((tap) => tap >= 0);
    const slice = slices[slices.length >> 1] ?? 0;
    const details = ["Window on this layer's input"];
    if (channel !== undefined) details.push(`channel ${channel}`);
    if (rank === 3) details.push(`slice ${slice}`);
    this.#board.draw({
      caption: details.join(", "),
      image: this.#inputMaps.getImage([channel], slice),
      marks: isEmpty ? [] : [covered.slice(1)],
      getValue: (row, column) => this.#inputMaps.getValue([channel, slice, row, column]),
    });
    if (isEmpty) return "No input element contributes to this position.";
    const names = getAxisNames(rank).slice(1);
    const text = formatList(names.flatMap((name, axis) => (name ? [formatRanges(name, covered[axis])] : [])));
    if (!this.#window.isTransposed) return `The window covers ${text}.`;
    return `Each input element adds a scaled kernel to the output. This position receives those of ${text}.`;
  }

  /** Return one table for each slice of the kernel. A long 1-D kernel is wrapped. */
  #createKernelTables(cells) {
    const [, rows, columns] = this.#window.axes.map(({ kernel }) => kernel);
    const columnCount = rows === 1 ? Math.min(columns, MAX_TABLE_COLUMNS) : columns;
    const splitArray = (array, size) =>
      range(Math.ceil(array.length / size)).map((i) => array.slice(i * size, (i + 1) * size));
    const createCell = ({ text, isPadding }) => createElement("td", { class: isPadding ? "padding" : undefined }, text);
    const createTable = (slice) =>
      createElement(
        "table",
        {},
        splitArray(slice, columnCount).map((row) => createElement("tr", {}, row.map(createCell))),
      );
    return createElement("div", { class: "kernel" }, splitArray(cells, rows * columns).map(createTable));
  }

  /** Return the values under the window in one input channel, in row-major order. Padding is undefined. */
  #readWindow(channel, position) {
    const [slices, rows, columns] = this.#getTaps(position);
    const readTap = (tap) => (tap.includes(-1) ? undefined : this.#inputMaps.getValue([channel, ...tap]));
    return slices.flatMap((slice) => rows.flatMap((row) => columns.map((column) => readTap([slice, row, column]))));
  }

  /** Return the line of one input channel, its values and its subtotal: window × kernel = products, and their sum. */
  #createTerm(filter, term, position) {
    const values = this.#readWindow(filter.channels[term], position);
    const isSum = this.#window.steps.operation === "sum";
    const paddingText = isSum && !this.#window.isTransposed ? "0" : "·";
    const toCell = (value) =>
      value === undefined ? { text: paddingText, isPadding: true } : { text: formatNumber(value) };
    const parts = [createElement("span", { class: "quiet" }, `channel ${filter.channels[term]}`)];
    parts.push(this.#createKernelTables(values.map(toCell)));
    let products = values.map((value) => value ?? 0);
    if ("kernels" in filter) {
      const kernel = [...readFloats(filter.kernels + 4 * term * values.length, values.length)];
      products = products.map((value, tap) => value * kernel[tap]);
      parts.push(
        "×",
        this.#createKernelTables(kernel.map(toCell)),
        "=",
        this.#createKernelTables(products.map(toCell)),
      );
    }
    let subtotal = sumValues(products);
    let text = `sum ${formatNumber(subtotal)}`;
    if ("scales" in filter) {
      const [scale] = readFloats(filter.scales + 4 * term, 1);
      subtotal *= scale;
      text += `, × ${formatFactor(scale)} = ${formatNumber(subtotal)}`;
    }
    if (isSum) parts.push(createElement("span", { class: "subtotal" }, text));
    return { line: createElement("div", { class: "term" }, parts), values, subtotal };
  }

  #explainMissingArithmetic(selectChannel) {
    const { steps, stepMessage } = this.#window;
    const createNote = (...content) => [createElement("p", { class: "quiet" }, content)];
    if (!steps) return createNote(stepMessage ?? "For the products and their sums, create this page with --data.");
    const option = `--show ${data.tensors[this.#node].name}`;
    const buttons = this.steppedChannels
      .slice(0, 8)
      .flatMap((channel) => [" ", createButton(`${channel}`, () => selectChannel(channel))]);
    const others = buttons.length ? " These channels have them:" : "";
    return createNote(
      `This channel's products are left out to keep the page small; ${option} includes all.${others}`,
      ...buttons,
    );
  }

  /** Return the elements that derive the value of `element`, or that say why the page cannot. */
  createArithmetic(element, selectChannel) {
    const [outputChannel, ...position] = element;
    const filter = this.#window.steps?.filters[outputChannel];
    if (!filter) return this.#explainMissingArithmetic(selectChannel);
    const { operation, activation, divisors } = this.#window.steps;
    const readAtPosition = (offset) =>
      readFloats(offset + 4 * flattenIndex(position, data.tensors[this.#node].shape.slice(1)), 1)[0];
    const terms = filter.channels.map((_, term) => this.#createTerm(filter, term, position));
    const lines = terms.map(({ line }) => line);
    const addends = terms.map(({ subtotal }) => subtotal);
    if (filter.otherCount) {
      addends.push(readAtPosition(filter.otherSums));
      const label = createElement("span", { class: "quiet" }, `${filter.otherCount} more channels`);
      const subtotal = createElement("span", { class: "subtotal" }, `sum ${formatNumber(addends.at(-1))}`);
      lines.push(createElement("div", { class: "term" }, label, subtotal));
    }
    const values = terms[0].values.filter((value) => value !== undefined);
    let expression = addends.map(formatFactor).join(" + ");
    if (operation === "max") expression = `max(${abbreviateTerms(values.map(formatNumber)).join(", ")})`;
    if (operation === "mean") {
      expression = `(${abbreviateTerms(values.map(formatFactor)).join(" + ")}) / ${formatNumber(readAtPosition(divisors))}`;
    }
    if ("bias" in filter) expression += ` + bias ${formatFactor(readFloats(filter.bias, 1)[0])}`;
    if (activation) expression = `${activation}(${expression})`;
    const result = formatNumber(this.#outputMaps.getValue(element));
    return [...lines, createElement("p", { class: "arithmetic" }, `${expression} = ${result}`)];
  }
}
