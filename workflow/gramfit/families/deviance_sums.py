"""What a reweighted fit sums over its training rows, or over held-out rows."""

from dataclasses import dataclass

from gramfit.arrays import FloatArray
from gramfit.numerics.key_counts import KeyCounter


@dataclass
class DevianceSums:
    """Sums under the prior weights and any trials. Each array has shape (groups,)."""

    row_count: FloatArray  # with the copies of frequency weights
    unscored_count: FloatArray
    weight: FloatArray
    deviance: FloatArray
    squared_error: FloatArray  # on the response's scale
    absolute_error: FloatArray
    # For a binomial fit, the weight of each outcome by group and by bin of η.
    events: KeyCounter | None = None
    non_events: KeyCounter | None = None
    # These are only for the training rows.
    null_deviance: FloatArray | None = None
    log_likelihood: FloatArray | None = None  # see `Family.complete_likelihood`
    information: FloatArray | None = None  # with only the frequency weights
