"""Reads CSV, TSV, xlsx and Parquet files as people really save them, or says why it will not guess."""

import codecs
import io
import os
from pathlib import Path
from typing import Any

import polars as pl
from numpy.typing import NDArray
from python_calamine import CalamineError

from betahat_client.errors import invalid
from betahat_client.files.cells import typed_columns
from betahat_client.files.grid import FileProblem, read_delimited, read_workbook


def read_table(path: str | os.PathLike[str], sheet: str | None = None) -> dict[str, NDArray[Any]]:
    """Each column is an array of floats or, if it is not all numbers, of text or booleans."""
    path = Path(path)
    suffix = path.suffix.lower()
    try:
        if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
            return typed_columns(read_workbook(path, sheet))
        if sheet is not None:
            raise FileProblem("only a workbook has sheets")
        if suffix in (".parquet", ".pq"):
            # Bytes, since Polars would take a path for a pattern or an address.
            frame = pl.read_parquet(path.read_bytes())
            # pandas stores its row labels as a column, which `.` would take for a predictor.
            return {column.name: column.to_numpy() for column in frame if not column.name.startswith("__index_level_")}
        return typed_columns(read_delimited(_decoded(path.read_bytes())))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        problem = f"line {line} is not UTF-8 text, as in a Windows code page; save it as CSV UTF-8, xlsx or Parquet"
        raise invalid("INVALID_FILE", f"{path}: {problem}") from None
    except OSError as error:
        raise invalid("INVALID_FILE", f"{path}: {error.strerror or error}") from None
    except CalamineError as error:
        raise invalid("INVALID_FILE", f"{path}: it is empty, damaged or not a workbook ({error})") from None
    except (FileProblem, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise invalid("INVALID_FILE", f"{path}: {str(error).splitlines()[0]}") from None


def _decoded(content: bytes) -> str:
    """Only a byte-order mark tells for sure. A wrong guess at a Windows code page would misspell the levels."""
    encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    return io.TextIOWrapper(io.BytesIO(content), encoding).read()
