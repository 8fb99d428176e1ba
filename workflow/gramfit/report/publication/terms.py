"""The body of a regression table: which terms it shows, and their estimates."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gramfit.config.publication import Publication
from gramfit.errors import ConfigError, suggest_name
from gramfit.report.publication.cells import (
    Cell,
    Row,
    TableLabeler,
    add_stars,
    format_decimal_cells,
    format_p_value_cell,
)
from gramfit.report.publication.columns import FitColumn, Record
from gramfit.report.term_names import canonicalize_name, split_level, unwrap_category
from gramfit.text import split_outside_brackets

NOT_ESTIMATED = "–"  # for a term without an estimate; the fit's note gives the cause


@dataclass(frozen=True)
class TermRow:
    """One term's estimates across the columns of a table."""

    name: str  # as written in the first column that has the term
    reference: str  # the term's reference levels
    estimates: dict[int, Record]  # by column index
    is_hypothesis: bool = False


def build_term_rows(columns: Sequence[FitColumn]) -> list[TermRow]:
    """Return a row per term. Equivalent names share a row unless their reference levels differ."""
    rows: dict[Hashable, TermRow] = {}
    for column_index, column in enumerate(columns):
        for name, estimate in column.terms.items():
            references = _get_reference_levels(name, column)
            is_column = name in column.metadata.columns  # a ratio such as C:N is no product
            key: Hashable = name if is_column else (canonicalize_name(name, False), references)
            if key in rows and column_index in rows[key].estimates:
                key = key, name
            reference = ", ".join(level for _, level in references)
            rows.setdefault(key, TermRow(name, reference, {})).estimates[column_index] = estimate
    return list(rows.values())


def _get_reference_levels(term: str, column: FitColumn) -> tuple[tuple[str, str], ...]:
    references = []
    for part in split_outside_brackets(term, ":"):
        factor, level = split_level(part)
        reference = column.metadata.references.get(factor)
        has_every_level = any(f"{factor}[{reference}]" in name for name in column.terms)
        if level is not None and reference and ("[T." in part or not has_every_level):
            references.append((unwrap_category(factor), reference))
    return tuple(sorted(references))


def build_hypothesis_rows(columns: Sequence[FitColumn], table: Publication) -> dict[str, TermRow]:
    """Return a row for each hypothesis that `table.keep` names, without any joint tests."""
    rows: dict[str, TermRow] = {}
    for column_index, column in enumerate(columns):
        has_ratios = any(term.get("exp_estimate") is not None for term in column.terms.values())
        for name in column.hypotheses.keys() & table.keep:
            row = rows.setdefault(name, TermRow(name, "", {}, is_hypothesis=True))
            test = column.hypotheses[name]
            if test["estimate"] is not None or test["p_value"] is None:
                row.estimates[column_index] = (
                    test | {"term": name} | (_exponentiate_test(test) if has_ratios else {})
                )
    return rows


def _exponentiate_test(test: Record) -> Record:
    with np.errstate(over="ignore"):
        return {
            f"exp_{key}": None if test[key] is None else float(np.exp(test[key]))
            for key in ("estimate", "conf_low", "conf_high")
        }


def select_terms(
    rows: list[TermRow], table: Publication, hypotheses: Mapping[str, TermRow] = frozendict()
) -> list[TermRow]:
    """Return the `rows` and `hypotheses` selected by `table.keep` and `table.drop`.

    A hypothesis fills only the columns in which its name matches no term.
    """
    candidates, kept_indices = list(rows), []
    for selector in dict.fromkeys(table.keep):
        hypothesis = hypotheses.get(selector)
        indices = _find_matching_rows("keep", selector, rows, is_required=not hypothesis)
        kept_indices += indices
        if not hypothesis:
            continue
        filled_columns = {column for index in indices for column in rows[index].estimates}
        estimates = {
            column: test
            for column, test in hypothesis.estimates.items()
            if column not in filled_columns
        }
        if estimates:
            kept_indices.append(len(candidates))
            candidates.append(replace(hypothesis, estimates=estimates))
        elif not indices:
            raise ConfigError(
                f"`keep`: hypothesis {selector!r} is a joint test, which has no estimate. "
                "Name it in `stats`."
            )
    dropped_indices = {
        index for selector in table.drop for index in _find_matching_rows("drop", selector, rows)
    }
    return [
        candidates[index]
        for index in dict.fromkeys(kept_indices or range(len(rows)))
        if index not in dropped_indices
    ]


