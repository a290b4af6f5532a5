// Runs on the audio thread, and sends the page the microphone's samples in pieces of about 20 ms.

const PIECE_SAMPLES = Math.round(sampleRate / 50);

class Capture extends AudioWorkletProcessor {
  #piece = new Int16Array(PIECE_SAMPLES);
  #length = 0;

  /** @param {Float32Array[][]} inputs */
  process(inputs) {
    for (const sample of inputs[0][0] ?? []) {
      this.#piece[this.#length] = 32767 * Math.max(-1, Math.min(1, sample));
      this.#length += 1;
      if (this.#length === PIECE_SAMPLES) {
        this.port.postMessage(this.#piece);
        this.#length = 0;
      }
    }
    return true;
  }
}

registerProcessor("capture", Capture);
