"""Measures the spoken conversation of configs/voice-agent.toml, on Linux.

python scripts/conversation.py delay target/release/engine       # beside the same models chained in Python
python scripts/conversation.py endurance target/release/engine   # ten minutes of noise, and 200 turns

Both need numpy and websockets. `delay` also needs faster-whisper, transformers, torch and piper-tts.
"""

import argparse
import base64
import contextlib
import json
import os
import re
import statistics
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from serving import Server, serving
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

Event = dict[str, Any]

CONFIG = Path(__file__).resolve().parents[1] / "configs/voice-agent.toml"
RATE = 24_000
PIECE_SECONDS = 0.02
PIECE_BYTES = int(2 * RATE * PIECE_SECONDS)
SILENCE_SECONDS = 0.5
AUDIO = "response.output_audio.delta"
TRANSCRIBED = "conversation.item.input_audio_transcription.completed"
INSTRUCTIONS = "You are a helpful voice assistant. Answer in one or two short sentences."
# Each question has a word that no other has.
QUESTIONS = {
    "france": "What is the capital of France?",
    "sky": "Why is the sky blue?",
    "coffee": "How do I make a good cup of coffee?",
    "spider": "How many legs does a spider have?",
    "book": "Can you recommend a book for a long journey?",
    "planet": "Which planet is closest to the sun?",
    "dinner": "What should I cook for dinner tonight?",
    "piano": "Is it hard to learn to play the piano?",
}


class Engine:
    """A running server."""

    def __init__(self, server: Server) -> None:
        self.address = server.url.removeprefix("http://")
        self.pid = server.pid

    def speak(self, text: str, rate: int = RATE) -> bytes:
        """A user's turn as 16-bit samples, which end with its last sound."""
        fields = {"input": text, "response_format": "pcm", "sample_rate": rate, "seed": 1}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.address}/v1/audio/speech", json.dumps(fields).encode()) as reply:
            samples = np.frombuffer(reply.read(), "<i2")
        audible = np.flatnonzero(np.abs(samples) > 300)
        return bytes(samples[: audible[-1] + 1].tobytes())

    def resident_mib(self) -> float:
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


class Caller:
    """One Realtime session. A thread notes each event with the time at which it came."""

    def __init__(self, engine: Engine, instructions: str = INSTRUCTIONS) -> None:
        self.socket = connect(f"ws://{engine.address}/v1/realtime", proxy=None, max_size=None)
        self.events: list[Event] = []
        threading.Thread(target=self.receive, daemon=True).start()
        audio = {"input": {"transcription": {"language": "en"}}}
        self.send("session.update", session={"instructions": instructions, "audio": audio})
        self.wait_for("session.updated")

    def receive(self) -> None:
        with contextlib.suppress(ConnectionClosed):
            for message in self.socket:
                self.events.append({"time": time.perf_counter()} | json.loads(message))

    def send(self, kind: str, **fields: object) -> None:
        self.socket.send(json.dumps({"type": kind} | fields))

    def of_type(self, kind: str) -> list[Event]:
        return [event for event in list(self.events) if event["type"] == kind]

    def wait_for(self, kind: str) -> Event:
        deadline = time.monotonic() + 120
        while not (found := self.of_type(kind)):
            assert time.monotonic() < deadline and not self.of_type("error"), self.of_type("error")
            time.sleep(0.01)
        return found[0]

    def append(self, audio: bytes) -> None:
        self.send("input_audio_buffer.append", audio=base64.b64encode(audio).decode())

    def say(self, speech: bytes) -> float:
        """Sends speech and then a silence as a microphone would. Returns the time at which the speech ended."""
        audio = speech + bytes(2 * RATE)
        start = time.perf_counter()
        for end in range(PIECE_BYTES, len(audio), PIECE_BYTES):
            time.sleep(max(0, start + end / 2 / RATE - time.perf_counter()))
            self.append(audio[end - PIECE_BYTES : end])
        return start + len(speech) / 2 / RATE

    def take_turn(self, speech: bytes) -> dict[str, float]:
        """The seconds from the end of the configured silence to the first result of each step."""
        self.events.clear()
        turn_end = self.say(speech) + SILENCE_SECONDS
        assert self.wait_for("response.done")["response"]["status"] in ("completed", "incomplete")
        kinds = {"transcript": TRANSCRIBED, "text": "response.output_audio_transcript.delta", "audio": AUDIO}
        return {step: self.wait_for(kind)["time"] - turn_end for step, kind in kinds.items()}


