"""Measures how well Whisper understands a speech model. Needs torch, transformers and ffmpeg.

python scripts/intelligibility.py --url http://127.0.0.1:8000   # the word error rate over intelligibility.txt
python scripts/intelligibility.py --url … --set response_format=opus --set speed=1.5
python scripts/intelligibility.py --folder clips                # the same for 00.wav, 01.wav... made elsewhere
python scripts/intelligibility.py --wav hello.wav               # only transcribes
"""

import argparse
import io
import json
import subprocess
import urllib.request
import wave
from pathlib import Path

import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

WHISPER = "openai/whisper-base"
WHISPER_RATE = 16_000
# ffmpeg's names for the formats that have no header.
RAW_FORMATS = {"pcm": "s16le", "mulaw": "mulaw", "alaw": "alaw"}


def speak(url: str, text: str, fields: dict[str, object]) -> bytes:
    """A WAV file, whichever format the server is asked for."""
    body = json.dumps({"input": text, **fields}).encode()
    request = urllib.request.Request(f"{url.rstrip('/')}/v1/audio/speech", body, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=600) as response:
        file, rate = response.read(), response.headers["X-Sample-Rate"]
    raw = RAW_FORMATS.get(str(fields.get("response_format")))
    layout = ["-f", raw, "-ar", rate] if raw else []
    command = ["ffmpeg", "-v", "error", *layout, "-i", "-", "-f", "wav", "-"]
    return bytes(subprocess.check_output(command, input=file))


def field(setting: str) -> tuple[str, object]:
    name, value = setting.split("=", 1)
    try:
        return name, json.loads(value)
    except json.JSONDecodeError:
        return name, value


def samples_for_whisper(wav: bytes) -> torch.Tensor:
    with wave.open(io.BytesIO(wav)) as file:
        if (file.getnchannels(), file.getsampwidth()) != (1, 2):
            raise SystemExit("a WAV file must be 16-bit mono")
        rate, frames = file.getframerate(), file.readframes(file.getnframes())
    return resampled_for_whisper(torch.frombuffer(bytearray(frames), dtype=torch.int16) / 32768, rate)


def resampled_for_whisper(samples: torch.Tensor, rate: int) -> torch.Tensor:
    # Cutting the spectrum resamples with no aliasing.
    resampled: torch.Tensor = torch.fft.irfft(
        torch.fft.rfft(samples, norm="forward"), len(samples) * WHISPER_RATE // rate, norm="forward"
    )
    return resampled


class Listener:
    def __init__(self) -> None:
        self.processor = WhisperProcessor.from_pretrained(WHISPER)
        self.model = WhisperForConditionalGeneration.from_pretrained(WHISPER)

    def transcribe(self, samples: torch.Tensor) -> str:
        """Hears the first 30 seconds."""
        inputs = self.processor(samples.numpy(), sampling_rate=WHISPER_RATE, return_tensors="pt")
        ids = self.model.generate(inputs.input_features, language="en", task="transcribe")
        return str(self.processor.batch_decode(ids, skip_special_tokens=True)[0]).strip()

    def words(self, text: str) -> list[str]:
        """Whisper's normaliser, so that case, punctuation and the spelling of numbers do not count."""
        return str(self.processor.tokenizer.normalize(text)).split()


def edit_distance(expected: list[str], heard: list[str]) -> int:
    row = list(range(len(heard) + 1))
    for count, word in enumerate(expected, 1):
        above, row = row, [count]
        for at, other in enumerate(heard):
            row.append(min(above[at] + (word != other), above[at + 1] + 1, row[at] + 1))
    return row[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--url", help="a running server")
    source.add_argument("--folder", type=Path, help="a clip for each sentence")
    source.add_argument("--wav", type=Path, help="one clip")
    parser.add_argument("--sentences", type=Path, default=Path(__file__).with_suffix(".txt"), help="one to a line")
    parser.add_argument("--set", type=field, action="append", default=[], metavar="FIELD=VALUE", help="of each request")
    arguments = parser.parse_args()

    listener = Listener()
    if arguments.wav:
        print(listener.transcribe(samples_for_whisper(arguments.wav.read_bytes())))
        return
    errors = words = 0
    for index, text in enumerate(filter(str.strip, arguments.sentences.read_text(encoding="utf-8").splitlines())):
        if arguments.url:
            wav = speak(arguments.url, text, dict(arguments.set))
        else:
            wav = (arguments.folder / f"{index:02}.wav").read_bytes()
        heard, expected = listener.transcribe(samples_for_whisper(wav)), listener.words(text)
        wrong = edit_distance(expected, listener.words(heard))
        errors, words = errors + wrong, words + len(expected)
        print(f"{wrong:2} {heard}", flush=True)
    print(f"word error rate: {errors / words:.1%} ({errors} of {words})")


if __name__ == "__main__":
    main()
