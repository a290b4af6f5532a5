// The clip to clone: an uploaded file or a recording.

import { reportingTo } from "./api.js";

const byId = (id) => document.getElementById(id);
/** Just under the 30 s that models take. */
const MAX_RECORDING_MS = 29_000;

/** `{file, dataUrl}`, or null. */
export let clip = null;
let recorder = null;

function dataUrlOf(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    // The server tells the format from the content, and a recorder's own type may hold commas.
    reader.readAsDataURL(new Blob([file], { type: "application/octet-stream" }));
  });
}

async function choose(file) {
  if (file.size === 0) throw new Error(`${file.name} is empty.`);
  clip = { file, dataUrl: await dataUrlOf(file) };
  const player = byId("clip-player");
  URL.revokeObjectURL(player.src);
  player.src = URL.createObjectURL(file);
  player.hidden = byId("store").disabled = false;
  byId("clip-name").textContent = file.name;
}

async function record() {
  if (!navigator.mediaDevices) throw new Error("A browser records only on HTTPS or localhost. Upload a clip instead.");
  // Processing meant for calls would become part of the cloned voice.
  const audio = { echoCancellation: false, noiseSuppression: false };
  const microphone = await navigator.mediaDevices.getUserMedia({ audio }).catch((error) => {
    throw new Error(`The microphone cannot be used: ${error.message}`);
  });
  const button = byId("record");
  const limit = setTimeout(() => recorder.stop(), MAX_RECORDING_MS);
  try {
    const parts = [];
    recorder = new MediaRecorder(microphone);
    recorder.ondataavailable = ({ data }) => parts.push(data);
    recorder.start();
    button.textContent = "Stop recording";
    button.classList.add("recording");
    await new Promise((resolve) => (recorder.onstop = resolve));
    return new File(parts, "Your recording", { type: parts[0]?.type });
  } finally {
    clearTimeout(limit);
    for (const track of microphone.getTracks()) track.stop();
    button.textContent = "Record";
    button.classList.remove("recording");
  }
}

export function stopRecording() {
  recorder?.stop();
}

export function setUpClip(onChosen) {
  const [problem, input] = [byId("voice-problem"), byId("clip-file")];
  let isRecording = false;
  byId("record").onclick = reportingTo(problem, async () => {
    if (isRecording) return stopRecording();
    isRecording = true;
    await choose(await record().finally(() => (isRecording = false)));
    onChosen();
  });
  byId("upload").onclick = () => input.click();
  input.onchange = reportingTo(problem, async () => {
    const [file] = input.files;
    // So that choosing the same file again is a change too.
    input.value = "";
    if (!file) return;
    await choose(file);
    onChosen();
  });
}
