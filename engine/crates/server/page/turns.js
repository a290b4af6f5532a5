// Shows both sides of a conversation, and how long each step of an answer took.

/** The steps from the end of the user's turn to the first audio, in order. */
const STEPS = /** @type {const} */ (["recogniser", "chat model", "speech"]);

export class Turns {
  #list;
  /** @type {Map<string, {words: HTMLElement, note: HTMLElement}>} */
  #items = new Map();
  /** When the user's latest turn ended, until it has been answered. */
  #turnEnd = /** @type {number | null} */ (null);
  /** @type {Map<string, number>} */
  #stepEnds = new Map();

  /** @param {HTMLElement} list */
  constructor(list) {
    this.#list = list;
    list.replaceChildren();
  }

  /**
   * @param {string} id
   * @param {"user" | "assistant"} role
   */
  add(id, role) {
    const item = document.createElement("li");
    const words = document.createElement("p");
    const note = document.createElement("p");
    item.className = role;
    words.className = "words";
    words.dir = "auto";
    note.className = "hint";
    item.append(words, note);
    this.#list.append(item);
    this.#items.set(id, { words, note });
    this.#scroll();
  }

  /**
   * @param {string} id
   * @param {string} text
   */
  append(id, text) {
    this.#items.get(id)?.words.append(text);
    this.#scroll();
  }

  /**
   * @param {string} id
   * @param {string} text
   */
  replace(id, text) {
    this.#items.get(id)?.words.replaceChildren(text);
  }

  /** Starts the clock, because the user's turn has ended. */
  startClock() {
    this.#turnEnd = performance.now();
    this.#stepEnds.clear();
  }

  /**
   * Notes the first result of a step.
   * @param {typeof STEPS[number]} step
   */
  endStep(step) {
    if (!this.#stepEnds.has(step)) this.#stepEnds.set(step, performance.now());
  }

  /**
   * Shows the steps' times under a reply, if it is the first since the user's turn.
   * @param {string} id
   */
  showDelay(id) {
    if (this.#turnEnd === null) return;
    let previous = this.#turnEnd;
    const parts = [];
    for (const step of STEPS) {
      const end = this.#stepEnds.get(step);
      // A model that hears by itself does not wait for the recogniser.
      if (end === undefined || end < previous) continue;
      parts.push(`${step} ${Math.round(end - previous)} ms`);
      previous = end;
    }
    const total = Math.round(previous - this.#turnEnd);
    this.#items.get(id)?.note.replaceChildren(`${total} ms after the silence: ${parts.join(", ")}`);
    this.#turnEnd = null;
    this.#scroll();
  }

  #scroll() {
    this.#list.scrollTop = this.#list.scrollHeight;
  }
}
