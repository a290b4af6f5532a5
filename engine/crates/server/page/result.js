// The result that is shown and played, and the history of all the results.

import { call } from "./api.js";
import { keepAsClip } from "./clip.js";
import { byId, element, saveFile, write } from "./dom.js";
import { Player } from "./player.js";
import { inPlainWords, reporting } from "./problems.js";
import { Waveform } from "./waveform.js";
import { Words } from "./words.js";

/** @typedef {import("./take.js").Take} Take */

export const player = new Player();
const waveform = new Waveform(byId("waveform", HTMLCanvasElement));
const words = new Words(byId("spoken"));
const history = byId("history");
/** @type {Map<Take, HTMLElement>} */
const historyButtons = new Map();
/** @type {Take | null} */
let shown = null;
let nextDrawing = 0;
let onDrawn = () => {};

/** @param {number} seconds */
const duration = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(2)} s`);

/** Shows the present state of the result, and goes on doing so while it plays. */
export function draw() {
  if (shown) {
    const isStreaming = shown.state === "streaming";
    for (const id of ["replay", "download", "keep-voice"]) byId(id, HTMLButtonElement).disabled = isStreaming;
    byId("keep-voice").hidden = !shown.hasNewVoice;
    write(byId("first-audio"), duration(shown.firstAudio));
    write(byId("length"), duration(shown.frames / shown.rate));
    write(byId("made-in"), shown.state === "complete" ? duration(shown.madeIn) : "–");
    const notes = isStreaming || shown.state === "complete" ? shown.warnings : ["this speech is incomplete"];
    write(byId("result-note"), notes.map((note) => inPlainWords(note)).join(" "));
    waveform.draw(isStreaming || player.isPlaying ? player.playedFrames : Infinity);
    words.markAt(player.isPlaying ? player.playedFrames / shown.rate : -1);
  }
  onDrawn();
  cancelAnimationFrame(nextDrawing);
  if (player.isPlaying) nextDrawing = requestAnimationFrame(draw);
}

/**
 * Shows a take, and plays it from its start.
 * @param {Take} take
 */
function play(take) {
  shown = take;
  byId("result").hidden = false;
  byId("result-problem").textContent = "";
  for (const [other, button] of historyButtons) button.ariaCurrent = other === take ? "true" : null;
  player.open(take.rate);
  waveform.clear();
  for (const samples of take.chunks) {
    player.push(samples);
    waveform.push(samples);
  }
  words.reset(take.title);
  words.add(take.words);
  draw();
}

/**
 * Takes the samples that `take` has just received. With its first, it replaces the result that is
 * shown, so a request that is refused leaves that result as it is.
 * @param {Take} take
 * @param {Int16Array} samples
 */
export function addSamples(take, samples) {
  if (!historyButtons.has(take)) {
    const { model, voice } = take.request;
    const about = element("span", { className: "hint" }, voice && voice !== "default" ? `${model}, ${voice}` : model);
    const title = element("bdi", {}, take.title.slice(0, 200));
    const button = element("button", { type: "button", onclick: () => play(take) }, title, about);
    historyButtons.set(take, button);
    history.prepend(element("li", {}, button));
    play(take);
  } else if (take === shown) {
    player.push(samples);
    waveform.push(samples);
    draw();
  }
}

/**
 * @param {Take} take
 * @param {import("./words.js").Word[]} more
 */
export function addWords(take, more) {
  if (take === shown) words.add(more);
}

/** @param {Take} take */
async function download(take) {
  const format = byId("format", HTMLSelectElement).value;
  const name = take.state === "complete" ? "speech" : "speech-incomplete";
  let file = take.wav();
  if (format !== "wav") {
    const response = await call(`v1/audio/convert?response_format=${format}`, { method: "POST", body: file });
    file = await response.blob();
  }
  saveFile(file, `${name}.${format}`);
}

/** @param {Take} take */
function keepVoice(take) {
  const words = take.state === "complete" ? take.title : "";
  return keepAsClip(new File([take.wav()], "The voice of this result"), words);
}

/** @param {() => void} listener It is called after each drawing. */
export function setUpResult(listener) {
  onDrawn = listener;
  const problem = byId("result-problem");
  byId("replay").onclick = () => shown && play(shown);
  byId("download").onclick = () => reporting(problem, () => shown && download(shown));
  byId("keep-voice").onclick = () => reporting(problem, () => shown && keepVoice(shown));
}
