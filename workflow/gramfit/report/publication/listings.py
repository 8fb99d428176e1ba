"""Builds a publication table that lists a result table, such as the ANOVA, in a panel per fit."""

import itertools
import re
from collections.abc import Iterator, Sequence

from gramfit.config.publication import Publication
from gramfit.config.spec import split_means, split_slope
from gramfit.report.display_names import DisplayNames, LabelSegments, make_segments
from gramfit.report.display_tables import ADJUSTMENT_DESCRIPTIONS, describe_anova
from gramfit.report.publication import footer
from gramfit.report.publication.cells import (
    Cell,
    PublicationTable,
    Row,
    TableLabeler,
    build_custom_rows,
    build_star_notes,
)
from gramfit.report.publication.columns import (
    PublicationModel,
    Record,
    build_selection_notes,
    group_columns_by_text,
)
from gramfit.report.publication.listing_cells import build_listing_cells, get_inverted_name
from gramfit.report.publication.listing_panels import ListingPanel, select_panels
from gramfit.report.publication.note_text import rewrite_note

_LABEL_HEADINGS = {
    "anova": "Source", "means": "Level", "contrasts": "Contrast", "slopes": "Variable",
    "predictions": "Row",
}  # fmt: skip
_CONTRAST_OPERATOR = re.compile("( [-/] )")
_LETTER_ADJUSTMENTS = {"BH": "Benjamini–Hochberg", "none": "not adjusted"}


def build_listing_table(
    table: Publication, models: Sequence[PublicationModel], names: DisplayNames
) -> PublicationTable:
    """Return the rows of the result table `table.show` for the fits of `models`."""
    panels, omission_notes = select_panels(table, models)
    labeler = TableLabeler(names)
    records = [record for panel in panels for record in panel.records]
    headings, cells_by_record = build_listing_cells(table, panels, labeler)
    row_notes = list(dict.fromkeys(record["note"] for record in records if record["note"]))
    effects = {record.get("effect") for record in records}
    is_numbered = len(panels) > 1 or panels[0].column.is_selected_best
    body: list[Row] = []
    record_cells, blank_cells = iter(cells_by_record), [Cell()] * len(headings)
    for number, panel in enumerate(panels, 1):
        if is_numbered:
            body.append([_build_panel_title(number, panels, labeler), *blank_cells])
        for title, section in itertools.groupby(
            panel.records, lambda record: _build_section_title(record, len(effects) > 1, labeler)
        ):
            body += [[Cell.from_segments(title), *blank_cells]] if title else []
            for record in section:
                label = _build_row_label(record, panel, labeler)
                if record["note"]:
                    label = label.append_text(f" [{row_notes.index(record['note']) + 1}]")
                body.append([label, *next(record_cells)])
    label_heading = labeler.label_builtin(_LABEL_HEADINGS[table.show])
    if len(effects) == 1 and (effect := records[0].get("effect")):
        label_heading = _label_variables(split_means(effect)[0], labeler)
    fit_notes = list(_build_fit_notes(table, panels, labeler))
    notes = [
        *table.notes,
        *(
            note if is_numbered else note.replace("In (1),", "In this fit,", 1)
            for note in fit_notes
        ),
        *(f"[{number}] {rewrite_note(note)}." for number, note in enumerate(row_notes, 1)),
        *omission_notes,
        *(build_star_notes(table) if "p_value" in records[0] else ()),
    ]
    return PublicationTable(
        [[label_heading, *headings]],
        body,
        build_custom_rows(table, len(headings)),
        notes,
        table.caption,
        frozenset(labeler.requested_names),
    )


def _build_panel_title(number: int, panels: Sequence[ListingPanel], labeler: TableLabeler) -> Cell:
    """Return the title of panel `number`, from 1, with its response if the panels' differ."""
    column = panels[number - 1].column
    with_model = any(panel.model is not panels[0].model for panel in panels)
    title = column.build_title(labeler, with_model or column.is_selected_best).segments
    if len({panel.column.fit["response"] for panel in panels}) > 1:
        title += make_segments(" · ") + labeler.label_variable(column.fit["response"]).segments
    return Cell.from_segments(make_segments(f"({number}) ") + title)


def _build_section_title(record: Record, with_effect: bool, labeler: TableLabeler) -> LabelSegments:
    """Return the heading above the rows of one effect and one `within` level; empty if none."""
    if "effect" not in record:
        return ()
    compared, within = split_means(record["effect"])
    title = _label_variables(compared, labeler).segments if with_effect else ()
    if within:
        title += make_segments(" | ") if title else ()
        title += _label_variables(within, labeler).append_text(": ").segments
        title += _label_level(within, record["within"], labeler)
    return title


def _label_variables(names: list[str], labeler: TableLabeler) -> Cell:
    parts = (
        make_segments(", ") + labeler.label_variable(name.strip("`")).segments for name in names
    )
    return Cell.from_segments(sum(parts, ())[1:])


