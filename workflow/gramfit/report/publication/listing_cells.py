"""The numeric columns of a publication table that lists a result table."""

import math
from collections.abc import Sequence

from gramfit.config.publication import Publication
from gramfit.report.publication.cells import (
    Cell,
    Row,
    TableLabeler,
    add_stars,
    format_count_cell,
    format_decimal_cell,
    format_decimal_cells,
    format_p_value_cell,
)
from gramfit.report.publication.columns import Record
from gramfit.report.publication.listing_panels import ListingPanel
from gramfit.report.publication.terms import NOT_ESTIMATED

# The columns in order. Each key is also a name for `labels`, and {level} is the confidence level.
_HEADINGS = {
    "estimate": "Estimate", "prediction": "Prediction", "mean": "Mean", "scale": "Scale",
    "std_error": "SE", "df": "df", "interval": "{level}CI",
    "prediction_interval": "{level}prediction interval", "calibration_interval": "{level}interval",
    "response_estimate": "Back-transformed", "response_interval": "{level}CI",
    "sum_sq": "Sum of squares", "mean_sq": "Mean square", "deviance": "Deviance",
    "df_denominator": "Denominator df", "f_statistic": "F", "chi_squared": "χ²", "p_value": "p",
    "partial_eta_squared": "Partial η²", "letters": "Letters", "n_readings": "Readings",
    "detection_limit": "Detection limit", "quantification_limit": "Quantification limit",
}  # fmt: skip
_ESTIMATE_HEADINGS = {"means": "Mean", "contrasts": "Difference", "slopes": "Slope"}


def build_listing_cells(
    table: Publication, panels: Sequence[ListingPanel], labeler: TableLabeler
) -> tuple[Row, list[Row]]:
    """Return the headings, and the cells of each record of `panels`. Empty columns are omitted."""
    format_record = _FORMATTERS.get(table.show, _format_estimate)
    rows = [format_record(record, panel, table) for panel in panels for record in panel.records]
    keys = [key for key in _HEADINGS if any(row.get(key, Cell()).text for row in rows)]
    headings = _HEADINGS | {"estimate": _ESTIMATE_HEADINGS.get(table.show, "")}
    if "scale" in keys:
        scales = {row["scale"].text for row in rows}
        headings["estimate"] = scales.pop().capitalize() if len(scales) == 1 else "Estimate"
        if not scales:
            keys.remove("scale")
    levels = {panel.column.metadata.spec.confidence for panel in panels}
    level = f"{100 * levels.pop():g}% " if len(levels) == 1 else ""
    cells = {key: labeler.label_builtin(headings[key].format(level=level), key) for key in keys}
    inverted_names = set(map(get_inverted_name, panels))
    if "prediction" in cells and len(inverted_names) == 1 and (name := inverted_names.pop()):
        cells["prediction"] = labeler.label_variable(name)
    return list(cells.values()), [[row.get(key, Cell()) for key in keys] for row in rows]


def get_inverted_name(panel: ListingPanel) -> str | None:
    """Return the variable that the predictions of `panel` estimate, if it is a calibration."""
    predict = panel.output_keys.predict
    return predict.invert if predict else None


def _format_estimate(record: Record, _: ListingPanel, table: Publication) -> dict[str, Cell]:
    """Return the cells of a mean, a contrast or a slope."""
    scale = record["std_error"] or record["estimate"]
    estimate, std_error = format_decimal_cells(
        [record["estimate"], record["std_error"]], table.digits, scale
    )
    if record["estimate"] is None:
        estimate = Cell(NOT_ESTIMATED)
    response_estimate = record.get("response_estimate")
    return {
        "estimate": add_stars(estimate, record.get("p_value"), table),
        "scale": Cell(record.get("scale") or ""),
        "std_error": std_error,
        "df": _format_df(record.get("df")),
        "interval": _format_interval(record, "conf", table.digits, scale),
        "response_estimate": format_decimal_cell(response_estimate, table.digits),
        "response_interval": _format_interval(
            record, "response_conf", table.digits, response_estimate
        ),
        "p_value": format_p_value_cell(record.get("p_value")),
        "letters": Cell(record.get("letters") or ""),
    }


def _format_term_test(record: Record, panel: ListingPanel, table: Publication) -> dict[str, Cell]:
    df, sum_sq, denominator_df = record["df"], record["sum_sq"], record["df_denominator"]
    values = {
        "sum_sq": sum_sq,
        "mean_sq": sum_sq / df if df and sum_sq is not None else None,
        "deviance": record.get("deviance"),
    }
    statistic_key = "f_statistic" if record.get("chi_squared") is None else "chi_squared"
    (statistic,) = format_decimal_cells([record[statistic_key]], 2, None)
    is_residual_df = denominator_df == panel.column.fit["df_residual"]
    return {key: format_decimal_cell(value, table.digits) for key, value in values.items()} | {
        "df": _format_df(df),
        "df_denominator": _format_df(None if is_residual_df else denominator_df),
        statistic_key: add_stars(statistic, record["p_value"], table),
        "p_value": format_p_value_cell(record["p_value"]),
        "partial_eta_squared": format_decimal_cells([record.get("partial_eta_squared")], 3, None)[
            0
        ],
    }


def _format_prediction(record: Record, panel: ListingPanel, table: Publication) -> dict[str, Cell]:
    """A calibration has one interval: the confidence band omits the error of the reading."""
    scale = record["prediction"]
    prediction, mean = format_decimal_cells([scale, record.get("mean")], table.digits, scale)
    prefixes = (
        {"calibration_interval": "pred"}
        if get_inverted_name(panel)
        else {"interval": "conf", "prediction_interval": "pred"}
    )
    reading_count = record.get("n_readings")
    return {
        "prediction": Cell(NOT_ESTIMATED) if scale is None else prediction,
        "mean": mean,
        "n_readings": format_count_cell(None if reading_count is None else int(reading_count)),
        **{
            key: _format_interval(record, prefix, table.digits, scale)
            for key, prefix in prefixes.items()
        },
        **{
            key: format_decimal_cell(record.get(key), table.digits)
            for key in ("detection_limit", "quantification_limit")
        },
    }


def _format_interval(record: Record, prefix: str, digits: int, scale: float | None) -> Cell:
    """Return the interval from `<prefix>_low` to `<prefix>_high`. Either limit may be missing."""
    limits = [record.get(f"{prefix}_{side}") for side in ("low", "high")]
    if limits == [None, None]:
        return Cell()
    texts = (cell.text.replace("inf", "∞") for cell in format_decimal_cells(limits, digits, scale))
    return Cell(f"[{', '.join(text or NOT_ESTIMATED for text in texts)}]")


def _format_df(df: float | None) -> Cell:
    if df is None or math.isinf(df):
        return Cell()
    return format_count_cell(int(df)) if df == int(df) else format_decimal_cell(df, 1)


_FORMATTERS = {"anova": _format_term_test, "predictions": _format_prediction}
