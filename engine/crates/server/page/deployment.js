// What the server has: its health, its models and its voices. They are asked for again and again,
// so the page follows an outage, a restart and a reload by itself.

import { ApiError, VOICES, callForJson } from "./api.js";

const POLL_MILLISECONDS = 2000;
/** A server that takes longer to answer a probe counts as out of reach. */
const PROBE_MILLISECONDS = 10_000;

/**
 * @typedef {object} Field One of a model's own request fields.
 * @property {string} name
 * @property {"flag" | "integer" | "number" | "text"} type
 * @property {number} [min]
 * @property {number} [max]
 * @property {string | null} label
 * @property {string | null} help
 * @property {boolean} is_required
 *
 * @typedef {object} Cloning
 * @property {number} max_speakers
 * @property {boolean} needs_voice
 * @property {boolean} needs_transcript
 * @property {Record<string, unknown>} fields_without_transcript
 * @property {string[]} fields_that_exclude_transcript
 *
 * @typedef {object} Model
 * @property {string} id
 * @property {boolean} reads_text
 * @property {boolean} speaks
 * @property {boolean} makes_sounds
 * @property {boolean} designs_voices
 * @property {string | null} text_hint
 * @property {string[]} languages
 * @property {Field[]} fields
 * @property {Cloning | null} cloning
 * @property {{takes_sound: boolean, takes_images: boolean, takes_video: boolean, converses: boolean} | null} chat
 * @property {{translates: boolean, times_words: boolean} | null} transcription
 *
 * @typedef {{id: string, languages: string[]}} Voice
 * @typedef {{name: string, mime_type: string | null, ref_text?: string, heard_text?: string,
 *   ref_start?: number, ref_end?: number}} StoredVoice
 */

export const deployment = {
  /** Requests can be made. */
  isReady: false,
  /** The server's state, in words. */
  health: "Connecting…",
  /** Why the server wants a key, or another one. */
  keyProblem: "",
  /** Null until the server has described itself. @type {Model[] | null} */
  models: null,
  hasRecogniser: false,
  timesWords: false,
  /** The voices of each model that speaks. @type {Record<string, Voice[]>} */
  voices: {},
  /** @type {StoredVoice[]} */
  storedVoices: [],
  /** Why the voices cannot be listed. */
  voicesProblem: "",
};

/** @type {(() => void)[]} */
const listeners = [];
let published = "";
let latestRefresh = Promise.resolve();

/** @param {() => void} listener It is called whenever anything in `deployment` has changed. */
export function onDeploymentChange(listener) {
  listeners.push(listener);
}

/** @param {(model: Model) => unknown} suits */
export const modelsThat = (suits) => (deployment.models ?? []).filter(suits);

/** Brings `deployment` up to date. Calls take turns, so an old answer never replaces a newer one. */
export function refresh(needsVoices = true) {
  latestRefresh = latestRefresh.then(async () => {
    await readServer(needsVoices);
    const now = JSON.stringify(deployment);
    if (now === published) return;
    published = now;
    for (const listener of listeners) listener();
  });
  return latestRefresh;
}

export async function watchDeployment() {
  // Another tab may have stored or deleted a voice.
  window.addEventListener("focus", () => refresh());
  for (;;) {
    await refresh(false);
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
  }
}

/** @param {boolean} needsVoices */
async function readServer(needsVoices) {
  const { isUp, health } = await readHealth();
  if (!isUp) {
    Object.assign(deployment, { isReady: false, health });
    return;
  }
  try {
    const described = await callForJson("v1/capabilities", { signal: AbortSignal.timeout(PROBE_MILLISECONDS) });
    const hasChanged = !deployment.isReady || JSON.stringify(described.models) !== JSON.stringify(deployment.models);
    if (needsVoices || hasChanged || deployment.voicesProblem) await readVoices(described.models);
    deployment.models = described.models;
    deployment.hasRecogniser = described.has_recogniser;
    deployment.timesWords = described.times_words;
    Object.assign(deployment, { isReady: true, health, keyProblem: "" });
  } catch (error) {
    const needsKey = error instanceof ApiError && error.status === 401;
    deployment.isReady = false;
    deployment.keyProblem = needsKey ? error.message : "";
    deployment.health = needsKey ? "Waiting for a key" : "The models cannot be listed. Trying again…";
  }
}

async function readHealth() {
  const signal = AbortSignal.timeout(PROBE_MILLISECONDS);
  const response = await fetch("health", { cache: "no-store", signal }).catch(() => null);
  const { status, unavailable } = (await response?.json().catch(() => null)) ?? {};
  if (response?.ok) {
    return { isUp: true, health: unavailable?.length ? `Ready, without ${unavailable.join(", ")}` : "Ready" };
  }
  /** @type {Record<string, string>} */
  const states = {
    starting: "Loading the models…",
    recovering: "Loading the models again…",
    draining: "The server is shutting down.",
    stuck: "The server is stuck.",
    failed: "The server has failed.",
  };
  return { isUp: false, health: states[status] ?? "The server cannot be reached. Trying again…" };
}

/** @param {Model[]} models */
async function readVoices(models) {
  try {
    for (const { id } of models.filter((model) => model.speaks)) {
      const path = `${VOICES}?${new URLSearchParams({ model: id })}`;
      const list = await callForJson(path, { signal: AbortSignal.timeout(PROBE_MILLISECONDS) });
      deployment.voices[id] = list.voice_details;
      deployment.storedVoices = list.uploaded_voices;
    }
    deployment.voicesProblem = "";
  } catch (error) {
    deployment.voicesProblem = error instanceof Error ? error.message : String(error);
  }
}

/**
 * The options for the voices in which a model can speak.
 * @param {Model} model
 */
export function voiceOptions(model) {
  const named = (deployment.voices[model.id] ?? []).filter(({ id }) => id !== "default");
  const options = named.map(({ id }) => new Option(id, id));
  if (model.cloning?.needs_voice) return options;
  return [new Option(model.designs_voices ? "As described" : "Default", "default"), ...options];
}
