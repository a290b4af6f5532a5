"""The page's Talk view in headless Chromium, with a recording as its microphone."""

import base64
import json
import re
import wave

import numpy as np
from browser import chromium
from page_support import HEARD, LISTENER
from playwright.sync_api import expect
from support import KEY, OPENAI_RATE, TIMEOUT, decode, words
from test_conversation import QUESTION, Reply, assert_understood

# Keeps the page's socket, and notes its events. The loudspeaker stalls, so a reply is still playing when it is
# interrupted, on a machine of any speed.
SPY = """
    window.events = [];
    window.WebSocket = class extends WebSocket {
        constructor(...given) {
            super(...given);
            window.socket = this;
            this.addEventListener("message", ({ data }) => events.push(JSON.parse(data)));
        }
    };
    const play = AudioBufferSourceNode.prototype.start;
    AudioBufferSourceNode.prototype.start = function (when) {
        play.call(this, when);
        this.context.suspend();
    };
"""


def record(path, server):
    """The question, after time for the page to connect."""
    speech = decode(server.wav(QUESTION), OPENAI_RATE).tobytes()
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, OPENAI_RATE, 0, "NONE", ""))
        file.writeframes(bytes(2 * 3 * OPENAI_RATE) + speech + bytes(2 * OPENAI_RATE))
    return f"{path}%noloop"


def test_a_question_is_answered_aloud_and_the_answer_can_be_interrupted(agent, tmp_path):
    with chromium(record(tmp_path / "microphone.wav", agent)) as browser:
        page, faults = browser.new_page(), []
        page.set_default_timeout(1000 * TIMEOUT)
        page.add_init_script(LISTENER + SPY)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.goto(agent.url)
        page.get_by_role("link", name="Talk").click()
        page.get_by_role("button", name="Start talking").click()
        page.wait_for_function("() => document.getElementById('level').value > -40", polling=20)
        page.wait_for_function("() => events.some(({ type }) => type === 'response.done')", polling=20)

        assert words(page.locator("#turns .user .words").inner_text()) == words(QUESTION)
        answer = page.locator("#turns .assistant").first
        steps = r"\d+ ms after the silence: recogniser \d+ ms, chat model \d+ ms, speech \d+ ms"
        expect(answer.locator(".hint")).to_have_text(re.compile(steps))
        expect(answer).to_contain_text("Paris")
        samples = ",".join(chunk["samples"] for chunk in page.evaluate(HEARD))
        audio = np.array(samples.split(","), float).astype("<i2").tobytes()
        assert_understood(agent, Reply(audio, answer.locator(".words").inner_text()))

        rate = page.evaluate("events.find(({ type }) => type === 'session.updated').session.audio.input.format.rate")
        speech = base64.b64encode(decode(agent.wav("Wait a moment."), rate).tobytes()).decode()
        page.evaluate("(text) => socket.send(text)", json.dumps({"type": "input_audio_buffer.append", "audio": speech}))
        expect(answer).to_contain_text("(interrupted)")
        expect(answer).not_to_contain_text("Paris")
        page.get_by_role("button", name="Stop talking").click()
        expect(page.locator("#talk-problem")).to_be_empty()
        assert faults == []


def test_a_server_that_only_speaks_says_so(locked):
    with chromium() as browser:
        page = browser.new_page()
        page.goto(f"{locked.url}/#talk")
        page.get_by_label("API key").fill(KEY)
        page.get_by_role("button", name="Use key").click()
        expect(page.locator("#no-talk")).to_be_visible()
        expect(page.get_by_role("button", name="Start talking")).to_be_hidden()
