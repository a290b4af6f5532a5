// The lists of models, voices and languages, and the store of voices.

import { VOICES, call, getJson, reportingTo } from "./api.js";
import { clip, setUpClip, stopRecording } from "./clip.js";

const byId = (id) => document.getElementById(id);

/** The value in the voice list for the clip itself. No voice has an empty name. */
export const THE_CLIP = "";

let offer = { voices: [], uploaded_voices: [], languages: [], can_clone: false };

function option(value, label = value) {
  return Object.assign(document.createElement("option"), { value, textContent: label });
}

function fill(select, options, wanted = select.selectedOptions[0]?.value) {
  select.replaceChildren(...options);
  select.selectedIndex = Math.max(0, options.findIndex(({ value }) => value === wanted));
  select.disabled = options.length === 0;
}

function storedRow(name) {
  const label = Object.assign(document.createElement("bdi"), { textContent: name });
  const button = Object.assign(document.createElement("button"), { textContent: "Delete" });
  button.setAttribute("aria-label", `Delete ${name}`);
  button.onclick = reportingTo(byId("voice-problem"), () => remove(name));
  const row = document.createElement("li");
  row.append(label, button);
  return row;
}

function show(wantedVoice) {
  // With `voice_list = "objects"` a voice is {id, name}.
  const voices = offer.voices.map((voice) => option(voice.id ?? voice));
  if (offer.can_clone && clip) voices.push(option(THE_CLIP, "The clip"));
  fill(byId("voice"), voices, wantedVoice);
  fill(byId("language"), [option("", "Default"), ...offer.languages.map((name) => option(name))]);
  byId("language").disabled = offer.languages.length === 0;

  if (!offer.can_clone) stopRecording();
  byId("cloning").disabled = !offer.can_clone;
  byId("clone-hint").textContent = offer.can_clone
    ? "From 3 to 30 seconds of one speaker. Speak with the clip at once, or store it under a name."
    : "This model does not clone.";
  byId("stored").replaceChildren(...offer.uploaded_voices.map(({ name }) => storedRow(name)));
  byId("none-stored").hidden = offer.uploaded_voices.length > 0;
}

async function loadVoices(wantedVoice) {
  const model = byId("model").value;
  const reply = await getJson(`${VOICES}?${new URLSearchParams({ model })}`);
  if (model !== byId("model").value) return;
  offer = reply;
  show(wantedVoice);
}

export async function loadModels() {
  const { models } = await getJson("v1/audio/models");
  if (models.length === 0) {
    throw new Error("No model on this server speaks a text. Its models chat or transcribe, through the API.");
  }
  fill(byId("model"), models.map(({ id }) => option(id)));
  await loadVoices();
}

async function store() {
  const name = byId("voice-name").value.trim();
  const isTaken = offer.uploaded_voices.some((voice) => voice.name.toLowerCase() === name.toLowerCase());
  if (isTaken && !confirm(`Replace the stored voice “${name}”?`)) return;
  const form = new FormData();
  form.set("name", name);
  form.set("audio_sample", clip.file);
  const transcript = byId("transcript").value.trim();
  if (transcript) form.set("ref_text", transcript);
  const reply = await (await call(VOICES, { method: "POST", body: form })).json();
  byId("voice-name").value = "";
  await loadVoices(reply.name);
  byId("clip-name").textContent = `Stored as “${reply.name}”.`;
  byId("voice-problem").textContent = reply.warning ?? "";
}

async function remove(name) {
  if (!confirm(`Delete the voice “${name}”? Its clip will be lost.`)) return;
  // If somebody else has deleted it, the list is out of date too.
  await call(`${VOICES}/${encodeURIComponent(name)}`, { method: "DELETE" }).finally(() => loadVoices());
  byId("stored-title").focus();
}

export function setUpVoices() {
  setUpClip(() => show(THE_CLIP));
  byId("model").onchange = reportingTo(byId("speech-problem"), loadVoices);
  byId("store-form").onsubmit = reportingTo(byId("voice-problem"), store);
}
