// Starts the page: waits for the server, asks for its key, and joins the parts.

import { SPEECH, hasKey, reportingTo, server, useKey } from "./api.js";
import { copyFrom, curlCommand } from "./curl.js";
import { currentRequest } from "./request.js";
import { setUpSpeaking } from "./speak.js";
import { loadTalkModels, setUpTalking } from "./talk.js";
import { loadModels, setUpVoices } from "./voices.js";

const byId = (id) => document.getElementById(id);

async function waitUntilReady() {
  const status = byId("health");
  for (;;) {
    const response = await fetch("health", { cache: "no-store" }).catch(() => null);
    if (response?.ok) {
      const { unavailable } = await response.json().catch(() => ({}));
      status.textContent = unavailable?.length ? `Ready, without ${unavailable.join(", ")}` : "Ready";
      status.classList.add("ready");
      return;
    }
    const reason = response?.status === 503 ? "Loading the models…" : "The server cannot be reached. Trying again…";
    if (status.textContent !== reason) status.textContent = reason;
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}

const load = reportingTo(byId("speech-problem"), async () => {
  await loadTalkModels();
  await loadModels();
  byId("speak").disabled = byId("copy").disabled = false;
});

server.addEventListener("unauthorized", () => {
  byId("key-form").hidden = false;
  byId("key").focus();
});

byId("key-form").onsubmit = (event) => {
  useKey(byId("key").value.trim());
  byId("key").value = "";
  byId("key-form").hidden = true;
  byId("text").focus();
  load(event);
};

byId("copy").onclick = async () => {
  const request = { ...currentRequest(), response_format: byId("format").value };
  byId("curl").value = curlCommand(new URL(SPEECH, document.baseURI).href, request, hasKey());
  byId("curl").hidden = false;
  byId("copied").textContent = (await copyFrom(byId("curl"))) ? "Copied" : "Copy it from below";
};

// The command that was copied is now out of date.
byId("speech-form").oninput = byId("format").oninput = () => (byId("copied").textContent = "");

const showSpeed = () => (byId("speed-shown").textContent = `${Number(byId("speed").value).toFixed(2)}×`);
byId("speed").oninput = showSpeed;

function showView() {
  const shown = location.hash === "#talk" ? "#talk" : "#speech";
  for (const part of document.querySelectorAll("[data-view]")) part.hidden = part.dataset.view !== shown;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === shown ? "page" : null;
}
window.addEventListener("hashchange", showView);

showView();
showSpeed();
setUpVoices();
setUpSpeaking();
setUpTalking();
await waitUntilReady();
await load();
