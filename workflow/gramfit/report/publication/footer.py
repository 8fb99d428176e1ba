"""The footer rows and notes that describe how each column of a regression table was fitted."""

import re
from collections.abc import Collection, Iterator, Sequence

from gramfit.config.publication import Publication
from gramfit.design.columns import INTERCEPT
from gramfit.errors import ConfigError
from gramfit.report.presenters import get_presenter
from gramfit.report.presenters.generalized import FAMILY_LABELS
from gramfit.report.publication.cells import Cell, Row, TableLabeler
from gramfit.report.publication.columns import FitColumn, group_columns_by_text, join_with_and
from gramfit.report.publication.note_text import rewrite_note
from gramfit.report.publication.terms import TermRow
from gramfit.tables.spec_metadata import EffectColumns, SpecMetadata

_STATISTIC_NOTES = {
    "std_error": "Standard errors are in parentheses",
    "t": "t statistics are in parentheses",
    "p": "p-values are in parentheses",
    "interval": "Confidence intervals are in brackets",
}
_BINOMIAL_NAMES = {"logit": "Logit", "probit": "Probit", "cloglog": "Cloglog"}
_ESTIMATORS = {
    "least squares": "OLS",
    "two-stage least squares": "2SLS",
    "nonlinear least squares": "NLS",
    "REML": "Mixed (REML)",
    "ML": "Mixed (ML)",
}


def find_hidden_terms(
    columns: Sequence[FitColumn], displayed_rows: Sequence[TermRow]
) -> list[set[str]]:
    """Return, for each column, the names of the coefficients that have no row."""
    return [
        column.terms.keys()
        - {
            row.estimates[column_index]["term"]
            for row in displayed_rows
            if column_index in row.estimates and "hypothesis" not in row.estimates[column_index]
        }
        for column_index, column in enumerate(columns)
    ]


def list_displayed_effects(
    columns: Sequence[FitColumn], hidden: Sequence[set[str]]
) -> list[EffectColumns]:
    """Return the absorbed effects, and the categorical factors with no displayed coefficient."""
    effects: dict[frozenset[str], EffectColumns] = {}
    for column, hidden_names in zip(columns, hidden):
        dummies = column.metadata.dummies.items()
        hidden_effects = (
            effect for effect, names in dummies if names and hidden_names.issuperset(names)
        )
        for effect in (*column.metadata.absorbed, *hidden_effects):
            effects.setdefault(frozenset(effect), effect)
    return list(effects.values())


def build_effect_row(
    effect: EffectColumns, columns: Sequence[FitColumn], labeler: TableLabeler
) -> Row:
    label = labeler.label_variable("^".join(effect)).append_text(" fixed effects")
    renamed = labeler.label_builtin(label.text)
    effects_by_column = (
        map(set, (*column.metadata.absorbed, *column.metadata.dummies)) for column in columns
    )
    cells = (
        labeler.label_builtin("Yes" if set(effect) in column_effects else "No")
        for column_effects in effects_by_column
    )
    return [renamed if renamed.segments else label, *cells]


def build_metadata_rows(
    columns: Sequence[FitColumn], labeler: TableLabeler
) -> tuple[list[Row], list[str]]:
    """Return rows for the estimator and the settings that differ, and notes for shared ones."""
    rows, notes = [], []
    for name, label, cells in _iter_settings(columns, labeler):
        if name == "Estimator" or len({cell.text for cell in cells}) > 1:
            rows.append([label, *cells])
        else:
            notes.append(f"{label.text}: {cells[0].text}.")
    return rows, notes


def build_setting_notes(columns: Sequence[FitColumn], labeler: TableLabeler) -> Iterator[str]:
    """Yield the settings and the absorbed effects of `columns` as notes, for a table of panels."""
    for _, label, cells in _iter_settings(columns, labeler):
        yield f"{label.text}: {describe_by_column([cell.text for cell in cells])}."
    effects = [
        ", ".join(
            labeler.label_variable("^".join(names)).text for names in column.metadata.absorbed
        )
        for column in columns
    ]
    if any(effects):
        yield f"Fixed effects: {describe_by_column(effects)}."


