"""The page in headless Chromium."""

import base64
import json
import os
import re
import subprocess

import numpy as np
import pytest
from browser import chromium
from playwright.sync_api import expect
from support import CLIP, CODEC_PADDING, KEY, PIPER, PIPER_RATE, SENTENCES, TIMEOUT, Server, decode, probe

TEXT = " ".join(SENTENCES[:2])
CHAPTER = " ".join(SENTENCES * 300)
MARKUP = '<img src=x onerror=alert(1)> "it\'s" #1 ?a=%41&b'
# Notes what the page gives to the speakers.
LISTENER = """
    window.heard = [];
    const start = AudioBufferSourceNode.prototype.start;
    AudioBufferSourceNode.prototype.start = function (when) {
        heard.push({ when, rate: this.context.sampleRate, buffer: this.buffer });
        start.call(this, when);
    };
"""
HEARD = """heard.splice(0).map(({ when, rate, buffer }) =>
    ({ when, rate, samples: Array.from(buffer.getChannelData(0), (sample) => sample * 32768).join() }))"""
INKED_SHARE = """(canvas) => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return data.filter((value, index) => index % 4 === 3 && value > 0).length / (data.length / 4);
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Whatever a test does, the page may not throw, break its content security policy, or leave its origin."""
    with browser.new_context() as context:
        page, faults, urls = context.new_page(), [], []
        page.set_default_timeout(1000 * TIMEOUT)
        page.add_init_script(LISTENER)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on(
            "dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else faults.append(dialog.dismiss())
        )
        page.on("request", lambda request: urls.append(request.url))
        yield page
        assert faults == []
        assert urls and [url for url in urls if not url.removeprefix("blob:").startswith(page.url)] == []


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def visit(page, server, model=None):
    page.goto(server.url)
    expect(button(page, "Speak")).to_be_enabled()
    if model:
        with page.expect_response(f"**/voices?model={model}"):
            page.get_by_role("combobox", name="Model").select_option(model)


def speak(page, text):
    """Waits for the whole stream, and gives the request's fields."""
    page.get_by_label("Text").fill(text)
    with page.expect_request("**/v1/audio/speech") as sent:
        button(page, "Speak").click()
    expect(
        page.locator("#made-in").filter(has_text="s").or_(page.locator("#speech-problem:not(:empty)"))
    ).to_be_visible()
    assert page.locator("#speech-problem").inner_text() == ""
    return sent.value.post_data_json


def expect_no_end(page):
    """A model with seeded weights never ends its speech. The server cuts such a stream, unless it is asked for."""

    def add_field(route):
        route.continue_(post_data=json.dumps({**route.request.post_data_json, "ignore_eos": True}))

    page.route("**/v1/audio/speech", add_field)


def download(page, name="WAV"):
    page.get_by_label("Format").select_option(label=name)
    with page.expect_download() as saved:
        button(page, "Download").click()
    return saved.value.suggested_filename, saved.value.path().read_bytes()


def upload(page, file):
    with page.expect_file_chooser() as chooser:
        button(page, "Upload").click()
    chooser.value.set_files(file)
    expect(page.locator("#voice option:checked")).to_have_text("The clip")


def run_copied_curl(page, folder):
    button(page, "Copy as curl").click()
    expect(page.locator("#copied")).to_have_text("Copied")
    page.get_by_label("Text").clear()
    page.keyboard.press("Control+V")
    command = page.get_by_label("Text").input_value()
    subprocess.run(["sh"], input=command.encode(), cwd=folder, env=os.environ | {"DESCANT_API_KEY": KEY}, check=True)
    [file] = folder.iterdir()
    return command, file


def test_speech_is_played_drawn_timed_and_saved(page, server):
    visit(page, server)
    expect(button(page, "Record")).to_be_disabled()
    assert page.locator("#waveform").evaluate(INKED_SHARE) < 0.02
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
    name, file = download(page, "MP3")
    assert (name, probe(file)["codec_name"]) == ("speech.mp3", "mp3")
    server.assert_says(decode(file, PIPER_RATE), PIPER_RATE, [TEXT], likeness=0.95, spare=CODEC_PADDING)


def test_every_setting_reaches_the_server(page, server):
    expect_no_end(page)
    visit(page, server, "voices")
    voice = [name for name in server.http.get("/v1/audio/voices?model=voices").json()["voices"] if name != "default"][
        -1
    ]
    page.get_by_role("combobox", name="Voice").select_option(voice)
    page.get_by_role("combobox", name="Language").select_option("English")
    page.get_by_label("Speed").fill("1.5")
    page.get_by_label("Instructions").fill("Slowly.")
    fields = {"model": "voices", "voice": voice, "language": "English", "speed": 1.5, "instructions": "Slowly."}
    assert fields.items() <= speak(page, "Good one!").items()
    assert download(page)[1] == server.wav("Good one!", **fields)


def test_stop_ends_the_request_and_the_keyboard_starts_another(page, server):
    visit(page, server)
    page.get_by_label("Text").fill(CHAPTER)
    page.keyboard.press("Control+Enter")
    expect(page.locator("#activity")).to_have_text("Streaming…")
    with page.expect_event("requestfailed"):
        button(page, "Stop").click()
    expect(page.locator("#activity")).to_have_text("Stopped")
    expect(button(page, "Speak")).to_be_focused()
    assert download(page)[0] == "speech-incomplete.wav"
    speak(page, SENTENCES[1])
    assert download(page)[1] == server.wav(SENTENCES[1])