def _label_level(names: list[str], level: str, labeler: TableLabeler) -> LabelSegments:
    """Return the label `name[level]` if `names` is one category that has it, or else `level`."""
    label = labeler.get_config_label(f"{names[0]}[{level}]") if len(names) == 1 else ()
    return label or make_segments(level)


def _label_contrast(names: list[str], contrast: str, labeler: TableLabeler) -> LabelSegments:
    """Return `contrast` with its levels labeled, unless a level itself contains an operator."""
    if len(parts := _CONTRAST_OPERATOR.split(contrast)) != 3:
        return make_segments(contrast)
    first, second = (_label_level(names, level, labeler) for level in parts[::2])
    return first + make_segments(parts[1].replace("-", "−")) + second


def _build_row_label(record: Record, panel: ListingPanel, labeler: TableLabeler) -> Cell:
    if "term" in record:
        return labeler.label_variable(record["term"])
    if "row" in record:
        return Cell(str(record["row"]))
    if "variable" in record:
        return _build_slope_label(record, panel, labeler)
    names = split_means(record["effect"])[0]
    if "level" in record:
        return Cell.from_segments(_label_level(names, record["level"], labeler))
    return Cell.from_segments(_label_contrast(names, record["contrast"], labeler))


def _build_slope_label(record: Record, panel: ListingPanel, labeler: TableLabeler) -> Cell:
    """Return the label of a slope. It names the moderator if the variable has only one."""
    variable = record["variable"]
    label = labeler.label_variable(variable).segments
    if contrast := record["contrast"]:
        label += make_segments(": ") + _label_contrast([variable], contrast, labeler)
    if not record["within"]:
        return Cell.from_segments(label)
    requests = map(split_slope, panel.output_keys.slopes)
    moderators = [list(within) for name, within in requests if name == variable and within]
    names = moderators[0] if len(moderators) == 1 else []
    label += make_segments(" | ")
    if names:
        label += _label_variables(names, labeler).append_text(": ").segments
    return Cell.from_segments(label + _label_level(names, record["within"], labeler))


def _build_fit_notes(
    table: Publication, panels: Sequence[ListingPanel], labeler: TableLabeler
) -> Iterator[str]:
    """Yield the notes that say how each of `panels` was fitted, and how its rows are defined."""
    columns = [panel.column for panel in panels]
    if len(responses := {column.fit["response"] for column in columns}) == 1:
        response = labeler.label_variable(responses.pop()).text
        yield f"{labeler.label_builtin('Response').text}: {response}."
    yield f"n = {footer.describe_by_column([f'{column.fit["n"]:,}' for column in columns])}."
    yield from footer.build_setting_notes(columns, labeler)
    yield from footer.build_ratio_notes(table, columns)
    yield from footer.build_instrument_notes(columns, labeler)
    kinds = [footer.describe_standard_errors(column, labeler) for column in columns]
    if any(kinds) and table.show != "anova":
        yield f"Standard errors are {footer.describe_by_column(kinds)}."
    levels = [f"{100 * column.metadata.spec.confidence:g}%" for column in columns]
    if len(set(levels)) > 1 and table.show != "anova":
        yield f"Intervals are {footer.describe_by_column(levels)}."
    descriptions = [_describe_rows(table.show, panel) for panel in panels]
    for description, numbers in group_columns_by_text(descriptions):
        yield f"{description}." if len(set(descriptions)) == 1 else f"{numbers}: {description}."
    yield from footer.build_fit_notes(columns, ())
    yield from build_selection_notes(columns)


def _describe_rows(table_name: str, panel: ListingPanel) -> str:
    """Return the definition of the rows of `panel`, without a final period."""
    keys, spec = panel.output_keys, panel.column.metadata.spec

    def has_values(column_name: str) -> bool:
        return any(record.get(column_name) for record in panel.records)

    match table_name:
        case "anova":
            regressions = panel.model.fitted.plan.regressions
            regression = next(item for item in regressions if item.spec.number == spec.number)
            return describe_anova([regression], {spec.number: keys})
        case "means":
            sentences = ["Other categories are weighted equally, and covariates are at their means"]
            if has_values("response_estimate"):
                sentences.append("Back-transformed means are in the response's original units")
            if has_values("letters"):
                method = _LETTER_ADJUSTMENTS.get(keys.adjust, keys.adjust.capitalize())
                sentences.append(
                    "Means that share a letter do not differ significantly at the "
                    f"{100 * (1 - spec.confidence):g}% level ({method})"
                )
            return ". ".join(sentences)
        case "contrasts":
            return ADJUSTMENT_DESCRIPTIONS[keys.adjust]
        case "slopes":
            return "Slopes are averaged over the observations" + (
                ", within any level shown" if has_values("within") else ""
            )
    if get_inverted_name(panel):
        return "Each interval includes the errors of the curve and of the unknown's readings"
    if has_values("pred_low"):
        return "The CI is for the mean, and the prediction interval for one observation"
    return ""
