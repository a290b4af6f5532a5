"""Times each large family beside another build of the engine, turn by turn, on the same checkpoints and threads.

python scripts/race.py target/release/engine OTHER_ENGINE FOLDER [--only NAME ...]

FOLDER holds full-size checkpoints, seeded or published, in the subfolders that RACES names. The other build may be as
old as the first release.
"""

import argparse
import json
import math
import statistics
import struct
import subprocess
import tempfile
import wave
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Report = dict[str, Any]

CLIP_RATE = 24_000
TRANSCRIPT = "When the last ferry had left the harbour, the keeper climbed the stairs and lit the lamp for the night."
# A smaller figure is better in each of these.
FIGURES: dict[str, Callable[[Report], float]] = {
    "RTF": lambda report: report["rtf"],
    "first audio, ms": lambda report: report["first_audio_ms"],
    "RTF of eight streams": lambda report: 1 / report["traffic"][0]["audio_s_per_s"],
    "peak GiB": lambda report: report["peak_memory_gib"],
}


@dataclass
class Race:
    checkpoint: str
    flags: list[str]
    clip_seconds: int = 0


RACES = {
    "qwen3-tts": Race("custom", ["--set", "non_streaming_mode=false", "--frames", "24", "--streams", "8"]),
    "qwen3-tts-base": Race("base", ["--set", "non_streaming_mode=true", "--frames", "2"], clip_seconds=10),
    "cosyvoice3": Race("cosy", ["--frames", "100"], clip_seconds=3),
    "moss-tts-realtime": Race("moss", ["--frames", "20"]),
    "qwen2.5-omni": Race("omni", ["--frames", "25", "--whole"]),
}


def write_clip(path: Path, seconds: int) -> None:
    """A steady buzz, so that no build trims or raises it."""
    samples = [round(8000 * math.sin(index / 20) * math.sin(index / 300)) for index in range(seconds * CLIP_RATE)]
    with wave.open(str(path), "wb") as file:
        file.setnchannels(1)
        file.setsampwidth(2)
        file.setframerate(CLIP_RATE)
        file.writeframes(struct.pack(f"<{len(samples)}h", *samples))


def bench(engine: str, race: Race, folder: Path) -> Report:
    """The benchmark speaks once before it starts to time, so a clip's voice is cached as a stored one would be."""
    command = [engine, "bench", "--model", str(folder / race.checkpoint), "--backend", "cpu", "--rounds", "1", "--json"]
    with tempfile.NamedTemporaryFile(suffix=".wav") as clip:
        if race.clip_seconds:
            write_clip(Path(clip.name), race.clip_seconds)
            command += ["--ref-audio", clip.name, "--ref-text", TRANSCRIPT]
        report: Report = json.loads(subprocess.check_output([*command, *race.flags]))
    return report


def print_comparison(name: str, ours: list[Report], theirs: list[Report]) -> None:
    print(name)
    for label, figure in FIGURES.items():
        if label == "RTF of eight streams" and not ours[0]["traffic"]:
            continue
        ratios = sorted(figure(other) / figure(own) for own, other in zip(ours, theirs, strict=True))
        own_median, other_median = (statistics.median(map(figure, reports)) for reports in (ours, theirs))
        spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
        print(f"  {label}: {own_median:.3f} against {other_median:.3f}, {statistics.median(ratios):.2f} x ({spread})")
    for stage in ours[0]["stage_ms_per_frame"]:
        milliseconds = statistics.median(report["stage_ms_per_frame"][stage] for report in ours)
        arithmetic = median_share(ours, stage, "stage_gflop_per_s", "integer_gop_per_s")
        memory = median_share(ours, stage, "stage_step_gb_per_s", "bandwidth_gb_per_s")
        print(f"  {stage}: {milliseconds:.1f} ms a frame, {arithmetic:.0%} of the 16-bit peak", end=", ")
        print(f"{memory:.0%} of the bandwidth", flush=True)


def median_share(reports: list[Report], stage: str, figure: str, limit: str) -> float:
    return float(statistics.median((report[figure][stage] or 0) / report[limit] for report in reports))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("engine")
    parser.add_argument("other_engine")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=RACES, default=list(RACES))
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.only:
        ours = []
        theirs = []
        for _ in range(arguments.runs):
            ours.append(bench(arguments.engine, RACES[name], arguments.folder))
            theirs.append(bench(arguments.other_engine, RACES[name], arguments.folder))
        print_comparison(name, ours, theirs)


if __name__ == "__main__":
    main()
