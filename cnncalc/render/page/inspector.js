// The part of the panel for one element of a layer's output: its value, receptive field, window and arithmetic.

import { Board } from "./board.js";
import { ChannelPicker } from "./channel-picker.js";
import { data } from "./data.js";
import { createButton, createElement, setChildren } from "./dom.js";
import { FeatureMaps } from "./feature-maps.js";
import { clamp, formatElement, getAxisNames } from "./format.js";
import { ReceptiveFieldView } from "./receptive-field.js";
import { WindowView } from "./window.js";

const STEP_MILLISECONDS = 600;
// A feature map with more positions opens at its center, where the receptive field is not cut by an edge.
const MAX_POSITIONS_FROM_CORNER = 100;

export class Inspector {
  #tensor;
  #maps;
  #board;
  #fieldView;
  #windowView;
  #picker;
  #selection;
  #timer;
  #indexFields = new Map();
  #reading = createElement("p", { id: "reading", role: "status" });
  #windowText = createElement("p", { id: "window-text" });
  #arithmetic = createElement("div", { id: "arithmetic" });
  #playButton = createButton("Play", () => this.setPlaying(this.#timer === undefined), { id: "play" });

  constructor(item, title) {
    this.#tensor = data.tensors[item.node];
    this.#maps = new FeatureMaps(item.node);
    const [channelCount, ...sizes] = this.#tensor.shape;
    this.#board = new Board("output", sizes.slice(1));
    this.#board.enablePointing({
      getSelection: () => this.#selection.slice(2),
      onHover: (position) => this.#show([...this.#selection.slice(0, 2), ...(position ?? this.#selection.slice(2))]),
      onSelect: (position) => this.#select([...this.#selection.slice(0, 2), ...position]),
    });
    if (item.receptiveField) this.#fieldView = new ReceptiveFieldView(item.receptiveField);
    if (item.window?.axes) this.#windowView = new WindowView(item.window, item.node, this.#maps);
    if (this.#maps.channels.length)
      this.#picker = new ChannelPicker(item.node, this.#maps, (channel) => this.#setIndex(0, channel));
    this.element = createElement(
      "section",
      {},
      createElement("h3", {}, title),
      this.#tensor.note && createElement("p", { class: "quiet" }, this.#tensor.note),
      createElement(
        "div",
        { class: "toolbar" },
        this.#createIndexFields(),
        this.#windowView && this.#createStepButtons(),
      ),
      this.#reading,
      createElement("div", { class: "boards" }, this.#board.element, this.#windowView?.board, this.#fieldView?.boards),
      item.window && [this.#windowText, this.#arithmetic],
      this.#picker && [createElement("h3", {}, "Channels"), this.#picker.element],
    );
    this.#windowText.textContent = item.window?.message ?? "";
    const stepped = this.#windowView?.steppedChannels ?? [];
    const preferred = this.#maps.channels.find((channel) => stepped.includes(channel)) ?? this.#maps.channels[0];
    const hasAllChannels = !this.#maps.channels.length || stepped.length === channelCount;
    const isSmall = sizes[0] * sizes[1] * sizes[2] <= MAX_POSITIONS_FROM_CORNER;
    this.#select([hasAllChannels ? 0 : preferred, ...sizes.map((size) => (isSmall ? 0 : size >> 1))]);
  }

  #createIndexFields() {
    return getAxisNames(this.#tensor.rank).map((name, axis) => {
      if (!name) return null;
      const oninput = ({ target }) => target.value && this.#setIndex(axis, Math.trunc(target.valueAsNumber));
      const field = createElement("input", {
        id: name,
        type: "number",
        min: 0,
        max: this.#tensor.shape[axis] - 1,
        oninput,
      });
      this.#indexFields.set(axis, field);
      return createElement("label", { class: "quiet" }, `${name} `, field);
    });
  }

  #createStepButtons() {
    const createStepButton = (id, text, direction) => {
      const onclick = () => {
        this.setPlaying(false);
        this.#step(direction);
      };
      return createButton(text, onclick, { id });
    };
    return [createStepButton("back", "Back", -1), createStepButton("step", "Step", 1), this.#playButton];
  }

  /** Move to the next or the previous position in row-major order, wrapping around within the channel. */
  #step(direction) {
    const element = [...this.#selection];
    for (let axis = 3; axis > 0; axis--) {
      const size = this.#tensor.shape[axis];
      const index = element[axis] + direction;
      element[axis] = (index + size) % size;
      if (element[axis] === index) break;
    }
    this.#select(element);
  }

  setPlaying(isPlaying) {
    clearInterval(this.#timer);
    this.#timer = isPlaying ? setInterval(() => this.#step(1), STEP_MILLISECONDS) : undefined;
    this.#playButton.textContent = isPlaying ? "Pause" : "Play";
  }

  #setIndex(axis, index) {
    this.#select(this.#selection.with(axis, clamp(index, 0, this.#tensor.shape[axis] - 1)));
  }

  #select(element) {
    this.#selection = element;
    for (const [axis, field] of this.#indexFields) field.value = element[axis];
    this.#picker?.setSelection(element[0], element[1]);
    this.#show(element);
  }

  #show(element) {
    const [channel, slice, row, column] = element;
    const { rank, shape } = this.#tensor;
    const sliceText = rank === 3 ? `, slice ${slice} of 0 to ${shape[1] - 1}` : "";
    this.#board.draw({
      caption: `Output, channel ${channel}${sliceText}. Point or click.`,
      image: this.#maps.getImage([channel], slice),
      marks: [[row, column].map((start) => [{ start, count: 1, step: 1 }])],
      getValue: (...position) => this.#maps.getValue([channel, slice, ...position]),
    });
    const subject = `${formatElement(element, rank)} ${this.#maps.describeValue(element)}`.trim();
    this.#reading.textContent = `${subject}. ${this.#fieldView?.show(element) ?? ""}`;
    if (!this.#windowView) return;
    this.#windowText.textContent = this.#windowView.show(element);
    setChildren(
      this.#arithmetic,
      this.#windowView.createArithmetic(element, (other) => this.#setIndex(0, other)),
    );
  }
}
