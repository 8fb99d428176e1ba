"""A model's secondary tables, formatted as text for a page or a printout."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import polars as pl

from gramfit.config.spec import OutputKeys
from gramfit.design.regression import Regression
from gramfit.fitting.analysis_of_deviance import uses_likelihood_ratios
from gramfit.inference.anova import choose_anova_type
from gramfit.inference.calibration import LIMIT_MULTIPLIERS
from gramfit.inference.instruments import WEAK_INSTRUMENT_F
from gramfit.report.formatting import (
    LabelFunction,
    format_fit_label,
    format_number,
    format_p_value,
    get_overidentification_name,
)
from gramfit.report.hits import TopHits
from gramfit.tables.csv_writer import KEY_COLUMNS
from gramfit.tables.summary import FIT_KEY_COLUMNS

TOP_HITS_TITLE = "Top hits"
_MAX_ROWS, _MAX_FIRST_STAGE_TERMS = 60, 20
_HEADINGS = {
    "std_error": "Std. error", "df": "df", "sum_sq": "Sum of squares", "f_statistic": "F",
    "p_value": "p", "conf_low": "Low", "conf_high": "High", "pred_low": "Low, one row",
    "pred_high": "High, one row", "within": "Within", "p_adjusted": "Adjusted p", "n": "n",
    "df_denominator": "Denominator df", "chi_squared": "χ²", "partial_eta_squared": "Partial η²",
    "response_estimate": "Back-transformed", "response_conf_low": "Back-transformed low",
    "response_conf_high": "Back-transformed high", "n_readings": "Readings",
    "detection_limit": "Detection limit", "quantification_limit": "Quantification limit",
}  # fmt: skip
_GROUP_HEADING_COLUMNS, _DETAIL_COLUMNS = (
    ("fit", "instrumented", "effect", "within"),
    ("tests", "note"),
)
_TERM_PATTERN = re.compile(r"`[^`]*`|(?<![\w.])[^\W\d][\w.]*")
_IMPLIED_HYPOTHESES = {"att": "The average effect on the treated, from treatment on = 0"}
ADJUSTMENT_DESCRIPTIONS = {
    "tukey": "Tukey's p-values and intervals",
    "dunnett": "Dunnett's p-values and intervals, against the reference level",
    "holm": "Holm's p-values, and Bonferroni's intervals",
    "bonferroni": "Bonferroni's p-values and intervals",
    "BH": "Benjamini and Hochberg's p-values, and Bonferroni's intervals",
    "none": "Not adjusted for the number of comparisons",
}
_ANOVA_LABELS = {
    1: "Type 1: each term after those above it",
    2: "Type 2: each term after all that do not contain it",
    3: "Type 3: each term after all the others, with sum-to-zero contrasts",
}


@dataclass(frozen=True)
class DisplayRow:
    """A table row on a page, with one narrow text column so that the numbers stay visible."""

    heading: str  # shared with adjacent rows
    name: str
    numeric_cells: list[str]
    details: list[str]  # lines of text below the row


@dataclass(frozen=True)
class DisplayTable:
    """A titled table of formatted cells, with remarks."""

    title: str
    columns: dict[str, list[str]]
    numeric_columns: list[str]  # the names of the numeric columns
    remarks: list[str]
    headings: Mapping[str, str] = field(default_factory=dict)  # by column, if not the default

    @classmethod
    def from_table(
        cls,
        title: str,
        table: pl.DataFrame,
        *remarks: str,
        get_label: LabelFunction = str,
        max_rows: int = _MAX_ROWS,
    ) -> DisplayTable:
        """Format the first `max_rows` rows of `table`, omitting columns that are entirely empty."""
        rows = table.head(max_rows).fill_nan(None).to_dicts()
        has_several_responses = table["response"].n_unique() > 1
        columns = {"fit": [format_fit_label(row, has_several_responses, get_label) for row in rows]}
        columns |= {
            column: [_format_cell(column, row[column], get_label) for row in rows]
            for column in table.columns
            if column not in KEY_COLUMNS
        }
        columns = {column: cells for column, cells in columns.items() if any(cells)}
        numeric = [
            column
            for column in columns
            if column == "letters" or table.schema.get(column, pl.String) != pl.String
        ]
        is_truncated = table.height > max_rows
        truncation_remarks = (
            [f"The first {max_rows:,} of {table.height:,} rows."] if is_truncated else []
        )
        return cls(title, columns, numeric, [*filter(None, remarks), *truncation_remarks])

    def list_text_rows(self) -> list[list[str]]:
        """Return the rows of cells, preceded by the header row."""
        return [list(map(self._get_heading, self.columns)), *map(list, zip(*self.columns.values()))]

    def get_page_header(self) -> list[str]:
        row_heading = " · ".join(map(self._get_heading, self._label_columns))
        return [row_heading, *map(self._get_heading, self._ordered_numeric_columns)]

    def _get_heading(self, column: str) -> str:
        default = _HEADINGS.get(column, column[:1].upper() + column[1:])
        return self.headings.get(column, default)

    def iter_page_rows(self) -> Iterator[DisplayRow]:
        for cells in zip(*self.columns.values()):
            row = dict(zip(self.columns, cells))
            shared = (
                row.get(column)
                for column in _GROUP_HEADING_COLUMNS
                if column not in self._label_columns
            )
            yield DisplayRow(
                " · ".join(filter(None, shared)),
                " · ".join(filter(None, (row[column] for column in self._label_columns))),
                [row[column] for column in self._ordered_numeric_columns],
                [row[column] for column in _DETAIL_COLUMNS if row.get(column)],
            )

    @cached_property
    def _label_columns(self) -> list[str]:
        texts = [
            column
            for column in self.columns
            if column not in (*self.numeric_columns, *_DETAIL_COLUMNS)
        ]
        return [column for column in texts if column not in _GROUP_HEADING_COLUMNS] or texts

    @cached_property
    def _ordered_numeric_columns(self) -> list[str]:
        """The numeric columns, most important first, since a phone shows about three at once."""
        secondary_columns = (
            ["df", "f_statistic"]
            if "estimate" in self.numeric_columns
            else ["df_denominator", "sum_sq"]
        )
        if "response_estimate" in self.numeric_columns:
            secondary_columns += ["estimate", "std_error", "conf_low", "conf_high"]
        if "p_adjusted" in self.numeric_columns:
            secondary_columns += ["std_error", "n"]
        return sorted(self.numeric_columns, key=secondary_columns.__contains__)


def _format_cell(column: str, value: Any, get_label: LabelFunction) -> str:
    if not isinstance(value, str):
        return (
            format_p_value(value)
            if column == "p_value"
            else format_number(value, 5) or "∞" * (value == math.inf)
        )
    if column == "effect":
        return " | ".join(map(get_label, value.split(" | ")))
    return get_label(value) if column in ("term", "variable", "instrumented") else value


def add_equations(
    hypotheses: pl.DataFrame, output_keys: Mapping[int, OutputKeys], get_label: LabelFunction = str
) -> pl.DataFrame:
    """Return `hypotheses` with a `tests` column of equations. `output_keys` is by spec number."""

    def format_equation(equation: str) -> str:
        labeled = _TERM_PATTERN.sub(lambda term: get_label(term[0].strip("`")), equation)
        return labeled if "=" in _TERM_PATTERN.sub("", equation) else f"{labeled} = 0"

    if hypotheses.is_empty():
        return hypotheses
    tests = [
        ", ".join(map(format_equation, output_keys[spec].hypotheses.get(hypothesis, ())))
        or _IMPLIED_HYPOTHESES[hypothesis]
        for spec, hypothesis in hypotheses.select("spec", "hypothesis").rows()
    ]
    return hypotheses.with_columns(tests=pl.Series(tests))


def build_first_stage_table(stages: pl.DataFrame, get_label: LabelFunction) -> DisplayTable:
    reverse_index = pl.int_range(pl.len(), 0, -1).over(FIT_KEY_COLUMNS)
    displayed_rows = stages.filter(reverse_index <= _MAX_FIRST_STAGE_TERMS).select(
        *("spec_label", "group", pl.lit("").alias("response")),
        pl.col("response").alias("instrumented"),
        *("term", "estimate", "std_error", "p_value", "conf_low", "conf_high"),
    )
    remarks = ["Each instrumented term on the other terms and the instruments, which come last."]
    if displayed_rows.height < stages.height:
        remarks.append(f"Only the last {_MAX_FIRST_STAGE_TERMS} terms are shown.")
    return DisplayTable.from_table("First stage", displayed_rows, *remarks, get_label=get_label)


def build_instrument_test_table(metrics: pl.DataFrame, get_label: LabelFunction) -> DisplayTable:
    tests = [
        {key: fit[key] for key in KEY_COLUMNS} | {"test": test, column: fit[metric]}
        for fit in metrics.to_dicts()
        for metric, test, column in (
            ("first_stage_f", "First stage", "f_statistic"),
            ("wu_hausman_p_value", "Wu–Hausman", "p_value"),
            ("sargan_p_value", get_overidentification_name(fit), "p_value"),
        )
        if fit[metric] is not None
    ]
    remark = (
        f"Each test uses the fit's own kind of standard errors. An F under {WEAK_INSTRUMENT_F} "
        "means weak instruments; with several instrumented columns it is the smallest "
        "conditional F of Sanderson and Windmeijer. "
        "A small p says, for Wu–Hausman, that OLS is biased; and for "
        "the test of overidentification, which needs a spare instrument, that they disagree."
    )
    table = pl.DataFrame(tests, infer_schema_length=None)
    return DisplayTable.from_table("Tests of the instruments", table, remark, get_label=get_label)


def build_unknowns_table(
    predictions: pl.DataFrame,
    variable: str,
    confidence: float,
    *remarks: str,
    get_label: LabelFunction,
) -> DisplayTable:
    """List a calibration's estimates of `variable`, with the limits from the prediction band.

    The confidence band's limits omit the error of the unknown's own reading, so are not shown.
    """
    readings = (
        "the mean of its readings" if "n_readings" in predictions else "the unknown's one reading"
    )
    omitted_columns = ["conf_low", "conf_high", "mean"]
    limits_table = predictions.select(*LIMIT_MULTIPLIERS).fill_nan(None).drop_nulls()
    if limits_table.height:
        limits_remark = (
            "The detection and quantification limits are where the curve is 3.3 and 10 residual "
            "standard deviations from its value at zero"
        )
        if limits_table.n_unique() == 1:
            omitted_columns += LIMIT_MULTIPLIERS
            values = (format_number(value, 3) for value in limits_table.row(0))
            limits_remark += f": {' and '.join(values)}"
        remarks = (f"{limits_remark}.", *remarks)
    listing = DisplayTable.from_table(
        "Unknowns",
        predictions.drop(omitted_columns, strict=False),
        f"Each interval allows for the error of the curve and of {readings}: "
        "pred_low and pred_high.",
        *remarks,
        get_label=get_label,
        max_rows=predictions.height,
    )
    level = f"{100 * confidence:g}%"
    limits = {"pred_low": f"{level} low", "pred_high": f"{level} high"}
    return replace(listing, headings={"prediction": get_label(variable)} | limits)


def build_top_hits_table(hits: TopHits, get_label: LabelFunction = str) -> DisplayTable:
    columns = hits.format_columns(get_label)
    return DisplayTable(
        TOP_HITS_TITLE, columns, list(columns)[1:], [hits.format_headline(get_label)]
    )


def describe_anova(regressions: Iterable[Regression], output_keys: Mapping[int, OutputKeys]) -> str:
    """Return the types and tests of the ANOVA. `asked` is by the spec's number."""
    descriptions = (
        f"{_ANOVA_LABELS[choose_anova_type(regression, output_keys[regression.spec.number])]}. "
        f"{_describe_term_tests(regression, output_keys[regression.spec.number])} "
        f"({_describe_covariance(regression)})"
        for regression in regressions
        if regression.estimator.is_projection
    )
    return ". ".join(dict.fromkeys(descriptions))


