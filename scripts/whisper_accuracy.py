"""Compares the engine's Whisper with other implementations, and with what people said.

python scripts/whisper_accuracy.py tokens ENGINE FOLDER   # greedy tokens at f32, against transformers
python scripts/whisper_accuracy.py errors ENGINE FOLDER   # the word error rate at each precision
python scripts/whisper_accuracy.py starts ENGINE FOLDER   # the error of word starts, beside openai-whisper

FOLDER holds recordings of up to 30 s, and `transcripts.tsv` with the columns `file`, `language` and `transcript`.
`starts` uses the recordings that have a short-format Praat TextGrid beside them, whose first tier is the words.
Needs ffmpeg, requests, torch, transformers and openai-whisper.
"""

import argparse
import csv
import difflib
import io
import re
import statistics
import subprocess
import wave
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests
import torch
import whisper
from intelligibility import WHISPER_RATE, edit_distance
from serving import serving
from transformers import WhisperForConditionalGeneration, WhisperProcessor

PRECISIONS = ["f32", "bf16", "q8", "q4"]
# With these fields, the engine follows the procedure of transformers' `generate`.
GREEDY_FIELDS = {
    "batch_windows": 1,
    "condition_on_previous_text": False,
    "temperature_fallback": False,
    "skip_non_speech": False,
}
# What openai-whisper calls each part of a tensor's name in the Hugging Face layout.
OPENAI_NAMES = {
    "layers.": "blocks.",
    "self_attn_layer_norm": "attn_ln",
    "encoder_attn_layer_norm": "cross_attn_ln",
    "final_layer_norm": "mlp_ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
    "encoder.layer_norm": "encoder.ln_post",
    "decoder.layer_norm": "decoder.ln",
    "embed_tokens": "token_embedding",
    "embed_positions.weight": "positional_embedding",
}

# A word, and the second at which it begins.
TimedWord = tuple[str, float]


@dataclass
class Recording:
    path: Path
    language: str
    transcript: str

    def pcm(self) -> bytes:
        """Every implementation gets these same samples, so that their resamplers play no part."""
        output = ["-ac", "1", "-ar", str(WHISPER_RATE), "-f", "s16le", "-"]
        return subprocess.check_output(["ffmpeg", "-v", "error", "-i", self.path, *output])

    def samples(self) -> torch.Tensor:
        return torch.frombuffer(bytearray(self.pcm()), dtype=torch.int16) / 32768

    def wav(self) -> bytes:
        file = io.BytesIO()
        with wave.open(file, "wb") as writer:
            writer.setnchannels(1)
            writer.setsampwidth(2)
            writer.setframerate(WHISPER_RATE)
            writer.writeframes(self.pcm())
        return file.getvalue()


def read_recordings(folder: Path) -> list[Recording]:
    with (folder / "transcripts.tsv").open(encoding="utf-8") as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        return [Recording(folder / row["file"], row["language"], row["transcript"]) for row in rows]


def transcribe(url: str, recording: Recording, fields: dict[str, Any]) -> Any:
    form = {"language": recording.language, "response_format": "verbose_json", **fields}
    reply = requests.post(f"{url}/v1/audio/transcriptions", form, files={"file": recording.wav()}, timeout=600)
    reply.raise_for_status()
    return reply.json()


def compare_tokens(engine: str, name: str, recordings: list[Recording]) -> bool:
    """Returns whether all the tokens are equal, both with timestamps and without."""
    processor = WhisperProcessor.from_pretrained(name)
    model = WhisperForConditionalGeneration.from_pretrained(name, dtype=torch.float32)
    token_count = 0
    differences = 0
    with serving(engine, "--model", name, "--precision", "f32") as server:
        for recording in recordings:
            inputs = processor(recording.samples().numpy(), sampling_rate=WHISPER_RATE, return_tensors="pt")
            for has_timestamps in (False, True):
                expected = greedy_tokens(model, inputs.input_features, recording.language, has_timestamps)
                reply = transcribe(server.url, recording, GREEDY_FIELDS | {"without_timestamps": not has_timestamps})
                found = [token for segment in reply["segments"] for token in segment["tokens"]]
                token_count += len(expected)
                if found != expected:
                    differences += 1
                    print(f"{recording.path.name}\n  transformers: {expected}\n  engine:       {found}")
    print(f"{name}: {differences} of {2 * len(recordings)} transcripts differ, in {token_count} tokens", flush=True)
    return differences == 0


def greedy_tokens(model: Any, features: torch.Tensor, language: str, has_timestamps: bool) -> list[int]:
    ids = model.generate(features, language=language, task="transcribe", return_timestamps=has_timestamps)
    return list(ids[0].tolist())


