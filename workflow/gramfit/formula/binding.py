"""Resolves column names against a dataset once, so that their spelling cannot change a result."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

from gramfit.errors import DataError, FormulaError
from gramfit.formula.expression import BARE_PI, PI, Node
from gramfit.formula.factors import Factor
from gramfit.formula.syntax_hints import get_name_hint


class ColumnBinder:
    """Replaces column names by the dataset's spelling. Terms keep their names as written."""

    def __init__(self, resolve: Callable[[str], str]) -> None:
        self.resolve = resolve  # raises DataError for an unknown or ambiguous name
        self._bound_factors: dict[tuple[str, Factor], Factor] = {}  # a cache: grids repeat factors

    def bind_node(self, node: Node) -> Node:
        """Return `node` with its column names resolved."""
        if node is BARE_PI:
            return self._resolve_pi()
        if node.op == "column":
            name = self._resolve_column(node.value)
            return node if name == node.value else replace(node, value=name)
        return replace(node, args=tuple(map(self.bind_node, node.args)))

    def bind_variable(self, node: Node) -> Node:
        """Bind a `node` that must vary by row: in `log(pi)` or `pi > 2`, `pi` must be a column."""
        bound = self.bind_node(node)
        if bound is not node and node.columns and not bound.columns:
            self.resolve(BARE_PI.value)
        return bound

    def bind_factor(self, factor: Factor) -> Factor:
        """Return `factor` with its column names resolved."""
        if (key := (factor.name, factor)) not in self._bound_factors:
            multiplier = factor.multiplier and self.bind_factor(factor.multiplier)
            node = self.bind_variable(factor.node)
            is_unchanged = node is factor.node and multiplier is factor.multiplier
            self._bound_factors[key] = (
                factor if is_unchanged else replace(factor, node=node, multiplier=multiplier)
            )
        return self._bound_factors[key]

    def _resolve_column(self, name: str) -> str:
        try:
            return self.resolve(name)
        except DataError:
            if hint := get_name_hint(name):
                raise DataError(f"there is no column {name!r}. {hint}") from None
            raise

    def _resolve_pi(self) -> Node:
        """Return the column `pi` if it exists, as R does, and otherwise the constant."""
        for spelling in ("pi", "PI", "Pi"):
            with contextlib.suppress(DataError):
                if (name := self.resolve(spelling)) == "pi":
                    return BARE_PI
                raise FormulaError(
                    f"pi could be the column {name!r} or the constant. Write {name} or np.pi."
                )
        return PI


IDENTITY_BINDER = ColumnBinder(str)  # for checking a formula before any data is read
