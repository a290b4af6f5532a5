"""Checks with Whisper that a text of over 20,000 characters, sent in one request, is spoken once and in order.

python scripts/long_text.py --url http://127.0.0.1:8000

Each sentence takes a word from each of six lists, and no two sentences share more than one of them. So three words
that are heard rightly name a sentence.
"""

import argparse
import itertools
import re
from collections.abc import Iterator

import torch
from intelligibility import WHISPER_RATE, Listener, samples_for_whisper, speak

PATTERN = "The {} {} {} the {} {} near the {}."
WORDS = """
happy angry clever tired hungry famous gentle nervous lucky busy
quiet friendly careful proud young honest lonely serious polite

doctor farmer teacher soldier driver lawyer student captain artist dentist
pilot singer dancer mother brother uncle sister manager officer

carried painted dropped opened washed lifted found bought cleaned moved
touched covered noticed wanted pushed watched finished examined delivered

yellow purple green silver golden wooden heavy broken empty tiny
dirty shiny plastic orange ancient modern expensive enormous beautiful

basket table bottle window blanket camera jacket pencil mirror bicycle
piano engine candle carpet umbrella computer picture machine envelope

river station market garden bridge castle forest mountain hospital library
airport kitchen village church school ocean museum factory hotel
"""
LISTS = [words.split() for words in WORDS.split("\n\n")]
# A prime, so two lines `start + step * slot` meet in at most one slot.
SIZE = 19
SENTENCES = [
    [words[(start + step * slot) % SIZE] for slot, words in enumerate(LISTS)]
    for step, start in itertools.product(range(SIZE), repeat=2)
]
SLOTS = {word: slot for slot, words in enumerate(LISTS) for word in words}
WORDS_THAT_NAME_A_SENTENCE = 3


def text() -> str:
    sentences = [PATTERN.format(*words) for words in SENTENCES]
    return "\n\n".join(" ".join(sentences[start : start + SIZE]) for start in range(0, len(sentences), SIZE))


def windows(samples: torch.Tensor) -> Iterator[torch.Tensor]:
    """Whisper hears 30 s at once. Each cut is at the quietest fifth of a second, between 18 and 28 s."""
    earliest, latest, span = 18 * WHISPER_RATE, 28 * WHISPER_RATE, WHISPER_RATE // 5
    while len(samples) > 30 * WHISPER_RATE:
        energy = samples[earliest:latest].double().square().cumsum(0)
        cut = earliest + int((energy[span:] - energy[:-span]).argmin()) + span // 2
        yield samples[:cut]
        samples = samples[cut:]
    yield samples


def sentences_in(transcript: str) -> list[int]:
    groups: list[list[str]] = []
    for word in re.findall("[a-z]+", transcript.lower()):
        if word in SLOTS:
            if not groups or SLOTS[word] <= SLOTS[groups[-1][-1]]:
                groups.append([])
            groups[-1].append(word)
    return [
        number
        for group in groups
        for number, words in enumerate(SENTENCES)
        if len(set(words) & set(group)) >= WORDS_THAT_NAME_A_SENTENCE
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--url", required=True, help="a running server")
    samples = samples_for_whisper(speak(parser.parse_args().url, text(), {}))
    listener, transcript = Listener(), ""
    for window in windows(samples):
        print(part := listener.transcribe(window), flush=True)
        transcript += f" {part}"

    heard, expected = sentences_in(transcript), list(range(len(SENTENCES)))
    print(f"{len(text())} characters, {len(expected)} sentences, {len(samples) / WHISPER_RATE:.0f} s of speech")
    for number in expected:
        if heard.count(number) != 1:
            print(f"heard {heard.count(number)} times: {PATTERN.format(*SENTENCES[number])}")
    if heard != expected:
        raise SystemExit("a sentence is lost, repeated or out of order")
    print("every sentence was heard once, in order")


if __name__ == "__main__":
    main()
