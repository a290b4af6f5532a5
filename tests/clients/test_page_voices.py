"""Clips and stored voices on the page, of which nothing may be lost."""

import io
import json
import re
import wave

import pytest
from page_support import (
    MARKUP,
    button,
    choose_file,
    choose_model,
    download,
    record,
    select,
    speak,
    upload,
    visit,
    wav_upload,
)
from playwright.sync_api import expect
from support import CLIP, PIPER, PIPER_RATE, SENTENCES, Server, decode, seeded_model, words

VOICES = "/v1/audio/voices"


@pytest.fixture(autouse=True)
def empty_stores(server, studio):
    yield
    for file in [*server.voices.glob("*.voice"), *studio.voices.glob("*.voice")]:
        file.unlink()


def wav_of(samples: bytes) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, PIPER_RATE, 0, "NONE", ""))
        writer.writeframes(samples)
    return file.getvalue()


def store(page, name):
    page.get_by_label("Name", exact=True).fill(name)
    button(page, "Store").click()


def test_a_recording_is_stored_used_and_deleted_and_its_name_stays_text(page, server):
    visit(page, server, "cloner")
    record(page)
    expect(page.locator("#clip-name")).to_contain_text("Your recording")
    speak(page, "Good one!")
    once = download(page)[1]

    store(page, MARKUP)
    expect(page.locator("#stored bdi")).to_have_text([MARKUP])
    [file] = server.voices.glob("*.voice")
    assert json.loads(file.read_bytes().split(b"\n")[1])["name"] == MARKUP
    expect(select(page, "Voice")).to_have_value(MARKUP)
    assert speak(page, "Good one!")["voice"] == MARKUP
    assert download(page)[1] == once
    assert page.locator("main img").count() == 0

    button(page, f"Delete {MARKUP}").click()
    expect(page.get_by_text("None yet.")).to_be_visible()
    assert list(server.voices.glob("*.voice")) == []


def test_an_unstored_recording_survives_a_wrong_file_a_second_recording_and_a_link(page, server, dialogs):
    visit(page, server, "cloner")
    record(page)
    expect(page.locator("#clip-name")).to_contain_text("Your recording")
    recording = page.locator("#clip-player").get_attribute("src")
    dialogs.says_yes = False

    choose_file(page, "#clip-file", wav_upload(b"This is no sound.", f"{MARKUP}.wav"))
    expect(page.locator("#clip-problem")).to_have_text(re.compile("^The recording cannot be decoded [^`]*$"))
    assert dialogs.asked == []
    with page.expect_event("dialog"):
        record(page)
    with page.expect_event("dialog"):
        choose_file(page, "#clip-file", wav_upload(CLIP.read_bytes()))
    expect(page.get_by_role("link", name="OpenAPI")).to_have_attribute("target", "_blank")
    assert not page.evaluate("dispatchEvent(new Event('beforeunload', { cancelable: true }))")
    expect(page.locator("#clip-player")).to_have_attribute("src", recording)

    store(page, "Me")
    expect(page.locator("#clip-name")).to_contain_text("Stored as")
    assert page.evaluate("dispatchEvent(new Event('beforeunload', { cancelable: true }))")


def test_a_new_clip_does_not_keep_the_last_ones_transcript(page, server):
    visit(page, server, "cloner")
    upload(page, CLIP.read_bytes(), "first.wav")
    page.get_by_label("What the clip says").fill("The first words.")
    upload(page, server.wav(SENTENCES[0]), "second.wav")
    expect(page.get_by_label("What the clip says")).to_have_value("")


def test_a_name_that_another_tab_has_taken_is_replaced_only_after_a_question(page, server, dialogs):
    visit(page, server, "cloner")
    upload(page, server.wav(SENTENCES[0]))
    server.http.post(VOICES, data={"name": "ida"}, files={"audio_sample": CLIP.read_bytes()}).raise_for_status()
    dialogs.says_yes = False
    with page.expect_event("dialog"):
        store(page, "Ida")
    assert server.http.get(f"{VOICES}/ida/audio").content == CLIP.read_bytes()
    dialogs.says_yes = True
    store(page, "Ida")
    expect(page.locator("#clip-name")).to_contain_text("Stored as")
    assert server.http.get(f"{VOICES}/ida/audio").content == server.wav(SENTENCES[0])

    store(page, "default")
    expect(page.locator("#name-problem")).to_have_text(re.compile("^The name is that of a built-in voice"))


def test_a_stored_voice_is_played_and_its_transcript_corrected(page, server):
    form = {"name": "Ida", "ref_text": "The girls follow it."}
    server.http.post(VOICES, data=form, files={"audio_sample": CLIP.read_bytes()}).raise_for_status()
    visit(page, server)
    button(page, "Play Ida").click()
    page.wait_for_function("() => document.querySelector('#stored audio').duration > 1")

    page.locator("#stored summary").click()
    page.get_by_label("What Ida says").fill("The gulls follow it.")
    with page.expect_response("**/voices/Ida"):
        button(page, "Save the transcript of Ida").click()
    assert server.http.get(VOICES).json()["uploaded_voices"][0]["ref_text"] == "The gulls follow it."


def test_a_clip_that_a_model_refuses_is_not_offered_to_it(page, studio):
    half_a_second = wav_of(decode(studio.wav(SENTENCES[0]), PIPER_RATE)[: PIPER_RATE // 2].tobytes())
    visit(page, studio, "cosy")
    upload(page, half_a_second)
    choose_model(page, "cloner")
    expect(page.locator("#clip-problem")).to_contain_text("The recording is too short")
    expect(button(page, "Speak")).to_be_disabled()
    choose_model(page, "cosy")
    expect(page.locator("#clip-problem")).to_be_empty()
    expect(button(page, "Speak")).to_be_enabled()


def test_a_long_recording_shows_the_part_that_is_taken_and_the_user_may_pick_another(page, studio):
    first, second = (decode(studio.wav(sentence), PIPER_RATE).tobytes() for sentence in SENTENCES[1:])
    visit(page, studio, "cloner")
    upload(page, wav_of(first + bytes(2 * 40 * PIPER_RATE) + second + bytes(2 * PIPER_RATE)))
    expect(page.locator("#clip-name")).to_contain_text("is too long")
    transcript = page.get_by_label("What the clip says")
    assert words(transcript.input_value())[-3:] == words(SENTENCES[2])[-3:]

    page.get_by_label("To second").evaluate("(input) => (input.value = 5)")
    page.get_by_label("From second").evaluate("(input) => (input.value = 0)")
    page.get_by_label("From second").dispatch_event("change")
    expect(transcript).to_have_value(re.compile("warm coat"))
    assert {"ref_start": 0, "ref_end": 5}.items() <= speak(page, "Good one!").items()


def test_voices_that_cannot_be_listed_are_not_called_none(page, tmp_path):
    with Server(tmp_path, PIPER + seeded_model(tmp_path, "cloner", "qwen3-tts", "tiny-base")) as server:
        server.voices.write_text("This is a file, and not a folder.")
        visit(page, server)
        expect(page.locator("#stored-note")).to_contain_text("cannot be listed")
        server.voices.unlink()
        expect(page.locator("#stored-note")).to_have_text("None yet.")
