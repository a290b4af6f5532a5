// 16-bit mono PCM: reading it from a stream, and wrapping it as a file.

const HEADER_BYTES = 44;

/** @param {string} base64 */
export const bytesOf = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));

/** Reads the samples of a WAV file that arrives in pieces, any of which may end within a sample. */
export class WavReader {
  #headerLeft = HEADER_BYTES;
  #rest = new Uint8Array();

  /** @param {Uint8Array} piece */
  push(piece) {
    const data = piece.subarray(this.#headerLeft);
    this.#headerLeft -= piece.length - data.length;
    const bytes = new Uint8Array(this.#rest.length + data.length);
    bytes.set(this.#rest);
    bytes.set(data, this.#rest.length);
    const count = Math.floor(bytes.length / 2);
    this.#rest = bytes.slice(2 * count);
    return new Int16Array(bytes.buffer, 0, count);
  }
}

/**
 * @param {Int16Array<ArrayBuffer>[]} chunks
 * @param {number} rate
 */
export function wavFile(chunks, rate) {
  const size = chunks.reduce((sum, chunk) => sum + chunk.byteLength, 0);
  const pcmOfOneChannel = Uint16Array.of(1, 1);
  const rates = Uint32Array.of(rate, 2 * rate);
  const twoBytesOfSixteenBits = Uint16Array.of(2, 16);
  const format = ["fmt ", Uint32Array.of(16), pcmOfOneChannel, rates, twoBytesOfSixteenBits];
  const data = ["data", Uint32Array.of(size), ...chunks];
  return new Blob(["RIFF", Uint32Array.of(36 + size), "WAVE", ...format, ...data], { type: "audio/wav" });
}
