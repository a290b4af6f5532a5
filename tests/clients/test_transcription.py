"""The `openai` and `wyoming` packages have Whisper transcribe what Piper says."""

import subprocess

import openai
import pytest
from openai.types.audio import Transcription, TranscriptionStreamEvent, TranscriptionVerbose, Translation
from pydantic import TypeAdapter
from support import PIPER_RATE, SENTENCES, TIMEOUT, decode, words
from test_wyoming import talk, until
from wyoming.asr import Transcribe, Transcript
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.error import Error
from wyoming.info import Describe, Info

TEXT = "Bring a warm coat, because the wind is cold on the water. The boat will wait for you."
# What ffmpeg needs to write each kind of file that people upload.
VIDEO = ["-f", "lavfi", "-i", "color=size=64x64:rate=5", "-shortest"]
FILES = {
    "voice.mp3": [],
    "voice.flac": ["-ar", "48000", "-ac", "2"],
    "voice.m4a": [],
    "voice.ogg": ["-c:a", "libopus"],
    "phone.wav": ["-ar", "8000", "-c:a", "pcm_mulaw"],
    "video.mp4": VIDEO,
    "video.webm": VIDEO,
}


@pytest.fixture
def audio(listener):
    with openai.OpenAI(base_url=f"{listener.url}/v1", api_key="unused", max_retries=0, timeout=TIMEOUT) as client:
        yield client.audio


@pytest.fixture
def file(listener):
    return ("speech.wav", listener.wav(TEXT))


@pytest.mark.parametrize("model", ["whisper-1", "gpt-4o-transcribe"])
def test_the_default_reply_has_the_words(audio, file, model):
    # The client builds its objects without checking them.
    reply = audio.transcriptions.with_raw_response.create(model=model, file=file)
    assert words(Transcription.model_validate_json(reply.text).text) == words(TEXT)


@pytest.mark.parametrize(("name", "start"), [("text", "Bring"), ("srt", "1\n00:00:00,"), ("vtt", "WEBVTT\n")])
def test_the_plain_formats(audio, file, name, start):
    reply = audio.transcriptions.create(model="whisper-1", file=file, response_format=name, language="en")
    assert reply.startswith(start) and "warm coat" in reply


def test_segments_and_words_have_their_times(audio, file):
    reply = audio.transcriptions.with_raw_response.create(
        model="whisper-1", file=file, response_format="verbose_json", timestamp_granularities=["word", "segment"]
    )
    verbose = TranscriptionVerbose.model_validate_json(reply.text)
    assert verbose.language == "english"
    assert verbose.duration == pytest.approx(len(decode(file[1], PIPER_RATE)) / PIPER_RATE, abs=0.002)
    assert "".join(segment.text for segment in verbose.segments).strip() == verbose.text
    assert words(" ".join(word.word for word in verbose.words)) == words(TEXT)
    times = [time for word in verbose.words for time in (word.start, word.end)]
    assert times == sorted(times) and times[0] < 0.5 and verbose.duration - 1 < times[-1] <= verbose.duration


def test_a_stream_joins_into_its_text(audio, file):
    stream = audio.transcriptions.create(model="gpt-4o-mini-transcribe", file=file, stream=True)
    *deltas, done = [TypeAdapter(TranscriptionStreamEvent).validate_python(event.to_dict()) for event in stream]
    assert done.type == "transcript.text.done" and words(done.text) == words(TEXT)
    assert "".join(event.delta for event in deltas) == done.text


def test_english_translates_into_itself(audio, file):
    reply = audio.translations.with_raw_response.create(model="whisper-1", file=file)
    assert "warm coat" in Translation.model_validate_json(reply.text).text


@pytest.mark.parametrize("name", FILES)
def test_compressed_audio_and_a_videos_sound(audio, file, tmp_path, name):
    command = ["ffmpeg", "-v", "error", "-i", "-", *FILES[name], tmp_path / name]
    subprocess.run(command, input=file[1], check=True)
    assert words(audio.transcriptions.create(model="whisper-1", file=tmp_path / name).text) == words(TEXT)


def test_a_refusal_names_its_cause(audio, file):
    with pytest.raises(openai.BadRequestError, match="cut short"):
        audio.transcriptions.create(model="whisper-1", file=("cut.wav", file[1][:5000]))
    with pytest.raises(openai.BadRequestError, match="Klingon") as raised:
        audio.transcriptions.create(model="whisper-1", file=file, language="Klingon")
    assert raised.value.param == "language"


async def send_recording(client, samples, **fields):
    """As Home Assistant sends it: at 16 kHz, in small chunks."""
    layout = {"rate": 16_000, "width": 2, "channels": 1}
    await client.write_event(Transcribe(**fields).event())
    await client.write_event(AudioStart(**layout).event())
    for start in range(0, len(samples), 512):
        await client.write_event(AudioChunk(audio=samples[start : start + 512].tobytes(), **layout).event())
    await client.write_event(AudioStop().event())


def test_wyoming_transcribes_with_a_described_model_and_outlives_an_error(listener):
    samples = decode(listener.wav(SENTENCES[1]), 16_000)

    async def conversation(client):
        await client.write_event(Describe().event())
        [program] = Info.from_event(await client.read_event()).asr
        [model] = program.models
        assert program.installed and model.installed and {"en", "de", "ja"} <= set(model.languages)
        await send_recording(client, samples, language="tlh")
        [error] = await until(client, Error)
        assert "language" in Error.from_event(error).text
        await send_recording(client, samples, name=model.name, language="en")
        [transcript] = await until(client, Transcript)
        return Transcript.from_event(transcript)

    transcript = talk(listener, conversation)
    assert (words(transcript.text), transcript.language) == (words(SENTENCES[1]), "en")
