"""The console's pages, without a browser. server/browser_tests has those that need one."""

import base64
import html
import json
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import numpy as np
import psutil
import pytest

from betahat.registry import tokens
from betahat.registry.audit import Author
from betahat.registry.database import Database
from betahat_client import Client
from support import LINE, wait_until
from web import Web


class Console(Web):
    def __init__(self, server, token=""):
        super().__init__(server)
        self._headers = {"Authorization": f"Basic {base64.b64encode(f':{token}'.encode()).decode()}"}

    def page(self, path, status=200):
        return self._text(self.send("GET", path, None, self._headers), status)

    def submit(self, path, form, status=200):
        headers = self._headers | {"Origin": f"http://{self.address}"}
        return self._text(self.send("POST", path, urlencode(form), headers), status)

    def _text(self, answer, status):
        assert (answer.status, answer.headers["content-type"]) == (status, "text/html; charset=utf-8"), answer.content
        assert "default-src 'none'" in answer.headers["content-security-policy"]
        assert b"<script" not in answer.content
        return answer.content.decode()


def said(page):
    """Its text, without the tags."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.partition("<body>")[2])).split())


def snippet(page, language):
    return html.unescape(re.search(rf"<summary>{language}</summary><pre[^>]*>(.*?)</pre>", page, re.DOTALL)[1])


@pytest.fixture
def console(server):
    return Console(server)


@pytest.fixture
def pair(client, name):
    """A model whose first version is live."""
    client.fit(name, "ols", LINE, "y ~ x", promote=True)
    client.fit(name, "ols", LINE, "y ~ log(x)")
    return name


def test_every_link_leads_to_a_page_and_text_stays_text(console, client, trial, name):
    rows = {"<script>": trial["age"], "site": [f"<script>{one}" for one in trial["site"]], "ill": trial["ill"]}
    for formula in ("ill ~ `<script>` + site", "ill ~ `<script>`"):
        client.fit(name, "glm", rows, formula, params={"family": "binomial"}, validate="cv", reason="<script>")
    client.promote(f"{name}@1")
    seen, waiting = set(), [f"/?find={name}"]
    while waiting:
        links = map(html.unescape, re.findall(r'href="(/[^"]*)"', console.page(waiting.pop())))
        waiting += (new := {link for link in links if name in link} - seen)
        seen |= new
    assert {f"/versions/{name}@2/{one}" for one in ("card", "promote", "try?example")} < seen
    assert f"/compare?a={name}@1&b={name}@2" in seen


def test_a_wrong_address_gets_a_page_that_says_why(console, pair):
    assert "has no version 9" in said(console.page(f"/versions/{pair}@9", 404))
    assert "<script>" in said(console.page("/models/%3Cscript%3E", 400))
    assert "is not a ref" in said(console.page("/compare", 400))
    assert pair in said(console.page(f"/?find={pair}&page=%C2%B2"))


def test_long_lists_come_in_pages(console, client, name):
    for _ in range(27):
        client.fit(name, "ols", LINE, "y ~ x")
    pages = (console.page(f"/models/{name}?page={number}") for number in (1, 2))
    assert [int(one) for page in pages for one in re.findall(r">Version (\d+)<", page)] == list(range(27, 0, -1))
    newest = console.page(f"/audit?model={name}")
    older = console.page(html.unescape(re.search(r'href="([^"]*)">Older', newest)[1]))
    assert [int(one) for one in re.findall(rf"{name}@(\d+)", newest + older)] == list(range(27, 0, -1))
    assert "is sound" in said(console.page("/audit?check"))


def test_a_running_fit_shows_its_progress(console, client, name):
    with ThreadPoolExecutor() as pool:
        pool.submit(client.fit, name, "puppet", LINE, "y ~ x", params={"seconds": 600}, request_id=name)
        try:
            wait_until(lambda: "dawdling" in console.page("/fits"))
            assert re.search(rf'(?s)Fit: {name}.*<progress[^>]* value="0\.', console.page("/fits"))
        finally:
            client.cancel(name)
    assert name not in console.page("/fits")


def test_a_gates_verdict_and_evidence_are_shown(console, client, pair):
    client.set_gate(pair, client.upload(pair, {"x": [1.5, 2.5, 3.5, 4.5], "y": [3, 5, 7, 9]}), ["rmse <= 0.2"])
    form = {"expected": f"{pair}@1", "reason": "hopeful", "force": "on"}
    assert "failed the gate" in said(console.submit(f"/versions/{pair}@2/promote", form, 400))
    found = client.version(f"{pair}@2").evidence[0].stats["rmse"]
    page = said(console.page(f"/versions/{pair}@2"))
    assert f"RMSE, tested {found:.3f}" in page
    assert f"rmse <= 0.2 no {found:.3f} 0.200" in page


def test_promoting_needs_a_reason_and_the_state_that_the_reader_saw(console, client, pair):
    path = f"/versions/{pair}@2/promote"
    assert "give a reason" in said(console.submit(path, {"expected": f"{pair}@1", "reason": " "}, 400))
    for stale in ("", f"{pair}@7"):
        assert 'value="better"' in console.submit(path, {"expected": stale, "reason": "better"}, 400)
    assert client.model(pair).aliases == {"live": 1}
    console.submit(path, {"expected": f"{pair}@1", "reason": "better"}, 303)
    assert (client.model(pair).aliases, client.audit(pair)[-1].reason) == ({"live": 2}, "better")
    for status in (303, 400):  # sent twice, it goes back once
        console.submit(f"/models/{pair}/rollback", {"expected": f"{pair}@2", "reason": "worse"}, status)
    assert client.model(pair).aliases == {"live": 1}


def test_force_is_offered_only_once_the_break_is_shown(console, client, pair):
    client.fit(pair, "ols", LINE, "x ~ y")
    path, form = f"/versions/{pair}@3/promote", {"expected": f"{pair}@1", "reason": "turned round"}
    assert 'name="force"' not in console.page(path)
    assert 'name="force"' in (page := console.submit(path, form, 400))
    assert "would break" in said(page)
    console.submit(path, form | {"force": "on"}, 303)
    assert client.audit(pair)[-1].action == "force_promote"


@pytest.mark.parametrize("headers", [{}, {"Origin": "null"}, {"Origin": "https://elsewhere.example"}])
def test_another_sites_form_changes_nothing(console, client, pair, headers):
    form = urlencode({"expected": f"{pair}@1", "reason": "no"})
    for path in (f"/versions/{pair}@2/promote", f"/models/{pair}/rollback", f"/versions/{pair}/try"):
        assert console.send("POST", path, form, headers).status == 403
    assert client.model(pair).aliases == {"live": 1}
    assert "frame-ancestors 'none'" in console.send("GET", "/").headers["content-security-policy"]


def test_trying_gives_the_apis_answer_and_so_do_its_snippets(server, console, client, trial, name):
    column = 'it\'s "COLUMNS"\\'
    rows = {column: trial["age"], "site": trial["site"], "sbp": trial["sbp"]}
    version = client.fit(name, "ols", rows, "sbp ~ .", contract={column: {"maximum": 120}})
    asked = {column: [61.5], "site": [version.inputs[1].levels[1]]}
    expected, path = client.predict(version.ref, asked, interval="prediction"), f"/versions/{version.ref}/try"
    page = console.submit(path, {"input-0": " 61.5", "input-1": "1", "interval": "prediction"})
    mean, lower, upper = (expected[one][0] for one in ("mean", "lower", "upper"))
    assert f"Predicted sbp {mean:.0f} {lower:.0f} to {upper:.0f} 95% prediction interval" in said(page)

    exec(snippet(page, "Python").replace("127.0.0.1:50051", server.address), names := {})
    assert names["prediction"]["upper"] == upper
    *_, address, _, _, body = shlex.split(snippet(page, "curl"))
    assert console("POST", address.removeprefix(server.http), json.loads(body))["predictions"][0]["upper"] == upper

    assert "Status extrapolated" in said(console.submit(path, {"input-0": "119", "input-1": "0"}))
    assert "No prediction Status refused" in said(console.submit(path, {"input-0": "121", "input-1": "0"}))
    for typed in ("61,5", "1_0", "nan", "٦١"):
        assert "not a number" in said(console.submit(path, {"input-0": typed, "input-1": "0"}, 400))


def test_a_spectrum_and_a_wide_row_can_be_tried(console, client, name):
    x = np.random.default_rng(0).normal(size=(40, 70))
    for rows, field in (({"nir": x}, "input-0"), ({f"g{i}": one for i, one in enumerate(x.T)}, "row")):
        ref = client.fit(name, "pls", rows | {"y": x[:, 0]}, "y ~ .", params={"components": 2}).ref
        example = html.unescape(re.search(r"<textarea[^>]*>([^<]*)", console.page(f"/versions/{ref}/try?example"))[1])
        assert "Predicted y" in said(console.submit(f"/versions/{ref}/try", {field: example}))
        for wrong in ("1, 2", '{"g0": {"a": 1}}', '{"g0": [[1], 2]}', "[]"):
            assert "No prediction" in said(console.submit(f"/versions/{ref}/try", {field: wrong}, 400))


def test_traffic_and_drift_are_shown(console, client, trial, name):
    client.fit(name, "ols", trial, "sbp ~ age", promote=True)
    client.predict(name, {"age": [50.0] * 75 + [500.0] * 25})
    wait_until(lambda: "Drift Large" in said(console.page(f"/models/{name}")))
    assert "started 100 Extrapolated 25.0% Refused 0.0%" in said(console.page(f"/models/{name}"))
    assert said(console.page(f"/?find={name}")).endswith("100 large")


def test_pages_obey_the_roles(start, tmp_path):
    database = Database.for_serving(tmp_path / "store")
    with database.writing() as connection:
        admin, nurse, board = (
            tokens.create(connection, role, [role], models, Author("test", "", ""))
            for role, models in (("admin", []), ("predict", ["ours", "later"]), ("promote", []))
        )
    database.close()
    server = start("--auth")
    with Client(server.address, token=admin) as client:
        for name, live in (("ours", True), ("ours", False), ("theirs", True)):
            client.fit(name, "ols", LINE, "y ~ x", promote=live, reason="for auditors")
    answer = Web(server).send("GET", "/")
    assert (answer.status, answer.headers["www-authenticate"][:5]) == (401, "Basic")

    nurse, board, form = Console(server, nurse), Console(server, board), {"expected": "ours@1", "reason": "agreed"}
    shown = "".join(said(nurse.page(path)) for path in ("/", "/models/ours", "/versions/ours@2", "/versions/ours/card"))
    assert [one for one in ("theirs", "Promote", "Traffic", "for auditors", "Audit trail") if one in shown] == []
    assert "Predicted y" in said(nurse.submit("/versions/ours/try", {"input-0": "2"}))
    for path in ("", "/card", "/try", "/try?example"):
        nurse.page(f"/versions/theirs{path}", 403)
    for path in ("/audit", "/models/theirs", "/compare?a=ours&b=theirs", "/versions/ours@2/promote"):
        nurse.page(path, 403)
    for path in ("/versions/ours@2/promote", "/models/ours/rollback", "/versions/theirs/try"):
        nurse.submit(path, form, 403)

    assert "Try it" not in board.page("/versions/ours")
    board.submit("/versions/ours/try", {"input-0": "2"}, 403)
    board.submit("/versions/ours@2/promote", form, 303)
    assert "promote at ipv4" in said(board.page("/audit"))


def test_the_serving_process_draws_nothing(server, console, pair):
    assert "<figure>" in console.page(f"/versions/{pair}")
    assert [one.path for one in psutil.Process(server.process.pid).memory_maps() if "matplotlib" in one.path] == []
    assert len(server.workers()) >= 3  # two that fit, and one that draws
