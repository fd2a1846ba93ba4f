// Text for numbers, elements and index ranges. An element is [channel, slice, row, column].

const MAX_LISTED_INDICES = 6;
const MAX_LISTED_RANGES = 6;

export const range = (count) => Array.from({ length: count }, (_, index) => index);
export const multiply = (sizes) => sizes.reduce((product, size) => product * size, 1);
export const clamp = (value, minimum, maximum) => Math.min(Math.max(value, minimum), maximum);
export const flattenIndex = (indices, sizes) => indices.reduce((flat, index, axis) => flat * sizes[axis] + index, 0);

/** Return the name of each axis of an element, and an empty string for those that a tensor of this rank lacks. */
export function getAxisNames(rank) {
  if (rank === 1) return ["channel", "", "", "position"];
  return ["channel", rank === 3 ? "slice" : "", "row", "column"];
}

/** Four decimals, or three significant digits for a very small or large value, as `cnncalc run` prints them. */
export function formatNumber(value) {
  if (!Number.isFinite(value)) return String(value);
  const magnitude = Math.abs(value);
  if (magnitude >= 1e-2 && magnitude < 1e9) return String(Number(value.toFixed(4)));
  const rounded = Number(value.toPrecision(3));
  return magnitude && (magnitude < 1e-4 || magnitude >= 1e9) ? rounded.toExponential() : String(rounded);
}

export function formatElement(element, rank) {
  const text = getAxisNames(rank)
    .flatMap((name, axis) => (name ? [`${name} ${element[axis]}`] : []))
    .join(", ");
  return text[0].toUpperCase() + text.slice(1);
}

function formatRange({ start, count, step }) {
  const last = start + (count - 1) * step;
  if (step === 1 && count > 1) return `${start} to ${last}`;
  if (count > MAX_LISTED_INDICES) return `${start} to ${last} in steps of ${step}`;
  return range(count)
    .map((index) => start + index * step)
    .join(", ");
}

/** Return text such as "rows 1, 3" for an axis's name and its ranges of {start, count, step}. */
export function formatRanges(name, ranges) {
  const texts = ranges.toSorted((a, b) => a.start - b.start).map(formatRange);
  if (texts.length > MAX_LISTED_RANGES) texts.splice(MAX_LISTED_RANGES - 1, texts.length - MAX_LISTED_RANGES, "…");
  const isPlural = ranges.length > 1 || ranges[0].count > 1;
  return `${name}${isPlural ? "s" : ""} ${texts.join(", ")}`;
}

export const formatList = (texts) => new Intl.ListFormat("en-GB").format(texts);
