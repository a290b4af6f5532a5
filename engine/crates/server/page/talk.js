// @ts-check
// The Talk view: a spoken conversation over the Realtime protocol.

import { getJson, reportingTo, socketProtocols } from "./api.js";
import { Microphone, levelOf } from "./microphone.js";
import { Player } from "./player.js";
import { Turns } from "./turns.js";

const OUTPUT_RATE = 24000;

const button = /** @type {HTMLButtonElement} */ (document.getElementById("talk-button"));
const models = /** @type {HTMLSelectElement} */ (document.getElementById("talk-model"));
const meter = /** @type {HTMLMeterElement} */ (document.getElementById("level"));
const status = /** @type {HTMLElement} */ (document.getElementById("talk-status"));
const problem = /** @type {HTMLElement} */ (document.getElementById("talk-problem"));
const list = /** @type {HTMLElement} */ (document.getElementById("turns"));

const player = new Player();
/** @type {Conversation | null} */
let conversation = null;

class Conversation {
  #microphone;
  #socket;
  #turns = new Turns(list);
  /** The id of the reply whose audio the player has. */
  #playing = "";
  #isReady = false;

  /** @param {Microphone} microphone */
  constructor(microphone) {
    this.#microphone = microphone;
    const url = new URL(`v1/realtime?model=${encodeURIComponent(models.value)}`, document.baseURI);
    url.protocol = url.protocol.replace("http", "ws");
    this.#socket = new WebSocket(url, socketProtocols());
    this.#socket.onmessage = ({ data }) => this.#receive(JSON.parse(data));
    this.#socket.onclose = ({ reason }) => {
      problem.textContent = reason ? `The conversation has ended: ${reason}.` : "The connection to the server was lost.";
      stop();
    };
  }

  close() {
    this.#socket.onmessage = null;
    this.#socket.onclose = null;
    this.#socket.close();
    this.#microphone.close();
    this.#isReady = false;
  }

  /** @param {Int16Array} samples */
  hear(samples) {
    if (!this.#isReady) return;
    meter.value = levelOf(samples);
    const audio = btoa(String.fromCharCode(...new Uint8Array(samples.buffer)));
    this.#send("input_audio_buffer.append", { audio });
  }

  /**
   * @param {string} type
   * @param {object} fields
   */
  #send(type, fields) {
    this.#socket.send(JSON.stringify({ type, ...fields }));
  }

  /** @param {Record<string, any>} event */
  #receive(event) {
    const turns = this.#turns;
    switch (event.type) {
      case "session.created": {
        const input = { format: { type: "audio/pcm", rate: this.#microphone.rate } };
        this.#send("session.update", { session: { audio: { input } } });
        break;
      }
      case "session.updated":
        this.#isReady = true;
        status.textContent = "Listening. You may interrupt a reply.";
        break;
      case "input_audio_buffer.speech_started":
        this.#interrupt();
        turns.add(event.item_id, "user");
        break;
      case "input_audio_buffer.speech_stopped":
        turns.startClock();
        break;
      case "conversation.item.input_audio_transcription.completed":
        turns.endStep("recogniser");
        turns.replace(event.item_id, event.transcript || "(no words)");
        break;
      case "response.content_part.added":
        turns.add(event.item_id, "assistant");
        break;
      case "response.output_text.delta":
      case "response.output_audio_transcript.delta":
        turns.endStep("chat model");
        turns.append(event.item_id, event.delta);
        break;
      case "response.output_audio.delta":
        this.#play(event.item_id, event.delta);
        break;
      case "response.output_text.done":
        turns.showDelay(event.item_id);
        break;
      case "conversation.item.retrieved":
        turns.replace(event.item.id, `${event.item.content[0].transcript} … (interrupted)`);
        break;
      case "response.done":
        problem.textContent = event.response.status_details?.error?.message ?? "";
        break;
      case "conversation.item.input_audio_transcription.failed":
        problem.textContent = event.error.message;
        break;
      case "error":
        problem.textContent = event.error.message;
        // Every further piece of audio would get the same error.
        if (!this.#isReady || event.error.param === "audio") stop();
        break;
    }
  }

  /**
   * @param {string} id
   * @param {string} base64
   */
  #play(id, base64) {
    if (id !== this.#playing) {
      this.#playing = id;
      player.open(OUTPUT_RATE);
      this.#turns.endStep("speech");
      this.#turns.showDelay(id);
    }
    const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
    player.push(new Int16Array(bytes.buffer));
  }

  /** Stops a reply that is playing, and tells the server how much of it was heard. */
  #interrupt() {
    if (!player.isPlaying) return;
    const played = Math.floor((1000 * player.playedFrames) / OUTPUT_RATE);
    player.stop();
    this.#send("conversation.item.truncate", { item_id: this.#playing, content_index: 0, audio_end_ms: played });
    this.#send("conversation.item.retrieve", { item_id: this.#playing });
  }
}

async function start() {
  // A browser plays audio only in a context that a click has opened.
  player.open(OUTPUT_RATE);
  button.disabled = true;
  const microphone = await Microphone.open().finally(() => (button.disabled = false));
  try {
    const started = new Conversation(microphone);
    conversation = started;
    button.textContent = "Stop talking";
    models.disabled = true;
    status.textContent = "Connecting…";
    await microphone.start((samples) => started.hear(samples));
  } catch (error) {
    if (!conversation) microphone.close();
    stop();
    throw error;
  }
}

function stop() {
  if (!conversation) return;
  conversation.close();
  conversation = null;
  player.stop();
  meter.value = meter.min;
  button.textContent = "Start talking";
  models.disabled = false;
  status.textContent = "";
}

/** Lists the models that do more than read a text aloud. */
export async function loadTalkModels() {
  /** @type {[{data: {id: string}[]}, {models: {id: string}[]}]} */
  const [all, readers] = await Promise.all([getJson("v1/models"), getJson("v1/audio/models")]);
  const listeners = all.data.filter(({ id }) => !readers.models.some((reader) => reader.id === id));
  models.replaceChildren(...listeners.map(({ id }) => new Option(id)));
  button.disabled = listeners.length === 0;
  if (button.disabled) {
    status.textContent = "No model of this server listens. Try: engine serve --config configs/voice-agent.toml";
  }
}

export function setUpTalking() {
  button.onclick = reportingTo(problem, () => (conversation ? stop() : start()));
  // The microphone must not stay on behind another view.
  window.addEventListener("hashchange", stop);
}
