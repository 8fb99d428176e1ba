"""Selects the figures of one response of a model with several specs or groups."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl

from gramfit.config.spec import Spec
from gramfit.design.regression import Regression
from gramfit.passes.points import find_time_column
from gramfit.report.event_study import EventStudy, list_event_terms
from gramfit.report.figures import estimates, grids
from gramfit.report.figures.canvas import CaptionedFigure, FigureOptions
from gramfit.report.figures.curves import draw_spec_curves
from gramfit.report.figures.events import draw_event_study
from gramfit.report.figures.marks import COLORS
from gramfit.report.figures.single_fit_figures import DrawFunction
from gramfit.report.figures.small_multiples import MAX_PANELS, draw_group_fits
from gramfit.report.formatting import format_fit_label
from gramfit.report.model_views import ModelViews
from gramfit.report.presenters import get_presenter
from gramfit.report.single_fit import SingleFit

_MAX_COMPARED_SPECS = 1000


@dataclass(frozen=True)
class MultiFitFigures:
    """The figures of one response of a multi-fit model."""

    views: ModelViews
    response: str

    def iter_draw_functions(self) -> Iterator[DrawFunction]:
        yield self._draw_event_study
        # With thousands of specs, extracting one from its downdated design is too slow.
        has_few_specs = 0 < len(self._regressions) <= _MAX_COMPARED_SPECS
        if has_few_specs and not any(regression.selection.by for regression in self._regressions):
            yield from self._select_primary_figures()
            yield self._draw_curves
        specs, terms = self._specs, self._terms
        focus = self.views.get_focus_names(self._primary_regression) if self._regressions else []
        if (grouped := terms.filter(pl.col("group") != "")).height:
            if self._metrics["lasso"].n_unique() > 1 and next(iter(specs.values())).grid_values:
                is_first_group = pl.col("group") == (group := grouped["group"][0])
                group_metrics = self._metrics.filter(is_first_group)
                for draw in _select_grid_figures(
                    specs, group_metrics, terms.filter(is_first_group), []
                ):
                    yield partial(_draw_with_note_prefix, draw, f"The first group: {group}.")
            first_spec = specs[grouped["spec"][0]]
            note = f"Spec {first_spec.number}: {first_spec.label}." if len(specs) > 1 else ""
            displayed_terms, by = (
                grouped.filter(spec=first_spec.number),
                map(self.views.names.get_label, first_spec.by),
            )
            if (best := self._metrics.filter("best").select("spec", "group")).height:
                displayed_terms = grouped.join(
                    best, on=best.columns, how="semi", maintain_order="left"
                )
                note = "Each group's best spec."
            draw_functions: list[DrawFunction] = [
                partial(
                    estimates.draw_estimates_by_key,
                    terms=displayed_terms,
                    key="group",
                    noun=", ".join(by),
                    focus=focus,
                    note=note,
                )
            ]
            if has_few_specs:
                # The panels are the main figure if they show every group, and no term is in focus.
                is_secondary = bool(focus) or self._metrics["group"].n_unique() > MAX_PANELS
                draw_functions.insert(is_secondary, self._draw_group_fits)
            yield from draw_functions
        elif not next(iter(specs.values())).grid_values:
            yield partial(
                estimates.draw_estimates_by_key,
                terms=terms,
                key="spec_label",
                noun="spec",
                focus=focus,
            )
        else:
            yield from _select_grid_figures(specs, self._metrics, terms, focus)

    @cached_property
    def _specs(self) -> dict[int, Spec]:
        return {
            regression.spec.number: regression.spec
            for regression in self.views.model.plan.regressions
        }

    @cached_property
    def _metrics(self) -> pl.DataFrame:
        return self.views.get_response_metrics(self.response)

    @cached_property
    def _terms(self) -> pl.DataFrame:
        return self.views.compared_coefficients.filter(response=self.response)

    @cached_property
    def _regressions(self) -> list[Regression]:
        """The response's regressions that could be fitted, sorted by spec number."""
        all_regressions = (
            regression
            for design in self.views.model.plan.designs
            for regression in design.regressions
        )
        response_regressions = (
            regression
            for regression in all_regressions
            if regression.response.name == self.response
        )
        return sorted(response_regressions, key=lambda regression: regression.spec.number)

    @cached_property
    def _primary_regression(self) -> Regression:
        """The spec named by `predict`, or else the best, or else the first."""
        predict = self.views.outputs.get_output_keys(self._regressions[0].spec).predict
        predicting_spec, best_specs = (
            predict and predict.spec,
            set(self._metrics.filter("best")["spec"]),
        )

        def get_priority(regression: Regression) -> tuple[bool, bool]:
            return predicting_spec in (
                regression.spec.label,
                str(regression.spec.number),
            ), regression.spec.number in best_specs

        return max(self._regressions, key=get_priority)

    @cached_property
    def _primary_fit(self) -> SingleFit:
        return self.views.build_single_fit(self._primary_regression)

    def _select_primary_figures(self) -> Iterator[DrawFunction]:
        """Yield draw functions for the primary spec's calibration, means and time series."""
        spec, designs = self._primary_regression.spec, self.views.model.plan.designs
        is_series = any(find_time_column(design.rows) for design in designs)
        output_keys = self.views.outputs.get_output_keys(spec)
        if is_series or output_keys.means or (output_keys.predict and output_keys.predict.invert):
            fit = self._primary_fit
            requests = self.views.get_figure_requests(fit)
            for draw in get_presenter(fit.metrics).select_requested_figures(fit, requests):
                yield partial(_draw_with_note_prefix, draw, f"Spec {spec.number}: {spec.label}.")

    def _draw_group_fits(self, options: FigureOptions) -> CaptionedFigure | None:
        regression = self._primary_regression
        if regression.family or regression.formula.random_terms or not regression.selection.by:
            return None
        if len(self._specs) > 1:
            spec = regression.spec
            options = replace(options, note_prefix=f"Spec {spec.number}: {spec.label}.")
        return draw_group_fits(options, self.views.model, regression)

    def _draw_curves(self, options: FigureOptions) -> CaptionedFigure | None:
        """Draw each spec's curve, if all specs use the same rows and one numeric column."""
        primary, model = self._primary_regression, self.views.model
        if len(inputs := primary.formula.input_columns) != 1 or primary.formula.effects:
            return None
        if primary.family and (primary.formula.offset or not len(self._primary_fit.points)):
            return None
        if not all(
            regression.formula.input_columns in (inputs, [])
            and (regression.selection.dataset, regression.selection.where)
            == (primary.selection.dataset, primary.selection.where)
            for regression in self._regressions
        ):
            return None
        # Specs that differ only in their standard errors have the same curve.
        distinct = {
            (
                regression.formula,
                regression.selection.weights,
                regression.spec.ridge,
                regression.family,
            ): regression.key
            for regression in [*self._regressions[::-1], primary]
        }
        if len(keys := sorted(distinct.values())) < 2:
            return None
        drawn_keys = [
            keys[index] for index in estimates.select_spaced_indices(len(keys), len(COLORS))
        ]
        drawn_keys[np.argmin([abs(key.spec - primary.spec.number) for key in drawn_keys])] = (
            primary.key
        )
        spec_fits = [
            (solved.design, regression)
            for index, solved in enumerate(model.solved_designs)
            if any(regression.key in drawn_keys for regression in solved.design.regressions)
            for regression in model.list_fitted_regressions(index)
            if regression.key in drawn_keys
        ]
        note = f"{len(drawn_keys)} of {len(keys):,} specs." if len(drawn_keys) < len(keys) else ""
        spec_fits.sort(key=lambda spec_fit: spec_fit[1].key)
        return draw_spec_curves(options, self._primary_fit, spec_fits, note)

    def _draw_event_study(self, options: FigureOptions) -> CaptionedFigure | None:
        """Draw the event studies of the first fits that have an event term."""
        regression_by_spec = {
            regression.spec.number: regression
            for regression in self._regressions
            if list_event_terms(regression)
        }
        fits = self._metrics.filter(
            pl.col("spec").is_in(regression_by_spec), pl.col("mse").is_not_null()
        )
        if fits.is_empty():
            return None
        drawn_fits = fits.head(len(COLORS)).to_dicts()
        studies = {}
        for fit_result in self.views.model.iter_results():
            for index, regression in enumerate(fit_result.regressions):
                for fit_index, fit in enumerate(drawn_fits):
                    if regression is regression_by_spec[fit["spec"]]:
                        group_index = fit_result.design.encoder.group_labels.index(fit["group"])
                        terms = self.views.coefficients.filter(
                            response=self.response, spec=fit["spec"], group=fit["group"]
                        ).fill_nan(None)
                        term = list_event_terms(regression)[0]
                        studies[fit_index] = EventStudy(
                            format_fit_label(fit), fit_result, index, group_index, term, terms
                        )
        note = (
            f"The first {len(drawn_fits)} of {fits.height:,} fits."
            if fits.height > len(drawn_fits)
            else ""
        )
        return draw_event_study(
            options, [studies[index] for index in sorted(studies)], "event_study", note
        )