def _describe_covariance(regression: Regression) -> str:
    return "Satterthwaite's df" if regression.formula.random_terms else regression.covariance.label


def _describe_term_tests(regression: Regression, output_keys: OutputKeys) -> str:
    if uses_likelihood_ratios(regression, output_keys.anova):
        return "Likelihood-ratio tests"
    if regression.family:
        return "Wald tests"
    return "Wald F tests" if regression.covariance.needs_scores else "F tests"


def _describe_means(means: pl.DataFrame) -> str:
    sentences = ["Other categories are averaged evenly, and numbers held at their means"]
    if "letters" in means.columns and means["letters"].str.len_bytes().sum():
        sentences.append("Means that share a letter are not shown to differ by the contrasts")
    if "response_estimate" in means.columns:
        sentences.append("A back-transformed mean is geometric, in the response's own units")
    return ". ".join(sentences)


def build_display_tables(
    tables: dict[str, pl.DataFrame],
    output_keys: Sequence[OutputKeys],
    get_label: LabelFunction = str,
    anova_description: str = "",
) -> list[DisplayTable]:
    """Return a display table for each supported, non-empty entry of `tables`."""
    adjustments = {keys.adjust for keys in output_keys if keys.means}
    captions = {
        "anova": ("Analysis of variance", anova_description),
        "hypotheses": ("Hypotheses", "Wald tests. Any estimate is of the left side less the right"),
        "means": (
            "Marginal means",
            _describe_means(tables.get("means", pl.DataFrame())),
        ),
        "contrasts": (
            "Contrasts",
            "; ".join(ADJUSTMENT_DESCRIPTIONS[method] for method in sorted(adjustments)),
        ),
        "slopes": ("Slopes", "Averaged over the rows fitted, or over those of the level shown"),
    }
    stages = tables.get("first_stage", pl.DataFrame())
    hits = TopHits.from_screen(
        tables.get("screen"), next((keys.adjust for keys in output_keys if keys.focus), None)
    )
    leading_tables = [build_top_hits_table(hits, get_label)] if hits else []
    leading_tables += [build_first_stage_table(stages, get_label)] if stages.height else []
    return leading_tables + [
        DisplayTable.from_table(
            title, tables[table_name], remark and f"{remark}.", get_label=get_label
        )
        for table_name, (title, remark) in captions.items()
        if table_name in tables and tables[table_name].height
    ]
