// Looks up an element's receptive field in the index tables of geometry.py, and shows it on each network input.

import { Board } from "./board.js";
import { data, readIntegers } from "./data.js";
import { FeatureMaps } from "./feature-maps.js";
import { formatList, formatRanges, getAxisNames, range } from "./format.js";

const MAX_LISTED_REGIONS = 3;
const FIRST_INDEX = [{ start: 0, count: 1, step: 1 }];

function lookUpRanges(tableOffset, entry) {
  const table = readIntegers(tableOffset);
  const entryCount = table[0];
  const rangeCount = table[entryCount + 1];
  const first = entryCount + 2 + table[entry + 1];
  return range(table[entry + 2] - table[entry + 1]).map((index) => {
    const [start, count, step] = [0, 1, 2].map((column) => table[first + index + column * rangeCount]);
    return { start, count, step };
  });
}

/** Return the ranges of `region` for each input axis of `element`, or nothing if it contributes no position. */
function resolveRegion(region, element) {
  const ranges = range(4).map(() => FIRST_INDEX);
  for (const [inputAxis, outputAxis, tableOffset] of region.axes) {
    const axisRanges = lookUpRanges(tableOffset, element[outputAxis] ?? 0);
    if (!axisRanges.length) return [];
    if (inputAxis !== null) ranges[inputAxis] = axisRanges;
  }
  return [{ ...region, ranges }];
}

const countIndices = (ranges) => ranges.reduce((sum, { count }) => sum + count, 0);
const containsIndex = (ranges, index) =>
  ranges.some(
    ({ start, count, step }) => index >= start && index < start + count * step && (index - start) % step === 0,
  );

const isOnFeatureMap = ({ axes }) => axes.some(([inputAxis]) => inputAxis !== null);

function describeRegion(region) {
  const { input, ranges } = region;
  const { name, shape, rank } = data.tensors[input];
  if (!shape || !isOnFeatureMap(region)) return `part or all of ${name}`;
  const phrases = getAxisNames(rank).flatMap((axisName, axis) => {
    const hasAllChannels = axis === 0 && countIndices(ranges[0]) === shape[0];
    return axisName && !hasAllChannels ? [formatRanges(axisName, ranges[axis])] : [];
  });
  return `${formatList(phrases)} of ${name}`;
}

export class ReceptiveFieldView {
  #field;
  #inputs;

  constructor(field) {
    this.#field = field;
    const nodes = [...new Set(field.regions?.filter(isOnFeatureMap).map(({ input }) => input))].filter(
      (node) => data.tensors[node].shape,
    );
    this.#inputs = nodes.map((node) => {
      const board = new Board(`field-${node}`, data.tensors[node].shape.slice(2));
      return { node, board, maps: new FeatureMaps(node) };
    });
    this.boards = this.#inputs.map(({ board }) => board.element);
  }

  /** Draw the receptive field of `element`, and return its description. */
  show(element) {
    if (!this.#field.regions) return this.#field.message;
    const regions = this.#field.regions.flatMap((region) => resolveRegion(region, element));
    for (const input of this.#inputs)
      this.#drawInput(
        input,
        regions.filter((region) => region.input === input.node),
      );
    const texts = [...new Set(regions.map(describeRegion))];
    const hiddenCount = texts.length - MAX_LISTED_REGIONS;
    if (hiddenCount > 0) texts.splice(MAX_LISTED_REGIONS, hiddenCount, `${hiddenCount} more`);
    const bound = regions.every((region) => region.isExact) ? "" : "at most ";
    const sentence = texts.length
      ? `It depends on ${bound}${texts.join("; and ")}.`
      : "It depends on no input element.";
    if (!this.#field.isLocalPart) return sentence;
    return `${sentence} Through statistics or gates, it also depends on all other positions.`;
  }

  /** Show a channel and a slice that the field includes, or a color image if it includes all three channels. */
  #drawInput({ node, board, maps }, regions) {
    const { name, shape, rank } = data.tensors[node];
    const [channelRanges, sliceRanges] = regions[0]?.ranges ?? [FIRST_INDEX, FIRST_INDEX];
    const isColor = shape[0] === 3 && countIndices(channelRanges) === 3 && rank > 1;
    const channel = channelRanges[0].start;
    const slice = sliceRanges[0].start + Math.floor(sliceRanges[0].count / 2) * sliceRanges[0].step;
    const image = maps.getImage(isColor ? range(3) : [channel], slice);
    const details = [name];
    if (shape[0] > 1 && !isColor && (image || countIndices(channelRanges) < shape[0]))
      details.push(`channel ${channel}`);
    if (rank === 3) details.push(`slice ${slice}`);
    board.draw({
      caption: `Receptive field on ${details.join(", ")}`,
      image,
      marks: regions.filter(({ ranges }) => containsIndex(ranges[1], slice)).map(({ ranges }) => ranges.slice(2)),
      getValue: (row, column) => (isColor ? undefined : maps.getValue([channel, slice, row, column])),
    });
  }
}
