"""The columns of predictions.csv, according to the options of `predict`."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from gramfit.arrays import Array, FloatArray
from gramfit.config.spec import Prediction
from gramfit.data.history import History
from gramfit.data.rows import Block, RowReader
from gramfit.data.store import open_store
from gramfit.data.table import Table
from gramfit.design.regression import RegressionKey
from gramfit.design.variables import find_numeric_column
from gramfit.errors import ConfigError, format_names, suggest_name
from gramfit.families.links import ProbabilityLink
from gramfit.formula.logarithms import find_log_transform
from gramfit.inference.calibration import LIMIT_MULTIPLIERS, Curve, average_readings, invert_curve
from gramfit.inference.prediction import FittedRegression
from gramfit.solving.prediction_encoder import EncodedNewRows, PredictionEncoder
from gramfit.steps.columns import NewColumn, add_columns, write_numeric_column
from gramfit.tables.key_columns import build_numeric_columns, build_text_column
from gramfit.tables.replicates import Readings
from gramfit.text import fold_name

_VALUE_COLUMNS = ("prediction", "conf_low", "conf_high", "pred_low", "pred_high")
MAX_DISPLAYED_PREDICTIONS = 2000  # the rows that a model's page and figures may use
ROW_MASK_COLUMN = "\0listed"  # cannot collide with a user's column


def list_prediction_columns(options: Collection[Prediction]) -> tuple[str, ...]:
    columns = list(_VALUE_COLUMNS)
    if any(prediction.scale == "response" for prediction in options):
        columns.append("mean")
    if any(prediction.replicates for prediction in options):
        columns.append("n_readings")
    if any(prediction.invert for prediction in options):
        columns += LIMIT_MULTIPLIERS
    return (*columns, "note")


def list_replicate_names(options: Collection[Prediction]) -> tuple[str, ...]:
    return tuple(prediction.replicates for prediction in options if prediction.replicates)


@dataclass(frozen=True)
class SpecSelection:
    """Which spec predicts each response in each group."""

    selected_specs: (
        dict[tuple[str, str], int] | None
    )  # by response and group; None if all specs predict
    fallback_specs: dict[str, int]  # by response: the spec that lists the rows of any other group

    @classmethod
    def from_metrics(cls, spec: str | None, metrics: pl.DataFrame) -> SpecSelection:
        """Return the selection that `spec`, a label, a number or "best", makes in `metrics`."""
        if spec is None:
            return cls(None, {})
        is_named = (pl.col("spec_label") == spec) | (pl.col("spec").cast(pl.String) == spec)
        fits = metrics.filter(is_named)
        if fits.is_empty() and spec == "best":
            fits = metrics if metrics["spec"].n_unique() == 1 else metrics.filter("best")
            if missing_responses := set(metrics["response"]) - set(fits["response"]):
                raise ConfigError(
                    f"predict.spec: no spec is the best for "
                    f"{format_names(sorted(missing_responses))}. That needs "
                    "a grid, or `specs` with `cv` or `holdout`, on the same rows: see `sample`. "
                    "With a penalty, it needs `cv` or `holdout` too."
                )
        if fits.is_empty():
            hint = suggest_name(spec, ["best", *metrics["spec_label"]])
            raise ConfigError(f"predict.spec: there is no spec {spec!r}. {hint}")
        rows = fits.select("response", "group", "spec").rows()
        first = {response: number for response, _, number in reversed(rows)}
        return cls({(response, group): number for response, group, number in rows}, first)

    def filter_regressions(self, regressions: Sequence[FittedRegression]) -> list[FittedRegression]:
        if self.selected_specs is None:
            return list(regressions)
        selected_keys = {(response, spec) for (response, _), spec in self.selected_specs.items()}
        return [
            regression
            for regression in regressions
            if (regression.key.response, regression.key.spec) in selected_keys
        ]

    def compute_group_masks(
        self, regression: FittedRegression, group_labels: list[str]
    ) -> tuple[Array, Array]:
        """Return two group masks: where `regression` outputs rows, and where a spec is selected."""
        key, selected_specs = regression.key, self.selected_specs or {}
        specs = np.array([selected_specs.get((key.response, group), 0) for group in group_labels])
        return np.where(specs, specs, self.fallback_specs[key.response]) == key.spec, specs > 0


@dataclass(frozen=True)
class BlockPredictor:
    """Applies one design's regressions to blocks of new rows."""

    prediction_encoder: PredictionEncoder
    precision: int
    options: Prediction
    spec_selection: SpecSelection
    readings: Mapping[RegressionKey, Readings] = field(default_factory=dict)

    def prepare_table(
        self, table: Table, regressions: Sequence[FittedRegression], history: History
    ) -> Table:
        """Check the options, and return `table` with a placeholder column for `invert`, if set.

        `history` holds the steps of the fitted dataset.
        """
        for regression in regressions:
            check_prediction(self.options, regression)
        if not self.options.invert:
            return table
        name = _resolve_inverted_column(self.options.invert, regressions[0])
        _check_not_replaced(name, history)
        with open_store(None) as writer:
            placeholder = write_numeric_column(
                name, "number", [np.full(table.row_count, np.nan)], writer
            )
        return add_columns(table, [NewColumn(placeholder)])

    def encode(self, block: Block) -> EncodedNewRows:
        return self.prediction_encoder.encode(block, self.precision, include_responses=False)

    def build_columns(
        self, regression: FittedRegression, new_block: EncodedNewRows
    ) -> list[pl.Series]:
        """Return the prediction columns, plus a row mask column if only some rows are output."""
        predict = self._predict_inverse if self.options.invert else self._predict_direct
        values, notes = predict(regression, new_block)
        row_masks, encoder = [], self.prediction_encoder.encoder
        if readings := self.readings.get(regression.key):
            row_masks.append(readings.locate_rows(new_block.encoded.block)[1])
        if self.spec_selection.selected_specs is not None and encoder.groups:
            group_indices = encoder.groups.find_codes(
                new_block.encoded.block
            )  # -1 for an unseen group
            is_output, has_spec = self.spec_selection.compute_group_masks(
                regression, [*encoder.group_labels, "\0"]
            )
            values = {
                name: np.where(has_spec[group_indices], column_values, np.nan)
                for name, column_values in values.items()
            }
            notes = {
                "no spec is the best in this group": ~has_spec[group_indices] & (group_indices >= 0)
            } | notes
            row_masks.append(is_output[group_indices])
        mask_columns = [pl.Series(ROW_MASK_COLUMN, np.all(row_masks, 0))] if row_masks else []
        note_indices = np.select(list(notes.values()), range(1, len(notes) + 1), 0)
        return [
            *build_numeric_columns(values, ["n_readings"]),
            build_text_column("note", ["", *notes], note_indices),
            *mask_columns,
        ]

    def _predict_direct(
        self, regression: FittedRegression, new_block: EncodedNewRows
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        values, scored = regression.predict(self.prediction_encoder, new_block)
        if self.options.scale == "response":
            values["mean"] = values["prediction"]
            if logarithm := find_log_transform(regression.response.observed_node):
                values = {
                    name: logarithm.exponentiate(column_values)
                    for name, column_values in values.items()
                }
                values["mean"] *= new_block.encoded.keys.broadcast_to_rows(
                    regression.smearing_factors
                )
                values = {
                    name: column_values - logarithm.shift for name, column_values in values.items()
                }
        return values, scored.failure_masks | regression.find_extrapolations(new_block)

    def _predict_inverse(
        self, regression: FittedRegression, new_block: EncodedNewRows
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        name, low, high = self._get_search_range(regression, new_block)
        block, encoder = new_block.encoded.block, self.prediction_encoder.encoder

        def predict_trial(x: FloatArray) -> dict[str, Array]:
            trial_block = self._encode_trial(block, name, x)
            return regression.predict(self.prediction_encoder, trial_block)[0]

        curve: Curve = predict_trial
        observed, counts = self._read_response(regression, block), {}
        if readings := self.readings.get(regression.key):
            indices, _ = readings.locate_rows(block)
            observed, counts = readings.means[indices], {"n_readings": readings.counts[indices]}
            curve = average_readings(curve, readings.effective_counts[indices])
        # Under precision weights, the variance of a blank is not known.
        has_sigma = not regression.link and (not encoder.weights or encoder.weights.is_frequency)
        sigma = np.sqrt(regression.variance[new_block.encoded.keys.index]) + np.zeros(len(block))
        values, notes = invert_curve(curve, observed, low, high, np.where(has_sigma, sigma, np.nan))
        midpoint_block = self._encode_trial(block, name, (low + high) / 2)
        failure_masks = regression.predict(self.prediction_encoder, midpoint_block)[1].failure_masks
        failure_masks[f"no value of {regression.response.name}"] = ~np.isfinite(observed)
        extrapolations = regression.find_extrapolations(midpoint_block)
        return values | counts, failure_masks | notes | extrapolations

    def pool_replicates(
        self, rows: RowReader, regressions: Sequence[FittedRegression]
    ) -> BlockPredictor:
        """Return this predictor with the pooled readings of `rows`, if `replicates` is set."""
        if not (label_name := self.options.replicates):
            return self
        encoder, readings = self.prediction_encoder.encoder, {}
        for regression in regressions:
            names = [name for factor in regression.factors for name in factor.columns]
            readings[regression.key] = Readings.from_rows(
                rows,
                label_name,
                [*names, *encoder.key_names],
                functools.partial(self._read_replicates, regression),
                encoder.block_size,
            )
        return replace(self, readings=readings)

    def _read_replicates(
        self, regression: FittedRegression, block: Block
    ) -> tuple[FloatArray, FloatArray]:
        """Return each row's response, and its precision weight in the middle of the range."""
        name, low, high = self._get_search_range(regression, self.encode(block))
        encoded = self._encode_trial(block, name, (low + high) / 2).encoded
        weights = (
            None if self.prediction_encoder.encoder.has_frequency_weights else encoded.prior_weights
        )
        return self._read_response(regression, block), np.ones(
            len(block)
        ) if weights is None else weights

    def _read_response(self, regression: FittedRegression, block: Block) -> FloatArray:
        block.check_cells(regression.response.columns)
        return self.prediction_encoder.encoder.evaluate_response(block, regression.response)

    def _get_search_range(
        self, regression: FittedRegression, new_block: EncodedNewRows
    ) -> tuple[str, FloatArray, FloatArray]:
        """Return the name of the inverted column, and its fitted range in each row's group."""
        assert self.options.invert
        name = _resolve_inverted_column(self.options.invert, regression)
        value_range = regression.value_ranges[name]
        groups = np.broadcast_to(new_block.encoded.keys.index, len(new_block.encoded.block))
        low, high = (
            np.where(np.isfinite(bound), bound, np.nan)[groups]
            for bound in (value_range.low, value_range.high)
        )
        return name, low, high

    def _encode_trial(self, block: Block, name: str, values: FloatArray) -> EncodedNewRows:
        return self.prediction_encoder.encode(
            block.with_values(name, values), self.precision, include_responses=False, is_trial=True
        )


def check_prediction(options: Prediction, regression: FittedRegression) -> None:
    response = regression.response
    if options.invert:
        _resolve_inverted_column(options.invert, regression)
    # A binomial response may be a comparison, whose prediction is already its probability.
    is_untransformed = response.observed_node.op == "column" or isinstance(
        regression.link, ProbabilityLink
    )
    if options.scale == "response" and not (
        is_untransformed or find_log_transform(response.observed_node)
    ):
        raise ConfigError(
            f"predict.scale: only a logarithm can be back-transformed, got {response.name}"
        )


def _check_not_replaced(name: str, history: History) -> None:
    """Raise if a `derive` step replaces the raw column `name`, which would then have two scales."""
    folded_name, is_raw_input = fold_name(name), False
    for step in history:
        is_raw_input |= folded_name in map(fold_name, step.inputs)
        if folded_name not in map(fold_name, step.outputs):
            continue
        if is_raw_input and step.kind == "derive":
            raise ConfigError(
                f"predict.invert: a `derive` step replaces column {name!r}, so the result would "
                f"be on the derived scale under the raw name. For raw values, transform {name!r} "
                "in the formula instead; for derived values, give the derived column a new name."
            )
        return


def _resolve_inverted_column(variable: str, regression: FittedRegression) -> str:
    if not (name := find_numeric_column(variable, regression.value_ranges)):
        hint = suggest_name(variable, regression.value_ranges)
        raise ConfigError(f"predict.invert: {variable!r} is not a number in the formula. {hint}")
    return name
