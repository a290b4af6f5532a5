// The Chat view: typed messages, with a sound, an image or a video, and answers in text and speech.

import { call, dataUrlOf, eventsOf, withJson } from "./api.js";
import { deployment, modelsThat, onDeploymentChange, voiceOptions } from "./deployment.js";
import { byId, element, fill, pickFiles } from "./dom.js";
import { FieldControls } from "./fields.js";
import { Player } from "./player.js";
import { reporting } from "./problems.js";
import { bytesOf, wavFile } from "./wav.js";

const RATE = 24000;
/** The value in the list of voices for an answer that is not spoken. No voice has a slash in its name. */
const TEXT_ONLY = "/text";

const modelSelect = byId("chat-model", HTMLSelectElement);
const voiceSelect = byId("chat-voice", HTMLSelectElement);
const input = byId("message", HTMLTextAreaElement);
const fileInput = byId("attach-file", HTMLInputElement);
const list = byId("messages");
const fields = new FieldControls(byId("chat-fields"));
const player = new Player();

/** The conversation so far, as the server takes it. @type {{role: string, content: unknown}[]} */
let messages = [];
/** @type {File | null} */
let attachment = null;
/** Set while an answer is coming. @type {AbortController | null} */
let underway = null;

const chosenModel = () => modelsThat(({ id }) => id === modelSelect.value).at(0);

/** The kinds of file that the model takes, as the first parts of their media types. */
function mediaKinds() {
  const chat = chosenModel()?.chat;
  const kinds = { audio: chat?.takes_sound, image: chat?.takes_images, video: chat?.takes_video };
  return Object.entries(kinds).flatMap(([kind, isTaken]) => (isTaken ? [kind] : []));
}

function show() {
  const options = modelsThat((model) => model.chat).map(({ id }) => new Option(id, id));
  fill(modelSelect, options);
  const model = chosenModel();
  byId("no-chat").hidden = deployment.models === null || model !== undefined;
  byId("chat-form").hidden = !model;
  fields.show(model);

  const voices = model?.speaks ? voiceOptions(model) : [];
  fill(voiceSelect, [...voices, new Option("Text only", TEXT_ONLY)]);
  byId("chat-voice-label").hidden = voices.length === 0;
  fileInput.accept = mediaKinds().map((kind) => `${kind}/*`).join();
  byId("attach").hidden = mediaKinds().length === 0;
  byId("attached").textContent = attachment?.name ?? "";
  byId("detach").hidden = attachment === null;
  input.required = attachment === null;
  byId("send", HTMLButtonElement).disabled = underway !== null || !deployment.isReady;
  byId("new-chat", HTMLButtonElement).disabled = underway !== null || messages.length === 0;
  byId("chat-stop", HTMLButtonElement).disabled = underway === null && !player.isPlaying;
}

/** @param {File} file */
function attach(file) {
  if (!mediaKinds().includes(file.type.split("/")[0])) {
    throw new Error(`This model takes only ${mediaKinds().join(" or ")}, and ${file.name} is something else.`);
  }
  attachment = file;
  show();
}

async function userContent() {
  if (!attachment) return input.value;
  const type = `${attachment.type.split("/")[0]}_url`;
  const media = { type, [type]: { url: await dataUrlOf(attachment) } };
  return input.value.trim() ? [media, { type: "text", text: input.value }] : [media];
}

/**
 * @param {"user" | "assistant"} role
 * @param {string} text
 */
function addBubble(role, text) {
  const words = element("p", { className: "words", dir: "auto" }, text);
  const bubble = element("li", { className: role }, words);
  list.append(bubble);
  list.scrollTop = list.scrollHeight;
  return { bubble, words };
}

/**
 * Shows and plays an answer as it comes, and adds it to the conversation however it ends.
 * @param {Response} response
 * @param {AbortSignal} signal
 */
async function receive(response, signal) {
  const { bubble, words } = addBubble("assistant", "");
  /** @type {Int16Array<ArrayBuffer>[]} */
  const chunks = [];
  let finishReason = null;
  try {
    for await (const event of eventsOf(response)) {
      const { delta, finish_reason: reason } = event.choices[0] ?? {};
      // A deployment chooses between OpenAI's layout and vLLM-Omni's.
      const isAudio = event.modality === "audio";
      words.append(delta?.audio?.transcript ?? (isAudio ? "" : (delta?.content ?? "")));
      const audio = delta?.audio?.data ?? (isAudio ? delta?.content : "");
      if (audio) {
        chunks.push(new Int16Array(bytesOf(audio).buffer));
        player.push(chunks[chunks.length - 1]);
      }
      finishReason ??= reason;
      list.scrollTop = list.scrollHeight;
    }
  } finally {
    messages.push({ role: "assistant", content: words.textContent });
    if (finishReason !== "stop") bubble.append(element("p", { className: "hint" }, "This answer is incomplete."));
    if (chunks.length > 0) {
      const src = URL.createObjectURL(wavFile(chunks, RATE));
      bubble.append(element("audio", { controls: true, src, ariaLabel: "The spoken answer" }));
    }
  }
  if (!finishReason && !signal.aborted) throw new Error("The connection broke before the answer ended.");
}

async function send() {
  player.open(RATE);
  underway = new AbortController();
  const { signal } = underway;
  show();
  try {
    const message = { role: "user", content: await userContent() };
    const speech = { modalities: ["text", "audio"], audio: { voice: voiceSelect.value, format: "pcm16" } };
    const output = voiceSelect.value === TEXT_ONLY ? { modalities: ["text"] } : speech;
    const body = { ...fields.values(), ...output, model: modelSelect.value, messages: [...messages, message] };
    const response = await call("v1/chat/completions", withJson({ ...body, stream: true }, { signal }));

    // The message leaves its box only now, so that a refused one can be changed and sent again.
    messages.push(message);
    addBubble("user", attachment ? `${attachment.name}\n${input.value}` : input.value);
    input.value = "";
    attachment = null;
    show();
    await receive(response, signal);
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    underway = null;
    show();
  }
}

function stop() {
  underway?.abort();
  player.stop();
  show();
}

function startAfresh() {
  if (!confirm("Start a new chat? This one will be lost.")) return;
  messages = [];
  list.replaceChildren();
  stop();
}

export function setUpChat() {
  /** @param {() => unknown} action */
  const run = (action) => reporting(byId("chat-problem"), action, byId("chat-view"));
  byId("chat-form").onsubmit = (event) => {
    event.preventDefault();
    run(send);
  };
  input.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    byId("send").click();
  };
  pickFiles(byId("attach"), fileInput, (file) => run(() => attach(file)));
  byId("detach").onclick = () => {
    attachment = null;
    show();
  };
  byId("chat-stop").onclick = stop;
  byId("new-chat").onclick = startAfresh;
  modelSelect.onchange = player.onIdle = show;
  onDeploymentChange(show);
}
