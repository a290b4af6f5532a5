"""Exports Piper voices with seeded, untrained weights, in the shapes that the tests need.

Needs piper-tts 1.8, whose training code defines the network, with torch 2.2, onnx 1.16 and numpy 1.

python scripts/seeded_piper.py tests/fixtures/piper tiny-low tiny-speakers   # the voices that the tests use
python scripts/seeded_piper.py FOLDER x_low medium-speakers                  # the published sizes
"""

import argparse
import json
from pathlib import Path
from typing import Any

import onnx
import torch
from piper.train.vits.models import SynthesizerTrn

# A sign's id is its place here. They are enough for English, and for a little German.
SIGNS = "_^$ .,!?ˈˌːabdefhijklmnopstuvwzæðŋɐɑɒɔəɚɛɜɡɪɹɾʃʊʌʒθᵻ"

MEDIUM: dict[str, Any] = {
    "inter_channels": 192,
    "hidden_channels": 192,
    "filter_channels": 768,
    "n_heads": 2,
    "n_layers": 6,
    "kernel_size": 3,
    "resblock": "2",
    "resblock_kernel_sizes": (3, 5, 7),
    "resblock_dilation_sizes": ((1, 2), (2, 6), (3, 12)),
    "upsample_rates": (8, 8, 4),
    "upsample_initial_channel": 256,
    "upsample_kernel_sizes": (16, 16, 8),
    "n_speakers": 1,
    "gin_channels": 0,
}
TINY = MEDIUM | {"inter_channels": 12, "hidden_channels": 16, "filter_channels": 24, "n_layers": 2}
# The second kind of residual block, which `high` voices have.
PAIRED_BLOCKS = {"resblock": "1", "resblock_kernel_sizes": (3, 7), "resblock_dilation_sizes": ((1, 3, 5), (1, 3, 5))}

# Each voice's sizes, language and sample rate.
VOICES: dict[str, tuple[dict[str, Any], str, int]] = {
    "tiny-low": (
        TINY | {"upsample_rates": (4, 4, 2), "upsample_kernel_sizes": (8, 8, 4), "upsample_initial_channel": 32},
        "en_GB",
        16_000,
    ),
    "tiny-speakers": (
        TINY
        | PAIRED_BLOCKS
        | {"upsample_rates": (4, 2), "upsample_kernel_sizes": (8, 4), "upsample_initial_channel": 32}
        | {"n_speakers": 3, "gin_channels": 8},
        "en_US",
        22_050,
    ),
    "x_low": (MEDIUM | {"inter_channels": 96, "hidden_channels": 96, "filter_channels": 384}, "en_GB", 16_000),
    "medium-speakers": (MEDIUM | {"n_speakers": 3, "gin_channels": 512}, "en_US", 22_050),
}
SPEAKERS = ["ann", "bob", "cyd"]


def seed_weights(network: torch.nn.Module) -> None:
    """The network starts some layers at zero, which would hide a mistake in them."""
    for name, weight in network.named_parameters():
        noise = torch.randn_like(weight)
        if name.endswith(("gamma", "weight_g")):
            weight.copy_(1 + 0.1 * noise)
        elif name == "emb_g.weight":
            weight.copy_(noise)
        elif name == "dp.flows.0.m":
            # A few frames for each id, as trained voices have.
            weight.copy_(0.1 * noise - 1)
        elif name == "dp.flows.0.logs":
            weight.copy_(0.1 * noise + 0.5)
        elif name.endswith(("emb_rel_k", "emb_rel_v")):
            weight.copy_(0.5 * noise)
        elif name.startswith("dec.") and name.endswith("bias"):
            # Larger biases would make the audio mostly a constant, which any decoder gets right.
            weight.copy_(0.02 * noise)
        elif weight.dim() == 1:
            weight.copy_(0.1 * noise)
        else:
            # The last layer brings the audio to the level of speech, well above the steps of 16-bit samples.
            gain = 1.5 if name == "dec.conv_post.weight" else 0.7
            weight.copy_(gain * noise / weight[0].numel() ** 0.5)


def export(sizes: dict[str, Any], path: Path) -> None:
    torch.manual_seed(0)
    network = SynthesizerTrn(n_vocab=len(SIGNS), spec_channels=8, segment_size=8, p_dropout=0.0, **sizes).eval()
    with torch.no_grad():
        network.dec.remove_weight_norm()
        seed_weights(network)

    def infer(ids: torch.Tensor, lengths: torch.Tensor, scales: torch.Tensor, speaker: Any = None) -> Any:
        noise, length, duration_noise = scales[0], scales[1], scales[2]
        return network.infer(ids, lengths, speaker, noise, length, duration_noise)[0].unsqueeze(1)

    network.forward = infer
    speaker = torch.tensor([0]) if sizes["n_speakers"] > 1 else None
    example = (torch.randint(len(SIGNS), (1, 50)), torch.tensor([50]), torch.ones(3), speaker)
    torch.onnx.export(
        network,
        example,
        str(path),
        opset_version=15,
        input_names=["input", "input_lengths", "scales", "sid"],
        output_names=["output"],
        dynamic_axes={"input": {0: "batch", 1: "ids"}, "input_lengths": {0: "batch"}, "output": {0: "batch"}},
    )


def number_the_nodes(path: Path) -> None:
    """Names them as PyTorch did before 1.13, when the oldest published voices were exported. It also halves the file."""
    model = onnx.load(path)
    values: dict[str, str] = {}
    for index, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{index}"
        for names in (node.input, node.output):
            names[:] = [values.setdefault(name, str(len(values))) if name.startswith("/") else name for name in names]
    onnx.save(model, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("voices", nargs="+", choices=VOICES)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.voices:
        sizes, language, rate = VOICES[name]
        path = arguments.folder / f"{name}.onnx"
        export(sizes, path)
        if name.startswith("tiny"):
            number_the_nodes(path)
        config = {
            "audio": {"sample_rate": rate},
            "espeak": {"voice": language.lower().replace("_", "-")},
            "language": {"code": language},
            "num_symbols": len(SIGNS),
            "num_speakers": sizes["n_speakers"],
            "speaker_id_map": {speaker: at for at, speaker in enumerate(SPEAKERS) if sizes["n_speakers"] > 1},
            "phoneme_id_map": {sign: [at] for at, sign in enumerate(SIGNS)},
        }
        path.with_suffix(".onnx.json").write_text(json.dumps(config, ensure_ascii=False) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
