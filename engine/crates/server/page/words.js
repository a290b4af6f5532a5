// A text in which the word that is being heard is marked.

import { element } from "./dom.js";

/** @typedef {{word: string, start: number, end: number}} Word Its times are in seconds. */

/** These scripts put no space between words. */
const UNSPACED_END = /[\p{Script=Han}\p{Script=Hiragana}\p{Script=Katakana}\p{Script=Thai}，。！？、]$/u;

export class Words {
  #container;
  /** @type {{word: Word, span: HTMLElement}[]} */
  #words = [];
  /** @type {HTMLElement | undefined} */
  #marked;

  /** @param {HTMLElement} container */
  constructor(container) {
    this.#container = container;
  }

  /** @param {string} text It stands there until timed words are added. */
  reset(text) {
    this.#container.textContent = text;
    this.#words = [];
  }

  /** @param {Word[]} words */
  add(words) {
    for (const word of words) {
      if (this.#words.length === 0) this.#container.replaceChildren();
      const span = element("span", {}, word.word);
      this.#container.append(span, UNSPACED_END.test(word.word) ? "" : " ");
      this.#words.push({ word, span });
    }
  }

  /** @param {number} seconds */
  markAt(seconds) {
    const span = this.#words.find(({ word }) => word.start <= seconds && seconds < word.end)?.span;
    if (span === this.#marked) return;
    this.#marked?.classList.remove("current");
    this.#marked = span;
    if (!span) return;
    span.classList.add("current");
    // Only the text scrolls, so that the rest of the page stays where the user has put it.
    this.#container.scrollTop = span.offsetTop - this.#container.clientHeight / 2;
  }
}
