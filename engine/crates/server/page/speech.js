// The Speech view: sends the form's request, and passes what comes back to the result.

import { SPEECH, hasKey } from "./api.js";
import { copyFrom, curlCommand } from "./curl.js";
import { deployment } from "./deployment.js";
import { byId, write } from "./dom.js";
import { reporting } from "./problems.js";
import { addSamples, addWords, draw, player, setUpResult } from "./result.js";
import { chosenModel, currentRequest, setUpSpeechForm } from "./speech-form.js";
import { setUpStoredVoices } from "./stored.js";
import { Take } from "./take.js";

const form = byId("speech-form");
const speakButton = byId("speak");
const stopButton = byId("stop", HTMLButtonElement);
/** The latest request. @type {Take | null} */
let latest = null;

function activity() {
  if (latest?.state === "streaming") return latest.frames > 0 ? "Streaming…" : "Waiting for audio…";
  if (player.isPlaying) return "Playing…";
  return { complete: "Done", stopped: "Stopped", failed: "" }[latest?.state ?? "failed"];
}

function showActivity() {
  const isBusy = latest?.state === "streaming" || player.isPlaying;
  if (!isBusy && document.activeElement === stopButton) speakButton.focus();
  stopButton.disabled = !isBusy;
  write(byId("activity"), activity());
}

async function speak() {
  const model = chosenModel();
  if (!model) return;
  latest?.stop();
  // Some browsers allow sound only if it is prepared during the click.
  player.open();
  const request = currentRequest(model);
  if (deployment.timesWords && !model.makes_sounds) request.word_timestamps = true;
  const take = new Take(request, model);
  latest = take;
  draw();
  const listener = {
    onSamples: (/** @type {Int16Array} */ samples) => addSamples(take, samples),
    onWords: (/** @type {import("./words.js").Word[]} */ words) => addWords(take, words),
  };
  await take.receive(listener).finally(draw);
}

function stop() {
  latest?.stop();
  player.stop();
  draw();
}

async function copyAsCurl() {
  const model = chosenModel();
  if (!model) return;
  const command = byId("curl", HTMLTextAreaElement);
  const request = { ...currentRequest(model), response_format: byId("format", HTMLSelectElement).value };
  command.value = curlCommand(new URL(SPEECH, document.baseURI).href, request, hasKey());
  command.hidden = false;
  byId("copied").textContent = (await copyFrom(command)) ? "Copied" : "Copy it from below";
}

export function setUpSpeech() {
  setUpSpeechForm();
  setUpStoredVoices();
  setUpResult(showActivity);
  form.onsubmit = (event) => {
    event.preventDefault();
    // The clip's controls are beside the form, and an error may concern them too.
    reporting(byId("speech-problem"), speak, byId("speech-view"));
  };
  form.onkeydown = (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    speakButton.click();
  };
  stopButton.onclick = stop;
  byId("copy").onclick = copyAsCurl;
  // The command that was copied is now out of date.
  form.oninput = byId("format").oninput = () => (byId("copied").textContent = "");
}
