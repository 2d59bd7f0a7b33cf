"""One prediction, as each client asks for it."""

import json
import shlex
import textwrap
from collections.abc import Mapping
from typing import Any

_ADDRESS = "127.0.0.1:50051"
_MOST_COLUMNS = 200
# A column's entry in a table, and its one value as text, as a number and as a block.
_SPELLINGS = {
    "Python": ("{}: {}", "[{}]", "[{}]", "[[{}]]"),
    "TypeScript": ("{}: {}", "[{}]", "[{}]", "[[{}]]"),
    "Go": ("{}: {}", "[]string{{{}}}", "[]float64{{{}}}", "[][]float64{{{{{}}}}}"),
    "Java": ("Map.entry({}, {})", "List.of({})", "List.of({})", "new double[][] {{{{{}}}}}"),
    "C++": (
        "{{{}, {}}}",
        "betahat::Texts{{{}}}",
        "betahat::Numbers{{{}}}",
        "betahat::Block{{{{betahat::Numbers{{{}}}}}}}",
    ),
}


def calls(ref: str, row: Mapping[str, Any], interval: str | None, origin: str) -> dict[str, str]:
    """By language. A row that is too wide to write out gets none, nor does one with JSON's other kinds of value."""
    if len(row) > _MOST_COLUMNS or any(type(value) not in (str, int, float, list) for value in row.values()):
        return {}
    languages = {"Python": _python, "TypeScript": _typescript, "Go": _go, "Java": _java, "C++": _cpp}
    found = {name: textwrap.dedent(write(ref, interval)).strip() for name, write in languages.items()}
    # Only now, so that a caller's text is neither dedented nor searched for the place.
    found = {name: code.replace("COLUMNS", _columns(name, row, code)) for name, code in found.items()}
    body = json.dumps({"rows": [row]} | ({"interval": interval} if interval else {}), ensure_ascii=False)
    address = shlex.quote(f"{origin}/v1/models/{ref}/predict")
    return found | {"curl": f"curl --fail-with-body -s {address} \\\n  -d {shlex.quote(body)}"}


def _columns(language: str, row: Mapping[str, Any], code: str) -> str:
    entry, text, number, block = _SPELLINGS[language]
    indent = next(line for line in code.splitlines() if "COLUMNS" in line).partition("COLUMNS")[0]

    def column(value: Any) -> str:
        if isinstance(value, list):
            return block.format(_literal(value)[1:-1])
        return (text if isinstance(value, str) else number).format(_literal(value))

    return f",\n{indent}".join(entry.format(_literal(name), column(value)) for name, value in row.items())


def _literal(value: Any) -> str:
    """JSON's strings and numbers are also those of all five languages."""
    return json.dumps(value, ensure_ascii=False)


def _python(ref: str, interval: str | None) -> str:
    option = f', interval="{interval}"' if interval else ""
    return f"""
        from betahat_client import Client

        row = {{
            COLUMNS,
        }}
        with Client("{_ADDRESS}") as client:
            prediction = client.predict("{ref}", row{option})
        print(prediction.ref, prediction)"""


def _typescript(ref: str, interval: str | None) -> str:
    option = f', {{ interval: "{interval}" }}' if interval else ""
    return f"""
        import {{ Client }} from "betahat-client";

        const row = {{
          COLUMNS,
        }};
        const client = new Client("{_ADDRESS}");
        const prediction = await client.predict("{ref}", row{option});
        console.log(prediction.ref, prediction.rows[0]?.status);
        client.close();"""


def _go(ref: str, interval: str | None) -> str:
    option = f"Interval: betahat.{interval.capitalize()}Interval" if interval else ""
    return f"""
        client, err := betahat.NewClient("{_ADDRESS}", betahat.Config{{}})
        if err != nil {{
        \tlog.Fatal(err)
        }}
        defer client.Close()
        row := betahat.Columns{{
        \tCOLUMNS,
        }}
        options := betahat.PredictOptions{{{option}}}
        prediction, err := client.Predict(context.Background(), "{ref}", row, options)
        if err != nil {{
        \tlog.Fatal(err)
        }}
        fmt.Println(prediction.Ref, prediction.Rows[0].Status)"""


def _java(ref: str, interval: str | None) -> str:
    option = f", new PredictOptions().{interval}Interval(0.95)" if interval else ""
    return f"""
        Map<String, Object> row = Map.ofEntries(
            COLUMNS);
        try (var client = new Client("{_ADDRESS}")) {{
          var prediction = client.predict("{ref}", row{option});
          System.out.println(prediction.ref() + " " + prediction.rows().get(0).status());
        }}"""


def _cpp(ref: str, interval: str | None) -> str:
    option = f"options.interval = betahat::v1::INTERVAL_{(interval or 'unspecified').upper()};"
    return f"""
        const betahat::Client client("{_ADDRESS}");
        const betahat::Table row{{
            COLUMNS,
        }};
        betahat::PredictOptions options;
        {option}
        const auto prediction = client.Predict("{ref}", row, options);
        std::cout << prediction.ref() << ' ' << prediction.row(0).text("status") << '\\n';"""
