// The microphone, as a stream of 16-bit samples.

export class Microphone {
  #stream;
  // Some browsers cannot connect a microphone to a context of another rate, so this has the device's.
  #context = new AudioContext();

  /** @param {MediaStream} stream */
  constructor(stream) {
    this.#stream = stream;
  }

  /** Asks the user for the microphone. */
  static async open() {
    if (!navigator.mediaDevices) throw new Error("A browser allows the microphone only on HTTPS or localhost.");
    // Without echo cancellation, a reply from the loudspeaker would interrupt itself.
    const audio = { echoCancellation: true, channelCount: 1 };
    const stream = await navigator.mediaDevices.getUserMedia({ audio }).catch((error) => {
      throw new Error(`The microphone cannot be used: ${error.message}`);
    });
    return new Microphone(stream);
  }

  get rate() {
    return this.#context.sampleRate;
  }

  /** @param {(samples: Int16Array) => void} onSamples */
  async start(onSamples) {
    await this.#context.audioWorklet.addModule("page/microphone-worklet.js");
    const capture = new AudioWorkletNode(this.#context, "capture", { numberOfOutputs: 0 });
    capture.port.onmessage = ({ data }) => onSamples(data);
    this.#context.createMediaStreamSource(this.#stream).connect(capture);
  }

  close() {
    for (const track of this.#stream.getTracks()) track.stop();
    this.#context.close();
  }
}

/**
 * The level of some samples, in decibels below full scale.
 * @param {Int16Array} samples
 */
export function levelOf(samples) {
  const energy = samples.reduce((sum, sample) => sum + sample * sample, 1);
  return 10 * Math.log10(energy / samples.length / 32768 ** 2);
}
