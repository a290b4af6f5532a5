// One request for speech, and all that has come of it.

import { SPEECH, call, eventsOf, withJson } from "./api.js";
import { WavReader, bytesOf, wavFile } from "./wav.js";

export class Take {
  /** @type {"streaming" | "complete" | "stopped" | "failed"} */
  state = "streaming";
  /** @type {Int16Array<ArrayBuffer>[]} */
  chunks = [];
  /** @type {import("./words.js").Word[]} */
  words = [];
  /** @type {string[]} */
  warnings = [];
  frames = 0;
  rate = 0;
  /** The seconds from the request to the first audio, and to the last. */
  firstAudio = 0;
  madeIn = 0;
  #cancel = new AbortController();

  /**
   * @param {{model: string, input: string} & Record<string, any>} request
   * @param {import("./deployment.js").Model} model
   */
  constructor(request, model) {
    this.request = request;
    const description = model.fields.find((field) => field.is_required);
    /** What was spoken, or how a sound was described. */
    this.title = request.input || String(request[description?.name ?? ""] ?? "");
    const isMadeUp = request.voice === "default" && (model.designs_voices || model.cloning !== null);
    /** The model has made the voice up, so it is lost unless it is stored. */
    this.hasNewVoice = isMadeUp && !model.makes_sounds;
  }

  /**
   * Streams the speech to its end. It throws if the request fails, but not if it is stopped.
   * @param {{onSamples: (samples: Int16Array) => void, onWords: (words: import("./words.js").Word[]) => void}} listener
   */
  async receive(listener) {
    const { signal } = this.#cancel;
    try {
      await this.#stream(listener, signal);
      this.state = "complete";
    } catch (error) {
      this.state = signal.aborted ? "stopped" : "failed";
      this.stop();
      if (this.state === "failed") throw error;
    }
  }

  stop() {
    this.#cancel.abort();
  }

  wav() {
    return wavFile(this.chunks, this.rate);
  }

  /**
   * @param {Parameters<Take["receive"]>[0]} listener
   * @param {AbortSignal} signal
   */
  async #stream(listener, signal) {
    const start = performance.now();
    const elapsed = () => (performance.now() - start) / 1000;
    const body = { ...this.request, response_format: "wav", stream_format: "sse" };
    const response = await call(SPEECH, withJson(body, { signal }));
    this.rate = Number(response.headers.get("X-Sample-Rate"));
    const reader = new WavReader();
    for await (const event of eventsOf(response)) {
      signal.throwIfAborted();
      if (event.type === "speech.audio.delta") {
        const samples = reader.push(bytesOf(event.audio));
        if (samples.length === 0) continue;
        this.firstAudio ||= elapsed();
        this.chunks.push(samples);
        this.frames += samples.length;
        listener.onSamples(samples);
      } else if (event.type === "speech.audio.words") {
        const words = event.word_timestamps.map(wordOf);
        this.words.push(...words);
        listener.onWords(words);
      } else if (event.type === "speech.audio.done") {
        this.madeIn = elapsed();
        this.warnings = event.warnings ?? [];
        if (event.finish_reason === "length") this.warnings.push("the model did not stop, so its speech was cut off");
        return;
      }
    }
    throw new Error("The stream was cut, so the audio is incomplete. The server's log may say why.");
  }
}

/** @param {{word: string, start_ms: number, end_ms: number}} timed */
const wordOf = (timed) => ({ word: timed.word, start: timed.start_ms / 1000, end: timed.end_ms / 1000 });
