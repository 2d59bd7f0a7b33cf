"""A file as people save it gives the clean file's values, or a message that names the cause."""

from pathlib import Path
from typing import Any

import polars as pl
import pytest

from betahat_client import BetahatError
from betahat_client.files import read_table

CLEAN = {"dose": [1.5, None, -1200.25], "arm": ["a", "b c", None], "ok": [True, False, True]}


def values(path: Path, sheet: str | None = None) -> dict[str, list[Any]]:
    table = read_table(path, sheet)
    return {name: [None if one != one else one for one in column.tolist()] for name, column in table.items()}


def saved(folder: Path, content: str | bytes, name: str = "data.csv") -> Path:
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize(
    "text",
    [
        "dose,arm,ok\n1.5,a,true\n,b c,false\n-1200.25,,true\n",
        "\ufeffdose,arm,ok\r\n1.5,a,TRUE\r\nn/a,b c,False\r\n-1200.25,#N/A,TRUE",
        "dose\tarm\tok\r1.5\ta\ttrue\r.\tb c\tfalse\r−1200.25\t\ttrue\r",
        "dose;arm;ok\n1,5;a;true\nNA;b c;false\n-1.200,25;NA;true\n",
        "dose|arm|ok\n1,5|a|true\n-|b c|false\n-1 200,25||true\n",
        'dose,arm,ok\n1.5,a,true\nNaN,b c,false\n"-1,200.25",,true\n',
        "Trial 7,,\n\ndose,arm,ok\n1.5,a,true\n,,\n\n,b c,false\n-1200.25,,true\n\n",
        'dose , arm , ok\n 1.5 , "a" , true\n  , "b c", false\n-1200.25 ,  , true\n',
        '"","dose","arm","ok"\n"1",1.5,"a",TRUE\n"2",NA,"b c",FALSE\n"3",-1200.25,NA,TRUE\n',
        "sep=;\n\ufeffdose;arm;ok\n1,5\u200b;a;true\n;b c;false\n–1200,25;N/A;true\n",
        "dose\tarm\tok\r\n1.5\ta\ttrue\r\n\tb c\tfalse\r\n-1200.25\tNULL\ttrue\r\n".encode("utf-16"),
        "dose,arm,ok,\n1.5,a,true,\n,b c,false,\n-1200.25,,true,\n",
    ],
)
def test_spellings_of_one_table(tmp_path: Path, text: str | bytes) -> None:
    assert values(saved(tmp_path, text)) == CLEAN


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234", "2,500"], [1.234, 2.5]),
        (["None", "Mild"], ["None", "Mild"]),
        (["None", "None"], ["None", "None"]),
        (["none", "5"], ["none", "5"]),
        (["<5", "7"], ["<5", "7"]),
        (["TRUE", "n/a"], [True, None]),
        (["", ""], [None, None]),
        (["NA", "NA"], [None, None]),
        (["12345678901234567891", "", "2"], ["12345678901234567891", None, "2"]),
        (['5" nail', "screw", '3" nail'], ['5" nail', "screw", '3" nail']),
        (['"a;""b""\nc"', "d"], ['a;"b"\nc', "d"]),
        (["01/02/2024", "31.01.2024"], ["01/02/2024", "31.01.2024"]),
    ],
)
def test_a_column_beside_decimal_commas(tmp_path: Path, cells: list[str], expected: list[Any]) -> None:
    text = "x;y\n" + "".join(f"0,5;{cell}\n" for cell in cells)
    assert values(saved(tmp_path, text)) == {"x": [0.5] * len(cells), "y": expected}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ('x,y\n"1,234",1\n', r"`x`, `1,234` \(row 1\) could be 1234 or 1.234"),
        ("x;y\n0,5;7\n1,5;1.234\n", r"`y`, `1.234` \(row 2\) could be 1.234 or 1234"),
        ("x,y,z\n1,2,3\n4,5\n6,7,8\n", "line 3 has 2 cells"),
        ("x,y\n1,2\n3,4,5\n6,7\n", "line 3 has 3 cells"),
        ("x,y,z\n1,2,3,\n4,5\n6,7,8\n", "line 3 has 2 cells"),
        ('x,y\n1,a\n2,"b\n3,c\n', "line 3: .* quote"),
        ("x,x\n1,2\n", "more than one column called `x`"),
        ("x,,z\n1,2,3\n", "column 2 has values but no name"),
        ("1,2\n3,4\n", "names are expected"),
        ("id,x\na,1\nb,2\nTotal,3\n", "`Total`"),
        ("x;y\n950;1\n1.200;2\n", r"`x`, `1.200` \(row 2\) could be 1.2 or 1200"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", "decimal commas"),
        ("x,y\na,b\nx,y\nx,d\n", "row 2 repeats the header"),
        ("x,y\ne,1\né,1\n".encode("cp1252"), "line 3 is not UTF-8.*Windows.*save it as"),
        ("x,y\n1,2\n".encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_refusals_name_the_cause(tmp_path: Path, content: str | bytes, cause: str) -> None:
    with pytest.raises(BetahatError, match=cause):
        read_table(saved(tmp_path, content))


def test_a_lone_column_keeps_its_missing_values(tmp_path: Path) -> None:
    assert values(saved(tmp_path, "x\n1\n\n3\n\n")) == {"x": [1, None, 3]}
    pl.DataFrame({"x": [1, None, 3]}).write_excel(tmp_path / "data.xlsx")
    assert values(tmp_path / "data.xlsx") == {"x": [1, None, 3]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n1\n2,5\n-3,25\n", [1, 2.5, -3.25]),
        ("x;y\n950;0.5\n1.200;2\n", [950, 1.2]),
        ("x;y\n0.950;1\n1.200;2\n", [0.95, 1.2]),
        ("x,y\n1.1,1\n1.10,2\n,3\n2.1,4\n", ["1.1", "1.10", None, "2.1"]),
        ("x,y\n1.1,1\n1.10,2\nNA,3\n", ["1.1", "1.10", None]),
        ("x;y\n1,1;1\n1,10;2\n2,3;4\n", ["1,1", "1,10", "2,3"]),
        ("x;y\n,5;a\n−inf;b\n", [0.5, -float("inf")]),
        ("x,y\n1.1,1\n1.10,2\n1.05,3\n", [1.1, 1.1, 1.05]),
        ("x,y\n1.10,1\n2.25,2\n", [1.1, 2.25]),
    ],
)
def test_marks_that_could_mean_two_things(tmp_path: Path, text: str, expected: list[Any]) -> None:
    assert values(saved(tmp_path, text))["x"] == expected


def test_a_header_alone_gives_no_rows(tmp_path: Path) -> None:
    assert values(saved(tmp_path, "x,y\n")) == {"x": [], "y": []}


@pytest.mark.parametrize("name", ["data.xlsx", "data.parquet"])
def test_a_file_that_is_not_what_its_name_says(tmp_path: Path, name: str) -> None:
    with pytest.raises(BetahatError, match=name):
        read_table(saved(tmp_path, "x,y\n1,2\n", name))


def test_a_workbook(tmp_path: Path) -> None:
    path = tmp_path / "data.xlsx"
    pl.DataFrame(CLEAN).write_excel(path, "Trial", position="B3")
    assert values(path) == values(path, "Trial") == CLEAN
    with pytest.raises(BetahatError, match=r"no sheet `Other`.*Trial"):
        read_table(path, "Other")


def test_parquet_without_the_row_labels_of_pandas(tmp_path: Path) -> None:
    path = tmp_path / "data.parquet"
    pl.DataFrame(CLEAN | {"__index_level_0__": [3, 5, 8]}).write_parquet(path)
    assert values(path) == CLEAN


@pytest.mark.parametrize("spellings", [("Z\u00fcrich", "Zu\u0308rich"), ("Zu\u0308rich", "Z\u00fcrich")])
def test_an_accent_matches_its_level_however_it_was_saved(client, name, tmp_path, spellings) -> None:
    trained, sent = spellings
    client.fit(name, "ols", saved(tmp_path, f"site,y\nBern,1\n{trained},5\n"), "y ~ site", promote=True)
    prediction = client.predict(name, saved(tmp_path, f"site\n{sent}\nZurich\n"), on_invalid="skip")
    assert (prediction["mean"][0], prediction["status"][1]) == (pytest.approx(5), "refused")