class PythonChain:
    """faster-whisper at int8, transformers with its KV cache kept, and piper-tts from the reply's first clause."""

    def __init__(self, folder: str) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import torch
        from ctranslate2.converters import TransformersConverter
        from faster_whisper import WhisperModel
        from huggingface_hub import hf_hub_download
        from piper import PiperVoice
        from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

        copied = ["tokenizer.json", "preprocessor_config.json"]
        TransformersConverter("openai/whisper-base", copy_files=copied).convert(folder, quantization="int8", force=True)
        self.whisper = WhisperModel(folder, compute_type="int8", cpu_threads=len(os.sched_getaffinity(0)))
        chat_model = "HuggingFaceTB/SmolLM2-135M-Instruct"
        self.tokenizer = AutoTokenizer.from_pretrained(chat_model)
        self.model = AutoModelForCausalLM.from_pretrained(chat_model, dtype=torch.float32)
        voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
        self.piper = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", voice + end) for end in ("", ".json")))
        self.torch = torch
        self.messages = [{"role": "system", "content": INSTRUCTIONS}]
        self.cache = DynamicCache()
        self.cached_tokens: list[int] = []

    def write(self) -> Iterator[str]:
        """The reply so far, after each of its tokens."""
        prompt = self.tokenizer.apply_chat_template(self.messages, add_generation_prompt=True, tokenize=False)
        tokens = self.tokenizer.encode(prompt)
        prompt_length = len(tokens)
        shared = len(os.path.commonprefix([tokens, self.cached_tokens]))
        if shared < len(self.cached_tokens):
            self.cache.crop(shared - len(self.cached_tokens))
        while len(tokens) < prompt_length + 64:
            with self.torch.inference_mode():
                unread = self.torch.tensor([tokens[shared:]])
                token = int(self.model(unread, past_key_values=self.cache, logits_to_keep=1).logits[0, -1].argmax())
            self.cached_tokens = list(tokens)
            shared = len(tokens)
            if token == self.tokenizer.eos_token_id:
                return
            tokens.append(token)
            yield self.tokenizer.decode(tokens[prompt_length:])

    def take_turn(self, speech: bytes) -> dict[str, float]:
        """As `Caller.take_turn`, for speech at 16 kHz. The chain starts when the silence has ended."""
        start = time.perf_counter()
        samples = np.frombuffer(speech, "<i2").astype(np.float32) / 32768
        segments, _ = self.whisper.transcribe(samples, language="en", beam_size=1, without_timestamps=True)
        self.messages.append({"role": "user", "content": "".join(segment.text for segment in segments).strip()})
        times = {"transcript": time.perf_counter() - start}
        replies = self.write()
        for clause in replies:
            times.setdefault("text", time.perf_counter() - start)
            if re.search(r"[.!?]$|.{16}[,;:]$", clause):
                break
        next(iter(self.piper.synthesize(clause)))
        times["audio"] = time.perf_counter() - start
        self.messages.append({"role": "assistant", "content": [clause, *replies][-1]})
        return times


