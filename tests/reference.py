"""Slow, direct reference fits that share no code with gramfit."""

from dataclasses import dataclass
from fractions import Fraction

import formulaic
import numpy as np
import pandas as pd


def invert_exactly(matrix):
    """Return the inverse of `matrix`, a square array of fractions."""
    size = len(matrix)
    augmented = np.hstack([matrix, np.eye(size, dtype=int).astype(object)])
    for i in range(size):
        augmented[i] = augmented[i] / augmented[i, i]
        for j in set(range(size)) - {i}:
            augmented[j] = augmented[j] - augmented[j, i] * augmented[i]
    return augmented[:, size:]


def fit_exactly(rows, y):
    """Return the estimates and classical standard errors, computed in rational arithmetic."""
    x, y = np.array([list(map(Fraction, row)) for row in rows]), np.array(list(map(Fraction, y)))
    bread = invert_exactly(x.T @ x)
    beta = bread @ (x.T @ y)
    variance = ((y - x @ beta) ** 2).sum() / (len(x) - len(beta))
    return beta.astype(float), np.sqrt((variance * np.diag(bread)).astype(float))


@dataclass
class ReferenceFit:
    spec: object
    response: str
    rows: pd.DataFrame
    x: np.ndarray
    w: np.ndarray
    beta: np.ndarray
    bread: np.ndarray

    @classmethod
    def from_formula(cls, rows, formula, weights=None, ridge=0):
        response, right_hand_side = formula.split("~")
        matrix = formulaic.model_matrix(right_hand_side, rows)
        x, y = np.asarray(matrix, float), rows[response.strip()].to_numpy()
        w = rows[weights].to_numpy(float) if weights else np.ones(len(x))
        variances = np.average((x - np.average(x, 0, w)) ** 2, 0, w)
        bread = np.linalg.inv(x.T @ (x * w[:, None]) + ridge * np.diag(variances))
        return cls(matrix.model_spec, response.strip(), rows, x, w, bread @ x.T @ (w * y), bread)

    def build_matrix(self, rows):
        return np.asarray(self.spec.get_model_matrix(rows), float)

    def compute_residuals(self, rows):
        return rows[self.response].to_numpy() - self.build_matrix(rows) @ self.beta

    @property
    def variance(self):
        return self.w @ self.compute_residuals(self.rows) ** 2 / (len(self.x) - len(self.beta))

    @property
    def leverage(self):
        return self.w * np.einsum("ij,jk,ik->i", self.x, self.bread, self.x)

    def compute_covariance(self, vcov, parameter_count=None):
        n, k = len(self.x), parameter_count or len(self.beta)
        scores = self.x * (self.w * self.compute_residuals(self.rows))[:, None]
        if vcov == "classical":
            return self.variance * self.bread
        if isinstance(vcov, str):
            scores = scores / (1 - self.leverage[:, None]) ** {"HC2": 0.5, "HC3": 1}.get(vcov, 0)
            meat = scores.T @ scores * (n / (n - k) if vcov == "HC1" else 1)
        elif "cluster" in vcov:
            meat = (
                self._compute_cluster_meat(scores, np.atleast_1d(vcov["cluster"]))
                * (n - 1)
                / (n - k)
            )
        else:
            time_ranks = self.rows[vcov["time"]].rank().to_numpy()
            kernel = np.maximum(
                1 - abs(time_ranks[:, None] - time_ranks) / (vcov["newey_west"] + 1), 0
            )
            meat = scores.T @ kernel @ scores * n / (n - k)
        return self.bread @ meat @ self.bread

    def _compute_cluster_meat(self, scores, names):
        same_cluster = [
            self.rows[name].to_numpy()[:, None] == self.rows[name].to_numpy() for name in names
        ]
        cluster_count = min(self.rows[name].nunique() for name in names)
        return (
            scores.T
            @ np.logical_or.reduce(same_cluster)
            @ scores
            * cluster_count
            / (cluster_count - 1)
        )
