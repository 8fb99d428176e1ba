"""A dataset's summary statistics, or the balance between its groups, as a publication table."""

from collections.abc import Iterator, Sequence

from gramfit.config.publication import Publication
from gramfit.report.display_names import DisplayNames
from gramfit.report.publication.cells import (
    Cell,
    PublicationTable,
    Row,
    TableLabeler,
    add_stars,
    build_custom_rows,
    build_star_notes,
    format_count_cell,
    format_decimal_cells,
    format_p_value_cell,
)
from gramfit.tables.descriptives import (
    Descriptives,
    VariableStatistics,
    compute_chi_squared_p_value,
    compute_mean,
    compute_mean_difference,
    compute_std_deviation,
    compute_welch_p_value,
)
from gramfit.text import format_count

_STATISTICS = ("n", "Mean", "SD", "Min", "Max")


def build_summary_table(
    table: Publication, descriptives: Descriptives, names: DisplayNames
) -> PublicationTable:
    labeler = TableLabeler(names)
    notes = [
        *table.notes,
        *([f"Sample: {labeler.label_builtin(table.where).text}."] if table.where else []),
    ]
    if descriptives.by:
        header, body, footer = _build_balance_table(table, descriptives, labeler)
        notes += [*_build_balance_notes(descriptives, labeler), *build_star_notes(table)]
    else:
        header, footer = [[Cell(), *map(labeler.label_builtin, _STATISTICS)]], []
        body = [
            row
            for variable in descriptives.variables
            for row in _build_summary_rows(variable, table.digits, labeler)
        ]
        if any(variable.level_counts for variable in descriptives.variables):
            notes.append("A level's mean is its share of the rows that have a value.")
    column_count = len(header[0])
    body, footer = (
        _pad_rows(body, column_count),
        build_custom_rows(table, column_count - 1) + _pad_rows(footer, column_count),
    )
    return PublicationTable(
        header, body, footer, notes, table.caption, frozenset(labeler.requested_names)
    )


def _pad_rows(rows: list[Row], column_count: int) -> list[Row]:
    return [row + [Cell()] * (column_count - len(row)) for row in rows]


def _label_level(variable: str, level: str, labeler: TableLabeler) -> Cell:
    name = labeler.label_variable(variable).append_text(f": {level}")
    return Cell.from_segments(labeler.get_config_label(f"{variable}[{level}]") or name.segments)


def _build_summary_rows(
    variable: VariableStatistics, digits: int, labeler: TableLabeler
) -> Iterator[Row]:
    (row_count,) = variable.counts
    for level, (level_count,) in variable.level_counts.items():
        share = format_decimal_cells([level_count / row_count], max(digits, 2), None)
        yield [_label_level(variable.name, level, labeler), format_count_cell(row_count), *share]
    for moments in variable.moments:
        mean, deviation = compute_mean(moments), compute_std_deviation(moments)
        values = [mean, deviation, moments.minimum, moments.maximum] if row_count else []
        cells = format_decimal_cells(values, digits, deviation or mean)
        yield [labeler.label_variable(variable.name), format_count_cell(row_count), *cells]


