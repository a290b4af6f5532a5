"""The `openai` package over HTTP, with ffmpeg as the judge of every format."""

import base64
import io
import wave

import numpy as np
import openai
import pytest
from support import CLIP, CODEC_PADDING, KEY, OPENAI_RATE, PIPER_RATE, SENTENCES, decode, pcm, probe, sse_events

TEXT = " ".join(SENTENCES[:2])
# The media type, ffmpeg's name for the codec, the least correlation with the WAV, and the seconds that may be added.
FORMATS = {
    "wav": ("audio/wav", "pcm_s16le", 0.999, 0.001),
    "flac": ("audio/flac", "flac", 0.999, 0.001),
    "pcm": ("audio/pcm", None, 0.99, 0.001),
    "mp3": ("audio/mpeg", "mp3", 0.99, CODEC_PADDING),
    "aac": ("audio/aac", "aac", 0.99, CODEC_PADDING),
    "opus": ("audio/ogg", "opus", 0.9, 0.001),
}


def speak(client, delivery, **fields):
    """The file, and its media type unless events carried it."""
    fields = {"model": "tts-1", "voice": "alloy", "input": TEXT} | fields
    if delivery == "whole":
        reply = client.audio.speech.create(**fields)
        return reply.content, reply.response.headers["content-type"]
    with client.audio.speech.with_streaming_response.create(**fields, stream_format=delivery) as reply:
        if delivery == "audio":
            assert "content-length" not in reply.headers
            return b"".join(reply.iter_bytes()), reply.headers["content-type"]
        assert reply.headers["content-type"].startswith("text/event-stream")
        *deltas, done = sse_events("\n".join(reply.iter_lines()))
    assert len(deltas) > 1 and {delta["type"] for delta in deltas} == {"speech.audio.delta"}
    assert done["type"] == "speech.audio.done"
    usage = done["usage"]
    assert 0 < usage["input_tokens"] < usage["total_tokens"] == usage["input_tokens"] + usage["output_tokens"]
    return b"".join(base64.b64decode(delta["audio"]) for delta in deltas), None


@pytest.mark.parametrize("delivery", ["whole", "audio", "sse"])
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_decodes_to_the_same_speech(server, client, name, delivery):
    media_type, codec, likeness, spare = FORMATS[name]
    file, sent_type = speak(client, delivery, response_format=name)
    assert delivery == "sse" or sent_type == media_type
    if codec:
        stream = probe(file)
        assert (stream["codec_name"], stream["channels"]) == (codec, 1)
    # At another rate, a codec's lead-in would not be a whole number of samples.
    rate = PIPER_RATE if name in ["mp3", "aac"] else OPENAI_RATE
    samples = decode(file, rate) if codec else pcm(file)
    server.assert_says(samples, rate, [TEXT], likeness=likeness, spare=spare)


@pytest.mark.parametrize("delivery", ["whole", "audio", "sse"])
@pytest.mark.parametrize("name", ["mulaw", "alaw"])
def test_telephone_formats(server, client, name, delivery):
    file, _ = speak(client, delivery, response_format=name, extra_body={"sample_rate": 8000})
    server.assert_says(decode(file, 8000, raw=name), 8000, [TEXT], likeness=0.98)


@pytest.mark.parametrize("delivery", ["whole", "audio"])
def test_lossless_formats_keep_every_sample(server, client, delivery):
    expected = decode(server.wav(TEXT), PIPER_RATE)
    for name, raw in [("wav", None), ("flac", None), ("pcm", "s16le")]:
        file, _ = speak(client, delivery, model="piper", response_format=name, extra_body={"sample_rate": PIPER_RATE})
        assert np.array_equal(decode(file, PIPER_RATE, raw), expected), name


def test_whole_files_state_their_true_length(client):
    wav, flac = (speak(client, "whole", model="piper", response_format=name)[0] for name in ["wav", "flac"])
    with wave.open(io.BytesIO(wav)) as file:
        assert file.getnframes() == probe(flac)["duration_ts"] == len(decode(wav, PIPER_RATE))


@pytest.mark.parametrize(
    ("model", "codec"),
    [("tts-1", "mp3"), ("tts-1-hd", "mp3"), ("gpt-4o-mini-tts", "mp3"), ("gpt-4o-mini-tts-2025-12-15", "mp3")]
    + [("piper", "pcm_s16le")],
)
def test_the_default_format_follows_the_models_name(client, model, codec):
    assert probe(speak(client, "whole", model=model)[0])["codec_name"] == codec


@pytest.mark.parametrize("delivery", ["whole", "audio"])
@pytest.mark.parametrize("speed", [0.75, 1, 1.5])
def test_speed_scales_the_length(client, speed, delivery):
    frames = {"max_new_tokens": 25, "ignore_eos": True}
    fields = {"model": "voices", "input": "Good one!", "response_format": "pcm", "extra_body": frames}
    file, _ = speak(client, delivery, speed=speed, **fields)
    assert len(pcm(file)) / OPENAI_RATE == pytest.approx(25 * 0.08 / speed, abs=0.001)


@pytest.mark.parametrize(
    ("fields", "kind", "param"),
    [
        ({"input": " "}, openai.BadRequestError, "input"),
        ({"speed": 9}, openai.BadRequestError, "speed"),
        ({"response_format": "midi"}, openai.BadRequestError, "response_format"),
        ({"model": "voices", "voice": "nobody"}, openai.BadRequestError, "voice"),
        ({"model": "nothing"}, openai.NotFoundError, "model"),
    ],
)
@pytest.mark.parametrize("delivery", ["whole", "sse"])
def test_errors_become_the_clients_exceptions(client, fields, kind, param, delivery):
    with pytest.raises(kind) as raised:
        speak(client, delivery, **fields)
    assert (raised.value.param, raised.value.type) == (param, "invalid_request_error")


def test_a_key_is_checked(locked):
    with openai.OpenAI(base_url=f"{locked.url}/v1", api_key="wrong") as client:
        with pytest.raises(openai.AuthenticationError):
            speak(client, "whole")
        file, _ = speak(client.with_options(api_key=KEY), "whole", response_format="pcm")
    locked.assert_says(pcm(file), OPENAI_RATE, [TEXT])


def test_models_are_listed(client):
    assert {"piper", "voices", "cloner", "omni"} <= {model.id for model in client.models.list()}


def test_a_voice_is_created_used_and_deleted(server, client):
    voice = client.audio.voices.create(name="Cleo", consent="given", audio_sample=CLIP)
    limit = {"max_new_tokens": 10, "ignore_eos": True}
    fields = {"model": "cloner", "voice": {"id": voice.id}, "input": "Good one!", "extra_body": limit}
    inline = {"ref_audio": base64.b64encode(CLIP.read_bytes()).decode(), "x_vector_only_mode": True}
    assert speak(client, "whole", **fields)[0] == server.wav("Good one!", model="cloner", **inline, **limit)
    assert client.audio.voices.delete(voice.id).deleted
    with pytest.raises(openai.BadRequestError):
        speak(client, "whole", **fields)
