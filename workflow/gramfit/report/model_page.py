"""Writes a model's HTML page and its figures."""

import html
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gramfit.config.spec import Spec
from gramfit.design.regression import Regression
from gramfit.report.algebra import DerivationStep
from gramfit.report.display_tables import (
    DisplayTable,
    add_equations,
    build_display_tables,
    build_first_stage_table,
    build_instrument_test_table,
    build_top_hits_table,
    build_unknowns_table,
    describe_anova,
)
from gramfit.report.findings import diagnose_fits, diagnose_single_fit
from gramfit.report.formatting import truncate_middle
from gramfit.report.hits import TopHits
from gramfit.report.html import write_html
from gramfit.report.model_views import ModelViews
from gramfit.report.presenters import get_presenter
from gramfit.report.preview import ModelPreview, SavedFigure
from gramfit.report.single_fit import SingleFit
from gramfit.tables.main_tables import build_main_tables
from gramfit.tables.predictions import MAX_DISPLAYED_PREDICTIONS
from gramfit.tables.registry import build_table, select_regression_tables
from gramfit.tables.summary import (
    FIT_KEY_COLUMNS,
    MAX_HEADLINE_FITS,
    TRUNCATED_FIT_COUNT,
    ModelSummary,
)
lazy from gramfit.report.figures.canvas import Surface, use_figure_style
lazy from gramfit.report.figures.selection import draw_figures


@dataclass
class ResponseSection:
    """The page content for one response."""

    response: str  # empty for one section that covers very many responses
    findings: list[str]
    derivation: list[DerivationStep] = field(default_factory=list)
    references: list[str] = field(default_factory=list)
    images: list[SavedFigure] = field(default_factory=list)
    scene: dict[str, Any] | None = None