def _build_balance_table(
    table: Publication, descriptives: Descriptives, labeler: TableLabeler
) -> tuple[list[Row], list[Row], list[Row]]:
    """Return header, body and footer. Columns: groups, differences from the first, p, maybe n."""
    by = labeler.label_variable(descriptives.by or "")
    groups = [
        Cell.from_segments(label)
        if (label := labeler.get_config_label(f"{descriptives.by}[{level}]"))
        else Cell(level)
        for level in descriptives.group_sizes
    ]
    has_missing_values = any(
        variable.counts != list(descriptives.group_sizes.values())
        for variable in descriptives.variables
    )
    trailing_headings = [
        labeler.label_builtin("p-value"),
        *[labeler.label_builtin("n")] * has_missing_values,
    ]
    numbers = [Cell(f"({number})") for number in range(1, len(groups) + 1)]
    differences = [Cell(f"{number.text} − (1)") for number in numbers[1:]]
    difference = [labeler.label_builtin("Difference")] * len(differences)
    header = [
        [Cell(), *[by] * len(groups), *[Cell()] * (len(differences) + len(trailing_headings))],
        [Cell(), *groups, *difference, *[Cell()] * len(trailing_headings)],
        [Cell(), *numbers, *differences, *trailing_headings],
    ]
    body = []
    for variable in descriptives.variables:
        rows, p = (_build_mean_rows if variable.moments else _build_share_rows)(
            variable, table, labeler
        )
        rows[0] += [
            format_p_value_cell(p),
            *[format_count_cell(sum(variable.counts))] * has_missing_values,
        ]
        body += rows
    return (
        header,
        body,
        [[labeler.label_builtin("n"), *map(format_count_cell, descriptives.group_sizes.values())]],
    )


def _build_mean_rows(
    variable: VariableStatistics, table: Publication, labeler: TableLabeler
) -> tuple[list[Row], float | None]:
    first, *others = groups = variable.moments
    pairs = [(compute_mean(moments), compute_std_deviation(moments)) for moments in groups]
    pairs += [compute_mean_difference(first, other) for other in others]
    scale = max(abs(deviation or mean or 0) for mean, deviation in pairs[: len(groups)])
    upper_cells, lower_cells = (
        format_decimal_cells(values, table.digits, scale) for values in zip(*pairs)
    )
    for cell_index, other in enumerate(others, len(groups)):
        upper_cells[cell_index] = add_stars(
            upper_cells[cell_index], compute_welch_p_value([first, other]), table
        )
    rows = [
        [labeler.label_variable(variable.name), *upper_cells],
        [Cell(), *map(Cell.parenthesize, lower_cells)],
    ]
    return rows, compute_welch_p_value(groups)


def _build_share_rows(
    variable: VariableStatistics, table: Publication, labeler: TableLabeler
) -> tuple[list[Row], float | None]:
    rows, totals = [], variable.counts
    for level, counts in variable.level_counts.items():
        first, *others = shares = [
            level_count / total if total else None for level_count, total in zip(counts, totals)
        ]
        differences = [
            None if first is None or other is None else other - first for other in others
        ]
        cells = format_decimal_cells([*shares, *differences], max(table.digits, 2), None)
        for other in range(1, len(totals)):
            cell_index = len(totals) + other - 1
            cells[cell_index] = add_stars(
                cells[cell_index], _test_share_difference(counts, totals, other), table
            )
        rows.append([_label_level(variable.name, level, labeler), *cells])
    return rows, compute_chi_squared_p_value(list(variable.level_counts.values()))


def _test_share_difference(
    counts: Sequence[int], totals: Sequence[int], group_index: int
) -> float | None:
    """Return the p-value for a level's share being equal in group `group_index` and group 0."""
    level_counts = [counts[0], counts[group_index]]
    other_level_counts = [totals[0] - counts[0], totals[group_index] - counts[group_index]]
    return (
        compute_chi_squared_p_value([level_counts, other_level_counts])
        if any(level_counts) and any(other_level_counts)
        else None
    )


def _build_balance_notes(descriptives: Descriptives, labeler: TableLabeler) -> Iterator[str]:
    test = "t-test" if len(descriptives.group_sizes) == 2 else "test that all the means are equal"
    if any(variable.moments for variable in descriptives.variables):
        yield (
            "Means, with standard deviations in parentheses; differences, with standard errors. "
            f"The p-value is that of Welch's {test}."
        )
    if any(variable.level_counts for variable in descriptives.variables):
        yield "A category has its levels' shares, and the p-value of Pearson's χ² test of them all."
    if descriptives.ungrouped_count:
        by = labeler.label_variable(descriptives.by or "").text
        yield f"Left out: {format_count(descriptives.ungrouped_count, 'row')} without {by}."
