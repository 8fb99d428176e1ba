"""The shift: a round number near each column's mean, subtracted to limit cancellation in sums."""

from dataclasses import replace

import numpy as np

from gramfit import limits, tuning
from gramfit.data.rows import ALL_ROWS, Block
from gramfit.design.plan import Design
from gramfit.errors import DataError


def _read_first_rows(design: Design) -> Block:
    """Return a subsample of the first block that has fitted rows, reading no further."""
    block_size = (
        256 if design.sample.is_pool else max(tuning.SHIFT_CELLS // design.column_count, 256)
    )
    ranges = ALL_ROWS.iter_ranges(len(design.rows), block_size)
    block = next(
        filter(len, (design.split_block(design.rows.get_block(*span))[0] for span in ranges))
    )
    return block.filter_rows(np.arange(len(block)) % max(len(block) // tuning.SHIFT_ROWS, 1) == 0)


def center_design(design: Design) -> Design:
    """Return `design` with its encoder's shift estimated from the first fitted rows."""
    block = _read_first_rows(design)
    if design.sample.is_pool:  # its Gram pass distinguishes missing from non-finite values
        columns = design.encoder.build_matrix(block).to_dense()
    else:
        columns = design.encoder.build_unshifted_matrix(block)
    is_finite = np.isfinite(columns)
    max_magnitudes, min_magnitude = (
        np.max(abs(columns), 1, where=is_finite, initial=0),
        1 / limits.MAX_MAGNITUDE,
    )
    if ((max_magnitudes > 0) & (max_magnitudes < min_magnitude)).any() or not (
        max_magnitudes < limits.MAX_MAGNITUDE
    ).all():
        raise DataError("a term's magnitude is outside the limits of 1e-100 to 1e100: rescale it")
    if not design.regressions[0].formula.has_constant:
        return design  # only an intercept can compensate for the shift
    first_values = np.take_along_axis(columns, is_finite.argmax(1)[:, None], 1)
    first_values = np.where(np.isfinite(first_values), first_values, 0)
    offsets, counts = (
        np.where(is_finite, columns - first_values, 0),
        np.maximum(is_finite.sum(1), 1),
    )
    mean = offsets.sum(1) / counts
    deviation = np.sqrt(np.maximum(np.vecdot(offsets, offsets) / counts - mean**2, 0))
    unit = np.ldexp(1.0, np.frexp(deviation)[1] - 2)
    shift = np.where(
        deviation > 0, np.rint((first_values[:, 0] + mean) / unit) * unit, first_values[:, 0]
    )
    # Indicators are not shifted: their zeros are exact, and reveal an absent level directly.
    for column_index, product in enumerate(design.encoder.products):
        if not product or any(part.level is not None for part in product):
            shift[column_index] = 0
    return replace(design, encoder=replace(design.encoder, shift=shift))
