"""The statistics that the scan collects on a sample's rows. They are additive over blocks."""

from dataclasses import dataclass, field

from gramfit.formula.expression import Node
from gramfit.formula.factors import Factor
from gramfit.formula.transforms import ColumnSums
from gramfit.numerics.key_counts import KeyCounter


@dataclass
class RowCounts:
    """The numbers of dataset rows that are fitted, and that are dropped for each reason."""

    fitted: int
    excluded: int  # by `where`
    undecided: int  # the excluded rows for which `where` evaluates to missing
    missing: int
    zero_weight: int
    held_out: int
    missing_by_column: dict[str, int]
    fingerprint: int  # equal for samples that fit the same rows, ignoring singletons
    singleton: int = 0
    separated: int = 0


@dataclass
class TermStatistics:
    """The levels and transform sums of the fitted rows, which determine the terms' columns."""

    levels: dict[Factor, KeyCounter] = field(default_factory=dict)
    transforms: dict[Node, ColumnSums] = field(default_factory=dict)


@dataclass
class ScanStatistics:
    """The result of a sample's first scan."""

    counts: RowCounts
    terms: TermStatistics
    keys: KeyCounter | None = None  # counts of the sample's key columns over the fitted rows
    folds: KeyCounter | None = None  # counts of the fold column
    # The groups of the rows that are not fitted, so that a group without a fit still gets a note.
    incomplete_groups: KeyCounter | None = None
    held_out_groups: KeyCounter | None = None
    separated_groups: KeyCounter | None = None
