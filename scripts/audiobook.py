"""Checks an audiobook that `engine say` makes with Piper: its speed, its memory, and what Whisper hears in it.

python scripts/audiobook.py speed book.epub --voice VOICE.onnx   # beside piper-tts, which must be installed
python scripts/audiobook.py memory book.epub --out book.m4b      # a tenth of the text, and then all of it
python scripts/audiobook.py listen book.epub --out book.m4b --url http://127.0.0.1:8000

`listen` needs ffmpeg, and a server that has a Whisper model. Each check fails if its target is missed.
"""

import argparse
import difflib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
import wave
from dataclasses import dataclass
from pathlib import Path

MIN_SPEED_RATIO = 1.8
# The longest sentences that happen to run together decide the peak, and a longer text has more chances of them.
MAX_MEMORY_RATIO = 1.1
# A sentence counts as heard if this share of its letters is.
MIN_HEARD_SHARE = 0.5
# More letters in a row than this, which the text lacks, are a repetition or an invention.
MAX_EXTRA_LETTERS = 12
NUMBERS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"]
ROMAN_NUMERALS = {"ii": 2, "iii": 3, "iv": 4, "v": 5, "vi": 6, "vii": 7, "viii": 8, "ix": 9, "x": 10}


@dataclass
class Chapter:
    title: str
    paragraphs: list[str]


@dataclass
class Run:
    seconds: float
    peak_mib: float


def say(arguments: argparse.Namespace, book: Path) -> list[str]:
    return [arguments.engine, "say", "--config", arguments.config, "--file", str(book)]


def picked(arguments: argparse.Namespace) -> list[str]:
    """The command that reads the chapters which the user picked."""
    return [*say(arguments, arguments.book), "--chapters", arguments.chapters]


def dry_run(arguments: argparse.Namespace) -> list[Chapter]:
    printed = subprocess.check_output([*picked(arguments), "--dry-run"], text=True)
    chapters: list[Chapter] = []
    for line in printed.splitlines():
        if header := re.fullmatch(r"=== \d+\. (.*) ===", line):
            chapters.append(Chapter(header[1], []))
        elif chapters and line:
            chapters[-1].paragraphs.append(line)
    return chapters


def measure(command: list[str]) -> Run:
    start = time.perf_counter()
    process = subprocess.Popen(command)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"{command[0]} failed")
    return Run(time.perf_counter() - start, usage.ru_maxrss / 1024)


def check_speed(arguments: argparse.Namespace) -> None:
    """Both programs are timed from their start to their exit. piper-tts gets the dry run's words, and writes WAV."""
    text = "\n".join(paragraph for chapter in dry_run(arguments) for paragraph in chapter.paragraphs)
    with tempfile.TemporaryDirectory() as folder:
        words, wav = Path(folder, "book.txt"), Path(folder, "book.wav")
        words.write_text(text, encoding="utf-8")
        ours = measure([*picked(arguments), "-o", f"{folder}/book.m4b"])
        theirs = measure([sys.executable, "-m", "piper", "-m", arguments.voice, "-i", str(words), "-f", str(wav)])
        with wave.open(str(wav)) as file:
            minutes = file.getnframes() / file.getframerate() / 60
    ratio = theirs.seconds / ours.seconds
    print(f"{len(text.split())} words, which piper-tts speaks in {minutes:.1f} min")
    print(f"Descant: {ours.seconds:.1f} s, {ours.peak_mib:.0f} MiB")
    print(f"piper-tts: {theirs.seconds:.1f} s, {theirs.peak_mib:.0f} MiB")
    print(f"{ratio:.2f} times as fast")
    if ratio < MIN_SPEED_RATIO:
        raise SystemExit(f"that is less than {MIN_SPEED_RATIO}")


def check_memory(arguments: argparse.Namespace) -> None:
    """The short text is every tenth paragraph, so that its sentences are like those of the whole."""
    paragraphs = [paragraph for chapter in dry_run(arguments) for paragraph in chapter.paragraphs]
    with tempfile.TemporaryDirectory() as folder:
        tenth = Path(folder, "tenth.md")
        tenth.write_text("\n\n".join(paragraphs[::10]), encoding="utf-8")
        short = measure([*say(arguments, tenth), "-o", f"{folder}/tenth.m4b"])
    whole = measure([*picked(arguments), "-o", str(arguments.out)])
    print(f"{len(' '.join(paragraphs[::10]).split())} words: {short.peak_mib:.1f} MiB")
    print(f"{len(' '.join(paragraphs).split())} words: {whole.peak_mib:.1f} MiB")
    if whole.peak_mib > MAX_MEMORY_RATIO * short.peak_mib:
        raise SystemExit("the longer text takes more memory")


