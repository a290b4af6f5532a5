// Plays chunks of samples end to end through Web Audio.

const FIRST_LEAD_SECONDS = 0.06;
const MAX_LEAD_SECONDS = 2;

export class Player {
  /** It is called when all that was pushed has been played. */
  onIdle = () => {};
  /** @type {AudioContext | null} */
  #context = null;
  /**
   * Each source that has not ended, with its start on the context's clock and in the audio, in frames.
   * @type {Map<AudioBufferSourceNode, {start: number, offset: number}>}
   */
  #queue = new Map();
  #nextFrame = 0;
  #queuedFrames = 0;
  #lead = 0;

  /** Starts afresh. The context runs at the audio's rate, since resampling each chunk alone would click at the joins. */
  open(rate = this.#context?.sampleRate ?? 24000) {
    this.stop();
    if (this.#context?.sampleRate !== rate) {
      this.#context?.close();
      this.#context = new AudioContext({ sampleRate: rate });
    }
    // It is refused if another context has replaced this one meanwhile.
    this.#context.resume().catch(() => {});
  }

  /** @param {Int16Array} samples */
  push(samples) {
    const context = this.#context;
    if (!context) throw new Error("The player is not open.");
    const rate = context.sampleRate;
    const buffer = context.createBuffer(1, samples.length, rate);
    buffer.copyToChannel(new Float32Array(samples).map((sample) => sample / 32768), 0);
    if (this.#nextFrame <= context.currentTime * rate) {
      this.#nextFrame = Math.ceil((context.currentTime + this.#lead) * rate);
      // With a server slower than speech, a few long pauses are easier to follow than many short ones.
      this.#lead = Math.min(3 * this.#lead, MAX_LEAD_SECONDS);
    }
    const source = new AudioBufferSourceNode(context, { buffer });
    source.connect(context.destination);
    source.onended = () => {
      this.#queue.delete(source);
      if (!this.isPlaying) this.onIdle();
    };
    source.start(this.#nextFrame / rate);
    this.#queue.set(source, { start: this.#nextFrame, offset: this.#queuedFrames });
    this.#nextFrame += samples.length;
    this.#queuedFrames += samples.length;
  }

  stop() {
    for (const source of this.#queue.keys()) source.stop();
    this.#queue.clear();
    this.#nextFrame = this.#queuedFrames = 0;
    this.#lead = FIRST_LEAD_SECONDS;
  }

  get isPlaying() {
    return this.#queue.size > 0;
  }

  get playedFrames() {
    const [current] = this.#queue.values();
    if (!current || !this.#context) return this.#queuedFrames;
    return current.offset + Math.max(0, this.#context.currentTime * this.#context.sampleRate - current.start);
  }
}
