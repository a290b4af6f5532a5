// The list of stored voices, each of which can be played, corrected and deleted.

import { VOICES, call, withJson } from "./api.js";
import { deployment, modelsThat, onDeploymentChange, refresh } from "./deployment.js";
import { byId, element } from "./dom.js";
import { inPlainWords, reporting } from "./problems.js";

/** @typedef {import("./deployment.js").StoredVoice} StoredVoice */

const list = byId("stored");
/** The row of each voice, which is kept while its voice is unchanged, so that no typing is lost. @type {Map<string, HTMLElement>} */
let rows = new Map();

/** @param {StoredVoice} voice */
const pathOf = (voice) => `${VOICES}/${encodeURIComponent(voice.name)}`;

/**
 * @param {StoredVoice} voice
 * @param {HTMLAudioElement} player
 */
async function play(voice, player) {
  // An audio element cannot send the API key, so the file is fetched first.
  const response = await call(`${pathOf(voice)}/audio`);
  const part = voice.ref_start === undefined ? "" : `#t=${voice.ref_start},${voice.ref_end}`;
  URL.revokeObjectURL(player.src.split("#")[0]);
  player.src = URL.createObjectURL(await response.blob()) + part;
  player.hidden = false;
  await player.play();
}

/** @param {StoredVoice} voice */
async function remove(voice) {
  if (!confirm(`Delete the voice “${voice.name}”? Its recording will be lost.`)) return;
  // If somebody else has deleted it, the list is out of date too.
  await call(pathOf(voice), { method: "DELETE" }).finally(() => refresh());
  byId("stored-title").focus();
}

/** @param {StoredVoice} voice */
function makeRow(voice) {
  const problem = element("p", { className: "problem", role: "alert" });
  /**
   * @param {string} text
   * @param {string} ariaLabel
   * @param {() => unknown} action
   */
  const button = (text, ariaLabel, action) =>
    element("button", { type: "button", ariaLabel, onclick: () => reporting(problem, action) }, text);

  const player = element("audio", { controls: true, hidden: true, ariaLabel: `The recording of ${voice.name}` });
  const words = element("textarea", { rows: 3, dir: "auto", value: voice.ref_text ?? voice.heard_text ?? "" });
  const correct = async () => {
    await call(pathOf(voice), withJson({ ref_text: words.value }, { method: "PATCH" }));
    await refresh();
  };
  const deleteButton = button("Delete", `Delete ${voice.name}`, () => remove(voice));
  deleteButton.className = "danger";
  const heading = element("div", { className: "row" }, element("bdi", { className: "grow" }, voice.name));
  const row = element("li", {}, heading);
  if (voice.mime_type) {
    heading.append(button("Play", `Play ${voice.name}`, () => play(voice, player)));
    const label = element("label", {}, `What ${voice.name} says`, words);
    const save = button("Save", `Save the transcript of ${voice.name}`, correct);
    row.append(player, element("details", {}, element("summary", {}, "Transcript"), label, save));
  }
  heading.append(deleteButton);
  row.append(problem);
  return row;
}

function show() {
  const { storedVoices, voicesProblem } = deployment;
  const keys = storedVoices.map((voice) => JSON.stringify(voice));
  if (keys.join() !== [...rows.keys()].join()) {
    rows = new Map(keys.map((key, index) => [key, rows.get(key) ?? makeRow(storedVoices[index])]));
    list.replaceChildren(...rows.values());
  }
  const isOfUse = modelsThat((model) => model.cloning).length > 0 || storedVoices.length > 0;
  byId("stored-card").hidden = !isOfUse && !voicesProblem;
  const note = byId("stored-note");
  if (voicesProblem) note.textContent = `The voices cannot be listed. ${inPlainWords(voicesProblem)}`;
  else note.textContent = storedVoices.length === 0 ? "None yet." : "";
}

export function setUpStoredVoices() {
  onDeploymentChange(show);
}