def compare_delays(engine: Engine) -> None:
    with tempfile.TemporaryDirectory() as folder:
        chain = PythonChain(folder)
    caller = Caller(engine)
    turns: dict[str, list[dict[str, float]]] = {"Descant": [], "Python": []}
    for question in ["Hello, can you hear me?", *QUESTIONS.values()]:
        turns["Descant"].append(caller.take_turn(engine.speak(question)))
        turns["Python"].append(chain.take_turn(engine.speak(question, 16_000)))
    medians = {}
    for name, (_warm_up, *times) in turns.items():
        medians[name] = {step: round(1000 * statistics.median(turn[step] for turn in times)) for step in times[0]}
        slowest = 1000 * max(turn["audio"] for turn in times)
        print(f"{name}: median ms after the silence {medians[name]}, slowest audio {slowest:.0f}")
    print(f"ratio of the delays to the first audio: {medians['Descant']['audio'] / medians['Python']['audio']:.2f}")


def interrupt(engine: Engine) -> None:
    request = engine.speak("Please tell me a very long story about a dog.")
    interruption = engine.speak("Wait a moment.")
    lateness = []
    for _ in range(3):
        caller = Caller(engine, "You are a helpful assistant.")
        caller.append(request + bytes(2 * RATE))
        response_id = caller.wait_for(AUDIO)["response_id"]
        caller.say(interruption)
        assert caller.wait_for("response.done")["response"]["status"] == "cancelled", "the story was too short"
        last_audio = max(event["time"] for event in caller.of_type(AUDIO) if event["response_id"] == response_id)
        lateness.append(last_audio - caller.of_type("input_audio_buffer.speech_started")[1]["time"])
        caller.socket.close()
    print(f"the last audio of an interrupted reply came at most {1000 * max(lateness):+.0f} ms from speech_started")


def call_together(engine: Engine) -> None:
    speeches = {word: engine.speak(question) for word, question in QUESTIONS.items()}

    def call(word: str) -> tuple[float, str]:
        caller = Caller(engine)
        delay = caller.take_turn(speeches[word])["audio"]
        heard = caller.wait_for(TRANSCRIBED)["transcript"]
        assert [other for other in QUESTIONS if other in heard.lower()] == [word], heard
        return delay, caller.wait_for("response.output_audio_transcript.done")["transcript"]

    alone = [call(word)[1] for word in QUESTIONS]
    with ThreadPoolExecutor(len(QUESTIONS)) as pool:
        together = list(pool.map(call, QUESTIONS))
    assert [reply for _, reply in together] == alone, "a reply differs from the one that the caller gets alone"
    delay = 1000 * statistics.median(delay for delay, _ in together)
    print(
        f"{len(together)} sessions at once got their own transcripts and replies, with a median delay of {delay:.0f} ms"
    )


def endure(engine: Engine) -> None:
    white = np.random.default_rng(1).standard_normal(600 * RATE)
    hum = np.arange(600 * RATE) * 120 % RATE / RATE - 0.5
    sounds = {"silence": 0 * white, "hiss": 1500 * white, "rumble": np.convolve(white, [400] * 50), "hum": 3000 * hum}
    for name, sound in sounds.items():
        caller = Caller(engine)
        for piece in np.array_split(sound.astype("<i2"), 600):
            caller.append(piece.tobytes())
        caller.send("input_audio_buffer.clear")
        caller.wait_for("input_audio_buffer.cleared")
        print(f"ten minutes of {name}: {len(caller.of_type('input_audio_buffer.speech_started'))} turns")

    speeches = [engine.speak(question) + bytes(2 * RATE) for question in QUESTIONS.values()]
    caller = Caller(engine)
    for turn in range(1, 201):
        caller.events.clear()
        caller.append(speeches[turn % len(speeches)])
        assert caller.wait_for("response.done")["response"]["status"] != "failed"
        if turn % 25 == 0:
            print(f"after {turn} turns: {engine.resident_mib():.0f} MiB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["delay", "endurance"])
    parser.add_argument("engine", help="the engine's binary")
    arguments = parser.parse_args()
    with serving(arguments.engine, "--config", str(CONFIG), "--backend", "cpu") as server:
        engine = Engine(server)
        if arguments.measure == "endurance":
            endure(engine)
        else:
            compare_delays(engine)
            interrupt(engine)
            call_together(engine)


if __name__ == "__main__":
    main()
