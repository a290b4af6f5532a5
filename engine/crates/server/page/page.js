// Starts the page: joins its views, shows the server's health, and asks for its key.

import { useKey } from "./api.js";
import { setUpChat } from "./chat.js";
import { deployment, onDeploymentChange, refresh, watchDeployment } from "./deployment.js";
import { byId, write } from "./dom.js";
import { setUpSpeech } from "./speech.js";
import { setUpTalking } from "./talk.js";
import { setUpTranscribing } from "./transcribe.js";

const keyForm = byId("key-form");
const keyInput = byId("key", HTMLInputElement);
const links = [...document.querySelectorAll("nav a")].filter((link) => link instanceof HTMLAnchorElement);

/** The view that the address names, or else the one that suits the server's first model. */
function currentView() {
  if (links.some((link) => link.hash === location.hash)) return location.hash;
  const models = deployment.models ?? [];
  if (models.length === 0 || models.some((model) => model.reads_text)) return "#speech";
  return models.some((model) => model.chat) ? "#chat" : "#transcribe";
}

function showView() {
  const shown = currentView();
  for (const view of document.querySelectorAll("[data-view]")) {
    view.toggleAttribute("hidden", view.getAttribute("data-view") !== shown);
  }
  for (const link of links) link.ariaCurrent = link.hash === shown ? "page" : null;
}

function showServer() {
  write(byId("health"), deployment.health);
  byId("health").classList.toggle("ready", deployment.isReady);
  write(byId("key-problem"), deployment.keyProblem);
  const wasHidden = keyForm.hidden;
  keyForm.hidden = deployment.keyProblem === "";
  if (wasHidden && !keyForm.hidden) keyInput.focus();
  showView();
}

keyForm.onsubmit = (event) => {
  event.preventDefault();
  useKey(keyInput.value.trim());
  keyInput.value = "";
  refresh();
};
window.addEventListener("hashchange", showView);
onDeploymentChange(showServer);

showView();
setUpSpeech();
setUpTranscribing();
setUpChat();
setUpTalking();
watchDeployment();
