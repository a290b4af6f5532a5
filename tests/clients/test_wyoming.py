"""The `wyoming` package, used as Home Assistant uses it."""

import asyncio
import re

from support import PIPER_RATE, SENTENCES, TIMEOUT, pcm
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncClient
from wyoming.error import Error
from wyoming.event import Event
from wyoming.info import Describe, Info
from wyoming.tts import Synthesize, SynthesizeChunk, SynthesizeStart, SynthesizeStop, SynthesizeStopped, SynthesizeVoice

# Piper's pause between the sentences of one utterance.
SENTENCE_SILENCE = 0.2


def talk(server, conversation):
    async def run():
        async with AsyncClient.from_uri(server.wyoming) as client:
            return await asyncio.wait_for(conversation(client), TIMEOUT)

    return asyncio.run(run())


async def until(client, kind):
    events = []
    while not events or not kind.is_type(events[-1].type):
        events.append(await client.read_event())
        assert events[-1] and (kind is Error or not Error.is_type(events[-1].type)), events[-1]
    return events


def audio_of(events):
    order = " ".join(event.type for event in events if event.type.startswith("audio-")) + " "
    assert re.fullmatch("(audio-start (audio-chunk )+audio-stop )+", order), order
    chunks = [AudioChunk.from_event(event) for event in events if AudioChunk.is_type(event.type)]
    starts = [AudioStart.from_event(event) for event in events if AudioStart.is_type(event.type)]
    assert {(part.rate, part.width, part.channels) for part in chunks + starts} == {(PIPER_RATE, 2, 1)}
    return pcm(b"".join(chunk.audio for chunk in chunks))


def test_a_described_voice_speaks(server):
    async def conversation(client):
        await client.write_event(Describe().event())
        programs = Info.from_event(await client.read_event()).tts
        voice = SynthesizeVoice(name=programs[0].voices[0].name)
        await client.write_event(Synthesize(SENTENCES[0], voice).event())
        return programs, await until(client, AudioStop)

    programs, events = talk(server, conversation)
    assert programs[0].installed and programs[0].supports_synthesize_streaming
    for voice in programs[0].voices:
        # Home Assistant offers a voice only for the languages that it lists, by their codes.
        assert voice.installed and voice.languages, voice
        assert all(re.fullmatch(r"[a-z]{2,3}([-_][A-Z]{2})?", code) for code in voice.languages), voice
    assert any(code.startswith("en") for code in programs[0].voices[0].languages)
    server.assert_says(audio_of(events), PIPER_RATE, SENTENCES[:1])


def test_streamed_text_is_spoken_before_it_ends_and_only_once(server):
    text = " ".join(SENTENCES)
    pieces = [text[start : start + 5] for start in range(0, len(text), 5)]

    async def conversation(client):
        await client.write_event(SynthesizeStart().event())
        for piece in pieces[:-2]:
            await client.write_event(SynthesizeChunk(piece).event())
        early = await until(client, AudioChunk)
        for message in [*map(SynthesizeChunk, pieces[-2:]), Synthesize(text), SynthesizeStop()]:
            await client.write_event(message.event())
        return early + await until(client, SynthesizeStopped)

    server.assert_says(audio_of(talk(server, conversation)), PIPER_RATE, SENTENCES, spare=2 * SENTENCE_SILENCE + 0.001)


def test_the_connection_outlives_errors(server):
    async def conversation(client):
        for bad in [Event("synthesize", {"text": 7}), Synthesize("Hello.", SynthesizeVoice(name="nobody")).event()]:
            await client.write_event(bad)
            [error] = await until(client, Error)
            assert Error.from_event(error).text
        await client.write_event(Synthesize(SENTENCES[1]).event())
        return await until(client, AudioStop)

    server.assert_says(audio_of(talk(server, conversation)), PIPER_RATE, SENTENCES[1:2])
