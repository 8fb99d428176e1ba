"""Numbers that are used as labels, where two spellings may be two labels."""

import polars as pl

from gramfit.data.column import Column
from gramfit.errors import DataError, format_names


def check_spellings(column: Column) -> None:
    """Raise if `column`, or the columns stacked into it, spell one number in two ways."""
    sources = [load(True) for load in column.stacked_from.values()] or [
        column.source_text_loader(False) if column.source_text_loader else column
    ]
    if pair := _find_ambiguous_spellings(sources):
        as_categories, as_numbers = (
            format_names(f"{name}: {kind}" for name in column.stacked_from or [column.name])
            for kind in ("category", "number")
        )
        raise DataError(
            f"column {column.name!r} is used as labels, but has both {pair[0]!r} and "
            f"{pair[1]!r}. Keep them apart with `types: {{{as_categories}}}`, or merge them with "
            f"`types: {{{as_numbers}}}`."
        )


def _find_ambiguous_spellings(columns: list[Column]) -> tuple[str, str] | None:
    """Return two spellings of one number, such as 3.1 and 3.10, but not 7 and 7.0."""
    frames = [
        pl.DataFrame(
            {"label": chunk.read_labels(), "value": column.label_values[chunk.start].read()[:-1]}
        )
        for column in columns
        for chunk in column.chunks
        if chunk.is_text
    ]
    if not frames:
        return None
    label = pl.col("label")
    # Signs, currencies and separators of thousands do not make another code.
    is_plain = label.str.contains(r"^[0-9]+([.,][0-9]+)?$") & pl.col("value").is_not_nan()
    digits = label.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    distinct = (
        pl.concat(frames)
        .filter(is_plain & (digits == pl.col("value")))
        .with_columns(label.str.replace(r"[.,]0+$", "").str.replace(",", ".", literal=True))
        .unique()
    )
    ambiguous = distinct.filter(pl.col("value").is_duplicated()).sort("value", "label")["label"]
    return (ambiguous[0], ambiguous[1]) if len(ambiguous) else None
