// Draws audio as bars, in a stronger colour up to where it has been played.

const FRAMES_PER_PEAK = 128;
const BAR_PIXELS = 2;
const STEP_PIXELS = 4;

export class Waveform {
  #canvas;
  /** @type {number[]} */
  #peaks = [];
  #frames = 0;
  #played = Infinity;

  /** @param {HTMLCanvasElement} canvas */
  constructor(canvas) {
    this.#canvas = canvas;
    new ResizeObserver(() => this.draw()).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
  }

  clear() {
    this.#peaks = [];
    this.#frames = 0;
  }

  /** @param {Int16Array} samples */
  push(samples) {
    for (const sample of samples) {
      const index = Math.floor(this.#frames++ / FRAMES_PER_PEAK);
      this.#peaks[index] = Math.max(this.#peaks[index] ?? 0, Math.abs(sample));
    }
  }

  draw(playedFrames = this.#played) {
    this.#played = playedFrames;
    const canvas = this.#canvas;
    const { clientWidth: width, clientHeight: height } = canvas;
    // Setting the size also clears it.
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const pen = canvas.getContext("2d");
    if (!pen) return;
    pen.scale(devicePixelRatio, devicePixelRatio);
    const style = getComputedStyle(canvas);
    const [played, unplayed] = ["--accent", "--unplayed"].map((name) => style.getPropertyValue(name));

    const bars = this.#bars(Math.max(0, Math.floor(width / STEP_PIXELS) - 4));
    const loudest = Math.max(1024, ...bars);
    bars.forEach((peak, index) => {
      const size = Math.max(2, (peak / loudest) * (height - 16));
      pen.fillStyle = this.#frames > 0 && index / bars.length < playedFrames / this.#frames ? played : unplayed;
      pen.fillRect((index + 2) * STEP_PIXELS, (height - size) / 2, BAR_PIXELS, size);
    });
  }

  /** @param {number} count */
  #bars(count) {
    const share = this.#peaks.length / count;
    return Array.from({ length: count }, (_, index) => {
      const peaks = this.#peaks.slice(Math.floor(index * share), Math.ceil((index + 1) * share));
      return peaks.reduce((most, peak) => Math.max(most, peak), 0);
    });
  }
}
