"""The ROC and calibration curves of a binomial fit, from its outcomes by bin of η."""

import numpy as np
import polars as pl

from gramfit.arrays import FloatArray
from gramfit.families.deviance_sums import DevianceSums
from gramfit.inference.classification import tabulate_outcomes
from gramfit.inference.generalized import GeneralizedResult
from gramfit.passes.deviance import get_eta_resolution
from gramfit.report.figures.canvas import Canvas, CaptionedFigure, FigureOptions, LegendEntry
from gramfit.report.figures.estimates import select_spaced_indices
from gramfit.report.figures.marks import BLUE, GRAY, GREEN, draw_points
from gramfit.report.formatting import format_number
from gramfit.report.single_fit import SingleFit

_CALIBRATION_BINS, _MAX_ROC_POINTS = 10, 2000


def draw_roc_and_calibration(options: FigureOptions, fit: SingleFit) -> CaptionedFigure:
    """Draw both curves for all the fitted rows of `fit`, and for any hold-out rows."""
    title = f"{options.names.get_label(fit.response)}: ROC and calibration"
    canvas = Canvas(options, title, "", 3.7)
    roc_axes = canvas.add_panel((0.9, 0.2, 2.5, 2.8), "False positive rate", "True positive rate")
    calibration_axes = canvas.add_panel(
        (4.3, 0.2, 2.5, 2.8), "Fitted probability", "Observed share"
    )
    result, entries = fit.fit_result, list[LegendEntry]()
    assert isinstance(result, GeneralizedResult)
    for label, color, deviance_sums, auc in (
        ("Fitted rows", BLUE, result.deviance_sums, fit.metrics["auc"]),
        ("Held out", GREEN, result.residual_sums[0].holdout_deviance, fit.metrics["holdout_auc"]),
    ):
        if deviance_sums and auc is not None:
            outcomes = _tabulate_probabilities(fit, deviance_sums)
            (line,) = roc_axes.plot(*_compute_roc(outcomes), color=color)
            predicted, observed = _compute_calibration(outcomes)
            draw_points(calibration_axes, predicted, observed, color)
            entries.append((line, f"{label}: AUC {format_number(auc, 3)}"))
    roc_axes.plot([0, 1], [0, 1], color=GRAY, linewidth=0.8)
    limits = [0, min(max(calibration_axes.dataLim.x1, calibration_axes.dataLim.y1), 1)]
    calibration_axes.plot(limits, limits, color=GRAY, linewidth=0.8)
    canvas.add_legend(entries)
    left, _, width, _ = calibration_axes.get_position().bounds  # the legend moved the first panel
    calibration_axes.set_position(
        (left, roc_axes.get_position().y0, width, roc_axes.get_position().height)
    )
    caption = (
        "Left: how well the fit ranks events above non-events; the line is chance. Right: the "
        "share of events in each decile of the fitted probability, which should follow the line."
    )
    return CaptionedFigure("classification", caption, canvas)


def _tabulate_probabilities(fit: SingleFit, sums: DevianceSums) -> pl.DataFrame:
    """Return the weights of `events` and `non_events` by ascending `probability`."""
    assert sums.events
    assert sums.non_events
    outcomes = tabulate_outcomes(sums.events, sums.non_events)
    eta = outcomes["bin"].to_numpy() / get_eta_resolution(fit.design)
    return outcomes.with_columns(probability=fit.fit_result.link.invert(eta))


def _compute_roc(outcomes: pl.DataFrame) -> tuple[FloatArray, FloatArray]:
    """Return the false and true positive rates, as the threshold falls."""
    false_counts, true_counts = (
        np.append(0, outcomes[name].to_numpy()[::-1].cumsum()) for name in ("non_events", "events")
    )
    indices = select_spaced_indices(len(true_counts), _MAX_ROC_POINTS)
    return false_counts[indices] / false_counts[-1], true_counts[indices] / true_counts[-1]


def _compute_calibration(outcomes: pl.DataFrame) -> FloatArray:
    """Return the mean probability and the share of events in each decile: (2, deciles)."""
    weight = pl.col("events") + pl.col("non_events")
    decile = ((weight.cum_sum() - weight / 2) / weight.sum() * _CALIBRATION_BINS).floor()
    means = outcomes.group_by(decile=decile, maintain_order=True).agg(
        (pl.col("probability") * weight).sum() / weight.sum(), pl.col("events").sum() / weight.sum()
    )
    return means.select("probability", "events").to_numpy().T
