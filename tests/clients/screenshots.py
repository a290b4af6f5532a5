"""Makes pictures of the page: `scripts/clients.sh ENGINE --screenshot [FOLDER]`.

With no folder, it makes the README's picture. With one, it also puts there a picture of every view, at a desktop's
width and a phone's, in light and in dark.
"""

import sys
import tempfile
from pathlib import Path

from browser import chromium
from page_support import SPY, button, choose_file, choose_model, speak, visit
from PIL import Image
from playwright.sync_api import expect
from support import PIPER, REPOSITORY, SENTENCES, WHISPER, Server, every_family


def readme_picture(browser, server, target: Path):
    page = browser.new_page(viewport={"width": 1040, "height": 600})
    page.add_init_script(SPY)
    visit(page, server)
    text = page.get_by_label("Text", exact=True).input_value()
    speak(page, SENTENCES[1])
    speak(page, text)
    button(page, "Replay").click()
    expect(page.locator("#spoken .current")).to_have_text("seven,")
    page.screenshot(path=target, full_page=True)
    Image.open(target).quantize(128, Image.Quantize.MAXCOVERAGE).save(target, optimize=True)


def every_view(browser, server, folder: Path):
    page = browser.new_page()
    page.add_init_script(SPY)
    recording = {"name": "harbour.wav", "mimeType": "audio/wav", "buffer": server.wav(" ".join(SENTENCES))}

    def capture(name):
        for width, height in [(1100, 700), (375, 700)]:
            for scheme in ["light", "dark"]:
                page.set_viewport_size({"width": width, "height": height})
                page.emulate_media(color_scheme=scheme)
                page.screenshot(path=folder / f"{name}-{width}-{scheme}.png", full_page=True)

    visit(page, server)
    speak(page, SENTENCES[0])
    choose_model(page, "dialogue")
    choose_file(page, "#clip-file", recording)
    page.get_by_label("Name", exact=True).fill("Narrator")
    button(page, "Store").click()
    expect(page.locator("#stored bdi")).to_have_text("Narrator")
    page.get_by_label("Text", exact=True).fill("[S1] Is it late? [S2] Not yet.")
    page.locator("#speech-fields summary").click()
    capture("speech")

    page.get_by_role("link", name="Transcribe").click()
    choose_file(page, "#transcribe-file", recording)
    expect(page.locator("#transcripts li")).to_be_visible()
    capture("transcribe")

    page.get_by_role("link", name="Chat").click()
    page.get_by_label("Message", exact=True).fill("When does the ferry leave?")
    button(page, "Send").click()
    expect(page.locator("#messages audio")).to_be_visible()
    capture("chat")

    page.get_by_role("link", name="Talk").click()
    capture("talk")


def main():
    with tempfile.TemporaryDirectory() as name, chromium() as browser:
        folder = Path(name)
        with Server(folder, PIPER + WHISPER) as server:
            readme_picture(browser, server, REPOSITORY / "docs/page.png")
        if len(sys.argv) > 1:
            with Server(folder, every_family(folder)) as server:
                every_view(browser, server, Path(sys.argv[1]))


if __name__ == "__main__":
    main()
