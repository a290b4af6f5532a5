"""Times each large family beside its outside peers, turn by turn, on the same checkpoints and threads.

python scripts/race.py target/release/engine FOLDER [--only NAME ...]

FOLDER holds full-size checkpoints, seeded or published, in the subfolders that RACES names. scripts/race_peers.py says
what each peer needs. scripts/race_builds.py compares two builds of the engine.
"""

import argparse
import json
import math
import statistics
import struct
import subprocess
import sys
import tempfile
import wave
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

Report = dict[str, Any]

CLIP_RATE = 24_000
TRANSCRIPT = "When the last ferry had left the harbour, the keeper climbed the stairs and lit the lamp for the night."
# A smaller figure is better in each of these.
FIGURES: dict[str, Callable[[Report], float]] = {
    "RTF": lambda report: report["rtf"],
    "first audio, ms": lambda report: report["first_audio_ms"],
    "peak GiB": lambda report: report["peak_memory_gib"],
}


@dataclass
class Race:
    checkpoint: str
    frames: int
    frame_seconds: float
    flags: list[str] = field(default_factory=list)
    peers: list[str] = field(default_factory=list)
    clip_seconds: int = 0


RACES = {
    "qwen3-tts": Race("custom", 40, 0.08, ["--set", "non_streaming_mode=false"], ["vox-tts", "qwentts.cpp"]),
    "qwen3-tts-base": Race("base", 1, 0.08, ["--set", "non_streaming_mode=true"], clip_seconds=10),
    "cosyvoice3": Race("cosy", 100, 0.04, clip_seconds=3),
    "cosyvoice3-whole": Race("cosy", 100, 0.04, ["--whole"], ["crispasr"], clip_seconds=3),
    "moss-tts-realtime": Race("moss", 25, 0.08, peers=["moss-pytorch"]),
    "qwen2.5-omni": Race("omni", 25, 0.02, ["--whole"], ["transformers"]),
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
    command = [engine, "bench", "--model", str(folder / race.checkpoint), "--backend", "cpu", "--json"]
    command += ["--frames", str(race.frames)]
    with tempfile.NamedTemporaryFile(suffix=".wav") as clip:
        if race.clip_seconds:
            write_clip(Path(clip.name), race.clip_seconds)
            command += ["--ref-audio", clip.name, "--ref-text", TRANSCRIPT]
        report: Report = json.loads(subprocess.check_output([*command, *race.flags]))
    return report


def time_peer(peer: str, race: Race, folder: Path) -> Report:
    script = Path(__file__).with_name("race_peers.py")
    output = subprocess.check_output([sys.executable, script, peer, folder, str(race.frames)])
    report: Report = json.loads(output.splitlines()[-1])
    return report


def print_comparison(rival: str, ours: list[Report], theirs: list[Report]) -> None:
    print(f"  against {rival}")
    for label, figure in FIGURES.items():
        ratios = sorted(figure(other) / figure(own) for own, other in zip(ours, theirs, strict=True))
        own_median = statistics.median(map(figure, ours))
        other_median = statistics.median(map(figure, theirs))
        ratio = f"{statistics.median(ratios):.2f} x ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        print(f"    {label}: {own_median:.3f} against {other_median:.3f}, {ratio}")


def print_stages(reports: list[Report]) -> None:
    for stage in reports[0]["stage_ms_per_frame"]:
        milliseconds = statistics.median(report["stage_ms_per_frame"][stage] for report in reports)
        arithmetic = median_share(reports, stage, "stage_gflop_per_s", "integer_gop_per_s")
        memory = median_share(reports, stage, "stage_step_gb_per_s", "bandwidth_gb_per_s")
        print(f"  {stage}: {milliseconds:.1f} ms a frame, {arithmetic:.0%} of the 16-bit peak", end=", ")
        print(f"{memory:.0%} of the bandwidth", flush=True)


def median_share(reports: list[Report], stage: str, figure: str, limit: str) -> float:
    return float(statistics.median((report[figure][stage] or 0) / report[limit] for report in reports))


def run_race(asked: Race, arguments: argparse.Namespace) -> None:
    race = asked
    ours = []
    rivals: dict[str, list[Report]] = {peer: [] for peer in asked.peers}
    for _ in range(arguments.runs):
        for peer, reports in rivals.items():
            reports.append(time_peer(peer, asked, arguments.folder))
            # A peer may choose its own length, and everyone must spread their fixed costs over as much audio.
            race = replace(race, frames=round(reports[-1]["audio_s"] / race.frame_seconds))
        ours.append(bench(arguments.engine, race, arguments.folder))
    print(f"  {race.frames} frames")
    for rival, theirs in rivals.items():
        print_comparison(rival, ours, theirs)
    print_stages(ours)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("engine")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=RACES, default=list(RACES))
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.only:
        print(name, flush=True)
        run_race(RACES[name], arguments)


if __name__ == "__main__":
    main()
