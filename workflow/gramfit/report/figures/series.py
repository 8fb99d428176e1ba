"""A time series: observed and fitted over time, with any forecast."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gramfit.arrays import FloatArray
from gramfit.config.spec import Prediction
from gramfit.data.table import Table
from gramfit.formula.logarithms import find_log_transform
from gramfit.passes.points import MAX_SERIES_ROWS, find_time_column, read_times
from gramfit.report.figures import marks
from gramfit.report.figures.canvas import Canvas, CaptionedFigure, FigureOptions, LegendEntry
from gramfit.report.figures.estimates import select_spaced_indices
from gramfit.report.figures.marks import BLUE, GREEN, RED, TEXT_COLOR, draw_points
from gramfit.report.single_fit import SingleFit
from gramfit.steps.computing_table import create_new_rows
from gramfit.steps.replay import replay_steps


@dataclass(frozen=True)
class Forecast:
    """The dataset to predict, and the `predict` options."""

    table: Table
    options: Prediction

    def predict_series(self, fit: SingleFit, time: str) -> tuple[FloatArray, FloatArray]:
        """Return the times, and the prediction with its limits, of shape (3, times).

        Rows within the fitted time range often only supply lags, so they are included only if
        there are no others.
        """
        prediction_encoder, fitted = fit.solved.create_prediction_encoder(), fit.fitted_regression
        table = replay_steps(self.table, fit.design.rows.table.history)
        block = create_new_rows(table, prediction_encoder.encoder.schema).get_block(
            0, table.row_count
        )
        times, fitted_times = read_times(block, time), fit.points["time"]
        is_out_of_range = (times > np.nanmax(fitted_times)) | (times < np.nanmin(fitted_times))
        rows = np.flatnonzero(
            is_out_of_range
            if is_out_of_range.any()
            else ~np.isin(times, fitted_times) & ~np.isnan(times)
        )
        row_mask = np.zeros(len(block), bool)
        row_mask[rows[select_spaced_indices(len(rows), MAX_SERIES_ROWS)]] = True
        encoded = prediction_encoder.encode(
            block.filter_rows(row_mask), fitted.transform.precision, include_responses=False
        )
        predictions = fitted.predict(prediction_encoder, encoded)[0]
        values = np.array([predictions[name] for name in ("prediction", "pred_low", "pred_high")])
        has_value = np.isfinite(values[0])
        return times[row_mask][has_value], values[:, has_value]


def draw_time_series(
    options: FigureOptions, fit: SingleFit, forecast: Forecast | None
) -> CaptionedFigure | None:
    if not (time := find_time_column(fit.design.rows)) or np.isnan(fit.points["time"]).all():
        return None
    response, logarithm = fit.response, None
    if forecast and forecast.options.scale == "response":
        logarithm = find_log_transform(observed := fit.regression.response.observed_node)
        response = observed.columns[0] if logarithm and len(observed.columns) == 1 else response
        logarithm = logarithm if response != fit.response else None

    def back_transform(values: FloatArray) -> FloatArray:
        return logarithm.exponentiate(values) - logarithm.shift if logarithm else values

    label, times = options.names.get_label(response), fit.points["time"]
    canvas = Canvas(options, f"{label} over time", fit.sample_note)
    axes = canvas.add_full_panel(options.names.get_label(time), label)
    y, line_width = back_transform(fit.points["observed"]), 1.0 if len(times) < 500 else 0.6
    marker_size = 4 if len(times) <= 60 else 2.5 if len(times) < 500 else 0
    entries: list[LegendEntry] = [
        (
            _draw_line(axes, times, y, marker_size, color=BLUE, linewidth=line_width, alpha=0.8),
            "Observed",
        ),
        (
            _draw_line(
                axes, times, back_transform(fit.fitted), 0, color=RED, linewidth=1.5 * line_width
            ),
            "Fitted",
        ),
    ]
    caption = "The observed and fitted values in the order of time."
    caption += "" if logarithm else marks.draw_error_bars(axes, fit, times, y)
    if (holdout := fit.held_out) and np.isfinite(holdout["time"]).any():
        crosses = marks.draw_holdout_points(
            axes, holdout["time"], back_transform(holdout["observed"]), TEXT_COLOR
        )
        predicted = back_transform(holdout["observed"] - holdout["residual"])
        line = _draw_line(
            axes, holdout["time"], predicted, 0, color=RED, linestyle="--", linewidth=line_width
        )
        entries += [(crosses, "Held out"), (line, "Predicted for those")]
    if forecast:
        forecast_times, values = forecast.predict_series(fit, time)
        entries += _draw_forecast(
            axes, forecast_times, back_transform(values), marks.format_confidence_level(fit)
        )
        if not len(forecast_times):
            caption += f" No row to predict has both a prediction and a new value of {time}."
    if fit.design.rows.get_kind(time) == "date":
        marks.format_date_axis(axes)
    elif (times % 1 == 0).all():
        axes.locator_params("x", integer=True)
    canvas.add_legend(entries)
    return CaptionedFigure("time", caption, canvas)


def _draw_forecast(
    axes: Axes, times: FloatArray, values: FloatArray, level: str
) -> list[LegendEntry]:
    if not len(times):
        return []
    marker_size = 4 if len(times) <= 12 else 0
    line = _draw_line(axes, times, values[0], marker_size, color=GREEN, linewidth=1.5)
    if not np.isfinite(values[1]).any():
        return [(line, "Forecast")]
    if len(np.unique(times)) < max(len(times), 2):  # one period, or several cases of each
        interval_artist = marks.draw_interval_bars(
            axes, times, *values[1:], color=GREEN, alpha=0.3, linewidth=5
        )
    else:
        break_times, (low, high) = _insert_breaks(times, values[1:])
        interval_artist = marks.draw_band(axes, break_times, low, high, GREEN)
    return [(line, "Forecast"), (interval_artist, f"{level} prediction interval")]


def _draw_line(
    axes: Axes, times: FloatArray, y: FloatArray, marker_size: float, **style: Any
) -> Any:
    """Draw `y` over `times` as a line, or as points if many rows share a time."""
    if len(np.unique(times)) < len(times) * 0.9:
        return draw_points(axes, times, y, style["color"])
    break_times, (y_values,) = _insert_breaks(times, y[None])
    marker = "o" if marker_size else ""
    return axes.plot(
        break_times, y_values, marker=marker, markersize=marker_size, markeredgewidth=0, **style
    )[0]


def _insert_breaks(times: FloatArray, values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return `times` and `values` sorted, with a NaN in each long gap (a weekend is not long)."""
    order = np.argsort(times)[: np.isfinite(times).sum()]
    times, steps = times[order], np.diff(times[order])
    max_step = max(4.5 * np.median(steps), steps.sum() / 100) if len(steps) else 0
    break_indices = np.flatnonzero(steps > max_step) + 1
    return np.insert(times, break_indices, np.nan), np.insert(
        values[:, order], break_indices, np.nan, axis=1
    )