def _merge_hypothesis_rows(rows: list[TermRow], labeler: TableLabeler) -> list[TermRow]:
    """Merge each hypothesis with a row of the same label, unless they have a column in common."""
    merged: list[TermRow] = []
    for row in rows:
        for index, earlier in enumerate(merged):
            if (
                (row.is_hypothesis or earlier.is_hypothesis)
                and earlier.estimates.keys().isdisjoint(row.estimates)
                and labeler.label_variable(earlier.name).text
                == labeler.label_variable(row.name).text
            ):
                estimates = earlier.estimates | row.estimates
                merged[index] = replace(earlier, estimates=estimates, is_hypothesis=True)
                break
        else:
            merged.append(row)
    return merged


def _find_matching_rows(
    config_key: str, selector: str, rows: list[TermRow], is_required: bool = True
) -> list[int]:
    """Return the indices of `rows` matching `selector`: as a coefficient, a term, or a glob."""
    canonical_name = canonicalize_name(selector)
    factors = canonicalize_name(_simplify_term_name(selector, keep_levels=True))
    # Brackets are part of terms' names, so only * and ? are special.
    pattern = re.escape(selector.replace(" ", "")).replace(r"\*", ".*").replace(r"\?", ".")

    def matches_pattern(name: str, flags: int = 0) -> bool:
        names = name, _simplify_term_name(name), _simplify_term_name(name, keep_levels=True)
        return any(re.fullmatch(pattern, candidate.replace(" ", ""), flags) for candidate in names)

    for matches in (
        lambda name: name == selector,
        lambda name: canonicalize_name(name) == canonical_name,
        lambda name: canonicalize_name(_simplify_term_name(name)) == factors,
        matches_pattern,
        lambda name: matches_pattern(name, re.IGNORECASE),
    ):
        names_by_row = ({candidate["term"] for candidate in row.estimates.values()} for row in rows)
        if indices := [
            index for index, names in enumerate(names_by_row) if any(map(matches, names))
        ]:
            return indices
    if not is_required:
        return []
    hint = suggest_name(selector, [row.name for row in rows])
    raise ConfigError(f"`{config_key}`: none of its models has a term {selector!r}. {hint}")


def _simplify_term_name(name: str, keep_levels: bool = False) -> str:
    """Return `C(g)[T.b]:x` as `g:x`, or with `keep_levels` as `g[T.b]:x`."""
    parts = []
    for part in split_outside_brackets(name, ":"):
        factor = split_level(part)[0]
        parts.append(unwrap_category(factor) + part[len(factor) :] * keep_levels)
    return ":".join(parts)


def build_term_cells(
    rows: list[TermRow], column_count: int, table: Publication, labeler: TableLabeler
) -> list[Row]:
    rows = _merge_hypothesis_rows(rows, labeler)
    labels = [labeler.label_variable(row.name) for row in rows]
    label_counts, body = Counter(label.text for label in labels), []
    for row, label in zip(rows, labels):
        if label_counts[label.text] > 1 and row.reference:
            label = label.append_text(f" (against {row.reference})")
        estimates, uncertainties = zip(
            *(
                format_estimate_cells(row.estimates.get(column_index), table)
                for column_index in range(column_count)
            )
        )
        body.append([label, *estimates])
        if any(cell.text for cell in uncertainties):
            body.append([Cell(), *uncertainties])
    return body


def format_estimate_cells(term: Record | None, table: Publication) -> tuple[Cell, Cell]:
    """Return the estimate's cell, and the cell of `table.statistic` that goes below it."""
    if term is None or term["estimate"] is None:
        return Cell(NOT_ESTIMATED if term else ""), Cell()
    values = [term[key] for key in ("estimate", "std_error", "conf_low", "conf_high")]
    if table.exponentiate and (ratio := term.get("exp_estimate")) is not None:
        ratio_error = term["std_error"] and ratio * term["std_error"]  # by the delta method
        values = [ratio, ratio_error, term["exp_conf_low"], term["exp_conf_high"]]
    scale = values[1] or values[0]
    estimate, standard_error, low, high = format_decimal_cells(values, table.digits, scale)
    t_statistic = term["estimate"] / term["std_error"] if term["std_error"] else None
    statistic_cells = {
        "std_error": standard_error.parenthesize(),
        "t": format_decimal_cells([t_statistic], 2, None)[0].parenthesize(),
        "p": format_p_value_cell(term["p_value"]).parenthesize(),
        "interval": Cell(f"[{low.text}, {high.text}]" if low.text else ""),
    }
    return add_stars(estimate, term["p_value"], table), statistic_cells[table.statistic]