def _draw_with_note_prefix(
    draw: DrawFunction, remark: str, options: FigureOptions
) -> CaptionedFigure | None:
    return draw(replace(options, note_prefix=remark))


def _select_grid_figures(
    specs: dict[int, Spec], metrics: pl.DataFrame, terms: pl.DataFrame, focus: list[str]
) -> Iterator[DrawFunction]:
    fitted_specs = [specs[number] for number in metrics["spec"]]
    varying_keys = [
        key
        for key in fitted_specs[0].grid_values
        if any(spec.grid_values[key] != fitted_specs[0].grid_values[key] for spec in fitted_specs)
    ]
    numeric_keys = [
        key
        for key in varying_keys
        if all(_is_number(spec.grid_values[key]) for spec in fitted_specs)
    ]
    if numeric_keys:
        key = numeric_keys[-1]
        # The other keys stay as in the best spec.
        best_spec = fitted_specs[metrics["best"].fill_null(False).arg_max() or 0]
        fixed = {name: best_spec.grid_values[name] for name in varying_keys if name != key}
        path_specs = [
            spec
            for spec in fitted_specs
            if all(spec.grid_values[name] == value for name, value in fixed.items())
        ]
        path_specs.sort(key=lambda spec: spec.grid_values[key])
        spec_numbers, values = (
            np.array([spec.number for spec in path_specs]),
            np.array([spec.grid_values[key] for spec in path_specs], float),
        )
        rows = metrics[np.searchsorted(metrics["spec"].to_numpy(), spec_numbers)]
        note = (
            f"The other keys are as in spec {best_spec.number}: {best_spec.label}." if fixed else ""
        )
        if rows["rmse"].count():
            path_arguments: dict[str, Any] = {
                "key": key,
                "values": values,
                "metrics": rows,
                "note": note,
            }
            if rows["lasso"].n_unique() > 1:
                # With several responses, a path's key is a fraction of each one's maximum.
                path_arguments["values"] = rows["lasso"].to_numpy() if key == "lasso" else values
                yield partial(
                    grids.draw_penalty_path, penalty="lasso", terms=terms, **path_arguments
                )
            yield partial(grids.draw_error_curves, **path_arguments)
            if len({spec.ridge for spec in path_specs}) > 1:
                yield partial(
                    grids.draw_penalty_path, penalty="ridge", terms=terms, **path_arguments
                )
    if len(varying_keys) != 1 or not numeric_keys:
        yield partial(grids.draw_specification_curve, specs=specs, terms=terms, focus_names=focus)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
