// The form of the Speech view: its controls follow the chosen model, and it describes a request.

import { THE_CLIP, clip, clipTranscript, setUpClip, useClipFor } from "./clip.js";
import { deployment, modelsThat, onDeploymentChange, voiceOptions } from "./deployment.js";
import { byId, element, fill, languageName, write } from "./dom.js";
import { FieldControls } from "./fields.js";

/** @typedef {import("./deployment.js").Model} Model */

const GENERAL_HINT = "Markdown is read as a person would read it. Write [pause 1s] for a pause.";

const modelSelect = byId("model", HTMLSelectElement);
const languageSelect = byId("language", HTMLSelectElement);
const speed = byId("speed", HTMLInputElement);
const text = byId("text", HTMLTextAreaElement);
const fields = new FieldControls(byId("speech-fields"));
/** The list of voices for each speaker. @type {HTMLSelectElement[]} */
const voiceSelects = [];

export const chosenModel = () => modelsThat(({ id }) => id === modelSelect.value).at(0);

/**
 * The speakers that the text tags, as far as the model takes them.
 * @param {Model} model
 */
function speakerCount(model) {
  if (model.makes_sounds) return 0;
  const numbers = Array.from(text.value.matchAll(/\[S([1-9])\]/g), ([, digit]) => Number(digit));
  return Math.min(Math.max(1, ...numbers), model.cloning?.max_speakers ?? 1);
}

/**
 * @param {Model} model
 * @param {string} [wanted] The voice for the first speaker.
 */
function showVoices(model, wanted) {
  const count = speakerCount(model);
  const labels = [];
  for (let index = 0; index < count; index++) {
    voiceSelects[index] ??= element("select", { id: `voice-${index + 1}`, onchange: () => show() });
    const select = voiceSelects[index];
    const options = voiceOptions(model);
    if (index === 0 && model.cloning && clip && !clip.refusedBy.has(model.id)) {
      options.push(new Option("The clip", THE_CLIP));
    }
    const isWanted = index === 0 && options.some(({ value }) => value === wanted);
    fill(select, options, isWanted ? wanted : select.value);
    labels.push(count === 1 ? "Voice" : `Voice of [S${index + 1}]`);
  }
  const container = byId("voices");
  // A list that is put into the page again loses the focus.
  if (container.childElementCount !== count) {
    container.replaceChildren(...labels.map((label, index) => element("label", {}, label, voiceSelects[index])));
  }
}

/**
 * A voice that speaks one language leaves nothing to choose.
 * @param {Model} model
 */
function showLanguages(model) {
  const voice = deployment.voices[model.id]?.find(({ id }) => id === voiceSelects[0]?.value);
  const isFixed = model.makes_sounds || voice?.languages.length === 1;
  const languages = isFixed ? [] : model.languages.filter((language) => language !== "Auto");
  const options = languages.map((language) => new Option(languageName(language), language));
  fill(languageSelect, [new Option("Default", ""), ...options]);
  byId("language-label").hidden = options.length < 2;
}

/** @param {string} [wantedVoice] */
function show(wantedVoice) {
  const options = modelsThat((model) => model.reads_text).map(({ id }) => new Option(id, id));
  fill(modelSelect, options);
  const model = chosenModel();
  const hasNoModel = deployment.models !== null && !model;
  byId("no-speech").hidden = !hasNoModel;
  byId("speech-form").hidden = hasNoModel;
  fields.show(model);
  useClipFor(model);
  if (model) {
    showVoices(model, wantedVoice);
    showLanguages(model);
    byId("text-part").hidden = text.disabled = model.makes_sounds;
    write(byId("text-hint"), model.text_hint ?? GENERAL_HINT);
  }

  const lacksVoice = model !== undefined && speakerCount(model) > 0 && voiceSelects[0].length === 0;
  write(byId("voice-hint"), lacksVoice ? "This model needs a voice to clone. Record or upload a clip first." : "");
  for (const id of ["speak", "copy"]) {
    byId(id, HTMLButtonElement).disabled = !deployment.isReady || !model || lacksVoice;
  }
}

/**
 * The fields that say who speaks.
 * @param {Model} model
 * @param {Record<string, unknown>} own The model's own fields, as the user has set them.
 */
function voiceFields(model, own) {
  const names = voiceSelects.slice(0, speakerCount(model)).map((select) => select.value);
  const clipFields = clip && names[0] === THE_CLIP ? { ref_audio: clip.dataUrl, ...clip.part } : null;
  if (names.length > 1) {
    return { ...clipFields, voices: names.map((name) => (name === "default" || name === THE_CLIP ? null : name)) };
  }
  const { cloning } = model;
  const stored = deployment.storedVoices.find(({ name }) => name === names[0]);
  const transcript = clipFields ? clipTranscript() : (stored?.ref_text ?? stored?.heard_text);
  const lacksTranscript = (clipFields || stored) && !transcript && !deployment.hasRecogniser;
  const withoutTranscript = lacksTranscript ? cloning?.fields_without_transcript : null;
  if (!clipFields) return { voice: names[0], ...withoutTranscript };
  const isExcluded = cloning?.fields_that_exclude_transcript.some((name) => name in own);
  return { ...clipFields, ...withoutTranscript, ref_text: isExcluded ? undefined : transcript || undefined };
}

/**
 * The speech request that the form describes.
 * @param {Model} model
 * @returns {{model: string, input: string} & Record<string, any>}
 */
export function currentRequest(model) {
  const own = fields.values();
  return {
    model: model.id,
    input: model.makes_sounds ? "" : text.value,
    language: languageSelect.value || undefined,
    speed: speed.valueAsNumber === 1 ? undefined : speed.valueAsNumber,
    ...own,
    ...voiceFields(model, own),
  };
}

export function setUpSpeechForm() {
  const showSpeed = () => write(byId("speed-shown"), `${speed.valueAsNumber.toFixed(2)}×`);
  speed.oninput = showSpeed;
  showSpeed();
  modelSelect.onchange = text.oninput = () => show();
  setUpClip(show);
  onDeploymentChange(() => show());
}
