"""Merging of the variable labels and value labels of a column's files."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from gramfit.arrays import FloatArray
from gramfit.data.column import Column

_NONRESPONSE_LABEL = re.compile(
    r"(?i)refus|missing|unknown|inapplicable|not (applicable|ascertained|stated|asked|in universe)"
    r"|no (answer|response)|(do|does) ?n.?t (know|apply)|^(n/?a|dk|niu|iap)$"
)
_CONVENTIONAL_CODE = re.compile(r"-\d+|9+[5-8]?|[6-8]|66+|77+|88+|9+\.9+")


def attach_labels(column: Column) -> None:
    """Merge the codebooks of the sources of `column`. A configured type drops the value labels."""
    merged = column.codebook
    for codebook in filter(None, (source.codebook for source in column.sources)):
        merged = replace(merged, variable_label=merged.variable_label or codebook.variable_label)
        if column.has_configured_type or column.kind != "number":
            continue
        if conflict := merged.find_conflict(codebook):
            column.error_message = (
                f"the files disagree on column {column.name!r}: {conflict}. Use the labels with "
                f"`types: {{{column.name}: category}}`, or the codes with `number`."
            )
        merged = replace(merged, value_labels={**merged.value_labels, **codebook.value_labels})
    column.codebook = merged
    if merged.value_labels:
        _classify_codes(column)


def _classify_codes(column: Column) -> None:
    """Record whether `column` is nominal, and flag its codes for non-response.

    In a nominal column such a code may be a level, so it is refused only as a number.
    """
    codebook = column.codebook
    labeled_codes = list(codebook.value_labels)
    codes: set[float] = set()
    extremes: list[float] = []  # of the unlabeled values
    for _, values in _iterate_chunks(column):
        is_labeled = np.isin(values, labeled_codes)
        codes.update(np.unique(values[is_labeled]).tolist())
        if len(measurements := values[~is_labeled & ~np.isnan(values)]):
            extremes += [measurements.min(), measurements.max()]
    outliers = _find_nonresponse_codes(codebook.value_labels, extremes)
    nonresponse_codes = tuple(sorted(codes & outliers))
    if not extremes:
        column.codebook = replace(
            codebook, is_nominal=len(codes) >= 3, nonresponse_codes=nonresponse_codes
        )
        return
    for code in nonresponse_codes:
        rows = [start + np.flatnonzero(values == code) for start, values in _iterate_chunks(column)]
        column.add_invalid_cells(
            rows, codebook.describe_nonresponse(column.name, code, nonresponse_codes)
        )


def _iterate_chunks(column: Column) -> Iterator[tuple[int, FloatArray]]:
    for chunk in column.chunks:
        yield chunk.start, column.read(chunk.start, chunk.start + chunk.row_count)


def _find_nonresponse_codes(labels: Mapping[float, str], extremes: list[float]) -> set[float]:
    """Return the codes in `labels` that lie outside the scale and are not measurements.

    `extremes` span the unlabelled values. The ends of a scale (10 = Right) and top codes
    (99 = 99 or older) are measurements.
    """
    nonresponse_codes = {code for code, label in labels.items() if _NONRESPONSE_LABEL.search(label)}
    conventional_codes = {
        code
        for code, label in labels.items()
        if _CONVENTIONAL_CODE.fullmatch(spelling := f"{code:.15g}")
        and not re.search(rf"(?i)(?<![\d-]){spelling}(\+|( \w+)? (or|and) )", label)
    } - nonresponse_codes
    ordinary_codes = list(labels.keys() - nonresponse_codes - conventional_codes)
    if not (scale := extremes or ordinary_codes):
        return nonresponse_codes
    low, high = min(scale), max(scale)
    while high + 1 in labels.keys() - nonresponse_codes:
        high += 1
    max_code = max([high, *ordinary_codes])
    if (
        low <= 0 or low == high
    ) and -max_code in conventional_codes:  # a scale such as -3 to 3, or -1 and 1
        low = min(low, -max_code)
    # In an indicator, 1 = Refused is the outcome.
    is_indicator = low == high and len(labels) <= 2
    return {
        code
        for code in nonresponse_codes
        if not (low < code < high or (is_indicator and code in (0, 1, 2)))
    } | {
        code
        for code in conventional_codes
        if code < 0 <= low or code < min(low - 2, 0) or code > high + 2
    }