def measure_errors(engine: str, name: str, recordings: list[Recording]) -> None:
    """Only English is scored, since Whisper's normaliser of numbers and spelling is for English."""
    normalise = WhisperProcessor.from_pretrained(name).tokenizer.normalize
    english = [recording for recording in recordings if recording.language == "en"]
    for precision in PRECISIONS:
        errors = 0
        words = 0
        with serving(engine, "--model", name, "--precision", precision) as server:
            for recording in english:
                expected = normalise(recording.transcript).split()
                heard = normalise(transcribe(server.url, recording, {})["text"]).split()
                errors += edit_distance(expected, heard)
                words += len(expected)
        print(f"{name} at {precision}: {errors / words:.1%} ({errors} of {words} words)", flush=True)


def read_textgrid(path: Path) -> list[TimedWord]:
    first_tier = path.read_text(encoding="utf-8").split('"IntervalTier"')[1]
    intervals = re.findall(r'([\d.]+)\n[\d.]+\n"(.+)"', first_tier)
    return [(word, float(start)) for start, word in intervals]


def load_in_openai_whisper(name: str) -> Any:
    source = WhisperForConditionalGeneration.from_pretrained(name, dtype=torch.float32)
    config = source.config
    dimensions = whisper.model.ModelDimensions(
        n_mels=config.num_mel_bins,
        n_audio_ctx=config.max_source_positions,
        n_audio_state=config.d_model,
        n_audio_head=config.encoder_attention_heads,
        n_audio_layer=config.encoder_layers,
        n_vocab=config.vocab_size,
        n_text_ctx=config.max_target_positions,
        n_text_state=config.d_model,
        n_text_head=config.decoder_attention_heads,
        n_text_layer=config.decoder_layers,
    )
    weights = {}
    for key, tensor in source.model.state_dict().items():
        for theirs, openais in OPENAI_NAMES.items():
            key = key.replace(theirs, openais)
        weights[key] = tensor
    model = whisper.model.Whisper(dimensions)
    model.load_state_dict(weights)
    heads = torch.zeros(config.decoder_layers, config.decoder_attention_heads, dtype=torch.bool)
    for layer, head in source.generation_config.alignment_heads:
        heads[layer, head] = True
    model.alignment_heads = heads.to_sparse()
    return model


def start_errors(truth: list[TimedWord], words: list[Any]) -> list[float]:
    """The error in seconds for each word that was recognised rightly."""
    spellings = [re.sub(r"[^\w']", "", word["word"].lower()) for word in words]
    matcher = difflib.SequenceMatcher(None, [word for word, _ in truth], spellings, autojunk=False)
    errors = []
    for first_true, first_found, count in matcher.get_matching_blocks():
        for offset in range(count):
            errors.append(abs(words[first_found + offset]["start"] - truth[first_true + offset][1]))
    return errors


def compare_starts(engine: str, name: str, recordings: list[Recording]) -> None:
    peer = load_in_openai_whisper(name)
    our_errors = []
    peer_errors = []
    with serving(engine, "--model", name, "--precision", "auto") as server:
        for recording in recordings:
            textgrid = recording.path.with_suffix(".TextGrid")
            if not textgrid.exists():
                continue
            truth = read_textgrid(textgrid)
            reply = transcribe(server.url, recording, {"timestamp_granularities[]": "word"})
            our_errors += start_errors(truth, reply["words"])
            result = peer.transcribe(recording.samples(), language=recording.language, word_timestamps=True, fp16=False)
            peer_errors += start_errors(truth, [word for segment in result["segments"] for word in segment["words"]])
    for label, errors in [("engine", our_errors), ("openai-whisper", peer_errors)]:
        print(f"{name}, {label}: a median of {1000 * statistics.median(errors):.0f} ms over {len(errors)} words")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=["tokens", "errors", "starts"])
    parser.add_argument("engine")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sizes", nargs="+", default=["tiny", "base", "small"])
    arguments = parser.parse_args()

    recordings = read_recordings(arguments.folder)
    has_passed = True
    for size in arguments.sizes:
        name = f"openai/whisper-{size}"
        if arguments.check == "tokens":
            has_passed &= compare_tokens(arguments.engine, name, recordings)
        elif arguments.check == "errors":
            measure_errors(arguments.engine, name, recordings)
        else:
            compare_starts(arguments.engine, name, recordings)
    if not has_passed:
        raise SystemExit("some tokens differ")


if __name__ == "__main__":
    main()
