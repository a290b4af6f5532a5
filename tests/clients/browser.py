"""Headless Chromium. Run as a script, it makes the picture of the page: `scripts/clients.sh ENGINE --screenshot`."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect, sync_playwright
from support import CLIP, PIPER, REPOSITORY, TIMEOUT, Server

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

expect.set_options(timeout=1000 * TIMEOUT)


@contextlib.contextmanager
def chromium(microphone=CLIP):
    flags = [*FLAGS, f"--use-file-for-fake-audio-capture={microphone}"]
    path = os.environ.get("DESCANT_CHROMIUM") or shutil.which("chromium")
    assert path, "put chromium on the PATH, or name it in DESCANT_CHROMIUM"
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=flags) as browser:
        yield browser


def screenshot(target: Path):
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder), PIPER) as server, chromium() as browser:
        page = browser.new_page(viewport={"width": 1040, "height": 600})
        page.goto(server.url)
        page.get_by_role("button", name="Speak").click()
        expect(page.locator("#activity")).to_have_text("Playing…")
        page.wait_for_timeout(2000)
        page.screenshot(path=target, full_page=True)
    Image.open(target).quantize(128, Image.Quantize.MAXCOVERAGE).save(target, optimize=True)


if __name__ == "__main__":
    screenshot(REPOSITORY / "docs/page.png")
