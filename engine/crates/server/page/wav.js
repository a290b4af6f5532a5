// 16-bit mono PCM: reading it from a response, and wrapping it as a file.

const HEADER_BYTES = 44;

/** Yields the samples of a streamed WAV file as they arrive. The network may cut one in two. */
export async function* samplesOf(response) {
  const reader = response.body.getReader();
  let rest = [];
  let header = HEADER_BYTES;
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const data = part.value.subarray(header);
    header -= part.value.length - data.length;
    const bytes = new Uint8Array(rest.length + data.length);
    bytes.set(rest);
    bytes.set(data, rest.length);
    const count = bytes.length >> 1;
    rest = bytes.slice(2 * count);
    if (count > 0) yield new Int16Array(bytes.buffer, 0, count);
  }
}

export function wavFile(chunks, rate) {
  const size = chunks.reduce((sum, chunk) => sum + chunk.byteLength, 0);
  const u16 = (...values) => new Uint16Array(values);
  const u32 = (...values) => new Uint32Array(values);
  const [pcm, channels, frameBytes, bits] = [1, 1, 2, 16];
  const format = [u16(pcm, channels), u32(rate, rate * frameBytes), u16(frameBytes, bits)];
  const parts = ["RIFF", u32(36 + size), "WAVE", "fmt ", u32(16), ...format, "data", u32(size), ...chunks];
  return new Blob(parts, { type: "audio/wav" });
}
