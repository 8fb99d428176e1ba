"""Array type aliases, and blockwise processing of long arrays."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramfit import tuning
from gramfit.parallel import map_ordered

type Array = NDArray[Any]
# These tell the reader the kind of an array. Its width varies, so the type checker takes any dtype.
type FloatArray = Array
type IndexArray = Array
type BoolArray = Array


def iter_blocks(values: Array) -> Iterator[Array]:
    """Yield consecutive views of `values`, of up to COLUMN_BLOCK_ROWS rows each."""
    return (
        values[start : start + tuning.COLUMN_BLOCK_ROWS]
        for start in range(0, len(values), tuning.COLUMN_BLOCK_ROWS)
    )


def apply_blockwise(function: Callable[..., Array], *columns: Array) -> Array:
    """Return `function(*columns)` for a row-wise `function`, in blocks that fit in the cache."""
    if len(columns[0]) <= 4 * tuning.COLUMN_BLOCK_ROWS:
        return function(*columns)
    results = np.empty(len(columns[0]), function(*(column[:1] for column in columns)).dtype)

    def fill_block(blocks: tuple[Array, ...]) -> None:
        blocks[0][:] = function(*blocks[1:])

    list(map_ordered(fill_block, zip(*map(iter_blocks, (results, *columns)))))
    return results
