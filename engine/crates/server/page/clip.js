// The clip to clone: a file, a recording or a result. The server checks it before it replaces another.

import { ApiError, VOICES, callForJson, dataUrlOf, withForm } from "./api.js";
import { deployment, modelsThat, onDeploymentChange, refresh } from "./deployment.js";
import { byId, pickFiles } from "./dom.js";
import { inPlainWords, reporting } from "./problems.js";
import { Recorder } from "./recorder.js";

/**
 * @typedef {{ref_start?: number, ref_end?: number}} Part A part of a recording. With neither, it is all of it.
 *
 * @typedef {object} Clip
 * @property {File} file
 * @property {string} dataUrl
 * @property {Part} part
 * @property {boolean} isOnlyHere It was recorded on this page, and has not been stored.
 * @property {Set<string>} refusedBy The models that cannot clone it.
 */

const card = byId("clone");
const problem = byId("clip-problem");
const note = byId("clip-name");
const player = byId("clip-player", HTMLAudioElement);
const startInput = byId("clip-start", HTMLInputElement);
const endInput = byId("clip-end", HTMLInputElement);
const transcript = byId("transcript", HTMLTextAreaElement);
const nameInput = byId("voice-name", HTMLInputElement);
const recorder = new Recorder(byId("record"));

/** @type {Clip | null} */
export let clip = null;
let fileUrl = "";
/** The model that the clip is for. It is empty if the chosen model does not clone. */
let modelId = "";
/** It counts the checks, so that a slow one cannot undo a later one. */
let checks = 0;
/** @type {(voice?: string) => void} */
let onChange = () => {};

/** The value in a list of voices for the clip itself. No voice has a slash in its name. */
export const THE_CLIP = "/clip";

export const clipTranscript = () => transcript.value.trim();

/**
 * Asks the server what it would clone. Null if a later check has begun meanwhile.
 * @param {File} file
 * @param {Part} part
 */
async function check(file, part) {
  const number = ++checks;
  const path = `v1/audio/clips?${new URLSearchParams({ model: modelId })}`;
  const preview = await callForJson(path, withForm({ audio_sample: file, ...part }));
  return number === checks ? preview : null;
}

/**
 * @param {Clip} shown
 * @param {Record<string, any>} preview
 */
function showPreview(shown, preview) {
  const isWhole = preview.ref_start === 0 && preview.ref_end === preview.duration;
  shown.part = isWhole ? {} : { ref_start: preview.ref_start, ref_end: preview.ref_end };
  shown.refusedBy.delete(modelId);
  startInput.value = preview.ref_start.toFixed(2);
  endInput.value = preview.ref_end.toFixed(2);
  player.src = isWhole ? fileUrl : `${fileUrl}#t=${preview.ref_start},${preview.ref_end}`;
  note.textContent = preview.warning ? `${shown.file.name}. ${inPlainWords(preview.warning)}` : shown.file.name;
}

const mayReplaceClip = () => !clip?.isOnlyHere || confirm("Your recording has not been stored. Replace it?");

/**
 * @param {File} file
 * @param {{isOnlyHere?: boolean, words?: string}} about `words` are what the whole file says.
 */
async function choose(file, { isOnlyHere = false, words = "" } = {}) {
  // With no model that clones there is nobody to ask, and the voice can only be stored for later.
  const canCheck = modelsThat((model) => model.cloning).length > 0;
  const preview = canCheck ? await check(file, {}) : undefined;
  if (preview === null) return;
  const dataUrl = await dataUrlOf(file);
  if (!mayReplaceClip()) return;

  clip = { file, dataUrl, part: {}, isOnlyHere, refusedBy: new Set() };
  URL.revokeObjectURL(fileUrl);
  fileUrl = URL.createObjectURL(file);
  player.src = fileUrl;
  note.textContent = file.name;
  startInput.disabled = endInput.disabled = !canCheck;
  if (preview) showPreview(clip, preview);
  const isWhole = clip.part.ref_start === undefined;
  transcript.value = (isWhole && words) || preview?.heard_text || "";
  byId("clip-part").hidden = card.hidden = false;
  onChange(THE_CLIP);
}

/** @param {Part} part */
async function changePart(part) {
  const changed = clip;
  const preview = changed && (await check(changed.file, part));
  if (!changed || !preview) return;
  const before = JSON.stringify(changed.part);
  showPreview(changed, preview);
  if (JSON.stringify(changed.part) !== before) transcript.value = preview.heard_text ?? transcript.value;
  onChange();
}

/**
 * Says which model is chosen, and has that model check the clip.
 * @param {import("./deployment.js").Model | undefined} model
 */
export function useClipFor(model) {
  const id = model?.cloning ? model.id : "";
  if (id === modelId) return;
  modelId = id;
  const checked = clip;
  if (!checked || !id) return;
  const recheck = () =>
    changePart(checked.part).catch((error) => {
      if (error instanceof ApiError && error.status === 400) checked.refusedBy.add(id);
      onChange();
      throw error;
    });
  reporting(problem, recheck, card);
}

/**
 * Makes a result the clip, so that its voice can be stored.
 * @param {File} file
 * @param {string} words
 */
export async function keepAsClip(file, words) {
  await choose(file, { words });
  nameInput.focus();
}

async function store() {
  const stored = clip;
  if (!stored) return;
  const name = nameInput.value.trim();
  const fields = { name, audio_sample: stored.file, ref_text: clipTranscript() || undefined, ...stored.part };
  const reply = await callForJson(VOICES, withForm({ ...fields, overwrite: false })).catch((error) => {
    if (!(error instanceof ApiError && error.code === "voice_exists")) throw error;
    return confirm(`A voice “${name}” is stored already. Replace it?`) ? callForJson(VOICES, withForm(fields)) : null;
  });
  if (!reply) return;
  stored.isOnlyHere = false;
  nameInput.value = "";
  await refresh();
  note.textContent = `Stored as “${reply.name}”. ${reply.warning ? inPlainWords(reply.warning) : ""}`.trim();
  onChange(reply.name);
}

/** @param {(voice?: string) => void} listener It is told of each change, and of the voice to choose. */
export function setUpClip(listener) {
  onChange = listener;
  /** @param {() => unknown} action */
  const run = (action) => reporting(problem, action, card);
  const record = async () => choose(await recorder.record(), { isOnlyHere: true });
  byId("record").onclick = () => (recorder.isBusy ? recorder.stop() : run(record));
  pickFiles(byId("upload"), byId("clip-file", HTMLInputElement), (file) => run(() => choose(file)));

  /** @param {HTMLInputElement} input */
  const secondsIn = (input) => (input.value === "" ? undefined : input.valueAsNumber);
  startInput.onchange = endInput.onchange = () =>
    run(() => changePart({ ref_start: secondsIn(startInput), ref_end: secondsIn(endInput) }));
  byId("store-form").onsubmit = (event) => {
    event.preventDefault();
    run(store);
  };

  window.addEventListener("beforeunload", (event) => {
    if (clip?.isOnlyHere || recorder.isBusy) event.preventDefault();
  });
  onDeploymentChange(() => {
    const canClone = modelsThat((model) => model.cloning).length > 0;
    card.hidden = !canClone && !clip;
    for (const id of ["record", "upload"]) byId(id, HTMLButtonElement).hidden = !canClone;
    byId("store", HTMLButtonElement).disabled = !deployment.isReady;
  });
}
