"""The base class of the covariances for serially correlated errors."""

from dataclasses import dataclass

import numpy as np

from gramfit.arrays import BoolArray
from gramfit.config.spec import Spec
from gramfit.covariance.base import Clusters, Covariance, CovarianceInputs, QtyCovariance
from gramfit.errors import DataError
from gramfit.text import fold_name
lazy from gramfit.data.group_index import KeyColumns


@dataclass(frozen=True)
class SerialCovariance(Covariance):
    """Weights the products of scores j times apart by 1 − j/(lags + 1): the Bartlett kernel.

    Lags count only the times that occur in the fit's rows.
    """

    lags: int
    time: str

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that identify the series, if there are several, then the time column."""
        return (self.time,)

    def find_conflict(self, spec: Spec) -> str | None:
        if len(set(map(fold_name, self.columns))) < len(self.columns):
            return "`vcov` names the same column for `time` and `unit`"
        if fold_name(self.time) in map(fold_name, spec.by):
            return "with the same column for `by` and `time`, each fit has one time"
        return None

    def build_clusters(self, key_columns: KeyColumns) -> list[Clusters]:
        """Return every window of lags + 1 consecutive times in each series, as clusters.

        Two rows j apart share lags + 1 − j windows, so the squared sums give Bartlett's weights.
        """
        self._check_order(key_columns)
        keys, codes = key_columns.get_group_index(
            self.columns
        )  # in order of group, series and time
        row_counts = np.bincount(codes, key_columns.counts.row_counts)
        *series_columns, _ = keys.combinations.decode_columns()
        times, time_codes = key_columns.get_group_index((self.time,))
        ranks = np.empty(len(keys), np.int64)
        ranks[codes] = time_codes

        window = self.lags + 1
        steps = np.minimum(np.diff(ranks), window)
        for column in series_columns:
            steps[column[1:] != column[:-1]] = window
        first_windows = np.concatenate([[0], np.cumsum(steps)])
        window_count = int(first_windows[-1]) + window
        cumulative_rows = np.cumsum(np.bincount(first_windows, row_counts, window_count))
        window_rows = cumulative_rows - np.pad(cumulative_rows, (window, 0))[:window_count]
        group_indices = np.repeat(key_columns.find_groups(keys), np.append(steps, window)).astype(
            np.int32
        )
        time_counts = np.bincount(key_columns.find_groups(times), minlength=key_columns.group_count)
        window_row_counts = window_rows.astype(np.int32)
        return [
            Clusters(
                keys,
                group_indices,
                window_row_counts,
                time_counts,
                window,
                first_windows,
                1 / window,
            )
        ]

    def _check_order(self, key_columns: KeyColumns) -> None:
        labels = key_columns.schema.labels.get(self.time)
        if labels is not None and labels.values is None:
            raise DataError(
                f"`vcov` needs the order of the times, but {self.time} holds text such as "
                f"{labels.texts[0]!r}. Give `time` as a number or a date."
            )

    def compute_panel_covariance(self, inputs: CovarianceInputs) -> QtyCovariance:
        """Scale the meat by T/(T − 1) · (n − 1)/(n − k), with T − 1 df, as fixest does."""
        (time_counts,) = inputs.cluster_counts
        sandwich, df = inputs.apply_small_sample_correction(
            time_counts, inputs.count_parameters(())
        )
        notes = inputs.build_cluster_notes(time_counts, "time") | self.build_lag_notes(inputs)
        return QtyCovariance(inputs.variance, df, sandwich, notes, inputs.unit_leverage_gram)

    def build_lag_notes(self, inputs: CovarianceInputs) -> dict[str, BoolArray]:
        (time_counts,) = inputs.cluster_counts
        has_too_many_lags = (self.lags >= time_counts) & (time_counts > 1)
        return {"the lags span all the times, which makes the errors too small": has_too_many_lags}
