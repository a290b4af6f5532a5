"""Each family of models, used through the page."""

import re

from page_support import HEARD, button, choose_file, choose_model, saved_by, select, speak, upload, visit, wav_upload
from playwright.sync_api import expect
from support import CLIP, FIXTURES, SENTENCES, WHISPER, Server, words

# Notes each word when it is marked.
MARKS = """(selector) => {
    window.marked = [];
    const note = (changes) => {
        for (const { target } of changes) if (target.className === "current") marked.push(target.textContent);
    };
    new MutationObserver(note).observe(document.querySelector(selector), { subtree: true, attributes: true });
}"""


def assert_marked_in_order(page, sentence):
    """A busy machine may draw no frame during a short word."""
    marked = words(" ".join(page.evaluate("marked")))
    assert len(marked) >= 2 and marked == [word for word in words(sentence) if word in marked]


def test_words_are_marked_as_they_are_spoken(page, studio):
    visit(page, studio)
    speak(page, SENTENCES[0])
    expect(page.locator("#spoken span")).to_have_text(SENTENCES[0].split())
    expect(page.locator("#activity")).to_have_text("Done")
    page.evaluate(MARKS, "#spoken")
    button(page, "Replay").click()
    expect(page.locator("#activity")).to_have_text("Done")
    assert_marked_in_order(page, SENTENCES[0])


def test_a_file_is_transcribed_and_a_wrong_one_loses_nothing(page, studio):
    visit(page, studio)
    page.get_by_role("link", name="Transcribe").click()
    choose_file(page, "#transcribe-file", wav_upload(studio.wav(SENTENCES[1]), "coat.wav"))
    expect(page.locator("#transcripts .words span")).to_have_count(4)
    choose_file(page, "#transcribe-file", wav_upload(b"This is no sound."))
    expect(page.locator("#transcribe-problem")).to_have_text(re.compile("^The recording "))

    name, text = saved_by(page, "Download the text")
    assert (name, words(text.decode())) == ("coat.txt", words(SENTENCES[1]))
    assert re.match(rb"1\n00:00:00,\d{3} --> 00:00:0\d,\d{3}\nBring", saved_by(page, "Download subtitles")[1])


def test_a_server_with_only_a_recogniser_opens_on_its_view(page, tmp_path):
    with Server(tmp_path, WHISPER) as server:
        visit(page, server)
        expect(button(page, "Choose a file")).to_be_enabled()
        page.get_by_role("link", name="Speech").click()
        expect(page.locator("#no-speech")).to_contain_text("engine serve --model piper")
        expect(button(page, "Speak")).to_be_hidden()


def test_a_model_that_needs_a_clip_offers_no_voice_until_it_has_one(page, studio):
    visit(page, studio, "cosy")
    expect(page.locator("#voice-hint")).to_contain_text("needs a voice to clone")
    expect(button(page, "Speak")).to_be_disabled()
    upload(page, studio.wav(SENTENCES[1]))
    assert words(speak(page, "Good one!")["ref_text"]) == words(SENTENCES[1])
    # This model refuses a transcript that comes with instructions.
    page.get_by_label("Instructions").fill("Slowly.")
    assert "ref_text" not in speak(page, "Good one!")


def test_a_sound_effect_asks_for_its_description_and_no_text(page, studio):
    visit(page, studio, "sounds")
    expect(page.get_by_label("Text", exact=True)).to_be_hidden()
    button(page, "Speak").click()
    assert page.evaluate("spoken.length") == 0
    page.get_by_role("textbox", name="Sound", exact=True).fill("Rain.")
    assert {"input": "", "ambient_sound": "Rain."}.items() <= speak(page).items()
    expect(page.locator("#history bdi")).to_have_text("Rain.")


def test_a_designed_voice_is_kept_and_then_speaks_in_a_dialogue(page, studio):
    visit(page, studio, "designer")
    page.get_by_label("Instructions").fill("An old sailor.")
    speak(page, "Good one!")
    button(page, "Keep this voice").click()
    expect(page.get_by_label("Name", exact=True)).to_be_focused()
    page.keyboard.type("Sailor\n")
    expect(page.locator("#stored bdi")).to_have_text("Sailor")

    choose_model(page, "dialogue")
    expect(page.locator("#text-hint")).to_contain_text("[S1]")
    page.get_by_label("Text", exact=True).fill("[S1] Tea? [S2] Yes.")
    select(page, "Voice of [S1]").select_option("default")
    select(page, "Voice of [S2]").select_option("Sailor")
    assert speak(page)["voices"] == [None, "Sailor"]
    studio.http.delete("/v1/audio/voices/Sailor").raise_for_status()


def test_a_chat_answers_in_speech_or_text_and_takes_an_image(page, studio):
    visit(page, studio)
    page.get_by_role("link", name="Chat").click()
    message = page.get_by_label("Message", exact=True)
    select(page, "Answer in").select_option("Ethan")
    message.fill("Hello.")
    button(page, "Send").click()
    expect(page.locator("#messages .assistant audio")).to_be_visible()
    assert page.evaluate(HEARD) != []

    choose_file(page, "#attach-file", {"name": "bad.png", "mimeType": "image/png", "buffer": b"no picture"})
    message.fill("What is this?")
    button(page, "Send").click()
    expect(page.locator("#chat-problem")).to_have_text(re.compile("^The attachment "))
    expect(message).to_have_value("What is this?")

    choose_file(page, "#attach-file", FIXTURES / "qwen2_5-omni/media/exact-196x140.png")
    select(page, "Answer in").select_option("Text only")
    button(page, "Send").click()
    expect(page.locator("#messages .assistant")).to_have_count(2)
    expect(button(page, "Send")).to_be_enabled()
    expect(page.locator("#chat-problem")).to_be_empty()
    expect(page.locator("#messages .assistant .words").last).not_to_be_empty()
    expect(page.locator("#messages audio")).to_have_count(1)


def test_a_clip_with_no_transcript_and_no_recogniser_is_still_cloned(page, server):
    visit(page, server, "cloner")
    upload(page, CLIP.read_bytes())
    assert speak(page, "Good one!")["x_vector_only_mode"] is True
