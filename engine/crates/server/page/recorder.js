// A button that records from the microphone, and stops when it is pressed again.

/** A recording that someone has forgotten ends after five minutes. */
const MAX_MILLISECONDS = 300_000;

export class Recorder {
  #button;
  #label;
  /** @type {MediaRecorder | null} */
  #recorder = null;
  isBusy = false;

  /** @param {HTMLElement} button */
  constructor(button) {
    this.#button = button;
    this.#label = button.textContent;
    // The microphone must not stay on behind another view.
    window.addEventListener("hashchange", () => this.stop());
  }

  /** Gives the recording once it has been stopped. */
  async record() {
    if (!navigator.mediaDevices) throw new Error("A browser records only on HTTPS or localhost. Use a file instead.");
    this.isBusy = true;
    try {
      // Processing meant for calls would become part of a cloned voice.
      const audio = { echoCancellation: false, noiseSuppression: false };
      const microphone = await navigator.mediaDevices.getUserMedia({ audio }).catch((error) => {
        throw new Error(`The microphone cannot be used: ${error.message}`);
      });
      return await this.#recordFrom(microphone);
    } finally {
      this.isBusy = false;
    }
  }

  stop() {
    this.#recorder?.stop();
  }

  /** @param {MediaStream} microphone */
  async #recordFrom(microphone) {
    const limit = setTimeout(() => this.stop(), MAX_MILLISECONDS);
    try {
      /** @type {Blob[]} */
      const parts = [];
      const recorder = new MediaRecorder(microphone);
      this.#recorder = recorder;
      recorder.ondataavailable = ({ data }) => parts.push(data);
      recorder.start();
      this.#button.textContent = "Stop recording";
      this.#button.classList.add("recording");
      await new Promise((resolve) => (recorder.onstop = resolve));
      return new File(parts, "Your recording", { type: parts[0]?.type });
    } finally {
      clearTimeout(limit);
      for (const track of microphone.getTracks()) track.stop();
      this.#recorder = null;
      this.#button.textContent = this.#label;
      this.#button.classList.remove("recording");
    }
  }
}
