"""A running engine, and ways to tell what a piece of audio says."""

import functools
import json
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

import httpx2
import numpy as np

REPOSITORY = Path(__file__).resolve().parents[2]
FIXTURES = REPOSITORY / "tests/fixtures"
CLIP = FIXTURES / "qwen3-tts/media/voice-a.wav"
KEY = "sesame-0123456789"
SENTENCES = ["The ferry leaves at seven.", "Bring a warm coat.", "Gulls will follow the boat."]
PIPER_RATE, OPENAI_RATE = 22_050, 24_000
# Generous, since no test is about speed.
TIMEOUT = 60
# With no noise Piper repeats itself, so what a client hears can be compared with a plain request's samples.
PIPER = (REPOSITORY / "configs/piper.toml").read_text() + "noise_scale = 0\nnoise_w = 0\n"
WHISPER = (REPOSITORY / "configs/whisper.toml").read_text()
SHIPPED_AGENT = (REPOSITORY / "configs/voice-agent.toml").read_text()
# Whisper mishears a word in some draws of Piper's noise, so the agent speaks with none either.
VOICE_AGENT = SHIPPED_AGENT.replace("options = { voice =", "options = { noise_scale = 0, noise_w = 0, voice =")
# MP3 and ADTS add an encoder's delay and fill their last frame: at most 3 frames of 1,152 samples.
CODEC_PADDING = 3 * 1152 / PIPER_RATE


def engine() -> str:
    return os.environ["DESCANT_ENGINE"]


def seeded_model(folder: Path, name: str, family: str, recipe: str, options: str = "") -> str:
    """Makes a checkpoint with seeded weights in `folder`, and gives its table for a deploy file there."""
    subprocess.run([engine(), "synth", FIXTURES / family / "recipes" / recipe, folder / name], check=True)
    return f'\n[models.{name}]\ncheckpoint = "{name}"\noptions = {{ {options} }}\n'


def every_family(folder: Path) -> str:
    """A deploy file with trained Piper and Whisper, and a seeded model for each other thing that the page does."""
    quick = "max_tokens = 4, max_audio_tokens = 8, solver = 'euler', flow_steps = 1"
    tables = [
        PIPER,
        WHISPER,
        seeded_model(folder, "cloner", "qwen3-tts", "tiny-base", "temperature = 0"),
        seeded_model(folder, "designer", "qwen3-tts", "tiny-design"),
        seeded_model(folder, "cosy", "cosyvoice3", "tiny-base", "flow_steps = 1"),
        seeded_model(folder, "dialogue", "moss-tts", "tiny-ttsd"),
        seeded_model(folder, "sounds", "moss-tts", "tiny-soundeffect"),
        seeded_model(folder, "omni", "qwen2_5-omni", "tiny-omni", quick),
    ]
    return "".join(tables)


