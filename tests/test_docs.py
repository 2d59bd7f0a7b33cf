"""The docs against the product."""

import dataclasses
import re

from betahat import limits
from betahat.plugin.catalogue import load_catalogue
from betahat.service.settings import Settings
from support import ROOT


def page(name):
    return (ROOT / name).read_text()


def snippets(name):
    return re.findall(r"```python\n(.*?)```", page(name), re.DOTALL)


def test_the_clients_example_runs(server):
    (snippet,) = snippets("docs/client.md")
    exec(snippet.replace("127.0.0.1:50051", server.address), {})
    assert server.client.model("cure").aliases == {"live": 1}


def test_the_tutorial_quotes_the_example_plugin():
    source = "".join(file.read_text() for file in (ROOT / "plugins/example").rglob("*.py"))
    assert [snippet for snippet in snippets("docs/plugins.md") if snippet not in source] == []


def test_every_method_and_parameter_is_documented():
    catalogue, text = load_catalogue(), "".join(file.read_text() for file in (ROOT / "docs").glob("*.md"))
    methods = [*catalogue.estimators.values(), *catalogue.transforms.values()]
    names = {name for method in methods for name in (method.name, *method.Params.model_fields)}
    assert [name for name in names if not re.search(rf"[`(\s]{name}[`(=]", text)] == []


def test_every_setting_metric_and_limit_is_documented(server):
    text = page("docs/operations.md")
    flags = [f"`--{field.name.replace('_', '-')}`" for field in dataclasses.fields(Settings)]
    assert [flag for flag in flags if flag not in text] == []
    assert set(re.findall(r"`(betahat_\w+)`", text)) == set(re.findall(r"# TYPE (betahat_\w+)", server.get("/metrics")))
    for name, value in vars(limits).items():
        if name.isupper() and isinstance(value, int):
            assert (f"| {value >> 20} MiB" if name.endswith("BYTES") else f"| {value:,}") in page("docs/limits.md")


def test_links_lead_somewhere():
    for file in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        targets = re.findall(r"\]\(([^)#]+)", file.read_text())
        assert [target for target in targets if not (file.parent / target).exists()] == []
