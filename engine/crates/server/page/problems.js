// Shows an error beside the control that it concerns, with the page's words for the API's fields.

import { ApiError } from "./api.js";

/** @type {Record<string, string>} */
const FIELD_NAMES = {
  input: "the text",
  voices: "a speaker's voice",
  audio_sample: "the recording",
  ref_audio: "the recording",
  file: "the recording",
  ref_text: "the transcript",
  ref_start: "the start",
  ref_end: "the end",
  messages: "the chat",
  word_timestamps: "the times of the words",
};

/**
 * `top_k` becomes "top k".
 * @param {string} name
 */
export const wordsOf = (name) => name.replaceAll("_", " ");

/** @param {string} text */
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/**
 * A message of the server as a sentence of the page.
 * @param {string} message
 * @param {Element} [scope] It holds the controls that were made for a model's own fields.
 */
export function inPlainWords(message, scope) {
  const plain = message.replace(/`([a-z_0-9]+)([^`]*)`/g, (_, name, rest) => {
    if (name === "messages" && rest) return "the attachment";
    const label = scope?.querySelector(`[data-fields="${name}"]`)?.getAttribute("data-label");
    return label ? `“${label}”` : (FIELD_NAMES[name] ?? `the ${wordsOf(name)}`);
  });
  return capitalised(plain) + (/[.!?]$/.test(plain) ? "" : ".");
}

/**
 * Runs an action, and shows its failure. An error about a field goes to the element in `scope` that
 * lists the field in `data-fields`, and any other error goes to `fallback`.
 * @param {HTMLElement} fallback
 * @param {() => unknown} action
 * @param {HTMLElement} [scope]
 */
export async function reporting(fallback, action, scope) {
  const places = [...(scope?.querySelectorAll("[data-fields]") ?? [])];
  for (const place of [fallback, ...places]) place.textContent = "";
  try {
    await action();
  } catch (error) {
    const message = error instanceof Error ? error.message : String(error);
    if (!(error instanceof ApiError)) {
      fallback.textContent = message;
      return;
    }
    const field = error.field ?? "";
    const isForField = (/** @type {Element} */ place) =>
      place.getAttribute("data-fields")?.split(" ").includes(field) && !place.closest("[hidden]");
    const place = places.find(isForField) ?? fallback;
    place.closest("details")?.setAttribute("open", "");
    place.textContent = inPlainWords(message, scope);
    place.scrollIntoView({ block: "nearest" });
  }
}
