import os

import openai
import pytest
from page_support import browser, dialogs, page  # noqa: F401
from support import KEY, PIPER, TIMEOUT, VOICE_AGENT, WHISPER, Server, every_family, seeded_model

# Every client is given a loopback address. These keep a developer's own settings from sending anything elsewhere.
for name in [name for name in os.environ if name.startswith(("OPENAI_", "LIVEKIT_", "OTEL_"))]:
    del os.environ[name]
os.environ |= {
    "OTEL_SDK_DISABLED": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Piper, which answers to OpenAI's names, and seeded models with voices, with cloning and for chat."""
    folder = tmp_path_factory.mktemp("server")
    deploy = PIPER
    deploy += seeded_model(folder, "voices", "qwen3-tts", "tiny-instruct", "temperature = 0")
    deploy += seeded_model(folder, "cloner", "qwen3-tts", "tiny-base", "temperature = 0")
    deploy += seeded_model(folder, "omni", "qwen2_5-omni", "tiny-omni")
    with Server(folder, deploy) as server:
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


@pytest.fixture(scope="session")
def studio(tmp_path_factory):
    """Every family at once."""
    folder = tmp_path_factory.mktemp("studio")
    with Server(folder, every_family(folder)) as server:
        yield server


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0, timeout=TIMEOUT) as client:
        yield client
