// The speech request that the form describes.

import { clip } from "./clip.js";
import { THE_CLIP } from "./voices.js";

const valueOf = (id) => document.getElementById(id).value;

export function currentRequest() {
  const request = { model: valueOf("model"), input: valueOf("text") };
  const [language, instructions, speed] = [valueOf("language"), valueOf("instructions").trim(), Number(valueOf("speed"))];
  if (language) request.language = language;
  if (instructions) request.instructions = instructions;
  if (speed !== 1) request.speed = speed;
  return { ...request, ...voiceFields() };
}

function voiceFields() {
  const [chosen] = document.getElementById("voice").selectedOptions;
  if (chosen?.value !== THE_CLIP) return { voice: chosen?.value };
  const transcript = valueOf("transcript").trim();
  // With no transcript, Qwen3-TTS must be told to clone from the sound alone.
  return { ...(transcript ? { ref_text: transcript } : { x_vector_only_mode: true }), ref_audio: clip.dataUrl };
}