class Server:
    """`engine serve` on free loopback ports, with a deploy file's text and its own store of voices."""

    def __init__(self, folder: Path, deploy: str, key: str | None = None, listen: str = "127.0.0.1:0"):
        if library := os.environ.get("DESCANT_ONNXRUNTIME"):
            deploy += f"\n[onnx]\nlibrary = {json.dumps(library)}\n"
        (folder / "deploy.toml").write_text(deploy)
        self.voices, self.log = folder / "voices", folder / "log"
        flags = ["--config", folder / "deploy.toml", "--voices-dir", self.voices, "--backend", "cpu"]
        flags += ["--listen", listen, "--wyoming", "127.0.0.1:0"]
        environment = {name: value for name, value in os.environ.items() if name != "DESCANT_API_KEY"}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [engine(), "serve", *flags], stderr=log, env=environment | {"RUST_LOG": "info"}
            )
        try:
            self.url = self._until(lambda: re.search(r"listening on (http://[\d.:]+)\s", self.log.read_text()))[1]
            headers = {"Authorization": f"Bearer {key}"} if key else {}
            self.http = httpx2.Client(base_url=self.url, headers=headers, timeout=TIMEOUT, trust_env=False)
            self._until(lambda: self.http.get("/health").is_success)
            self.wyoming = self._until(lambda: re.search(r"Wyoming on (tcp://[\d.:]+)\s", self.log.read_text()))[1]
        except BaseException:
            self.kill()
            raise
        self.ws_url = self.url.replace("http", "ws", 1)

    def _until(self, check):
        # The first start downloads the voice.
        deadline = time.monotonic() + 5 * TIMEOUT
        while not (found := check()):
            assert self.process.poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.1)
        return found

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.kill()

    def wav(self, text: str, **fields) -> bytes:
        return _plain_wav(self, json.dumps({"model": "piper", "input": text, "response_format": "wav"} | fields))

    def assert_says(self, samples, rate, sentences, *, likeness=0.99, spare=0.001, **fields):
        """The audio holds each sentence as a plain request gives it, in order, and at most `spare` seconds more."""
        position = total = 0
        if "speed" in fields:
            # Only a whole reply has Piper's own speed.
            fields["stream_format"] = "audio"
        for sentence in sentences:
            expected = decode(self.wav(sentence, **fields), rate)
            assert len(expected) > rate / 2 and np.abs(expected).max() > 1000, "the plain request gave no speech"
            start, found = best_match(samples, expected)
            assert found >= likeness, f"{sentence!r} is not in the audio: the best correlation is {found:.3f}"
            assert start >= position - rate / 1000, f"{sentence!r} comes too early"
            position, total = start + len(expected), total + len(expected)
        assert -0.001 <= (len(samples) - total) / rate <= spare, f"{len(samples)} samples, for {total} of speech"


@functools.cache
def _plain_wav(server: Server, body: str) -> bytes:
    return server.http.post("/v1/audio/speech", content=body).raise_for_status().content


def pcm(data: bytes) -> np.ndarray:
    return np.frombuffer(data, "<i2")


@functools.cache
def decode(file: bytes, rate: int, raw: str | None = None) -> np.ndarray:
    """By ffmpeg, which must find no fault. `raw` names a headerless format at that rate."""
    layout = ["-f", raw, "-ar", str(rate), "-ac", "1"] if raw else []
    with tempfile.NamedTemporaryFile() as copy:
        copy.write(file)
        copy.flush()
        command = ["ffmpeg", "-nostdin", "-v", "error", "-err_detect", "crccheck", *layout, "-i", copy.name]
        command += ["-f", "s16le", "-ac", "1", "-ar", str(rate), "-"]
        done = subprocess.run(command, capture_output=True, check=False)
    assert done.returncode == 0 and not done.stderr, done.stderr.decode()
    return pcm(done.stdout)


def probe(file: bytes) -> dict:
    """ffprobe's account of the file's one stream."""
    command = ["ffprobe", "-v", "error", "-show_streams", "-of", "json", "-"]
    [stream] = json.loads(subprocess.run(command, input=file, capture_output=True, check=True).stdout)["streams"]
    return stream


def best_match(samples: np.ndarray, part: np.ndarray) -> tuple[int, float]:
    """Where the part fits best, and its correlation with the samples there."""
    samples, part = np.pad(samples.astype(float), (0, len(part))), part.astype(float)
    size = 1 << len(samples).bit_length()
    products = np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(part, size).conj())
    start = int(products[: len(samples) - len(part) + 1].argmax())
    found = samples[start : start + len(part)]
    return start, float(found @ part / (np.linalg.norm(found) * np.linalg.norm(part) + 1e-9))


def words(text: str) -> list[str]:
    """The words of a text, in lower case and with no punctuation."""
    return re.findall(r"[a-z0-9']+", text.lower())


def sse_events(text: str) -> list[dict]:
    lines = [line.removeprefix("data: ") for line in text.splitlines() if line.startswith("data: ")]
    return [json.loads(line) for line in lines if line != "[DONE]"]
