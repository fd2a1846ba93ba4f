// The page's JSON, and the arrays in its binary buffer. See content.py and binary.py.

import { getElement } from "./dom.js";

export const data = JSON.parse(getElement("data").textContent);
export const items = data.items;

const compressedStream = new Blob([Uint8Array.fromBase64(data.binary)]).stream();
const buffer = await new Response(compressedStream.pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
const integerCache = new Map();

export const readBytes = (offset, count) => new Uint8Array(buffer, offset, count);
export const readFloats = (offset, count) => new Float32Array(buffer, offset, count);

export function readIntegers(offset) {
  if (!integerCache.has(offset)) {
    const [count] = new Int32Array(buffer, offset, 1);
    let sum = 0;
    const values = new Int32Array(buffer, offset + 4, count).map((difference) => (sum += difference));
    integerCache.set(offset, values);
  }
  return integerCache.get(offset);
}
