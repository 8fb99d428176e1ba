"""The top hits of a screen, for its page, the terminal and the Python summary."""

from dataclasses import dataclass

import polars as pl

from gramfit.report.formatting import LabelFunction, format_number
from gramfit.text import format_count

_MAX_HITS, MIN_SCREEN_FITS = 20, 5
_ADJUSTMENT_DESCRIPTIONS = {
    "holm": "a Holm p-value", "bonferroni": "a Bonferroni p-value",
    "none": "an unadjusted p-value", None: "an adjusted p-value",
}  # fmt: skip


@dataclass(frozen=True)
class TopHits:
    """The fits of a screen with the smallest p-values, and the screen's counts."""

    top_rows: pl.DataFrame  # the first rows of the screen that have a p-value
    key_columns: list[str]  # the columns that identify a fit
    fit_count: int
    test_count: int  # the number of fits that have a p-value
    hit_count: int  # the number of fits whose adjusted p-value is below `level`
    significance_level: float
    adjust: str | None  # the p-value adjustment; None for a saved model

    @classmethod
    def from_screen(
        cls, screen: pl.DataFrame | None, adjust: str | None, confidence: float | None = None
    ) -> TopHits | None:
        """Return the top hits of `screen`, or None unless it tests a `focus` in several fits."""
        if screen is None or screen.height < 2:
            return None
        tests, level = screen.filter(pl.col("p_value").is_finite()), 1 - (confidence or 0.95)
        counts = screen.height, tests.height, int((tests["p_adjusted"] < level).sum())
        top = tests.head(_MAX_HITS).fill_nan(None)
        return cls(top, find_key_columns(screen), *counts, level, adjust)

    @property
    def is_screen(self) -> bool:
        """Whether the fits span many responses or terms, and so are not shown individually."""
        return self.fit_count >= MIN_SCREEN_FITS and bool(
            {"response", "term"} & set(self.key_columns)
        )

    def format_headline(self, get_label: LabelFunction = str) -> str:
        subject = "".join(
            f" {preposition} {get_label(self.top_rows[key][0])}"
            for key, preposition in (("term", "of"), ("response", "on"))
            if key not in self.key_columns and self.test_count
        )
        p_description = _ADJUSTMENT_DESCRIPTIONS.get(self.adjust, "a Benjamini–Hochberg p-value")
        untested_count = self.fit_count - self.test_count
        contrast = get_common_contrast(self.top_rows)
        return (
            f"{self.hit_count:,} of {format_count(self.test_count, 'test')}{subject} "
            f"{'has' if self.hit_count == 1 else 'have'} {p_description} below "
            f"{format_number(self.significance_level)}."
            + (
                f" {format_count(untested_count, 'more fit')} could not be tested."
                if untested_count
                else ""
            )
            + (f" Estimates are of {contrast}." if contrast else "")
        )

    def list_labels(self, get_label: LabelFunction = str) -> list[str]:
        fits = self.top_rows.select(self.key_columns).rows()
        return [" · ".join(map(get_label, filter(None, fit))) for fit in fits]

    def format_columns(self, get_label: LabelFunction = str) -> dict[str, list[str]]:
        """Return the formatted cells by column name. A joint test has an F and no estimate."""
        has_estimates = self.top_rows["estimate"].null_count() == 0
        effect_columns = ("estimate", "std_error") if has_estimates else ("f_statistic",)
        columns = {"fit": self.list_labels(get_label)}
        if has_estimates and len(set(contrasts := _list_contrasts(self.top_rows))) > 1:
            columns["contrast"] = contrasts
        columns |= {key: list(map(format_number, self.top_rows[key])) for key in effect_columns}
        for key in ("p_value", "p_adjusted"):
            columns[key] = [
                format_number(p, 2) if p > 1e-300 else "<1e−300" for p in self.top_rows[key]
            ]
        return columns | {"n": list(map(format_number, self.top_rows["n"]))}


def get_common_contrast(screen: pl.DataFrame) -> str:
    """Return the `contrast` that all rows of `screen` share, or an empty string."""
    contrasts = set(_list_contrasts(screen))
    return contrasts.pop() if len(contrasts) == 1 else ""


def _list_contrasts(screen: pl.DataFrame) -> list[str]:
    """Return each row's `contrast`. A model saved by version 0.3 has no such column."""
    if "contrast" not in screen.columns:
        return []
    return screen["contrast"].cast(pl.String).fill_null("").to_list()


def find_key_columns(screen: pl.DataFrame) -> list[str]:
    """Return the columns that identify the fits of `screen`. Failed fits (no term) are ignored."""
    screen = screen.filter(pl.col("term") != "")
    varying_columns = [key for key in ("response", "term", "group") if screen[key].n_unique() > 1]
    return (
        varying_columns
        if varying_columns and screen.select(varying_columns).is_unique().all()
        else [*varying_columns, "spec_label"]
    )
