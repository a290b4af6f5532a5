// Calls to the server, its key, and its errors. Paths are relative, so that a proxy may serve the page under a prefix.

export const SPEECH = "v1/audio/speech";
export const VOICES = "v1/audio/voices";

// Only in memory: on an address such as localhost:8000, other programs' pages share the browser's storage.
let key = "";

export const hasKey = () => key !== "";

/** @param {string} text */
export function useKey(text) {
  key = text;
}

/** A browser's WebSocket can carry the key only as the name of a protocol. */
export const socketProtocols = () => (key ? ["realtime", `openai-insecure-api-key.${key}`] : ["realtime"]);

/** A refusal or a failure that the server has reported. */
export class ApiError extends Error {
  /**
   * @param {{message: string, param?: string | null, code?: string | null}} error
   * @param {number} [status]
   */
  constructor(error, status) {
    super(error.message);
    /** The request's field that is at fault. */
    this.field = error.param ?? null;
    this.code = error.code ?? null;
    this.status = status;
  }
}

/**
 * Gives a successful response, or throws the server's own message.
 * @param {string} path
 * @param {RequestInit} options
 */
export async function call(path, options = {}) {
  const headers = new Headers(options.headers);
  if (key) headers.set("Authorization", `Bearer ${key}`);
  const response = await fetch(path, { cache: "no-store", ...options, headers }).catch((error) => {
    throw options.signal?.aborted ? error : new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  if (response.status === 401) {
    const message = key ? "The server did not accept that API key." : "This server needs an API key.";
    throw new ApiError({ message }, response.status);
  }
  const body = await response.json().catch(() => null);
  throw new ApiError(body?.error ?? { message: `The server answered ${response.status}.` }, response.status);
}

/**
 * @param {string} path
 * @param {RequestInit} [options]
 */
export async function callForJson(path, options) {
  const response = await call(path, options);
  return response.json();
}

/**
 * The options of a call whose body is JSON.
 * @param {object} body
 * @param {RequestInit} options
 * @returns {RequestInit}
 */
export function withJson(body, options = {}) {
  return { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body), ...options };
}

/**
 * The options of a call whose body is a multipart form. A value that is undefined is left out.
 * @param {Record<string, string | number | boolean | Blob | undefined>} fields
 * @returns {RequestInit}
 */
export function withForm(fields) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) {
    if (value !== undefined) body.set(name, value instanceof Blob ? value : String(value));
  }
  return { method: "POST", body };
}

/**
 * Yields the JSON of each server-sent event, and throws for one that is an error. It just ends if
 * the connection breaks, so the caller must look for its protocol's last event.
 * @param {Response} response
 * @returns {AsyncGenerator<Record<string, any>>}
 */
export async function* eventsOf(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const part = await reader?.read().catch(() => null);
    if (!part || part.done) return;
    const lines = (unfinished + part.value).split("\n");
    unfinished = lines.pop() ?? "";
    for (const line of lines.filter((text) => text.startsWith("data: {"))) {
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new ApiError(event.error);
      yield event;
    }
  }
}

/**
 * A file as a URL that a request can hold.
 * @param {File} file
 * @returns {Promise<string>}
 */
export function dataUrlOf(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    // The server tells the format from the content, and a recorder's own type may hold commas.
    reader.readAsDataURL(new Blob([file], { type: "application/octet-stream" }));
  });
}
