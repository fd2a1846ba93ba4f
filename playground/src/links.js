// A link carries the text and the fields in its fragment, which a browser never sends to the server.

const MAX_TEXT_BYTES = 2 ** 22;

export async function encodeFragment({ text, ...fields }) {
  const stream = new Blob([text]).stream().pipeThrough(new CompressionStream("deflate-raw"));
  const bytes = await new Response(stream).bytes();
  const parameters = new URLSearchParams(Object.entries(fields).filter(([, value]) => value));
  parameters.set("text", bytes.toBase64({ alphabet: "base64url", omitPadding: true }));
  return `#${parameters}`;
}

/** Return the text and the fields, or null if `fragment` has no text. Throws if it is truncated or too large. */
export async function decodeFragment(fragment) {
  const parameters = Object.fromEntries(new URLSearchParams(fragment.slice(1)));
  if (!parameters.text) return null;
  let byteCount = 0;
  const sizeLimit = new TransformStream({
    transform(chunk, controller) {
      byteCount += chunk.length;
      if (byteCount > MAX_TEXT_BYTES) throw new RangeError(`the text exceeds ${MAX_TEXT_BYTES} bytes`);
      controller.enqueue(chunk);
    },
  });
  const compressed = new Blob([Uint8Array.fromBase64(parameters.text, { alphabet: "base64url" })]);
  const stream = compressed.stream().pipeThrough(new DecompressionStream("deflate-raw")).pipeThrough(sizeLimit);
  return { ...parameters, text: await new Response(stream).text() };
}
