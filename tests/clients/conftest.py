import os
import subprocess

import openai
import pytest
from support import FIXTURES, KEY, PIPER, TIMEOUT, VOICE_AGENT, WHISPER, Server, engine

# Every client is given a loopback address. These keep a developer's own settings from sending anything elsewhere.
for name in [name for name in os.environ if name.startswith(("OPENAI_", "LIVEKIT_", "OTEL_"))]:
    del os.environ[name]
os.environ |= {
    "OTEL_SDK_DISABLED": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}

SEEDED = """
[models.voices]
checkpoint = "tiny-instruct"
options = { temperature = 0 }

[models.cloner]
checkpoint = "tiny-base"
options = { temperature = 0 }

[models.omni]
checkpoint = "tiny-omni"
"""


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Piper, which answers to OpenAI's names, and seeded models with voices, with cloning and for chat."""
    folder = tmp_path_factory.mktemp("server")
    for family, recipe in [("qwen3-tts", "tiny-instruct"), ("qwen3-tts", "tiny-base"), ("qwen2_5-omni", "tiny-omni")]:
        subprocess.run([engine(), "synth", FIXTURES / family / "recipes" / recipe, folder / recipe], check=True)
    with Server(folder, PIPER + SEEDED) as server:
        yield server


@pytest.fixture(scope="session")
def locked(tmp_path_factory):
    """Piper behind a key, with the settings that docs/clients.md gives for Open WebUI."""
    settings = f"""
        [server]
        api_keys = ["{KEY}"]
        voice_list = "objects"
        public_routes = ["/v1/audio/voices", "/v1/audio/models"]
    """
    with Server(tmp_path_factory.mktemp("locked"), PIPER + settings, KEY) as server:
        yield server


@pytest.fixture(scope="session")
def listener(tmp_path_factory):
    """Whisper, and Piper to give it speech."""
    with Server(tmp_path_factory.mktemp("listener"), PIPER + WHISPER) as server:
        yield server


@pytest.fixture(scope="session")
def agent(tmp_path_factory):
    """The shipped voice agent: Whisper, SmolLM2 and Piper."""
    with Server(tmp_path_factory.mktemp("agent"), VOICE_AGENT) as server:
        yield server


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0, timeout=TIMEOUT) as client:
        yield client
