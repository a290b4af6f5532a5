"""Compares two builds of the engine on each large family, over loopback HTTP.

python scripts/race_builds.py target/release/engine OTHER_ENGINE FOLDER [--only NAME ...]

FOLDER is that of scripts/race.py. The other build may be as old as the first release. Both servers stay up and take
short turns, since a shared host's speed changes within seconds. A run's figure is the median of its turns' ratios.
"""

import argparse
import base64
import json
import statistics
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from race import TRANSCRIPT, write_clip
from race_peers import TEXT
from serving import serving

RUNS = 3
SECONDS_PER_RUN = 15
MIN_TURNS_PER_RUN = 5
# An idle server's threads spin for a moment before they sleep.
PAUSE_SECONDS = 0.05


@dataclass
class Load:
    checkpoint: str
    body: dict[str, Any]
    streams: int = 1
    clip_seconds: int = 0


@dataclass
class Times:
    first_audio: float
    whole: float


def speech(frames: int, **fields: object) -> dict[str, Any]:
    streamed = {"response_format": "pcm", "stream_format": "audio"}
    return {"input": TEXT, "max_new_tokens": frames, "extra_params": {"ignore_eos": True}} | streamed | fields


def chat(frames: int) -> dict[str, Any]:
    return {
        "messages": [{"role": "user", "content": TEXT}],
        "modalities": ["text", "audio"],
        "max_tokens": frames,
        "extra_params": {"ignore_eos": True, "max_audio_tokens": frames},
    }


LOADS = {
    "qwen3-tts": Load("custom", speech(24, voice="ryan", non_streaming_mode=False)),
    "qwen3-tts-eight": Load("custom", speech(24, voice="ryan", non_streaming_mode=False), streams=8),
    "qwen3-tts-base": Load("base", speech(1, non_streaming_mode=True), clip_seconds=10),
    "cosyvoice3": Load("cosy", speech(100), clip_seconds=3),
    "moss-tts-realtime": Load("moss", speech(16)),
    "qwen2.5-omni": Load("omni", chat(25)),
}


def body_of(load: Load) -> dict[str, Any]:
    body = load.body | {"seed": 1}
    if load.clip_seconds:
        with tempfile.NamedTemporaryFile(suffix=".wav") as clip:
            write_clip(Path(clip.name), load.clip_seconds)
            body["ref_audio"] = "data:audio/wav;base64," + base64.b64encode(clip.read()).decode()
        body["ref_text"] = TRANSCRIPT
    return body


def take_turn(url: str, body: dict[str, Any], streams: int) -> Times:
    route = "/v1/chat/completions" if "messages" in body else "/v1/audio/speech"
    request = urllib.request.Request(url + route, json.dumps(body).encode(), {"Content-Type": "application/json"})
    time.sleep(PAUSE_SECONDS)
    start = time.perf_counter()

    def listen(_stream: int) -> float:
        with urllib.request.urlopen(request) as reply:
            reply.read(1)
            first_audio = time.perf_counter() - start
            reply.read()
        return first_audio

    with ThreadPoolExecutor(streams) as pool:
        first_audio = statistics.median(pool.map(listen, range(streams)))
    return Times(first_audio, time.perf_counter() - start)


def compare(load: Load, ours: str, theirs: str) -> None:
    body = body_of(load)
    # The first turn leaves a clip's voice in the cache, where a stored voice would be.
    for url in (ours, theirs):
        take_turn(url, body, load.streams)
    speeds = []
    first_audios = []
    for _ in range(RUNS):
        turns: list[tuple[Times, Times]] = []
        end = time.perf_counter() + SECONDS_PER_RUN
        while time.perf_counter() < end or len(turns) < MIN_TURNS_PER_RUN:
            turns.append((take_turn(ours, body, load.streams), take_turn(theirs, body, load.streams)))
        speeds.append(statistics.median(other.whole / own.whole for own, other in turns))
        first_audios.append(statistics.median(other.first_audio / own.first_audio for own, other in turns))
    for label, ratios in [("speed", speeds), ("first audio", first_audios)]:
        print(f"  {label}: {statistics.median(ratios):.2f} x ({min(ratios):.2f} to {max(ratios):.2f})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("engine")
    parser.add_argument("other_engine")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=LOADS, default=list(LOADS))
    arguments = parser.parse_args()
    for name in arguments.only:
        print(name, flush=True)
        load = LOADS[name]
        flags = ["--model", str(arguments.folder / load.checkpoint), "--backend", "cpu"]
        with serving(arguments.engine, *flags) as ours, serving(arguments.other_engine, *flags) as theirs:
            compare(load, ours.url, theirs.url)


if __name__ == "__main__":
    main()
