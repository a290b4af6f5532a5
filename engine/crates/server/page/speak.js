// Speaking: a take is streamed, played, drawn and timed, and then kept to replay or download.

import { reportingTo, requestSpeech } from "./api.js";
import { Player } from "./player.js";
import { currentRequest } from "./request.js";
import { samplesOf, wavFile } from "./wav.js";
import { Waveform } from "./waveform.js";

const byId = (id) => document.getElementById(id);
const CUT = "The stream was cut, so the audio is incomplete. The server's log may say why.";

const player = new Player();
const waveform = new Waveform(byId("waveform"));
/** The latest request, and what has come of it. */
let take = null;
let isDownloading = false;
let nextDrawing = 0;

function write(id, text) {
  // A screen reader would announce the same words again.
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

const duration = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(2)} s`);

function activity() {
  if (take.state === "streaming") return take.frames > 0 ? "Streaming…" : "Waiting for audio…";
  if (player.isPlaying) return "Playing…";
  if (isDownloading) return "Making the file…";
  return { complete: "Done", stopped: "Stopped", failed: "" }[take.state];
}

function show() {
  const isBusy = take.state === "streaming" || player.isPlaying;
  const hasAudio = take.state !== "streaming" && take.frames > 0;
  if (!isBusy && document.activeElement === byId("stop")) byId("speak").focus();
  byId("stop").disabled = !isBusy;
  byId("replay").disabled = byId("download").disabled = !hasAudio;
  write("activity", activity());
  write("first-audio", take.frames > 0 ? duration(take.firstAudio) : "–");
  write("length", take.frames > 0 ? duration(take.frames / take.rate) : "–");
  write("made-in", take.state === "complete" ? duration(take.madeIn) : "–");
  waveform.draw(isBusy ? player.playedFrames : Infinity);
  cancelAnimationFrame(nextDrawing);
  if (player.isPlaying) nextDrawing = requestAnimationFrame(show);
}

async function receive(mine) {
  const start = performance.now();
  const elapsed = () => (performance.now() - start) / 1000;
  const { signal } = mine.cancel;
  const response = await requestSpeech({ ...mine.request, response_format: "wav", stream_format: "audio" }, signal);
  signal.throwIfAborted();
  write("speech-problem", decodeURIComponent(response.headers.get("X-Warning") ?? ""));
  mine.rate = Number(response.headers.get("X-Sample-Rate"));
  player.open(mine.rate);
  try {
    for await (const samples of samplesOf(response)) {
      signal.throwIfAborted();
      mine.firstAudio ??= elapsed();
      mine.chunks.push(samples);
      mine.frames += samples.length;
      player.push(samples);
      waveform.push(samples);
      show();
    }
  } catch (cause) {
    throw new Error(CUT, { cause });
  }
  mine.madeIn = elapsed();
}

async function speak() {
  take?.cancel.abort();
  // Some browsers allow sound only if it is prepared during the click.
  player.open();
  waveform.clear();
  const mine = { request: currentRequest(), state: "streaming", cancel: new AbortController(), chunks: [], frames: 0 };
  take = mine;
  show();
  try {
    await receive(mine);
    mine.state = "complete";
  } catch (error) {
    mine.state = mine.cancel.signal.aborted ? "stopped" : "failed";
    mine.cancel.abort();
    if (mine.state === "failed") throw error;
  } finally {
    show();
  }
}

function stop() {
  take.cancel.abort();
  player.stop();
  show();
}

function replay() {
  player.open(take.rate);
  for (const samples of take.chunks) player.push(samples);
  show();
}

function save(file, name) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

async function download() {
  const format = byId("format").value;
  if (format === "wav") {
    return save(wavFile(take.chunks, take.rate), take.state === "complete" ? "speech.wav" : "speech-incomplete.wav");
  }
  if (isDownloading) return;
  isDownloading = true;
  show();
  try {
    const response = await requestSpeech({ ...take.request, response_format: format });
    const file = await response.blob().catch((cause) => Promise.reject(new Error(CUT, { cause })));
    save(file, `speech.${format}`);
  } finally {
    isDownloading = false;
    show();
  }
}

export function setUpSpeaking() {
  const [form, problem] = [byId("speech-form"), byId("speech-problem")];
  form.onsubmit = reportingTo(problem, speak);
  form.onkeydown = (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    byId("speak").click();
  };
  byId("stop").onclick = stop;
  byId("replay").onclick = replay;
  byId("download").onclick = reportingTo(problem, download);
}
