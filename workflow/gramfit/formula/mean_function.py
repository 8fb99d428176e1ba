"""The mean function f(x, θ) of a nonlinear model. `jacobian.py` evaluates it."""

from dataclasses import dataclass
from functools import cached_property

from gramfit.formula.expression import Node

PARAMETER = "parameter"  # the `op` of a leaf whose `value` is a parameter's index


def has_parameters(node: Node) -> bool:
    return any(descendant.op == PARAMETER for descendant in node.walk())


@dataclass(frozen=True)
class MeanFunction:
    node: Node
    parameter_names: tuple[str, ...]

    @cached_property
    def parametric_nodes(self) -> frozenset[Node]:
        return frozenset(filter(has_parameters, self.node.walk()))
