"""The console in Chromium, against a real server. `make test-browser` runs these."""

import uuid

import pytest
from chromium import chromium
from playwright.sync_api import expect

from betahat_client.files import read_table
from support import TRIAL, Server, run

COLUMN = "<script>"
WIDE, NARROW = {"width": 1200, "height": 800}, {"width": 340, "height": 640}
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("console"))
    yield server
    assert server.stop() == 0
    assert server.events("internal_error") == []


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def model(server):
    """Two validated versions, the first of them live."""
    name, rows = f"risk-{uuid.uuid4().hex}", read_table(TRIAL)
    rows[COLUMN] = rows["age"]
    for formula, live in ((f"ill ~ `{COLUMN}` + site", True), (f"ill ~ log(`{COLUMN}`) + site", False)):
        server.client.fit(name, "glm", rows, formula, params={"family": "binomial"}, validate="cv", promote=live)
    return name


@pytest.fixture
def page(browser, server):
    """No page may log a complaint, such as a breach of its policy, or ask for anything from elsewhere."""
    page, faults = browser.new_page(viewport=WIDE), []
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda one: one.url.startswith((server.http, "file:", "data:")) or faults.append(one.url))
    yield page
    page.close()
    assert faults == []


class Mouse:
    def __init__(self, page):
        self.page = page

    def follow(self, role, name):
        with self.page.expect_navigation():
            self.use(self.page.get_by_role(role, name=name, exact=True).first)
        assert self.page.evaluate("document.documentElement.scrollWidth <= innerWidth"), self.page.url
        assert self.page.locator("script").count() == 0

    def use(self, control):
        control.click()

    def enter(self, label, text):
        self.page.get_by_label(label, exact=True).fill(text)

    def choose(self, label, text):
        self.page.get_by_label(label, exact=True).select_option(label=text)


class Keyboard(Mouse):
    def use(self, control):
        self._reach(control)
        self.page.keyboard.press("Enter")

    def enter(self, label, text):
        self._reach(self.page.get_by_label(label, exact=True))
        self.page.keyboard.type(text)

    choose = enter

    def _reach(self, control):
        for _ in range(60):
            self.page.keyboard.press("Tab")
            if control.evaluate("one => one === document.activeElement"):
                assert control.evaluate("one => getComputedStyle(one).outlineStyle") == "solid"
                return
        pytest.fail(f"Tab never reaches {control}")


@pytest.mark.parametrize(("hands", "screen"), [(Mouse, WIDE), (Keyboard, WIDE), (Mouse, NARROW)])
def test_from_the_list_through_compare_try_promote_and_roll_back(server, page, model, hands, screen):
    user, client = hands(page), server.client
    page.set_viewport_size(screen)
    page.goto(server.http)
    user.enter("Part of a name", model[-8:])
    user.follow("button", "Find")
    user.follow("link", model)
    user.follow("link", "Compare with 1")
    expect(page.get_by_role("img", name="ROC curve")).to_be_visible()
    expect(page.get_by_role("rowheader", name=f"log({COLUMN})")).to_be_visible()

    user.follow("link", f"{model}@2")
    expect(page.get_by_role("rowheader", name=COLUMN, exact=True)).to_be_visible()
    user.follow("link", "Try it")
    user.enter(COLUMN, "61")
    user.choose("site", "west")
    user.follow("button", "Predict")
    risk = client.predict(f"{model}@2", {COLUMN: [61], "site": ["west"]}, interval="confidence")
    expect(page.locator(".value")).to_have_text(f"{risk['mean'][0]:.1%}")
    expect(page.locator(".range")).to_have_text(f"{risk['lower'][0]:.1%} to {risk['upper'][0]:.1%}")
    expect(page.get_by_role("status")).to_contain_text("Status ok")
    assert page.url.endswith("/try")

    user.follow("link", "version 2")
    user.follow("link", "Promote")
    user.enter("Reason", "It is better calibrated")
    user.follow("button", "Promote")
    expect(page.get_by_role("status")).to_contain_text("is now version 2")
    assert client.model(model).aliases == {"live": 2}

    user.follow("link", "Roll back")
    user.enter("Reason", "The ward objected")
    user.follow("button", "Roll back")
    assert client.model(model).aliases == {"live": 1}
    user.follow("link", "Audit trail")
    expect(page.get_by_role("listitem").first).to_contain_text("The ward objected")


def test_the_card_opens_from_a_file_and_prints(server, page, model, tmp_path):
    file = tmp_path / "card.html"
    assert run("report", model, "-o", file, BETAHAT_ADDRESS=server.address).returncode == 0
    page.goto(file.as_uri())
    expect(page.get_by_role("img", name="Calibration")).to_be_visible()
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 680, "height": 1000})  # A4, less the margins
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert 2 <= page.pdf(format="A4").count(b"/Type /Page\n") <= 5
