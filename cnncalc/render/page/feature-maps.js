// Reads and colors the embedded values of one tensor. See values.py.

import { data, readBytes, readFloats } from "./data.js";
import { createElement } from "./dom.js";
import { clamp, flattenIndex, formatNumber, multiply, range } from "./format.js";

const NEGATIVE_COLOR = [33, 102, 172];
const POSITIVE_COLOR = [178, 24, 43];
const NOT_FINITE_COLOR = [0, 200, 83];
const MAX_LEVEL = 254;
const MAX_DECIMALS = 8;
const MAX_IMAGE_SIDE = 2048;

function paintImage(height, width, getColor) {
  const canvas = createElement("canvas", { width, height });
  const image = new ImageData(width, height);
  image.data.fill(255);
  for (let pixel = 0; pixel < width * height; pixel++) image.data.set(getColor(pixel), 4 * pixel);
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

function findFiniteRange(arrays) {
  let [low, high] = [Infinity, -Infinity];
  for (const values of arrays) {
    for (const value of values) if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  return [low, high];
}

export class FeatureMaps {
  #tensor;
  #images = new Map();

  constructor(node) {
    this.#tensor = data.tensors[node] ?? {};
    /** The channels that have values, the most active first. */
    this.channels = [
      ...new Set([...(this.#tensor.channels ?? []), ...Object.keys(this.#tensor.exact ?? {}).map(Number)]),
    ];
  }

  /** Return a channel's values and sizes, or undefined. A preview has approximate values and may be smaller. */
  #readChannel(channel) {
    const { shape, exact, previews, channels } = this.#tensor;
    if (exact?.[channel] !== undefined) {
      return { sizes: shape.slice(1), values: readFloats(exact[channel], multiply(shape.slice(1))), isExact: true };
    }
    const position = previews ? channels.indexOf(channel) : -1;
    if (position < 0) return undefined;
    const count = multiply(previews.sizes);
    const [low, high] = readFloats(previews.ranges + 8 * position, 2);
    const step = (high - low) / MAX_LEVEL;
    const decodeLevel = (level) => (level > MAX_LEVEL ? NaN : low + step * level);
    return {
      sizes: previews.sizes,
      step,
      values: Float32Array.from(readBytes(previews.levels + position * count, count), decodeLevel),
    };
  }

  #scalePosition(position, sizes) {
    return position.map((index, axis) => Math.floor((index * sizes[axis]) / this.#tensor.shape[axis + 1]));
  }

  /** Return the exact value of an element, or undefined if the page does not have it. */
  getValue([channel, ...position]) {
    const offset = this.#tensor.exact?.[channel];
    if (offset === undefined) return undefined;
    return readFloats(offset + 4 * flattenIndex(position, this.#tensor.shape.slice(1)), 1)[0];
  }

  /** Return text such as "is 0.5" for an element, which says so if the value is approximate. */
  describeValue([channel, ...position]) {
    const volume = this.#readChannel(channel);
    if (!volume) return "";
    const value = volume.values[flattenIndex(this.#scalePosition(position, volume.sizes), volume.sizes)];
    if (volume.isExact) return `is ${formatNumber(value)}`;
    // No digit is finer than the preview's quantization step.
    const decimals = clamp(Math.floor(-Math.log10(volume.step)), 0, MAX_DECIMALS);
    const text = Number.isNaN(value) ? "NaN or infinite" : `about ${Number(value.toFixed(decimals))}`;
    const isDownsampled = volume.values.length < multiply(this.#tensor.shape.slice(1));
    return isDownsampled ? `is in a block whose mean is ${text}` : `is ${text}`;
  }

  /** Return the image of one slice of a channel, or of three channels as RGB. Undefined if they have no values. */
  getImage(channels, slice) {
    const key = `${channels} ${slice}`;
    if (!this.#images.has(key)) this.#images.set(key, this.#paintChannels(channels, slice));
    return this.#images.get(key);
  }

  #paintChannels(channels, slice) {
    const volumes = channels.map((channel) => this.#readChannel(channel));
    if (volumes.includes(undefined)) return undefined;
    const [low, high] = findFiniteRange(volumes.map((volume) => volume.values));
    const [height, width] = volumes[0].sizes.slice(1).map((size) => Math.min(size, MAX_IMAGE_SIDE));
    const readers = volumes.map(({ sizes, values }) => {
      const start = this.#scalePosition([slice], sizes)[0] * sizes[1];
      return (row, column) =>
        values[(start + Math.floor((row * sizes[1]) / height)) * sizes[2] + Math.floor((column * sizes[2]) / width)];
    });
    const magnitude = Math.max(-low, high) || 1;
    return paintImage(height, width, (pixel) => {
      const values = readers.map((read) => read(Math.floor(pixel / width), pixel % width));
      if (!values.every(Number.isFinite)) return NOT_FINITE_COLOR;
      if (values.length > 1) return values.map((value) => (255 * (value - low)) / (high - low || 1));
      const strength = Math.abs(values[0]) / magnitude;
      if (low >= 0) return range(3).fill(255 * strength);
      return (values[0] < 0 ? NEGATIVE_COLOR : POSITIVE_COLOR).map((end) => 255 + strength * (end - 255));
    });
  }
}
