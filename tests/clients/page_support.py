"""What the tests of the page share: a page in each browser, and the steps that a user takes on it."""

import pytest
from browser import chromium, firefox
from playwright.sync_api import expect
from support import TIMEOUT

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
# Notes the body of each request for speech. Firefox does not show a request's body to Playwright.
SPY = """
    window.spoken = [];
    const realFetch = fetch;
    window.fetch = (path, options) => {
        if (path === "v1/audio/speech") spoken.push(JSON.parse(options.body));
        return realFetch(path, options);
    };
"""
# Notes each file that the page offers to save. Firefox does not tell Playwright of a download.
SAVER = """
    window.offered = [];
    const files = new Map();
    const createObjectURL = URL.createObjectURL;
    URL.createObjectURL = (file) => {
        const url = createObjectURL(file);
        files.set(url, file);
        return url;
    };
    HTMLAnchorElement.prototype.click = function () {
        offered.push({ name: this.download, file: files.get(this.href) });
    };
"""
OFFERED = """async () => {
    while (offered.length === 0) await new Promise((resolve) => setTimeout(resolve, 20));
    const { name, file } = offered.shift();
    return [name, new Uint8Array(await file.arrayBuffer()).toHex()];
}"""


@pytest.fixture(scope="module", params=[chromium, firefox])
def browser(request):
    with request.param() as browser:
        yield browser


class Dialogs:
    """Answers the page's questions, and remembers them."""

    def __init__(self):
        self.asked = []
        self.says_yes = True

    def answer(self, dialog):
        self.asked.append(dialog.message or dialog.type)
        if self.says_yes:
            dialog.accept()
        else:
            dialog.dismiss()


@pytest.fixture
def dialogs():
    return Dialogs()


@pytest.fixture
def page(browser, dialogs):
    """Whatever a test does, the page may not throw, break its content security policy, or leave its origin."""
    with browser.new_context() as context:
        page = context.new_page()
        faults = []
        urls = []
        page.set_default_timeout(1000 * TIMEOUT)
        page.add_init_script(LISTENER + SPY + (SAVER if is_firefox(page) else ""))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("dialog", dialogs.answer)
        page.on("request", lambda request: urls.append(request.url))
        yield page
        origin = page.url.partition("#")[0]
        assert faults == []
        assert urls and [url for url in urls if not url.removeprefix("blob:").startswith(origin)] == []


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def select(page, name):
    return page.get_by_role("combobox", name=name, exact=True)


def visit(page, server, model=None):
    page.goto(server.url)
    expect(page.locator("#health")).to_have_text("Ready")
    if model:
        choose_model(page, model)


def choose_model(page, model):
    select(page, "Model").select_option(model)


def choose_file(page, selector, file):
    page.locator(selector).set_input_files(file)


def wav_upload(data, name="me.wav"):
    return {"name": name, "mimeType": "audio/wav", "buffer": data}


def upload(page, data, name="me.wav"):
    choose_file(page, "#clip-file", wav_upload(data, name))
    expect(page.locator("#clip-name")).to_contain_text(name)


def speak(page, text=None):
    """Waits for the whole stream, and gives the request's fields."""
    if text is not None:
        page.get_by_label("Text", exact=True).fill(text)
    results = page.locator("#history li").count()
    button(page, "Speak").click()
    problems = page.locator("#speech-view .problem:not(:empty)")
    expect(page.locator("#history li").nth(results).or_(problems)).to_be_visible()
    expect(page.locator("#made-in").filter(has_text="s").or_(problems)).to_be_visible()
    assert problems.all_inner_texts() == []
    return page.evaluate("spoken.at(-1)")


def is_firefox(page):
    return page.context.browser.browser_type.name == "firefox"


def saved_after(page, act):
    """The name and the contents of the file that `act` makes the page save."""
    if is_firefox(page):
        act()
        expect_file = f"() => Promise.race([({OFFERED})(), new Promise((end) => setTimeout(end, {1000 * TIMEOUT}))])"
        name, contents = page.evaluate(expect_file)
        return name, bytes.fromhex(contents)
    with page.expect_download() as saved:
        act()
    return saved.value.suggested_filename, saved.value.path().read_bytes()


def saved_by(page, name):
    return saved_after(page, button(page, name).click)


def download(page, name="WAV"):
    select(page, "Format").select_option(label=name)
    return saved_by(page, "Download")


def record(page, name="Record"):
    button(page, name).click()
    expect(button(page, "Stop recording")).to_be_visible()
    page.wait_for_timeout(2000)
    button(page, "Stop recording").click()
