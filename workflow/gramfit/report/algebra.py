"""The linear algebra of a small fit, formatted step by step for teaching."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gramfit.arrays import FloatArray
from gramfit.data.rows import Block
from gramfit.design.encoded_block import EncodedBlock
from gramfit.inference.influence import compute_hat_matrix
from gramfit.numerics.products import Precision
from gramfit.report.formatting import LabelFunction, format_number
from gramfit.report.single_fit import SingleFit
from gramfit.tables.per_row import collect_fitted_rows, format_row_numbers

_MAX_TERMS, _MAX_ROWS, _MAX_PROJECTION_ROWS = 10, 20, 12


@dataclass(frozen=True)
class FormattedMatrix:
    """A matrix of formatted numbers, with its labels and the symbols around it."""

    prefix: str  # the symbols printed before the matrix
    cells: list[list[str]]
    row_labels: Sequence[str]  # empty if they are not shown
    column_labels: Sequence[str]
    suffix: str = ""


@dataclass(frozen=True)
class DerivationStep:
    """One step of the derivation: a title, an explanation and its matrices."""

    title: str
    text: str
    matrices: list[FormattedMatrix]


def build_derivation(
    fit: SingleFit, exports: Collection[str], get_label: LabelFunction
) -> Iterator[DerivationStep]:
    """Yield every step for a fit of few rows; otherwise the normal equations, if in `exports`."""
    row_count, estimator = fit.design.layout.counts.fitted, fit.regression.estimator
    if not (estimator.is_projection or estimator.name == "ridge"):
        return  # other estimators do not solve the normal equations
    # Absorbed effects are columns of X that are never formed, and sunab() reports averages of β.
    formula = fit.regression.formula
    if (
        formula.effects
        or formula.sunab_factor
        or not 0 < fit.regression.coefficient_count <= _MAX_TERMS
    ):
        return
    algebra = DerivationBuilder(fit, get_label)
    if row_count <= _MAX_ROWS:
        yield algebra.describe_data()
    if row_count <= _MAX_ROWS or "normal_equations" in exports:
        yield algebra.describe_normal_equations()
        yield algebra.describe_solution()
    if row_count <= _MAX_PROJECTION_ROWS:
        yield algebra.describe_projection()
    if row_count <= _MAX_ROWS:
        yield algebra.describe_fitted_values(with_hat_matrix=row_count <= _MAX_PROJECTION_ROWS)


class DerivationBuilder:
    """Builds each step of the derivation of one fit."""

    def __init__(self, fit: SingleFit, get_label: LabelFunction) -> None:
        self._fit, self._columns = fit, fit.fitted_regression.column_indices
        self._terms, self._response = (
            list(map(get_label, fit.regression.coefficient_names)),
            get_label(fit.response),
        )
        self._is_projection = fit.regression.estimator.is_projection
        self._beta = fit.terms["estimate"].fill_null(0).to_numpy()
        self._xt_symbol = "XᵀW" if fit.design.selection.weights else "Xᵀ"
        self._xtx_symbol = (
            f"{self._xt_symbol}X" if self._is_projection else f"{self._xt_symbol}X + Λ"
        )
        self._hat_symbol = "P" if self._is_projection else "H"
        if offset := fit.regression.formula.offset:
            self._response += f" − {offset.name}"

    def describe_data(self) -> DerivationStep:
        steps = [
            _format_matrix("X =", self._x, self._row_labels, self._terms),
            _format_matrix("y =", self._y, columns=[self._response]),
        ]
        text = "X has a row for each row of the data, and a column for each term. "
        text += "The fit looks for the β that brings Xβ nearest to y."
        if (weights := self._encoded.weights) is not None:
            steps.append(_format_matrix("w =", weights, columns=["weight"]))
            text += " W has the weights w on its diagonal."
        return DerivationStep("X and y", text, steps)

    def describe_normal_equations(self) -> DerivationStep:
        gram = self._fit.solved.grams.unshifted[0][np.ix_(self._columns, self._columns)]
        column_norms = np.sqrt(gram.diagonal())
        gram = _zero_rounding_errors(gram, np.outer(column_norms, column_norms))
        left, right = gram[:-1, :-1] + np.diag(self._fit.penalty), gram[:-1, -1]
        steps = [
            replace(_format_matrix("", left, self._terms), suffix="β"),
            _format_matrix("=", right),
        ]
        if self._is_projection:
            text = (
                f"{self._xtx_symbol} β = {self._xt_symbol}y. "
                f"They say that {self._xt_symbol}(y − Xβ) = 0: "
                "the residuals are at right angles to every column of X."
            )
            return DerivationStep("The normal equations", text, steps)
        text = (
            f"({self._xtx_symbol}) β = {self._xt_symbol}y. "
            "The diagonal of Λ is the penalty times each column's variance."
        )
        return DerivationStep("The penalised normal equations", text, steps)

    def describe_solution(self) -> DerivationStep:
        text = f"β = ({self._xtx_symbol})⁻¹{self._xt_symbol}y."
        if self._fit.terms["aliased"].any():
            text = (
                f"{self._xtx_symbol} has no inverse, so many β solve the equations. "
                "This one is 0 for each aliased term, and from here on X is without those columns."
            )
        return DerivationStep(
            "The solution", text, [_format_matrix("β =", self._beta, self._terms)]
        )

    def describe_projection(self) -> DerivationStep:
        hat = _zero_rounding_errors(
            compute_hat_matrix(self._fit.fitted_regression, self._encoded), 1
        )
        steps = [
            _format_matrix(
                f"{self._hat_symbol} =", hat, self._row_labels, self._row_labels, digits=4
            )
        ]
        text = f"{self._hat_symbol} = X({self._xtx_symbol})⁻¹{self._xt_symbol}"
        if self._is_projection:
            text += " takes any y to the nearest vector that the columns of X can make."
            return DerivationStep("The projection", text, steps)
        return DerivationStep("The hat matrix", f"{text} shrinks, so it is no projection.", steps)

    def describe_fitted_values(self, with_hat_matrix: bool) -> DerivationStep:
        fitted, scale = self._x @ self._beta, abs(self._x) @ abs(self._beta)
        symbol = f"{self._hat_symbol}y" if with_hat_matrix else "Xβ"
        steps = [
            _format_matrix(f"{symbol} =", _zero_rounding_errors(fitted, scale), self._row_labels),
            _format_matrix(f"y − {symbol} =", _zero_rounding_errors(self._y - fitted, scale)),
        ]
        text = f"They are {f'{symbol} = ' if with_hat_matrix else ''}Xβ. "
        text += "What they leave of y are the residuals."
        return DerivationStep("The fitted values", text, steps)

    @cached_property
    def _block(self) -> Block:
        return collect_fitted_rows(self._fit.solved)

    @cached_property
    def _encoded(self) -> EncodedBlock:
        return self._fit.design.encoder.encode(self._block, Precision.DOUBLE_DOUBLE)

    @cached_property
    def _row_labels(self) -> list[str]:
        return format_row_numbers(self._block)

    @cached_property
    def _x(self) -> FloatArray:
        return self._fit.design.encoder.build_unshifted_matrix(self._block)[self._columns[:-1]].T

    @cached_property
    def _y(self) -> FloatArray:
        return np.asarray(
            self._fit.design.encoder.build_unshifted_matrix(self._block)[self._columns[-1]]
        )


def _zero_rounding_errors(values: FloatArray, scale: FloatArray | float) -> FloatArray:
    """Return `values` with the entries that are rounding error relative to `scale` set to zero."""
    return np.where(abs(values) <= 1e-13 * scale, 0.0, values)


def _format_matrix(
    before: str,
    values: FloatArray,
    rows: Sequence[str] = (),
    columns: Sequence[str] = (),
    digits: int = 6,
) -> FormattedMatrix:
    by_row = values.reshape(len(values), -1).tolist()
    cells = [[format_number(value, digits) for value in row] for row in by_row]
    return FormattedMatrix(before, cells, rows, columns)
