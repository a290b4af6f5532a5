// The Transcribe view: turns a file or a recording into text, and marks each word as it is played.

import { callForJson, withForm } from "./api.js";
import { deployment, modelsThat, onDeploymentChange } from "./deployment.js";
import { byId, element, fill, languageName, pickFiles, saveFile } from "./dom.js";
import { FieldControls } from "./fields.js";
import { reporting } from "./problems.js";
import { Recorder } from "./recorder.js";
import { Words } from "./words.js";

/** @typedef {{text: string, segments: Segment[], words?: import("./words.js").Word[]}} Transcript */
/** @typedef {{text: string, start: number, end: number}} Segment */

const view = byId("transcribe-view");
const modelSelect = byId("transcribe-model", HTMLSelectElement);
const languageSelect = byId("transcribe-language", HTMLSelectElement);
const translate = byId("translate", HTMLInputElement);
const status = byId("transcribe-status");
const fields = new FieldControls(byId("transcribe-fields"));
const recorder = new Recorder(byId("transcribe-record"));
/** The latest file or recording, which is kept so that a failed request loses nothing. @type {File | null} */
let latestFile = null;
/** A recording that has no transcript yet exists nowhere else. */
let hasUnsavedRecording = false;
let isBusy = false;

const chosenModel = () => modelsThat(({ id }) => id === modelSelect.value).at(0);

function show() {
  const options = modelsThat((model) => model.transcription).map(({ id }) => new Option(id, id));
  fill(modelSelect, options);
  const model = chosenModel();
  byId("no-transcription").hidden = deployment.models === null || model !== undefined;
  byId("transcribe-form").hidden = !model;
  fields.show(model);

  const languages = (model?.languages ?? []).map((code) => new Option(languageName(code), code));
  languages.sort((left, right) => left.text.localeCompare(right.text));
  fill(languageSelect, [new Option("Detect it", ""), ...languages]);
  byId("translate-label").hidden = !model?.transcription?.translates;
  byId("transcribe-again").hidden = latestFile === null;
  for (const id of ["transcribe-upload", "transcribe-record", "transcribe-again"]) {
    const mayStop = id === "transcribe-record" && recorder.isBusy;
    byId(id, HTMLButtonElement).disabled = (isBusy || !deployment.isReady) && !mayStop;
  }
}

/** @param {File} file */
async function transcribe(file) {
  const model = chosenModel();
  if (!model?.transcription) return;
  const isTranslated = translate.checked && model.transcription.translates;
  const form = withForm({
    ...fields.values(),
    model: model.id,
    language: languageSelect.value || undefined,
    response_format: "verbose_json",
    "timestamp_granularities[]": model.transcription.times_words && !isTranslated ? "word" : undefined,
    file,
  });
  isBusy = true;
  status.textContent = `Transcribing ${file.name}…`;
  show();
  try {
    const transcript = await callForJson(`v1/audio/${isTranslated ? "translations" : "transcriptions"}`, form);
    byId("transcripts").prepend(makeResult(file, transcript));
    if (file === latestFile) hasUnsavedRecording = false;
    if (!hasUnsavedRecording) latestFile = file;
  } finally {
    isBusy = false;
    status.textContent = "";
    show();
  }
}

async function record() {
  if (hasUnsavedRecording && !confirm("Your last recording has not been transcribed. Replace it?")) return;
  latestFile = await recorder.record();
  hasUnsavedRecording = true;
  await transcribe(latestFile);
}

/**
 * @param {File} file
 * @param {Transcript} transcript
 */
function makeResult(file, transcript) {
  const text = element("p", { className: "words", dir: "auto" });
  const words = new Words(text);
  words.reset(transcript.text || "Nobody speaks in this recording.");
  words.add(transcript.words ?? transcript.segments.map((segment) => ({ ...segment, word: segment.text.trim() })));

  const player = element("audio", { controls: true, src: URL.createObjectURL(file), ariaLabel: file.name });
  // The player's own events come only four times a second, which would skip short words.
  const follow = () => {
    words.markAt(player.ended ? -1 : player.currentTime);
    if (!player.paused) requestAnimationFrame(follow);
  };
  player.onplay = player.onseeked = follow;

  const stem = file.name.replace(/\.[^.]*$/, "");
  /**
   * @param {string} label
   * @param {string} name
   * @param {string} contents
   */
  const button = (label, name, contents) =>
    element("button", { type: "button", onclick: () => saveFile(new Blob([contents]), name) }, label);
  const downloads = element(
    "div",
    { className: "row" },
    button("Download the text", `${stem}.txt`, `${transcript.text}\n`),
    button("Download subtitles", `${stem}.srt`, transcript.segments.map(srtCue).join("")),
  );
  return element("li", { className: "stack" }, element("h2", { dir: "auto" }, file.name), player, text, downloads);
}

/**
 * @param {Segment} segment
 * @param {number} index
 */
function srtCue({ start, end, text }, index) {
  /** @param {number} seconds */
  const time = (seconds) => new Date(Math.round(1000 * seconds)).toISOString().slice(11, 23).replace(".", ",");
  return `${index + 1}\n${time(start)} --> ${time(end)}\n${text.trim()}\n\n`;
}

export function setUpTranscribing() {
  /** @param {() => unknown} action */
  const run = (action) => reporting(byId("transcribe-problem"), action, view);
  pickFiles(byId("transcribe-upload"), byId("transcribe-file", HTMLInputElement), (file) => run(() => transcribe(file)));
  byId("transcribe-record").onclick = () => (recorder.isBusy ? recorder.stop() : run(record));
  byId("transcribe-again").onclick = () => run(() => latestFile && transcribe(latestFile));
  modelSelect.onchange = show;
  window.addEventListener("beforeunload", (event) => {
    if (hasUnsavedRecording || recorder.isBusy) event.preventDefault();
  });
  onDeploymentChange(show);
}
