"""The requests of clients that are too large to install, written from their source, and the manual's own."""

import re
import wave

import httpx2
import pytest
from support import CODEC_PADDING, PIPER_RATE, REPOSITORY, SENTENCES, decode


def test_open_webui_gets_its_lists_with_no_key(locked):
    with httpx2.Client(base_url=f"{locked.url}/v1") as stranger:
        assert "piper" in [model["id"] for model in stranger.get("/audio/models").json()["models"]]
        voices = stranger.get("/audio/voices").json()["voices"]
        assert ("default", "default") in [(voice["id"], voice["name"]) for voice in voices]
        assert stranger.post("/audio/voices").status_code == 401


@pytest.mark.parametrize(
    "fields",
    [
        pytest.param({"model": "tts-1", "voice": "alloy"}, id="Open WebUI"),
        pytest.param({"model": "tts-1", "voice": "onyx", "response_format": "mp3", "speed": 1}, id="SillyTavern"),
        pytest.param({"model": "piper", "voice": "alloy", "response_format": "mp3"}, id="Home Assistant's LiteLLM"),
    ],
)
def test_a_stock_request_gets_mp3(locked, fields):
    reply = locked.http.post("/v1/audio/speech", json=fields | {"input": SENTENCES[0]})
    assert reply.headers["content-type"] == "audio/mpeg"
    locked.assert_says(decode(reply.content, PIPER_RATE), PIPER_RATE, SENTENCES[:1], likeness=0.95, spare=CODEC_PADDING)


def test_the_manuals_websocket_client_runs(server, tmp_path, monkeypatch):
    source = re.search(r"```python\n(.*?)```", (REPOSITORY / "docs/live-text.md").read_text(), re.DOTALL)[1]
    monkeypatch.chdir(tmp_path)
    exec(source.replace("ws://127.0.0.1:8000", server.ws_url), {})  # noqa: S102
    with wave.open("ferry.wav") as file:
        assert 1 < file.getnframes() / file.getframerate() < 3
