// A canvas that shows one slice of a feature map inside its padding, and marks sets of positions on it.

import { createElement } from "./dom.js";
import { clamp, formatNumber } from "./format.js";

const BOARD_SIDE = 460;
const WIDE_BOARD_WIDTH = 1400;
const WIDE_ASPECT_RATIO = 6;
const MIN_BOARD_SIDE = 64;
const MIN_GRID_CELL = 12;
const MIN_NUMBER_CELL = 44;
const MIN_MARK_SIZE = 3;
const MARK_COLOR = "#ffe14d";
const NO_PADDING = [
  [0, 0],
  [0, 0],
];
const ARROW_STEPS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

const getThemeColor = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);

export class Board {
  #sizes;
  #padding;
  #cellSizes;
  #canvas;
  #caption = createElement("figcaption", {});

  /** `sizes` is [rows, columns], and `padding` has [before, after] for each. */
  constructor(id, sizes, padding = NO_PADDING) {
    this.#sizes = sizes;
    this.#padding = padding;
    const [rows, columns] = sizes.map((size, axis) => size + padding[axis][0] + padding[axis][1]);
    const isWide = columns > WIDE_ASPECT_RATIO * rows;
    const cellSize = (isWide ? WIDE_BOARD_WIDTH : BOARD_SIDE) / Math.max(rows, columns);
    this.#cellSizes = [rows, columns].map((count) => Math.max(cellSize, MIN_BOARD_SIDE / count));
    const [height, width] = [Math.round(rows * this.#cellSizes[0]), Math.round(columns * this.#cellSizes[1])];
    this.#canvas = createElement("canvas", { id, width, height, role: "img" });
    this.element = createElement("figure", { class: "board" }, this.#canvas, this.#caption);
    this.element.classList.toggle("wide", isWide);
  }

  #toPixel(axis, index) {
    return (index + this.#padding[axis][0]) * this.#cellSizes[axis];
  }

  /** Return the pixel intervals that ranges of {start, count, step} cover on `axis`, merging those that touch. */
  #toIntervals(axis, ranges) {
    const indexIntervals = ranges.flatMap(({ start, count, step }) => {
      if (step === 1) return [[start, start + count]];
      return Array.from({ length: count }, (_, index) => [start + index * step, start + index * step + 1]);
    });
    const intervals = [];
    for (const [start, stop] of indexIntervals.sort((a, b) => a[0] - b[0])) {
      const from = this.#toPixel(axis, start);
      const to = Math.max(this.#toPixel(axis, stop), from + MIN_MARK_SIZE);
      const previous = intervals.at(-1);
      if (previous && from <= previous[1] + 0.01) previous[1] = Math.max(previous[1], to);
      else intervals.push([from, to]);
    }
    return intervals;
  }

  /** Each of `marks` is [row ranges, column ranges]. `getValue(row, column)` gives the numbers of a small board. */
  draw({ caption, image, marks, getValue }) {
    const context = this.#canvas.getContext("2d");
    const { width, height } = this.#canvas;
    const [cellHeight, cellWidth] = this.#cellSizes;
    const area = [this.#toPixel(1, 0), this.#toPixel(0, 0), this.#sizes[1] * cellWidth, this.#sizes[0] * cellHeight];
    this.#caption.textContent = this.#canvas.ariaLabel = caption;
    context.fillStyle = getThemeColor("--line");
    context.fillRect(0, 0, width, height);
    context.fillStyle = getThemeColor("--card");
    context.fillRect(...area);
    context.imageSmoothingEnabled = false;
    if (image) context.drawImage(image, ...area);
    context.fillStyle = "#8886";
    if (cellWidth >= MIN_GRID_CELL) for (let x = 0; x < width; x += cellWidth) context.fillRect(x, 0, 1, height);
    if (cellHeight >= MIN_GRID_CELL) for (let y = 0; y < height; y += cellHeight) context.fillRect(0, y, width, 1);
    this.#drawMarks(context, marks);
    if (Math.min(cellHeight, cellWidth) >= MIN_NUMBER_CELL) this.#drawNumbers(context, getValue);
  }

  #drawMarks(context, marks) {
    context.beginPath();
    let minSize = Infinity;
    for (const [rowRanges, columnRanges] of marks) {
      const columnIntervals = this.#toIntervals(1, columnRanges);
      for (const [top, bottom] of this.#toIntervals(0, rowRanges)) {
        for (const [left, right] of columnIntervals) {
          context.rect(left, top, right - left, bottom - top);
          minSize = Math.min(minSize, right - left, bottom - top);
        }
      }
    }
    context.fillStyle = `${MARK_COLOR}55`;
    context.fill();
    // Two colors, so that the outline shows on any image.
    const lineWidth = clamp(minSize / 5, 1.5, 3.5);
    Object.assign(context, { strokeStyle: "#000", lineWidth: 2 * lineWidth }).stroke();
    Object.assign(context, { strokeStyle: MARK_COLOR, lineWidth }).stroke();
  }

  #drawNumbers(context, getValue) {
    const font = `${Math.min(this.#cellSizes[1] / 3.2, 30)}px sans-serif`;
    Object.assign(context, { font, textAlign: "center", textBaseline: "middle" });
    Object.assign(context, { fillStyle: "#000", strokeStyle: "#fff", lineWidth: 5, lineJoin: "round" });
    for (let row = 0; row < this.#sizes[0]; row++) {
      for (let column = 0; column < this.#sizes[1]; column++) {
        const value = getValue(row, column);
        if (value === undefined) return;
        const text = formatNumber(Number(value.toFixed(2)));
        const placement = [this.#toPixel(1, column + 0.5), this.#toPixel(0, row + 0.5), this.#cellSizes[1] - 4];
        context.strokeText(text, ...placement);
        context.fillText(text, ...placement);
      }
    }
  }

  /** `onHover` gets the [row, column] under the pointer, or undefined. `onSelect` gets one from a click or an arrow key. */
  enablePointing({ getSelection, onHover, onSelect }) {
    const canvas = this.#canvas;
    const limitPosition = (position) => position.map((index, axis) => clamp(index, 0, this.#sizes[axis] - 1));
    const locatePointer = (event) => {
      const bounds = canvas.getBoundingClientRect();
      const fractions = [(event.clientY - bounds.top) / bounds.height, (event.clientX - bounds.left) / bounds.width];
      return limitPosition(fractions.map((fraction, axis) => Math.floor(fraction * this.#sizes[axis])));
    };
    canvas.tabIndex = 0;
    canvas.role = "application";
    canvas.addEventListener("pointermove", (event) => (event.buttons ? onSelect : onHover)(locatePointer(event)));
    canvas.addEventListener("pointerdown", (event) => onSelect(locatePointer(event)));
    canvas.addEventListener("pointerleave", () => onHover(undefined));
    canvas.addEventListener("keydown", (event) => {
      if (!(event.key in ARROW_STEPS) || event.altKey) return;
      event.preventDefault();
      onSelect(limitPosition(getSelection().map((index, axis) => index + ARROW_STEPS[event.key][axis])));
    });
  }
}
