"""The page's Speech view, and what the page says about the server."""

import os
import re
import subprocess

import numpy as np
import pytest
from page_support import HEARD, button, choose_model, download, saved_after, select, speak, upload, visit
from playwright.sync_api import expect
from support import CLIP, CODEC_PADDING, KEY, PIPER, PIPER_RATE, SENTENCES, Server, best_match, decode, seeded_model

TEXT = " ".join(SENTENCES[:2])
CHAPTER = " ".join(SENTENCES * 300)
INKED_SHARE = """(canvas) => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return data.filter((value, index) => index % 4 === 3 && value > 0).length / (data.length / 4);
}"""


def run_copied_curl(page, folder):
    button(page, "Copy as curl").click()
    expect(page.locator("#copied")).to_contain_text("Cop")
    command = page.locator("#curl").input_value()
    subprocess.run(["sh"], input=command.encode(), cwd=folder, env=os.environ | {"DESCANT_API_KEY": KEY}, check=True)
    [file] = folder.iterdir()
    return command, file


def test_speech_is_played_drawn_timed_and_saved(page, server):
    visit(page, server)
    expect(page.locator("#waveform")).to_be_hidden()
    speak(page, TEXT)
    expected = decode(server.wav(TEXT), PIPER_RATE)
    expect(page.locator("#length")).to_have_text(f"{len(expected) / PIPER_RATE:.2f} s")
    expect(page.locator("#first-audio")).to_have_text(re.compile(r"^([1-9]\d* ms|\d+\.\d\d s)$"))
    assert page.locator("#waveform").evaluate(INKED_SHARE) > 0.05
    expect(page.locator("#activity")).to_have_text("Done")

    live = page.evaluate(HEARD)
    button(page, "Replay").click()
    for chunks, may_wait in [(live, True), (page.evaluate(HEARD), False)]:
        samples = [np.array(chunk["samples"].split(","), int) for chunk in chunks]
        assert len(chunks) > 1 and {chunk["rate"] for chunk in chunks} == {PIPER_RATE}
        assert np.array_equal(np.concatenate(samples), expected)
        gaps = np.diff([chunk["when"] * PIPER_RATE for chunk in chunks]) - [len(part) for part in samples[:-1]]
        assert gaps.min() > -0.001 and (may_wait or gaps.max() < 0.001)

    assert download(page) == ("speech.wav", server.wav(TEXT))


def test_a_download_in_any_format_is_the_audio_that_was_heard(page, server):
    visit(page, server)
    page.locator("#speech-fields summary").click()
    page.get_by_label("Expression").fill("0.9")
    page.get_by_label("Rhythm").fill("0.9")
    speak(page, TEXT)
    heard = decode(download(page)[1], PIPER_RATE)
    assert np.array_equal(decode(download(page, "FLAC")[1], PIPER_RATE), heard)
    for label in ["MP3", "Opus", "AAC"]:
        name, file = download(page, label)
        samples = decode(file, PIPER_RATE)
        assert name == f"speech.{label.lower()}" and best_match(samples, heard)[1] > 0.9
        assert 0 <= len(samples) + 1 - len(heard) <= CODEC_PADDING * PIPER_RATE
    assert page.evaluate("spoken.length") == 1


def test_each_download_is_of_the_result_at_its_click(page, server):
    held = []
    visit(page, server)
    speak(page, SENTENCES[0])
    page.route("**/convert*", lambda route: held.append(route))
    select(page, "Format").select_option("flac")
    button(page, "Download").click()
    speak(page, SENTENCES[1])
    button(page, "Download").click()
    while len(held) < 2:
        page.wait_for_timeout(50)
    for route, sentence in [(held[1], SENTENCES[1]), (held[0], SENTENCES[0])]:
        samples = decode(saved_after(page, route.continue_)[1], PIPER_RATE)
        assert np.array_equal(samples, decode(server.wav(sentence), PIPER_RATE))


def test_a_refusal_stands_beside_its_control_and_every_result_is_kept(page, server):
    visit(page, server)
    for sentence in SENTENCES[:2]:
        speak(page, sentence)
    page.get_by_label("Text", exact=True).fill("Wait [pause 99s] for it.")
    button(page, "Speak").click()
    expect(page.locator("#text-problem")).to_have_text(re.compile(r"^The text [^`]*60 s"))
    assert download(page)[1] == server.wav(SENTENCES[1])
    page.locator("#history").get_by_text(SENTENCES[0]).click()
    assert download(page)[1] == server.wav(SENTENCES[0])


def test_every_setting_reaches_the_server(page, server):
    visit(page, server, "voices")
    voice = server.http.get("/v1/audio/voices?model=voices").json()["voices"][-2]
    select(page, "Voice").select_option(voice)
    select(page, "Language").select_option("English")
    page.get_by_label("Speed").fill("1.5")
    page.get_by_label("Instructions").fill("Slowly.")
    page.locator("#speech-fields summary").click()
    page.get_by_role("spinbutton", name="Repetition penalty").fill("1.5")
    select(page, "Whole text first").select_option("Off")
    fields = {"model": "voices", "voice": voice, "language": "English", "speed": 1.5, "instructions": "Slowly."}
    fields |= {"repetition_penalty": 1.5, "non_streaming_mode": False}
    assert fields.items() <= speak(page, "Good one!").items()
    expect(page.locator("#result-note")).to_contain_text("did not stop")

    choose_model(page, "piper")
    expect(page.get_by_label("Instructions")).to_have_count(0)
    expect(select(page, "Language")).to_be_hidden()
    assert speak(page, "Good one!").keys() == {"model", "input", "voice", "speed", "response_format", "stream_format"}


