"""The result of a generalized linear or robust fit."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from gramfit.arrays import Array, BoolArray, FloatArray
from gramfit.covariance.base import QtyCovariance
from gramfit.design.reweighting import Reweighting
from gramfit.errors import format_names
from gramfit.families import Family, Link
from gramfit.families.deviance_sums import DevianceSums
from gramfit.families.negative_binomial import NegativeBinomial
from gramfit.inference.classification import compute_auc
from gramfit.inference.fit_result import FitResult
from gramfit.text import format_count


class GeneralizedResult(FitResult):
    """The fits of one regression, from its weighted normal equations at convergence."""

    @property
    def reweighting(self) -> Reweighting:
        assert self.design.encoder.reweighting
        return self.design.encoder.reweighting

    @property
    def family(self) -> Family:
        return self.reweighting.family

    @property
    def link(self) -> Link:
        return self.family.link

    @property
    def deviance_sums(self) -> DevianceSums:
        assert self.reweighting.training_sums
        return self.reweighting.training_sums

    @cached_property
    def n(self) -> Array:
        return self.deviance_sums.row_count

    @property
    def is_identified(self) -> BoolArray:
        return self.reweighting.has_estimates

    @property
    def deviance(self) -> FloatArray:
        return self._mask_failed(np.maximum(self.deviance_sums.deviance, 0))

    @cached_property
    def df(self) -> FloatArray:
        has_inference = (self.n > self.rank) & self.first_regression.estimator.has_inference
        return self._mask_failed(np.where(has_inference, self.n - self.rank, np.nan))

    @cached_property
    def pearson_dispersion(self) -> FloatArray:
        """Pearson's χ² over the residual degrees of freedom."""
        return np.asarray(np.where(self.solutions.is_exact, np.nan, self.solutions.rss) / self.df)

    @cached_property
    def variance(self) -> FloatArray:
        if self.family.has_fixed_dispersion:
            return self._mask_failed(np.ones(len(self.n)))
        assert self.deviance_sums.information is not None
        with np.errstate(all="ignore"):
            mean_information = self.deviance_sums.information / self.n
            correction = self.family.compute_dispersion_correction(
                mean_information, self.n, self.rank
            )
        return np.asarray(self.pearson_dispersion * correction)

    @cached_property
    def qty_covariance(self) -> QtyCovariance:
        """With a fixed dispersion the tests are normal, unless clusters limit their df."""
        regression = self.first_regression
        covariance = regression.covariance.compute_covariance(self.covariance_inputs)
        if not (self.family.has_fixed_dispersion and regression.estimator.has_inference):
            return covariance
        if not regression.covariance.needs_scores:  # which holds for a saturated model too
            return replace(covariance, df=self.variance * np.inf)
        if regression.covariance.cluster_variables:
            return covariance
        return replace(covariance, df=np.where(covariance.df == self.df, np.inf, covariance.df))

    @cached_property
    def separated_count(self) -> Array:
        return np.broadcast_to(self.design.layout.separated_counts, len(self.n))

    @cached_property
    def depends_on_separated_rows(self) -> BoolArray:
        """(fits, k): whether only the separated rows could have determined a coefficient."""
        is_kept = self.solutions.is_kept
        if is_kept.all() or not self.separated_count.any():
            return np.zeros_like(is_kept)
        is_undetermined = self.null_space.find_nonorthogonal(np.eye(is_kept.shape[1])).any(1)
        return np.asarray(is_undetermined & (self.separated_count > 0)[:, None])

    @property
    def is_arbitrary(self) -> BoolArray:
        return np.asarray(super().is_arbitrary | self.depends_on_separated_rows)

    def compute_metrics(self) -> dict[str, Array]:
        sums, family, fit_count = self.deviance_sums, self.family, len(self.n)
        metrics = {
            "family": np.full(fit_count, family.name),
            "link": np.full(fit_count, self.link.name),
            "event": np.full(fit_count, self.first_regression.event or ""),
            "iterations": np.full(fit_count, self.reweighting.iteration_count),
            "n_separated": self.separated_count,
        }
        estimates = _compute_error_metrics(sums) | self._compute_likelihood() | self._validate()
        del estimates["mae"]
        estimates["dispersion"] = self.variance
        if family.has_deviance:
            assert sums.null_deviance is not None
            estimates |= {"deviance": self.deviance, "null_deviance": sums.null_deviance}
            estimates["pseudo_r_squared"] = 1 - _divide(self.deviance, sums.null_deviance)
        if family.parameter_name:
            parameter = family.get_reported_parameter(self.reweighting.parameter)
            estimates[family.parameter_name] = parameter
        return metrics | {name: self._mask_failed(values) for name, values in estimates.items()}

    def list_notes(self, metrics: Mapping[str, Array]) -> dict[str, Array]:
        failures, family = np.array(self.reweighting.failures), self.family
        notes = {str(reason): failures == reason for reason in np.unique(failures) if reason}
        for fit_index in np.flatnonzero(self.separated_count).tolist():
            rows = format_count(int(self.separated_count[fit_index]), "row")
            note = f"separation: dropped {rows} that the terms predict exactly"
            names = np.array(self.first_regression.coefficient_names)[
                self.depends_on_separated_rows[fit_index]
            ]
            if len(names):
                note += f", leaving no estimate of {format_names(names.tolist())}"
            notes.setdefault(note, np.zeros(len(self.n), bool))[fit_index] = True
        if isinstance(family, NegativeBinomial):
            max_theta = family.get_max_theta(self.reweighting.response_mean)
            note = "no overdispersion: theta is at its limit, and the fit equals a Poisson fit"
            notes[note] = self.reweighting.parameter >= 0.999 * max_theta
        return notes

    def _compute_likelihood(self) -> dict[str, Array]:
        """An estimated dispersion or θ counts as a parameter, as in R."""
        sums, family = self.deviance_sums, self.family
        if not (family.has_likelihood and self.first_regression.estimator.has_inference):
            return {}
        assert sums.log_likelihood is not None
        log_likelihood = family.complete_likelihood(sums.log_likelihood, self.deviance, sums.weight)
        parameter_count = self.rank + (
            not family.has_fixed_dispersion or bool(family.parameter_name)
        )
        return {
            "log_likelihood": log_likelihood,
            "aic": 2 * parameter_count - 2 * log_likelihood,
            "bic": np.log(np.maximum(self.n, 1)) * parameter_count - 2 * log_likelihood,
        }

    def _validate(self) -> dict[str, Array]:
        """Return the metrics of cross-validation and of the hold-out."""
        metrics: dict[str, Array] = {}
        residual_sums = self.residual_sums[0]
        for prefix, sums in (
            ("cv", self.reweighting.cv_sums),
            ("holdout", residual_sums.holdout_deviance),
        ):
            if sums:
                errors = _compute_error_metrics(sums) | {
                    "n": sums.row_count,
                    "unscored": sums.unscored_count,
                }
                if self.family.has_deviance:
                    errors["deviance"] = _divide(sums.deviance, sums.weight)
                names = ("rmse", "deviance", "unscored") + (
                    ("mae", "n", "auc") if prefix == "holdout" else ()
                )
                metrics |= {f"{prefix}_{name}": errors[name] for name in names if name in errors}
        return metrics

    def _mask_failed(self, values: Array) -> FloatArray:
        return np.where(self.is_identified & (self.n > 0), values, np.nan)


def _compute_error_metrics(sums: DevianceSums) -> dict[str, Array]:
    """Return the errors on the response's scale."""
    mse = _divide(sums.squared_error, sums.weight)
    metrics = {"mse": mse, "rmse": np.sqrt(mse), "mae": _divide(sums.absolute_error, sums.weight)}
    if sums.events and sums.non_events:
        metrics |= {"brier": mse, "auc": compute_auc(sums.events, sums.non_events, len(mse))}
    return metrics


def _divide(numerator: FloatArray, denominator: FloatArray) -> FloatArray:
    return np.asarray(numerator / np.where(denominator > 0, denominator, np.nan))
