// Thumbnails of a tensor's channels, a page at a time, in order of activity or of index.

import { data } from "./data.js";
import { createButton, createElement, setChildren } from "./dom.js";

const CHANNELS_PER_PAGE = 32;

export class ChannelPicker {
  #maps;
  #onSelect;
  #page = 0;
  #selection = [];
  #thumbnails = createElement("div", { class: "channels" });
  #position = createElement("span", { id: "channel-page", class: "quiet" });
  #order = createElement(
    "select",
    { "aria-label": "Channel order", onchange: () => this.#showPage(0) },
    createElement("option", { value: "activity" }, "Most active first"),
    createElement("option", { value: "index" }, "By index"),
  );

  constructor(node, maps, onSelect) {
    this.#maps = maps;
    this.#onSelect = onSelect;
    const { name, shape, range: valueRange } = data.tensors[node];
    const toolbar = createElement(
      "div",
      { class: "toolbar" },
      this.#order,
      createButton("Previous", () => this.#showPage(this.#page - 1), { id: "previous-channels" }),
      createButton("Next", () => this.#showPage(this.#page + 1), { id: "next-channels" }),
      this.#position,
    );
    toolbar.hidden = maps.channels.length <= CHANNELS_PER_PAGE;
    if (toolbar.hidden) this.#order.value = "index";
    const notes = [
      `Values: ${valueRange}. Each channel has its own scale: black to white from 0, or blue below 0 and red above.`,
    ];
    if (valueRange.includes("NaN")) notes.push("Green is NaN or infinite.");
    if (maps.channels.length < shape[0]) {
      notes.push(
        `The page has the ${maps.channels.length} most active of ${shape[0]} channels; --show ${name} includes all.`,
      );
    }
    this.element = createElement(
      "div",
      {},
      toolbar,
      this.#thumbnails,
      createElement("p", { class: "quiet" }, notes.join(" ")),
    );
  }

  #showPage(page) {
    const channels = [...this.#maps.channels];
    if (this.#order.value === "index") channels.sort((a, b) => a - b);
    const pageCount = Math.ceil(channels.length / CHANNELS_PER_PAGE);
    this.#page = (page + pageCount) % pageCount;
    const start = this.#page * CHANNELS_PER_PAGE;
    const shown = channels.slice(start, start + CHANNELS_PER_PAGE);
    const createThumbnail = (channel) => {
      const content = [this.#maps.getImage([channel], this.#selection[1]), `${channel}`];
      return createButton(content, () => this.#onSelect(channel), {
        value: channel,
        "aria-label": `Channel ${channel}`,
      });
    };
    setChildren(this.#thumbnails, shown.map(createThumbnail));
    this.#position.textContent = `${start + 1} to ${start + shown.length} of ${channels.length}`;
    this.#markSelection();
  }

  #markSelection() {
    for (const button of this.#thumbnails.children) button.ariaPressed = Number(button.value) === this.#selection[0];
  }

  setSelection(channel, slice) {
    const hasNewSlice = slice !== this.#selection[1];
    this.#selection = [channel, slice];
    if (hasNewSlice) this.#showPage(this.#page);
    else this.#markSelection();
  }
}
