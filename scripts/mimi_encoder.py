"""Compares Qwen3-TTS's cloning encoder with transformers' MimiModel, on the trained weights of kyutai/mimi.

Needs torch, transformers, cargo and ffmpeg.

python scripts/mimi_encoder.py BASE CLIPS

BASE is a Qwen3-TTS Base checkpoint of a published size, trained or seeded. A copy of it gets Mimi's encoder.
CLIPS is a folder of recordings, and a transcripts.tsv with the columns file, language and transcript.
"""

import argparse
import base64
import csv
import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from intelligibility import Listener, edit_distance, resampled_for_whisper
from safetensors.torch import load_file, save_file
from transformers import MimiModel

MIMI = "kyutai/mimi"
RATE = 24_000
# The longest reference that Qwen3-TTS takes.
LONGEST_SECONDS = 30
CODEBOOKS = 16
CODEC_FILE = "speech_tokenizer/model.safetensors"


@dataclass
class Clip:
    wav: bytes
    samples: torch.Tensor
    # Only for a whole clip in English.
    transcript: str | None


@dataclass
class Encoded:
    """Each has a row for each frame."""

    latent: torch.Tensor
    codes: torch.Tensor


def read_clips(folder: Path) -> list[Clip]:
    clips = []
    with (folder / "transcripts.tsv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE):
            convert = ["ffmpeg", "-v", "error", "-i", str(folder / row["file"]), "-t", str(LONGEST_SECONDS)]
            convert += ["-ac", "1", "-ar", str(RATE)]
            wav = subprocess.check_output([*convert, "-f", "wav", "-"])
            pcm = subprocess.check_output([*convert, "-f", "s16le", "-"])
            samples = torch.frombuffer(bytearray(pcm), dtype=torch.int16) / 32768
            is_scored = row["language"] == "en" and len(samples) < LONGEST_SECONDS * RATE
            clips.append(Clip(wav, samples, row["transcript"] if is_scored else None))
    return clips


def write_codec(base: Path, path: Path) -> None:
    """Writes the checkpoint's speech tokenizer with Mimi's encoder in place of its own."""
    tensors = load_file(base / CODEC_FILE)
    mimi = load_file(hf_hub_download(MIMI, "model.safetensors"))
    for name in tensors:
        if name.startswith("encoder."):
            tensors[name] = mimi[name.removeprefix("encoder.")]
    save_file(tensors, path)


def encode_with_descant(base: Path, codec: Path, precision: str, clips: list[Clip]) -> list[Encoded]:
    deploy = codec.with_name("deploy.toml")
    settings = {"checkpoint": str(base.resolve()), "precision": precision, "weights.files.codec": str(codec)}
    deploy.write_text("[models.tts]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()))
    requests = ""
    for clip in clips:
        url = "data:audio/wav;base64," + base64.b64encode(clip.wav).decode()
        requests += json.dumps({"input": "Hi.", "ref_audio": url, "ref_text": "Hi.", "max_new_tokens": 1}) + "\n"
    command = ["cargo", "run", "--quiet", "--example", "labels", "--", str(deploy), "ref_latent", "ref_codes"]
    replies = map(json.loads, subprocess.check_output(command, input=requests, text=True).splitlines())
    return [Encoded(torch.tensor(reply["ref_latent"]), torch.tensor(reply["ref_codes"])) for reply in replies]


def encode_with_transformers(mimi: MimiModel, clip: Clip) -> Encoded:
    latents = []
    with mimi.encoder.downsample.register_forward_hook(lambda _module, _inputs, output: latents.append(output)):
        codes = mimi.encode(clip.samples[None, None], num_quantizers=CODEBOOKS).audio_codes
    return Encoded(latents[0][0].T, codes[0].T)


def tie_margins(mimi: MimiModel, theirs: Encoded, ours: Encoded) -> list[float]:
    """For each first difference in a frame's chain of codes: how much farther our codeword is, as a share of the
    distance to theirs. The later codes of that chain quantise another residual, so they differ as a consequence."""
    margins = []
    chains = [
        (mimi.quantizer.semantic_residual_vector_quantizer, range(1)),
        (mimi.quantizer.acoustic_residual_vector_quantizer, range(1, CODEBOOKS)),
    ]
    for quantiser, columns in chains:
        residual = quantiser.input_proj(theirs.latent.T[None])[0].T.double()
        has_agreed = torch.ones(len(residual), dtype=torch.bool)
        for layer, column in zip(quantiser.layers, columns, strict=False):
            their_words = layer.codebook.embed[theirs.codes[:, column]]
            our_words = layer.codebook.embed[ours.codes[:, column]]
            excess = (residual - our_words).norm(dim=1) / (residual - their_words).norm(dim=1) - 1
            is_equal = theirs.codes[:, column] == ours.codes[:, column]
            margins += excess[has_agreed & ~is_equal].abs().tolist()
            has_agreed &= is_equal
            residual -= their_words
    return margins


def compare(mimi: MimiModel, theirs: list[Encoded], ours: list[Encoded]) -> str:
    their_codes, our_codes = (torch.cat([clip.codes for clip in side]) for side in (theirs, ours))
    their_latent, our_latent = (torch.cat([clip.latent for clip in side]) for side in (theirs, ours))
    snr = 20 * torch.log10(their_latent.norm() / (their_latent - our_latent).norm())
    equal = int((their_codes == our_codes).sum())
    margins = [margin for pair in zip(theirs, ours, strict=True) for margin in tie_margins(mimi, *pair)]
    return (
        f"latent {snr:.1f} dB; {equal} of {our_codes.numel()} codes equal ({equal / our_codes.numel():.2%}); "
        f"{len(margins)} first differences, the widest margin {max(margins, default=0):.1e}"
    )


def word_error_rate(decoder: MimiModel, listener: Listener, clips: list[Clip], encoded: list[Encoded]) -> str:
    errors = words = 0
    for clip, encoding in zip(clips, encoded, strict=True):
        if clip.transcript is not None:
            samples = decoder.decode(encoding.codes.T[None]).audio_values[0, 0]
            heard = listener.words(listener.transcribe(resampled_for_whisper(samples, RATE)))
            expected = listener.words(clip.transcript)
            errors += edit_distance(expected, heard)
            words += len(expected)
    return f"word error rate {errors / words:.1%} ({errors} of {words})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("base", type=Path)
    parser.add_argument("clips", type=Path)
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    clips = read_clips(arguments.clips)
    listener = Listener()
    mimi = MimiModel.from_pretrained(MIMI)
    # Qwen3-TTS's own code does not apply the encoder's window of 10 s, so the oracle has one longer than any clip.
    unwindowed = MimiModel.from_pretrained(MIMI, sliding_window=8_000)

    theirs = [encode_with_transformers(unwindowed, clip) for clip in clips]
    print(f"transformers: {word_error_rate(mimi, listener, clips, theirs)}", flush=True)
    windowed = [encode_with_transformers(mimi, clip) for clip in clips]
    print(f"with Mimi's window: {compare(mimi, theirs, windowed)}; {word_error_rate(mimi, listener, clips, windowed)}")
    with tempfile.TemporaryDirectory() as folder:
        codec = Path(folder) / "codec.safetensors"
        write_codec(arguments.base, codec)
        for precision in ["f32", "auto"]:
            ours = encode_with_descant(arguments.base, codec, precision, clips)
            print(f"{precision}: {compare(mimi, theirs, ours)}; {word_error_rate(mimi, listener, clips, ours)}")


if __name__ == "__main__":
    main()
