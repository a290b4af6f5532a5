// The Talk view: a spoken conversation over the Realtime protocol.

import { socketProtocols } from "./api.js";
import { deployment, modelsThat, onDeploymentChange } from "./deployment.js";
import { byId, fill } from "./dom.js";
import { Microphone, levelOf } from "./microphone.js";
import { Player } from "./player.js";
import { inPlainWords, reporting } from "./problems.js";
import { Turns } from "./turns.js";
import { bytesOf } from "./wav.js";

const OUTPUT_RATE = 24000;

const button = byId("talk-button", HTMLButtonElement);
const models = byId("talk-model", HTMLSelectElement);
const meter = byId("level", HTMLMeterElement);
const status = byId("talk-status");
const problem = byId("talk-problem");
const list = byId("turns");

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
        problem.textContent = inPlainWords(event.error.message);
        break;
      case "error":
        problem.textContent = inPlainWords(event.error.message);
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
    player.push(new Int16Array(bytesOf(base64).buffer));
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
  show();
}

function show() {
  if (conversation) return;
  const options = modelsThat((model) => model.chat?.converses).map(({ id }) => new Option(id, id));
  fill(models, options);
  byId("no-talk").hidden = deployment.models === null || options.length > 0;
  byId("talk-form").hidden = options.length === 0;
  button.disabled = !deployment.isReady;
}

export function setUpTalking() {
  button.onclick = () => reporting(problem, () => (conversation ? stop() : start()));
  onDeploymentChange(show);
  // The microphone must not stay on behind another view.
  window.addEventListener("hashchange", stop);
}