def _iter_settings(
    columns: Sequence[FitColumn], labeler: TableLabeler
) -> Iterator[tuple[str, Cell, Row]]:
    """Yield the name, label and cells of each setting, unless every column has its default."""
    properties = {
        "Estimator": ([_describe_estimator(column) for column in columns], None),
        "Dataset": ([column.fit["dataset"] for column in columns], columns[0].fit["dataset"]),
        "Sample": ([_describe_sample(column, labeler) for column in columns], "All"),
        "Weights": ([_describe_weights(column, labeler) for column in columns], "None"),
        "Offset": ([labeler.label_variable(c.fit["offset"]).text for c in columns], ""),
    }
    for name, (texts, default) in properties.items():
        label = labeler.label_builtin(name)
        if set(texts) != {default}:
            yield name, label, list(map(labeler.label_builtin, texts))


def _describe_estimator(column: FitColumn) -> str:
    """Return the family of `column` with any penalty, or else its least-squares estimator."""
    spec, fit = column.metadata.spec, column.fit
    if likelihood := fit.get("likelihood"):
        return f"Mixed ({likelihood})"
    if fit["family"] not in FAMILY_LABELS:
        return _describe_solver(column)
    name = _BINOMIAL_NAMES.get(fit["link"], FAMILY_LABELS[fit["family"]])
    return f"{name}; {_describe_solver(column)}" if spec.ridge or fit["lasso"] is not None else name


def build_ratio_notes(table: Publication, columns: Sequence[FitColumn]) -> Iterator[str]:
    """Yield notes on the events of binomial `columns`, and on which columns show ratios."""
    events = (column.fit["event"] or "" for column in columns)
    for event, column_numbers in group_columns_by_text(events):
        yield f"In {column_numbers}, the event is {event}."
    if not table.exponentiate:
        return
    labels = [get_presenter(column.fit).get_ratio_label(column.fit) for column in columns]
    if not any(labels):
        raise ConfigError("`exponentiate`: none of its models has a logit or log link")
    remark = ", with standard errors by the delta method" * (table.statistic == "std_error")
    for label, column_numbers in group_columns_by_text(labels):
        yield f"In {column_numbers}, the estimates are {label.lower()}s{remark}."


def _describe_solver(column: FitColumn) -> str:
    name, ridge, lasso = column.metadata.estimator, column.metadata.spec.ridge, column.fit["lasso"]
    if lasso is not None:
        return f"Lasso, λ = {lasso:.4g}" + f", ridge {ridge:g}" * bool(ridge)
    return _ESTIMATORS.get(name, name.capitalize()) + f", λ = {ridge:g}" * bool(ridge)


def _describe_sample(column: FitColumn, labeler: TableLabeler) -> str:
    spec, group = column.metadata.spec, column.fit["group"]
    by = ", ".join(labeler.label_variable(name).text for name in spec.by)
    parts = [spec.where, f"{by}: {group}" if spec.by else None]
    if (holdout := spec.holdout) and not holdout.dataset:
        parts.append(f"less {holdout.where or f'{100 * (holdout.fraction or 0):g}%'} held out")
    return "; ".join(filter(None, parts)) or "All"


def _describe_weights(column: FitColumn, labeler: TableLabeler) -> str:
    if not (weights := column.metadata.spec.weights):
        return "None"
    name = labeler.label_variable(weights.expression).text
    return {"precision": name, "sigma": f"1/({name})²"}.get(
        weights.kind, f"{name} ({weights.kind})"
    )


