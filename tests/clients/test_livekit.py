"""LiveKit's OpenAI plugin, which asks for MP3 inside server-sent events, or with `tts-1` for a raw stream."""

import asyncio

import numpy as np
import pytest
from livekit.agents import APIConnectOptions, APIStatusError
from livekit.plugins import openai
from support import CODEC_PADDING, OPENAI_RATE, SENTENCES, TIMEOUT, pcm

TEXT = " ".join(SENTENCES[:2])
# LiveKit may end a stream with a frame of silence.
LAST_FRAME = 0.01
# Its decoder drops the packet with which it has probed a stream. These formats have no lead-in to lose.
FIRST_PACKET = {"opus": 480, "flac": 558}


def synthesize(server, **options):
    async def run():
        async with openai.TTS(base_url=f"{server.url}/v1", api_key="unused", **options) as tts:
            metrics = []
            tts.on("metrics_collected", metrics.append)
            tts.prewarm()
            async with tts.synthesize(TEXT, conn_options=APIConnectOptions(max_retry=0, timeout=TIMEOUT)) as stream:
                frame = await stream.collect()
        assert (frame.sample_rate, frame.num_channels) == (OPENAI_RATE, 1)
        return pcm(bytes(frame.data)), metrics

    return asyncio.run(run())


def test_the_defaults_speak_and_count_tokens(server):
    samples, [metrics] = synthesize(server)
    server.assert_says(samples, OPENAI_RATE, [TEXT], likeness=0.95, spare=CODEC_PADDING + LAST_FRAME)
    assert metrics.input_tokens > 0 and metrics.output_tokens > 0


@pytest.mark.parametrize("model", ["gpt-4o-mini-tts", "tts-1"])
@pytest.mark.parametrize("name", ["mp3", "opus", "aac", "flac", "wav", "pcm"])
def test_its_own_decoder_reads_every_format(server, model, name):
    samples, _ = synthesize(server, model=model, response_format=name, speed=1.25)
    samples = np.pad(samples, (FIRST_PACKET.get(name, 0), 0))
    spare = LAST_FRAME + (CODEC_PADDING if name in ["mp3", "aac"] else 0.001)
    server.assert_says(samples, OPENAI_RATE, [TEXT], likeness=0.9, spare=spare, speed=1.25)


def test_a_refusal_reaches_the_agent(server):
    with pytest.raises(APIStatusError, match="nobody") as raised:
        synthesize(server, model="voices", voice="nobody")
    assert raised.value.status_code == 400


def test_the_warm_up_route_answers(server):
    # The plugin hides a failure of this request.
    assert server.http.get("/v1/").status_code == 200
