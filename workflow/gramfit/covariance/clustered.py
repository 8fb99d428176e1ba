"""One-way and two-way cluster-robust covariance."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gramfit.arrays import FloatArray
from gramfit.config.spec import Spec, Vcov
from gramfit.covariance.base import Clusters, Covariance, CovarianceInputs, QtyCovariance
from gramfit.errors import DataError
from gramfit.numerics.keys import sum_by_code
from gramfit.text import fold_name
lazy from gramfit.data.group_index import KeyColumns


@dataclass(frozen=True)
class Clustered(Covariance):
    """The meat squares each cluster's total score, times G/(G − 1) · (n − 1)/(n − k), as fixest."""

    variables: tuple[tuple[str, ...], ...]

    @classmethod
    def from_vcov(cls, vcov: Vcov, resolve_column: Callable[[str], str]) -> Covariance | None:
        return (
            cls(
                tuple(
                    _resolve_cluster_columns(variable, resolve_column) for variable in vcov.cluster
                )
            )
            if vcov.cluster
            else None
        )

    @property
    def label(self) -> str:
        return f"clustered by {' and '.join(map('^'.join, self.variables))}"

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(sum(self.variables, ())))

    @property
    def cluster_variables(self) -> tuple[tuple[str, ...], ...]:
        return self.variables

    @property
    def sampling_unit(self) -> tuple[str, ...]:
        return self.variables[0]

    @property
    def memory_fraction(self) -> float:
        # Clusters are usually far fewer than rows, but two-way intersections are not.
        return 0.02 if len(self.variables) == 1 else 0.6

    def find_conflict(self, spec: Spec) -> str | None:
        variables = {frozenset(map(fold_name, names)) for names in self.variables}
        if len(variables) < len(self.variables):
            return "`vcov` names the same cluster variable twice"
        if any(names <= set(map(fold_name, spec.by)) for names in variables):
            return "with the same column for `by` and `cluster`, each fit has one cluster"
        return None

    def build_clusters(self, key_columns: KeyColumns) -> list[Clusters]:
        """Return a clustering per variable.

        Two-way clustering adds their intersection with a negative factor, as it is counted twice.
        """

        def build_clusters(names: tuple[str, ...], factor: float) -> Clusters:
            keys, codes = key_columns.get_group_index(names)
            row_counts = sum_by_code(codes, key_columns.counts.row_counts, len(keys)).astype(
                np.int32
            )
            group_indices = key_columns.find_groups(keys)
            cluster_counts = np.bincount(group_indices, minlength=key_columns.group_count)
            return Clusters(keys, group_indices, row_counts, cluster_counts, meat_factor=factor)

        clusterings = [build_clusters(names, 1.0) for names in self.variables]
        return (
            clusterings
            if len(clusterings) == 1
            else [*clusterings, build_clusters(self.columns, -1.0)]
        )

    def compute_score_weights(self, weights: FloatArray, are_frequencies: bool) -> FloatArray:
        return weights  # the copies of a repeated row share its cluster

    def compute_covariance(self, inputs: CovarianceInputs) -> QtyCovariance:
        cluster_counts = np.minimum.reduce(
            inputs.cluster_counts[:2]
        )  # G, or min(G₁, G₂) if two-way
        sandwich, df = inputs.apply_small_sample_correction(
            cluster_counts, inputs.count_parameters(self.variables)
        )
        notes = inputs.build_cluster_notes(cluster_counts, "cluster")
        if len(self.variables) == 2 and sandwich.size:
            eigenvalues = np.linalg.eigvalsh(np.nan_to_num(sandwich))
            is_indefinite = eigenvalues[:, 0] < -1e-12 * abs(eigenvalues).max(1)
            for fit_index in np.flatnonzero(is_indefinite):
                kept_block = np.ix_(inputs.is_kept[fit_index], inputs.is_kept[fit_index])
                sandwich[fit_index][kept_block] = _clip_negative_eigenvalues(
                    sandwich[fit_index][kept_block], inputs.l_inverse[fit_index][kept_block]
                )
            notes["negative eigenvalues of the two-way covariance were set to zero"] = is_indefinite
        return QtyCovariance(inputs.variance, df, sandwich, notes, inputs.unit_leverage_gram)


def _resolve_cluster_columns(
    variable: str, resolve_column: Callable[[str], str]
) -> tuple[str, ...]:
    """Return the columns of a `variable` such as `state^year`, unless it is itself a column."""
    with contextlib.suppress(DataError):
        return (resolve_column(variable),)
    names = (name.strip().strip("`") for name in variable.split("^"))
    return tuple(dict.fromkeys(map(resolve_column, names)))


def _clip_negative_eigenvalues(sandwich: FloatArray, l_inverse: FloatArray) -> FloatArray:
    """Return `sandwich` with the negative eigenvalues of β's covariance zeroed, as in fixest."""
    eigenvalues, vectors = np.linalg.eigh(l_inverse.T @ sandwich @ l_inverse)
    root = np.linalg.solve(l_inverse.T, vectors * np.sqrt(np.maximum(eigenvalues, 0)))
    return np.asarray(root @ root.T)
