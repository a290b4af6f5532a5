"""Pipecat's two OpenAI speech services, each in a real pipeline."""

import asyncio
import sys
import types

import pytest
from support import OPENAI_RATE, SENTENCES, TIMEOUT, pcm

# Pipecat imports its compiled resampler even if it needs none, and requirements.txt leaves that out. Using it fails.
sys.modules["pipecat_resampler"] = types.SimpleNamespace(Resampler=None, StreamResampler=None)

from pipecat.frames import frames
from pipecat.services.openai.tts import OpenAIRealtimeTTSService, OpenAITTSService
from pipecat.tests.utils import WaitUntilFrame, run_test

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def service(server, kind, **settings):
    # On a busy machine, the default of 3 s without audio would end a sentence early.
    common = {"api_key": "unused", "stop_frame_timeout_s": TIMEOUT}
    if kind == "http":
        return OpenAITTSService(base_url=f"{server.url}/v1", settings=OpenAITTSService.Settings(**settings), **common)
    settings = OpenAIRealtimeTTSService.Settings(**settings)
    return OpenAIRealtimeTTSService(base_url=f"{server.ws_url}/v1/realtime", settings=settings, **common)


def run(tts, sent):
    """The frames that leave the pipeline."""
    down, up = asyncio.run(asyncio.wait_for(run_test(tts, frames_to_send=sent, start_timeout=TIMEOUT), TIMEOUT))
    assert [frame.error for frame in up if isinstance(frame, frames.ErrorFrame)] == []
    return down


def audio_of(down):
    audio = [frame for frame in down if isinstance(frame, frames.TTSAudioRawFrame)]
    assert {(frame.sample_rate, frame.num_channels) for frame in audio} == {(OPENAI_RATE, 1)}
    return pcm(b"".join(frame.audio for frame in audio))


def reply(sentences):
    """As a language model sends it."""
    words = [frames.LLMTextFrame(f"{word} ") for word in " ".join(sentences).split()]
    return [frames.LLMFullResponseStartFrame(), *words, frames.LLMFullResponseEndFrame()]


@pytest.mark.parametrize("kind", ["realtime", "http"])
def test_a_reply_is_spoken_in_order(server, kind):
    server.assert_says(audio_of(run(service(server, kind), reply(SENTENCES))), OPENAI_RATE, SENTENCES)


@pytest.mark.parametrize("kind", ["realtime", "http"])
def test_speed_applies_and_instructions_are_not_read_aloud(server, kind):
    down = run(service(server, kind, speed=1.25, instructions="Speak warmly."), reply(SENTENCES[:1]))
    server.assert_says(audio_of(down), OPENAI_RATE, SENTENCES[:1], speed=1.25)


def test_after_an_interruption_only_the_next_reply_is_heard(server):
    tts, pushed = service(server, "realtime"), []
    tts.add_event_handler("on_after_push_frame", lambda _, frame: pushed.append(type(frame)))
    sent = [
        frames.TTSSpeakFrame(" ".join(SENTENCES[:2] * 100)),
        WaitUntilFrame(lambda: frames.TTSAudioRawFrame in pushed, timeout=TIMEOUT),
        frames.InterruptionFrame(),
        WaitUntilFrame(lambda: frames.InterruptionFrame in pushed, timeout=TIMEOUT),
        *reply(SENTENCES[2:]),
    ]
    down = run(tts, sent)
    interruption = [type(frame) for frame in down].index(frames.InterruptionFrame)
    server.assert_says(audio_of(down[interruption:]), OPENAI_RATE, SENTENCES[2:])
