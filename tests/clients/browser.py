"""Headless Chromium and Firefox, each with a made-up microphone and no way out to the network."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from playwright.sync_api import expect, sync_playwright
from support import CLIP, TIMEOUT

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    # A microphone that plays a file, and needs no permission.
    "--use-fake-ui-for-media-stream",
    "--use-fake-device-for-media-stream",
]

FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "media.autoplay.default": 0,
    "media.autoplay.block-webaudio": False,
    # A microphone that plays a tone, and needs no permission.
    "media.navigator.streams.fake": True,
    "media.navigator.permission.disabled": True,
}

expect.set_options(timeout=1000 * TIMEOUT)


@contextlib.contextmanager
def chromium(microphone=CLIP):
    flags = [*FLAGS, f"--use-file-for-fake-audio-capture={microphone}"]
    path = os.environ.get("DESCANT_CHROMIUM") or shutil.which("chromium")
    assert path, "put chromium on the PATH, or name it in DESCANT_CHROMIUM"
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=flags) as browser:
        yield browser


@contextlib.contextmanager
def silent_speakers():
    """Gives the address of a sound server of our own. With no speakers, Firefox's audio clock does not run."""
    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder, "socket")
        # With rewinds, the sink would take two seconds to start.
        modules = [
            "-L",
            "module-null-sink norewinds=1",
            "-L",
            f"module-native-protocol-unix socket={socket} auth-anonymous=1",
        ]
        command = ["pulseaudio", "-n", "--exit-idle-time=-1", "--use-pid-file=no", *modules]
        environment = {"PATH": os.environ["PATH"], "HOME": folder, "XDG_RUNTIME_DIR": folder}
        with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as server:
            try:
                while not socket.exists():
                    assert server.poll() is None, "pulseaudio did not start"
                    time.sleep(0.05)
                yield f"unix:{socket}"
            finally:
                server.terminate()


@contextlib.contextmanager
def firefox():
    path = os.environ.get("DESCANT_FIREFOX") or shutil.which("firefox-esr") or shutil.which("firefox")
    assert path, "put firefox on the PATH, or name it in DESCANT_FIREFOX"
    # This channel drives an ordinary Firefox, and not Playwright's own build of it.
    options = {"channel": "moz-firefox", "executable_path": path, "firefox_user_prefs": FIREFOX_PREFERENCES}
    with (
        silent_speakers() as speakers,
        sync_playwright() as playwright,
        playwright.firefox.launch(env=os.environ | {"PULSE_SERVER": speakers}, **options) as browser,
    ):
        yield browser
