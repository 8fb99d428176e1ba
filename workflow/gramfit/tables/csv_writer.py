"""CSV output of the result tables: round-trip numbers, empty cells, and escaped formulas."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

from gramfit import tuning

KEY_COLUMNS = ("model", "spec", "spec_label", "group", "response")
_FORMULA_PATTERN = r"^\s*[-=+@]"
_NUMBER_PATTERN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def escape_formulas(text: pl.Expr) -> pl.Expr:
    """Return `text` with an apostrophe before what a spreadsheet would evaluate as a formula."""
    is_formula = text.str.contains(_FORMULA_PATTERN) & ~text.str.contains(_NUMBER_PATTERN)
    return pl.when(is_formula).then("'" + text).when(text != "").then(text)


def create_empty_table(names: Iterable[str]) -> pl.DataFrame:
    return pl.DataFrame(schema=dict.fromkeys(names, pl.String))


def format_csv_header(names: list[str]) -> bytes:
    line = pl.DataFrame({"name": names}).select(escape_formulas(pl.col("name"))).transpose()
    return line.write_csv(include_header=False).encode()


def format_csv_rows(table: pl.DataFrame) -> bytes:
    cells = []
    for column_index, (name, dtype) in enumerate(table.schema.items()):
        column = pl.nth(column_index)
        if dtype == pl.String:
            column = escape_formulas(column)
        elif dtype == pl.Float64:
            column = pl.when(column.is_finite()).then(column + 0.0)
        cells.append(column.alias(name))
    output = io.BytesIO()
    table.select(cells).write_csv(output, include_header=False)
    return output.getvalue()


def write_table(table: pl.DataFrame, path: Path) -> None:
    with path.open("wb") as file:
        file.write(format_csv_header(table.columns))
        file.writelines(map(format_csv_rows, iter_slices(table)))


def iter_slices(table: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Yield slices of `table`: at least one, so that an empty table keeps its columns."""
    row_count = max(tuning.ROW_TABLE_CELLS // table.width, 1)
    return (table.slice(start, row_count) for start in range(0, max(table.height, 1), row_count))


def disambiguate_column_names(
    names: Iterable[str], reserved_names: Iterable[str], prefix: str
) -> dict[str, str]:
    """Return a column name for each of `names`, with `prefix` where it is reserved."""
    requested_names, fixed_names = list(names), {*KEY_COLUMNS, *reserved_names}
    used_names, columns_by_name = fixed_names | set(requested_names), {}
    for name in requested_names:
        column = name
        while name in fixed_names and column in used_names:
            column = prefix + column
        columns_by_name[name] = column
        used_names.add(column)
    return columns_by_name
