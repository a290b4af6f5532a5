// Calls to the server, its key, and its errors. Paths are relative, so that a proxy may serve the page under a prefix.

export const SPEECH = "v1/audio/speech";
export const VOICES = "v1/audio/voices";

/** Sends "unauthorized" when the server wants a key, or another one. */
export const server = new EventTarget();

// Only in memory: on an address such as localhost:8000, other programs' pages share the browser's storage.
let key = "";

export const hasKey = () => key !== "";

export function useKey(text) {
  key = text;
}

/** A browser's WebSocket can carry the key only as the name of a protocol. */
export const socketProtocols = () => (key ? ["realtime", `openai-insecure-api-key.${key}`] : ["realtime"]);

/** Gives a successful response, or throws the server's own message. */
export async function call(path, options = {}) {
  const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { cache: "no-store", ...options, headers }).catch((error) => {
    throw options.signal?.aborted ? error : new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  if (response.status === 401) {
    server.dispatchEvent(new Event("unauthorized"));
    throw new Error(key ? "The server did not accept that API key." : "This server needs an API key.");
  }
  const body = await response.json().catch(() => null);
  throw new Error(body?.error?.message ?? `The server answered ${response.status}.`);
}

export const getJson = async (path) => (await call(path)).json();

export function requestSpeech(request, signal) {
  const headers = { "Content-Type": "application/json" };
  return call(SPEECH, { method: "POST", headers, body: JSON.stringify(request), signal });
}

/** Makes a handler that shows the action's failure in an element. */
export function reportingTo(element, action) {
  return async (event) => {
    event?.preventDefault();
    element.textContent = "";
    try {
      await action();
    } catch (error) {
      element.textContent = error.message;
    }
  };
}