def test_a_cut_stream_and_a_lost_server_are_shown(page, tmp_path):
    with Server(tmp_path, PIPER) as doomed:
        visit(page, doomed)
        page.get_by_label("Text").fill(CHAPTER)
        button(page, "Speak").click()
        expect(page.locator("#activity")).to_have_text("Streaming…")
    expect(page.locator("#speech-problem")).to_contain_text("The stream was cut")
    assert download(page)[0] == "speech-incomplete.wav"
    button(page, "Speak").click()
    expect(page.locator("#speech-problem")).to_contain_text("cannot be reached")


def test_it_waits_while_the_models_load(page, server):
    page.route("**/health", lambda route: route.fulfill(status=503, json={"status": "starting"}))
    page.goto(server.url)
    expect(page.locator("#health")).to_have_text("Loading the models…")
    expect(button(page, "Speak")).to_be_disabled()
    page.unroute("**/health")
    expect(button(page, "Speak")).to_be_enabled()
    assert page.locator("#model option").all_inner_texts() == ["piper", "voices", "cloner"]


def test_an_uploaded_clip_is_cloned_once_and_by_curl(page, server, tmp_path):
    expect_no_end(page)
    visit(page, server, "cloner")
    # Too large for one argument of a command.
    clip = server.wav(" ".join(SENTENCES))
    assert len(clip) > 128 << 10
    upload(page, {"name": "me.wav", "mimeType": "audio/wav", "buffer": clip})
    page.get_by_label("What the clip says").fill("The gulls follow it, and the tea.")
    speak(page, "Good one!")
    reference = {"ref_audio": base64.b64encode(clip).decode(), "ref_text": "The gulls follow it, and the tea."}
    expected = server.wav("Good one!", model="cloner", **reference)
    assert download(page)[1] == run_copied_curl(page, tmp_path)[1].read_bytes() == expected
    assert server.http.get("/v1/audio/voices").json()["uploaded_voices"] == []


def test_a_recording_is_stored_used_and_deleted_and_its_name_stays_text(page, server):
    expect_no_end(page)
    visit(page, server, "cloner")
    button(page, "Record").click()
    expect(button(page, "Stop recording")).to_be_visible()
    page.wait_for_timeout(3000)
    button(page, "Stop recording").click()
    expect(page.locator("#clip-name")).to_have_text("Your recording")
    speak(page, "Good one!")
    once = download(page)[1]

    page.get_by_label("Name", exact=True).fill(MARKUP)
    button(page, "Store").click()
    expect(page.locator("#stored bdi")).to_have_text([MARKUP])
    [file] = server.voices.glob("*.voice")
    _, about, recording = file.read_bytes().split(b"\n", 2)
    assert json.loads(about)["name"] == MARKUP
    samples = decode(recording, 24_000)
    assert len(samples) > 24_000 and np.abs(samples).max() > 1000
    assert speak(page, "Good one!")["voice"] == MARKUP
    assert download(page)[1] == once
    assert page.locator("main img").count() == 0

    button(page, f"Delete {MARKUP}").click()
    expect(page.get_by_text("None yet.")).to_be_visible()
    assert list(server.voices.glob("*.voice")) == []


def test_the_servers_errors_are_shown_as_text(page, server):
    visit(page, server, "cloner")
    upload(page, {"name": f"{MARKUP}.wav", "mimeType": "audio/wav", "buffer": b"This is no sound."})
    expect(page.locator("#clip-name")).to_have_text(f"{MARKUP}.wav")
    page.get_by_label("Name", exact=True).fill("Ada")
    for action, route, shown in [("Speak", "speech", "#speech-problem"), ("Store", "voices", "#voice-problem")]:
        with page.expect_response(f"**/v1/audio/{route}") as refusal:
            button(page, action).click()
        assert refusal.value.status == 400
        expect(page.locator(shown)).to_have_text(refusal.value.json()["error"]["message"])
    assert page.locator("main img").count() == 0
    upload(page, CLIP)
    expect(page.locator("#voice-problem")).to_be_empty()


@pytest.mark.parametrize("has_clipboard_api", [True, False])
def test_the_copied_curl_runs_and_its_text_stays_text(page, server, tmp_path, has_clipboard_api):
    if not has_clipboard_api:
        page.add_init_script("delete Navigator.prototype.clipboard")
    visit(page, server)
    text = "It's $(touch one) `touch two`'; touch three; '\n\"$HOME\" \\n 100%s café!"
    page.get_by_label("Text").fill(text)
    assert run_copied_curl(page, tmp_path)[1].read_bytes() == server.wav(text)


def test_it_asks_for_a_key_and_keeps_it_out_of_curl(page, tmp_path_factory, tmp_path):
    settings = f'[server]\napi_keys = ["{KEY}"]\nvoice_list = "objects"\n'
    with Server(tmp_path_factory.mktemp("keyed"), PIPER + settings, KEY) as keyed:
        page.goto(keyed.url)
        for key, problem in [("wrong", "needs an API key"), (KEY, "did not accept")]:
            expect(page.locator("#speech-problem")).to_contain_text(problem)
            expect(page.get_by_label("API key")).to_be_focused()
            page.keyboard.type(f"{key}\n")
        expect(page.locator("#voice option")).to_have_text(["en_US-ljspeech-medium", "default"])
        speak(page, SENTENCES[0])
        command, file = run_copied_curl(page, tmp_path)
        assert KEY not in command and download(page)[1] == file.read_bytes() == keyed.wav(SENTENCES[0])


def test_it_fits_a_phone_and_names_every_control(page, server):
    page.set_viewport_size({"width": 320, "height": 640})
    visit(page, server, "cloner")
    upload(page, {"name": "long" * 40, "mimeType": "audio/wav", "buffer": CLIP.read_bytes()})
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    controls = re.findall(r"- (?:button|combobox|textbox|slider)(.*)", page.locator("main").aria_snapshot())
    assert len(controls) > 15 and all(control.startswith(' "') for control in controls), controls
