"""What the front page and the terminal show of a model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from gramfit.report.display_names import DisplayNames
from gramfit.report.hits import TopHits
from gramfit.report.wording import Fit, Naming, fit_label
from gramfit.tables.summary import FEW_FITS, FIT, SOME_FITS, ModelSummary
from gramfit.text import count


@dataclass(frozen=True)
class Image:
    file: str  # in the model's `plots`
    caption: str
    width: int
    height: int


@dataclass(frozen=True)
class Preview:
    summary: ModelSummary
    names: DisplayNames
    has_named_specs: bool  # rather than a grid's
    figure: Image | None  # the main one
    figure_files: list[str]  # every file that was written to the model's `plots`
    has_3d_view: bool
    hits: TopHits | None
    is_screen: bool
    tests: pl.DataFrame | None  # the hypotheses of the fits in `summary`

    @property
    def name(self) -> str:
        return self.summary.name

    @property
    def size(self) -> str:
        """Empty for a single fit."""
        model = self.summary
        specs = count(model.specs, "spec") if model.specs > 1 else ""
        groups = f"{count(model.fits, 'fit')} by {', '.join(model.by)}" if model.by else ""
        responses = count(model.fits, "response") if model.fits > 1 else ""
        return ", ".join(filter(None, [specs, groups])) or responses

    @cached_property
    def fits(self) -> list[Fit]:
        """Every named spec; or else the best of a grid, all of a few fits, or the first.

        A screen has its hits instead.
        """
        model = self.summary
        if self.is_screen:
            return []
        if self.has_named_specs:
            is_shown = pl.col("spec").is_first_distinct() | (model.fits <= SOME_FITS)
            is_early = pl.int_range(pl.len()) < SOME_FITS
            return model.metrics.filter(is_shown).filter(is_early | pl.col("best")).to_dicts()
        if model.has_best and not model.by:
            return model.metrics.filter("best").head(FEW_FITS).to_dicts()
        if self.is_unchosen_path:
            return []
        return model.metrics.head(FEW_FITS if model.fits <= FEW_FITS else 1).to_dicts()

    @property
    def is_unchosen_path(self) -> bool:
        """Its first spec, in which every slope is zero, would be a poor one to show."""
        is_path = any(setup.spec.lasso_share for setup in self.summary.setups.values())
        return is_path and not self.summary.has_best

    def tests_of(self, fit: Fit) -> list[dict[str, Any]]:
        if self.tests is None or self.tests.is_empty():
            return []
        return self.tests.filter(**{key: fit[key] for key in FIT}).fill_nan(None).to_dicts()

    def label(self, fit: Fit, name: Naming = str) -> str:
        return fit_label(fit, self.summary.metrics["response"].n_unique() > 1, name)

    @property
    def rivals(self) -> list[Fit]:
        """The fits to compare with other models'. Instruments do not aim at a close fit."""
        stands_for_model = self.has_named_specs or self.summary.headline().height
        fitted = (fit for fit in self.fits if stands_for_model and fit["n"] and not fit["group"])
        setups = self.summary.setups
        return [fit for fit in fitted if not setups[fit["spec"], fit["response"]].instrumented]
