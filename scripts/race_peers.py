"""Times one outside peer, and prints its figures as JSON. scripts/race.py runs this in a process of its own.

python scripts/race_peers.py PEER FOLDER FRAMES

Each peer gets all the cores, and speaks a few frames before it is timed. It needs these, beside the checkpoints:

vox-tts       the package vox-tts, and FOLDER/peers/qwen3-tts-q8.tmod from `python -m vox build --quant q8`
qwentts.cpp   the package realtimetts-qwen-native-cpu, and its two Q8_0 files in FOLDER/peers
crispasr      the package crispasr, and in FOLDER/peers its CosyVoice3 files at Q8_0, with a voice of 3 s named "clip"
moss-pytorch  torch, torchaudio and transformers 5.0.0, and on PYTHONPATH the publisher's folder moss_tts_realtime and
              its package moss_audio_tokenizer
transformers  torch, pillow, kernels and transformers 5.27 (5.0.0 cannot load the model)
"""

import argparse
import json
import os
import resource
import time
from collections.abc import Callable, Iterator
from pathlib import Path

TEXT = "The quick brown fox jumps over the lazy dog, and then it runs back home."
SAMPLE_RATE = 24_000
WARM_UP_FRAMES = 3
THREADS = len(os.sched_getaffinity(0))

# Speaks up to so many frames, and gives the number of samples in each chunk as it comes.
Speak = Callable[[int], Iterator[int]]


def load_vox_tts(folder: Path) -> Speak:
    import vox

    resources = vox.Resources(device="cpu", threads=THREADS, mode="speed")
    engine = vox.Engine(str(folder / "peers/qwen3-tts-q8.tmod"), resources=resources)
    voice = engine.speaker_voice("ryan")

    def speak(frames: int) -> Iterator[int]:
        for chunk in engine.stream(TEXT, voice, seed=1, max_frames=frames, language="english"):
            yield len(chunk)

    return speak


def load_qwentts_cpp(folder: Path) -> Speak:
    from qwentts_cpp_cpu import QwenTTS

    talker = folder / "peers/qwen-talker-0.6b-customvoice-Q8_0.gguf"
    codec = folder / "peers/qwen-tokenizer-12hz-Q8_0.gguf"
    engine = QwenTTS(talker, codec, cpu_threads=THREADS)

    def speak(frames: int) -> Iterator[int]:
        for chunk, _ in engine.stream(text=TEXT, speaker="ryan", seed=1, max_new_tokens=frames):
            yield len(chunk)

    return speak


def load_crispasr(folder: Path) -> Speak:
    """It gives only whole replies, and takes no limit on their length."""
    import crispasr

    for part, file in [("FLOW", "flow-q8_0"), ("HIFT", "hift-f16"), ("VOICES", "voices")]:
        os.environ[f"COSYVOICE3_{part}_PATH"] = str(folder / f"peers/cosyvoice3-{file}.gguf")
    talker = folder / "peers/cosyvoice3-llm-q8_0.gguf"
    session = crispasr.Session(str(talker), n_threads=THREADS, backend="cosyvoice3-tts")
    session.set_voice("clip")
    session.set_tts_seed(1)

    def speak(_frames: int) -> Iterator[int]:
        yield len(session.synthesize(TEXT))

    return speak


def load_moss_pytorch(folder: Path) -> Speak:
    """The talker is at bf16 and the codec at f32, as in the publisher's example."""
    import torch
    from inferencer import MossTTSRealtimeInference
    from moss_audio_tokenizer.modeling_moss_audio_tokenizer import MossAudioTokenizerModel
    from mossttsrealtime.modeling_mossttsrealtime import MossTTSRealtime
    from transformers import AutoTokenizer

    torch.set_num_threads(THREADS)
    checkpoint = folder / "moss"
    talker = MossTTSRealtime.from_pretrained(checkpoint, attn_implementation="sdpa", dtype=torch.bfloat16).eval()
    codec = MossAudioTokenizerModel.from_pretrained(checkpoint / "audio_tokenizer").eval()
    inference = MossTTSRealtimeInference(talker, AutoTokenizer.from_pretrained(checkpoint), codec=codec)

    def speak(frames: int) -> Iterator[int]:
        torch.manual_seed(1)
        with torch.inference_mode():
            generated = inference.generate(TEXT, max_length=frames, device="cpu")[0]
            # Seeded weights may pick a control code, which the codec cannot decode.
            codes = torch.as_tensor(generated).clamp(max=inference.audio_channel_pad - 1)
            samples = codec.decode(codes.T)["audio"][0]
        yield samples.numel()

    return speak


def load_transformers(folder: Path) -> Speak:
    """The thinker and the talker are at bf16, and the model itself keeps token2wav at f32."""
    import torch
    from transformers import AutoTokenizer, Qwen2_5OmniForConditionalGeneration

    torch.set_num_threads(THREADS)
    checkpoint = folder / "omni"
    model = Qwen2_5OmniForConditionalGeneration.from_pretrained(checkpoint, dtype=torch.bfloat16).eval()
    prompt = f"<|im_start|>user\n{TEXT}<|im_end|>\n<|im_start|>assistant\n"
    inputs = AutoTokenizer.from_pretrained(checkpoint)(prompt, return_tensors="pt")

    def speak(frames: int) -> Iterator[int]:
        torch.manual_seed(1)
        _, samples = model.generate(
            **inputs,
            thinker_min_new_tokens=frames,
            thinker_max_new_tokens=frames,
            talker_min_new_tokens=frames,
            talker_max_new_tokens=frames,
        )
        yield samples.numel()

    return speak


PEERS: dict[str, Callable[[Path], Speak]] = {
    "vox-tts": load_vox_tts,
    "qwentts.cpp": load_qwentts_cpp,
    "crispasr": load_crispasr,
    "moss-pytorch": load_moss_pytorch,
    "transformers": load_transformers,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("frames", type=int)
    arguments = parser.parse_args()
    os.environ["HF_HUB_OFFLINE"] = "1"
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    speak = PEERS[arguments.peer](arguments.folder)
    list(speak(WARM_UP_FRAMES))

    start = time.perf_counter()
    arrivals = []
    samples = 0
    for count in speak(arguments.frames):
        arrivals.append(time.perf_counter() - start)
        samples += count
    report = {
        "audio_s": samples / SAMPLE_RATE,
        "rtf": arrivals[-1] * SAMPLE_RATE / samples,
        "first_audio_ms": 1000 * arrivals[0],
        "peak_memory_gib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