def build_instrument_notes(columns: Sequence[FitColumn], labeler: TableLabeler) -> Iterator[str]:
    def format_names(names: list[str]) -> str:
        return join_with_and([labeler.label_variable(name).text for name in names])

    def format_clause(metadata: SpecMetadata) -> str:
        verb = "are" if metadata.instrumented[1:] else "is"
        instrumented = format_names(metadata.instrumented)
        return f"{instrumented} {verb} instrumented by {format_names(metadata.instruments)}"

    clauses = (
        format_clause(column.metadata) if column.metadata.instruments else "" for column in columns
    )
    return (
        f"In {column_numbers}, {text}." for text, column_numbers in group_columns_by_text(clauses)
    )


def build_standard_error_notes(
    table: Publication, columns: Sequence[FitColumn], labeler: TableLabeler
) -> list[str]:
    kinds = [describe_standard_errors(column, labeler) for column in columns]
    if not any(kinds):
        return []
    statistic_note = _STATISTIC_NOTES[table.statistic]
    if table.statistic == "interval":
        levels = [f"{100 * column.metadata.spec.confidence:g}%" for column in columns]
        statistic_note += f" ({describe_by_column(levels)})"
    conjunction = ", and" if table.statistic == "std_error" else ". Standard errors"
    return [f"{statistic_note}{conjunction} are {describe_by_column(kinds)}."]


def describe_standard_errors(column: FitColumn, labeler: TableLabeler) -> str:
    if all(term["std_error"] is None for term in column.terms.values()):
        return ""
    if column.fit.get("likelihood"):
        return "model-based, with Satterthwaite's degrees of freedom"
    kind = column.fit["vcov"]
    if kind.startswith("HC"):
        return f"robust ({kind})"
    if names := sorted(column.metadata.covariance_columns, key=len, reverse=True):
        name_pattern = rf"(?:(?<=by )|(?<=and )|(?<=\^))(?:{'|'.join(map(re.escape, names))})(?!\w)"
        kind = re.sub(name_pattern, lambda match: labeler.label_variable(match[0]).text, kind)
    return str(kind).replace("known errors", "from the known errors")


def describe_by_column(texts: Sequence[str]) -> str:
    if len(set(texts)) == 1:
        return texts[0]
    return "; ".join(
        f"{text} in {column_numbers}" for text, column_numbers in group_columns_by_text(texts)
    )


def build_fit_notes(columns: Sequence[FitColumn], statistics: Collection[str]) -> Iterator[str]:
    """Yield notes with the caveats on `columns`, and on the metrics and hypotheses `statistics`."""

    def list_caveats(column: FitColumn) -> list[str]:
        fit, tests = column.fit, column.hypotheses
        is_uncentered = fit["r_squared_kind"] == "uncentered"
        lacks_mean = "y_mean" in statistics and fit["offset"] and fit.get("y_mean") is None
        return [
            "R² is uncentred"
            if is_uncentered and any("r_squared" in key for key in statistics)
            else "",
            "the mean of the response is not kept with an offset" if lacks_mean else "",
            rewrite_note(fit["note"]),
            *(
                f"{key}: {rewrite_note(tests[key]['note'])}"
                for key in statistics
                if tests.get(key, {}).get("note")
            ),
        ]

    texts = ("; ".join(filter(None, list_caveats(column))) for column in columns)
    return (
        f"In {column_numbers}, {text}." for text, column_numbers in group_columns_by_text(texts)
    )


def build_hidden_term_notes(
    columns: Sequence[FitColumn], hidden: Sequence[set[str]], effects: Sequence[EffectColumns]
) -> list[str]:
    """Return notes on terms that have neither their own row nor a fixed-effects row."""

    def has_unlisted_terms(column: FitColumn, hidden_names: set[str]) -> bool:
        dummies = column.metadata.dummies.items()
        covered = (names for effect, names in dummies if set(effect) in map(set, effects))
        return bool(hidden_names.difference([INTERCEPT], *covered))

    flags = ("more" if has_unlisted_terms(*pair) else "" for pair in zip(columns, hidden))
    return [
        f"Further terms of {column_numbers} are not shown."
        for _, column_numbers in group_columns_by_text(flags)
    ]