def test_stop_ends_the_request_and_the_keyboard_starts_another(page, server):
    visit(page, server)
    page.get_by_label("Text", exact=True).fill(CHAPTER)
    page.keyboard.press("Control+Enter")
    expect(page.locator("#activity")).to_have_text("Streaming…")
    button(page, "Stop").click()
    expect(page.locator("#activity")).to_have_text("Stopped")
    expect(button(page, "Speak")).to_be_focused()
    assert download(page)[0] == "speech-incomplete.wav"
    while re.search(r"descant_requests_running\S* [1-9]", server.http.get("/metrics").text):
        page.wait_for_timeout(50)
    speak(page, SENTENCES[1])
    assert download(page)[1] == server.wav(SENTENCES[1])


def test_an_outage_is_shown_and_the_page_recovers_with_the_model_chosen_meanwhile(page, tmp_path):
    deploy = PIPER + seeded_model(tmp_path, "voices", "qwen3-tts", "tiny-custom")
    with Server(tmp_path, deploy) as doomed:
        visit(page, doomed)
        page.get_by_label("Text", exact=True).fill(CHAPTER)
        button(page, "Speak").click()
        expect(page.locator("#activity")).to_have_text("Streaming…")
    expect(page.locator("#speech-problem")).to_contain_text("The stream was cut")
    assert download(page)[0] == "speech-incomplete.wav"
    expect(page.locator("#health")).to_contain_text("cannot be reached")
    expect(page.locator("#health")).not_to_have_class("ready")
    expect(button(page, "Speak")).to_be_disabled()
    choose_model(page, "voices")

    with Server(tmp_path, deploy, listen=doomed.url.removeprefix("http://")):
        expect(page.locator("#health")).to_have_text("Ready")
        select(page, "Voice").select_option("ada")
        assert speak(page, "Good one!")["model"] == "voices"


def test_it_waits_while_the_models_load_and_tries_a_failed_first_load_again(page, server):
    page.route("**/health", lambda route: route.fulfill(status=503, json={"status": "starting"}))
    page.route("**/v1/capabilities", lambda route: route.fulfill(status=502))
    page.goto(server.url)
    expect(page.locator("#health")).to_have_text("Loading the models…")
    page.unroute("**/health")
    expect(page.locator("#health")).to_contain_text("cannot be listed")
    expect(button(page, "Speak")).to_be_disabled()
    page.unroute("**/v1/capabilities")
    expect(button(page, "Speak")).to_be_enabled()
    assert page.locator("#model option").all_inner_texts() == ["piper", "voices", "cloner"]


def test_a_large_clip_is_cloned_by_the_copied_curl(page, server, tmp_path):
    visit(page, server, "cloner")
    clip = server.wav(" ".join(SENTENCES))
    assert len(clip) > 128 << 10, "it fits in one argument of a command"
    upload(page, clip)
    page.get_by_label("What the clip says").fill("The gulls follow it, and the tea.")
    assert speak(page, "Good one!")["ref_text"] == "The gulls follow it, and the tea."
    assert download(page)[1][44:] == run_copied_curl(page, tmp_path)[1].read_bytes()[44:]


@pytest.mark.parametrize("has_clipboard_api", [True, False])
def test_the_copied_curl_runs_and_its_text_stays_text(page, server, tmp_path, has_clipboard_api):
    if not has_clipboard_api:
        page.add_init_script("delete Navigator.prototype.clipboard")
    visit(page, server)
    text = "It's $(touch one) `touch two`'; touch three; '\n\"$HOME\" \\n 100%s café!"
    page.get_by_label("Text", exact=True).fill(text)
    assert run_copied_curl(page, tmp_path)[1].read_bytes() == server.wav(text)


def test_it_asks_for_a_key_and_keeps_it_out_of_curl(page, tmp_path_factory, tmp_path):
    settings = f'[server]\napi_keys = ["{KEY}"]\nvoice_list = "objects"\n'
    with Server(tmp_path_factory.mktemp("keyed"), PIPER + settings, KEY) as keyed:
        page.goto(keyed.url)
        for key, problem in [("wrong", "needs an API key"), (KEY, "did not accept")]:
            expect(page.locator("#key-problem")).to_contain_text(problem)
            expect(page.get_by_label("API key")).to_be_focused()
            page.keyboard.type(f"{key}\n")
        expect(page.locator("#voice-1 option")).to_have_text(["Default", "en_US-ljspeech-medium"])
        speak(page, SENTENCES[0])
        command, file = run_copied_curl(page, tmp_path)
        assert KEY not in command and download(page)[1] == file.read_bytes() == keyed.wav(SENTENCES[0])


def test_every_view_fits_a_phone_and_its_controls_have_names_and_suit_a_finger(page, studio):
    page.set_viewport_size({"width": 320, "height": 640})
    visit(page, studio)
    speak(page, SENTENCES[0])
    choose_model(page, "cloner")
    upload(page, CLIP.read_bytes(), "long" * 40)
    for view in ["Speech", "Transcribe", "Chat", "Talk"]:
        page.get_by_role("link", name=view).click()
        expect(page.get_by_role("link", name=view)).to_have_attribute("aria-current", "page")
        assert page.evaluate("document.documentElement.scrollWidth") <= 320
        controls = re.findall(r"- (?:button|combobox|textbox|slider)(.*)", page.locator("main").aria_snapshot())
        assert len(controls) > 1 and all(control.startswith(' "') for control in controls), controls
        targets = page.locator(":is(a, button, input, select, summary):visible")
        assert min(targets.evaluate_all("(all) => all.map((one) => one.offsetHeight)")) >= 44
