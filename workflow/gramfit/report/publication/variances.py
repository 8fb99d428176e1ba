"""The rows of a regression table that show the variance components of mixed models."""

import itertools
from collections.abc import Collection, Sequence

from gramfit.config.publication import Publication
from gramfit.report.publication.cells import (
    Cell,
    Row,
    TableLabeler,
    format_count_cell,
    format_decimal_cell,
)
from gramfit.report.publication.columns import FitColumn, Record
from gramfit.report.publication.statistics import METRIC_NAMES


def build_variance_rows(
    table: Publication,
    columns: Sequence[FitColumn],
    labeler: TableLabeler,
    statistics: Collection[str],
) -> list[Row]:
    """Return the rows of each grouping factor, and the residual SD unless `statistics` has it."""
    components = [
        column.model.get_variance_components(column.fit).to_dicts()
        if column.fit.get("likelihood")
        else []
        for column in columns
    ]
    factor_names = dict.fromkeys(
        row["factor"] for row in itertools.chain(*components) if row["level_count"]
    )
    rows = []
    for name in factor_names:
        factor_components = [
            {row["term"]: row for row in fit_rows if row["factor"] == name and row["level_count"]}
            for fit_rows in components
        ]
        rows += _build_factor_rows(name, factor_components, labeler, table.digits)
    if rows and "sigma" not in statistics:
        cells = (format_decimal_cell(column.fit["sigma"], table.digits) for column in columns)
        rows.append([labeler.label_builtin(METRIC_NAMES["sigma"], "sigma"), *cells])
    return rows


def _build_factor_rows(
    factor_name: str, components: list[dict[str, Record]], labeler: TableLabeler, digits: int
) -> list[Row]:
    """Return one grouping factor's rows. `components` has each column's records, by term."""
    terms = dict.fromkeys(itertools.chain(*components))
    names = [term[3:-1] for term in terms if term.startswith("sd(")]
    labels = {name: labeler.label_variable(name).text for name in names}
    headings = {f"sd({name})": f"SD of {labels[name]}" for name in names} | {
        f"cor({first}, {second})": f"correlation of {labels[first]} and {labels[second]}"
        for first, second in itertools.permutations(names, 2)
    }
    cells_by_heading: dict[str, list[Cell]] = {
        heading: [
            format_decimal_cell(records.get(term, {}).get("estimate"), digits)
            for records in components
        ]
        for term, heading in headings.items()
        if term in terms
    }
    cells_by_heading["levels"] = [
        format_count_cell(next((row["level_count"] for row in records.values()), None))
        for records in components
    ]
    factor_label = labeler.label_variable(factor_name).text
    return [
        [labeler.label_builtin(f"{factor_label}: {heading}"), *cells]
        for heading, cells in cells_by_heading.items()
    ]