@dataclass(frozen=True)
class ModelPage:
    """The HTML page of one model."""

    views: ModelViews
    summary: ModelSummary

    def write(
        self, output_directory: Path, figure_format: str | None, files: list[str], settings: str
    ) -> ModelPreview:
        """Write the page and figures to `output_directory`, and return the model's preview."""
        sections = self._build_sections()
        if figure_format:
            self._save_figures(sections, output_directory / "plots", figure_format)
        write_html(
            "screen.html" if self._is_screen else "model.html",
            output_directory / "index.html",
            summary=self._displayed_summary,
            get_label=self.views.names.get_label,
            is_single=self.views.model.plan.is_single and not self._is_screen,
            fits_heading=", ".join(map(self.views.names.get_label, self.summary.by))
            or ("Spec" if self.summary.spec_count > 1 else "Response"),
            sections=sections,
            designs=self.views.model.plan.designs,
            hits=self._hits and build_top_hits_table(self._hits, self.views.names.get_label),
            rows_fitted=self.views.metrics["n"],
            instruments=self._build_instrument_tables(),
            listings=self._build_display_tables(),
            files=files,
            settings=settings,
        )
        return ModelPreview(
            self.summary,
            self.views.names,
            has_named_specs=self._has_named_specs,
            figure=next((image for section in sections for image in section.images), None),
            figure_files=_list_figure_files(sections, figure_format),
            has_3d_view=any(section.scene for section in sections),
            hits=self._hits,
            is_screen=self._is_screen,
            tests=self._tables.get("hypotheses"),
        )

    @cached_property
    def _hits(self) -> TopHits | None:
        plan, outputs = self.views.model.plan, self.views.outputs
        output_keys = (
            outputs.get_output_keys(regression.spec)
            for regression in plan.regressions
            if outputs.has_focus
        )
        adjust = next((keys.adjust for keys in output_keys if keys.focus), None)
        return TopHits.from_screen(self.views.screen, adjust, plan.confidence)

    @property
    def _is_screen(self) -> bool:
        has_few_named_specs = (
            self._has_named_specs and self.summary.fit_count <= TRUNCATED_FIT_COUNT
        )
        return bool(self._hits and self._hits.is_screen and not has_few_named_specs)

    @property
    def _has_named_specs(self) -> bool:
        first = self.views.model.plan.regressions[0].spec
        return bool(first.label and not first.grid_values)

    @cached_property
    def _displayed_summary(self) -> ModelSummary:
        """The summary of the fits on the page: for a screen, its top hits."""
        if not (self._hits and self._is_screen):
            return self.summary
        top = self._hits.top_rows.select(FIT_KEY_COLUMNS)
        metrics, coefficients = (
            top.join(table, FIT_KEY_COLUMNS, maintain_order="left_right").fill_nan(None)
            for table in (self.views.metrics, self.views.coefficients)
        )
        return replace(self.summary, metrics=metrics, coefficients=coefficients)

    def _save_figures(
        self, sections: list[ResponseSection], output_directory: Path, figure_format: str
    ) -> None:
        with use_figure_style():
            for response_index, figure in draw_figures(self.views):
                if response_index == len(sections):
                    break
                file_name = figure.canvas.save(output_directory / figure.name, figure_format)
                width, height = figure.canvas.figure.bbox.size
                sections[response_index].images.append(
                    SavedFigure(file_name, figure.caption, int(width), int(height))
                )
                if figure.surface:
                    sections[response_index].scene = _serialize_surface(figure.surface)

    def _build_sections(self) -> list[ResponseSection]:
        views, get_label = self.views, self.views.names.get_label
        is_single = views.model.plan.is_single
        if self._is_screen or (len(views.responses) > TRUNCATED_FIT_COUNT and not is_single):
            return [
                ResponseSection("", list(diagnose_fits(views.metrics.fill_nan(None), get_label)))
            ]
        if not is_single:
            return [
                ResponseSection(
                    response, list(diagnose_fits(views.get_response_metrics(response), get_label))
                )
                for response in views.responses
            ]
        return [
            ResponseSection(
                fit.response,
                list(diagnose_single_fit(fit, get_label)),
                get_presenter(fit.metrics).build_derivation(
                    fit, views.outputs.get_output_keys(fit.regression.spec), get_label
                ),
                _list_reference_levels(fit),
            )
            for fit in self.views.single_fits
        ]

    def _build_instrument_tables(self) -> list[DisplayTable]:
        views, displayed_metrics = self.views, self._displayed_summary.metrics
        if not any(
            regression.formula.endogenous_count for regression in self._displayed_regressions
        ):
            return []
        stages = build_table(
            "first_stage", views.model, views.outputs, set(displayed_metrics["spec"])
        )
        stages = stages.filter(pl.col("group").is_in(set(displayed_metrics["group"])))
        listings = [build_first_stage_table(stages, views.names.get_label)] if stages.height else []
        if (
            displayed_metrics["first_stage_f"].count()
            or displayed_metrics["wu_hausman_p_value"].count()
        ):
            listings.append(build_instrument_test_table(displayed_metrics, views.names.get_label))
        return listings

    @cached_property
    def _displayed_regressions(self) -> list[Regression]:
        """One regression for each spec on the page."""
        regression_by_spec = {
            regression.spec.number: regression for regression in self.views.model.plan.regressions
        }
        return [
            regression_by_spec[number]
            for number in sorted(set(self._displayed_summary.metrics["spec"]))
        ]

    @cached_property
    def _tables(self) -> dict[str, pl.DataFrame]:
        """The secondary tables of the displayed fits, by name; the ANOVA only for few fits."""
        model, outputs, displayed_metrics = (
            self.views.model,
            self.views.outputs,
            self._displayed_summary.metrics,
        )
        spec_numbers = set(displayed_metrics["spec"])
        tables = {
            table.name: build_table(table.name, model, outputs, spec_numbers)
            for table in select_regression_tables(self._displayed_regressions, outputs)
            if table.is_displayed and table.name not in ("first_stage", "screen")
        }
        if self.summary.fit_count <= MAX_HEADLINE_FITS:
            tables |= build_main_tables(model, ("anova",), outputs)
        if not self._displayed_summary.is_complete:
            tables = {
                name: table.join(
                    displayed_metrics.select(FIT_KEY_COLUMNS),
                    on=FIT_KEY_COLUMNS,
                    how="semi",
                    maintain_order="left",
                )
                for name, table in tables.items()
                if table.height
            }
        return tables

    def _build_display_tables(self) -> list[DisplayTable]:
        tables, outputs = dict(self._tables), self.views.outputs
        specs = [regression.spec for regression in self._displayed_regressions]
        output_keys, get_label = (
            {spec.number: outputs.get_output_keys(spec) for spec in specs},
            self.views.names.get_label,
        )
        if "hypotheses" in tables:
            tables["hypotheses"] = add_equations(tables["hypotheses"], output_keys, get_label)
        anova = describe_anova(self._displayed_regressions, output_keys)
        return build_display_tables(
            tables, list(output_keys.values()), get_label, anova
        ) + self._build_prediction_tables(specs)

    def _build_prediction_tables(self, specs: list[Spec]) -> list[DisplayTable]:
        """List the first predictions; for a calibration, every unknown that the views hold."""
        if (predictions := self.views.predictions) is None or predictions.is_empty():
            return []
        get_label, remarks = self.views.names.get_label, ["All are in predictions.csv."]
        if any(spec.holdout and not spec.holdout.dataset for spec in specs):
            remarks.append(
                "They come from a fit without the hold-out rows. To use them, remove `holdout`."
            )
        specs_by_number = {
            regression.spec.number: regression.spec
            for regression in self.views.model.plan.regressions
        }
        # Specs share a listing if they estimate one variable at one level, or all predict directly.
        numbers_by_target: dict[tuple[str, float] | None, list[int]] = defaultdict(list)
        for number in predictions["spec"].cast(int).unique(maintain_order=True):
            predict = self.views.outputs.get_output_keys(spec := specs_by_number[number]).predict
            target = (predict.invert, spec.confidence) if predict and predict.invert else None
            numbers_by_target[target].append(number)
        is_truncated = predictions.height == MAX_DISPLAYED_PREDICTIONS
        truncation_remarks = (
            [f"Only the first {MAX_DISPLAYED_PREDICTIONS:,} rows are shown."]
            if is_truncated
            else []
        )
        listings = []
        for target, spec_numbers in numbers_by_target.items():
            rows = predictions.filter(pl.col("spec").cast(int).is_in(spec_numbers))
            listings.append(
                build_unknowns_table(
                    rows, *target, *truncation_remarks, *remarks, get_label=get_label
                )
                if target
                else DisplayTable.from_table(
                    "The first predictions", rows.head(10), *remarks, get_label=get_label
                )
            )
        return listings


def _list_figure_files(sections: list[ResponseSection], figure_format: str | None) -> list[str]:
    """Return the file names of the figures in `sections`. A PDF also has the PNG that is shown."""
    shown_files = {image.file for section in sections for image in section.images}
    return sorted(shown_files | {f"{Path(name).stem}.{figure_format}" for name in shown_files})


def _list_reference_levels(fit: SingleFit) -> list[str]:
    """Return the reference levels of `fit`. For sunab() they are event times, not per cohort."""
    if not (factor := fit.regression.formula.sunab_factor):
        return fit.references
    other_references = [
        reference
        for reference in fit.references
        if not reference.startswith(f"{factor.period_name} = ")
    ]
    return [
        f"{factor.period_name} since treatment = {time:g}" for time in factor.references
    ] + other_references


def _serialize_surface(surface: Surface) -> dict[str, Any]:
    def convert_to_list(values: Any) -> Any:
        return np.ma.masked_invalid(values).tolist()

    return {
        # Plotly reads markup in its labels.
        "names": [html.escape(truncate_middle(name, 40), quote=False) for name in surface.names],
        "points": list(map(convert_to_list, surface.points)),
        "grid": list(map(convert_to_list, surface.grid)),
    }