def transcribe(url: str, book: Path, start: str, end: str) -> str:
    cut = ["ffmpeg", "-v", "error", "-ss", start, "-to", end, "-i", str(book), "-vn", "-f", "flac", "-"]
    boundary = os.urandom(16).hex()
    body = b""
    for name, value in [("model", b"whisper-1"), ("language", b"en"), ("file", subprocess.check_output(cut))]:
        file_name = '; filename="chapter.flac"' if name == "file" else ""
        body += f'--{boundary}\r\nContent-Disposition: form-data; name="{name}"{file_name}\r\n\r\n'.encode()
        body += value + b"\r\n"
    body += f"--{boundary}--\r\n".encode()
    headers = {"Content-Type": f"multipart/form-data; boundary={boundary}"}
    request = urllib.request.Request(f"{url.rstrip('/')}/v1/audio/transcriptions", body, headers)
    with urllib.request.urlopen(request, timeout=3600) as response:
        return str(json.load(response)["text"])


def plain_words(text: str) -> list[str]:
    """Whisper may write a chapter's number in digits, in words or in Roman numerals."""
    words = []
    for word in re.findall("[a-z0-9]+", re.sub("['’]", "", text.lower())):
        number = int(word) if word.isdigit() else ROMAN_NUMERALS.get(word, len(NUMBERS))
        words.append(NUMBERS[number] if number < len(NUMBERS) else word)
    return words


def sentences_of(chapter: Chapter) -> list[str]:
    """The first sentence is the chapter's heading."""
    sentence_end = r"(?<!\bMr\.)(?<!\bDr\.)(?<!\bMrs\.)(?:(?<=[.!?])|(?<=[.!?][\"'”’]))\s+(?![a-z])"
    sentences = [sentence for paragraph in chapter.paragraphs for sentence in re.split(sentence_end, paragraph)]
    return [sentence for sentence in sentences if plain_words(sentence)]


def faults_in(sentences: list[str], transcript: str) -> list[str]:
    """Aligns the two texts in order, by words and then by letters, so a sentence that is out of order is not heard."""
    owners = [index for index, sentence in enumerate(sentences) for word in plain_words(sentence) for _ in word]
    expected, heard = plain_words(" ".join(sentences)), plain_words(transcript)
    heard_letters = [0] * len(sentences)
    faults = []
    offset = 0
    for _, start, end, heard_start, heard_end in difflib.SequenceMatcher(None, expected, heard, False).get_opcodes():
        wanted, got = "".join(expected[start:end]), "".join(heard[heard_start:heard_end])
        for block in difflib.SequenceMatcher(None, wanted, got, False).get_matching_blocks():
            for owner in owners[offset + block.a : offset + block.a + block.size]:
                heard_letters[owner] += 1
        if len(got) - len(wanted) > MAX_EXTRA_LETTERS:
            faults.append(f"not in the text: {' '.join(heard[heard_start:heard_end])}")
        offset += len(wanted)
    for sentence, count in zip(sentences, heard_letters, strict=True):
        if count < MIN_HEARD_SHARE * len("".join(plain_words(sentence))):
            faults.append(f"not heard: {sentence}")
    return faults


def check_speech(arguments: argparse.Namespace) -> None:
    """Each chapter is cut out at the file's own marks, so a wrong mark loses a heading."""
    probe = ["ffprobe", "-v", "error", "-show_chapters", "-of", "json", str(arguments.out)]
    marks = json.loads(subprocess.check_output(probe))["chapters"]
    chapters = dry_run(arguments)
    if [mark["tags"]["title"] for mark in marks] != [chapter.title for chapter in chapters]:
        raise SystemExit("the file's chapters are not the book's")
    sentence_count = fault_count = 0
    for chapter, mark in zip(chapters, marks, strict=True):
        transcript = transcribe(arguments.url, arguments.out, mark["start_time"], mark["end_time"])
        sentences = sentences_of(chapter)
        faults = faults_in(sentences, transcript)
        print(f"{chapter.title}: {len(sentences)} sentences, from {transcript[:60]!r}", *faults, sep="\n  ", flush=True)
        sentence_count += len(sentences)
        fault_count += len(faults)
    print(f"{len(chapters)} chapters, {sentence_count} sentences, {float(marks[-1]['end_time']) / 60:.1f} min")
    if fault_count:
        raise SystemExit(f"{fault_count} passages are lost, repeated or out of order")
    print("every heading and every sentence was heard once, in order")


def main() -> None:
    checks = {"speed": check_speed, "memory": check_memory, "listen": check_speech}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=checks)
    parser.add_argument("book", type=Path, help="an English book")
    parser.add_argument("--chapters", default="1-")
    parser.add_argument("--engine", default="target/release/engine")
    parser.add_argument("--config", default="configs/piper.toml")
    parser.add_argument("--voice", default="en_US-ljspeech-medium.onnx", help="the config's voice, for piper-tts")
    parser.add_argument("--out", type=Path, default=Path("book.m4b"), help="what `memory` writes and `listen` reads")
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    arguments = parser.parse_args()
    checks[arguments.check](arguments)


if __name__ == "__main__":
    main()
