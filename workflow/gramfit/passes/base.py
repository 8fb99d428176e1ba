"""The map-reduce interface of a pass over the rows, and its local execution."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Protocol

from gramfit.data.rows import ALL_ROWS, Block, RowReader, Shard
from gramfit.numerics.partial_sums import sum_partials
from gramfit.parallel import map_ordered, report_progress


class Pass[Summary](ABC):
    """Maps each block of `rows` to a partial sum, and reduces the partial sums to a total."""

    progress_label: str  # shown in progress reports
    rows: RowReader
    block_size: int
    block_cell_count = 1  # the peak memory per block in cells, if it is significant

    @abstractmethod
    def map_block(self, block: Block) -> Summary:
        """Return the partial sum of `block`."""
        ...

    def reduce_partials(self, partials: Iterator[Summary]) -> Summary:
        """Return the total of the `partials` of blocks or shards. May overwrite them."""
        return sum_partials(partials)

    def finalize_total(self, total: Summary, /) -> Any:
        """Return the result of the pass from its `total` over all rows; by default, `total`."""
        return total


class PassExecutor(Protocol):
    """Computes passes for the driver: in this process, or from the partial sums of shards."""

    is_thread_safe: bool  # whether it accepts the passes of a round in any order

    def compute_total[Summary](self, key: Hashable, row_pass: Pass[Summary]) -> Summary:
        """Return the total of `row_pass`. `key` identifies the pass within its round."""


class LocalExecutor:
    """Runs each pass in this process."""

    is_thread_safe = True

    def compute_total[Summary](self, key: Hashable, row_pass: Pass[Summary]) -> Summary:
        return run_pass(row_pass)


LOCAL_EXECUTOR = LocalExecutor()


def run_pass[Summary](row_pass: Pass[Summary], shard: Shard = ALL_ROWS) -> Summary:
    """Return the total of `row_pass` over the rows of `shard`."""
    rows, block_size, cell_count = row_pass.rows, row_pass.block_size, row_pass.block_cell_count
    return row_pass.reduce_partials(
        map_blocks(row_pass.map_block, rows, block_size, row_pass.progress_label, shard, cell_count)
    )


def map_blocks[Summary](
    function: Callable[[Block], Summary],
    rows: RowReader,
    block_size: int,
    activity: str,
    shard: Shard,
    cell_count: int = 1,
) -> Iterator[Summary]:
    """Yield `function(block)` for each block of `shard`, computed in parallel.

    Block boundaries and order are fixed, so the results do not depend on the thread count.
    """
    ranges = list(shard.iter_ranges(len(rows), block_size))
    results = map_ordered(lambda span: function(rows.get_block(*span)), ranges, cell_count)
    for completed_count in range(1, len(ranges) + 1):
        yield next(results)  # a variable would keep it alive while the next is computed
        report_progress(f"{activity}, {completed_count / len(ranges):.0%}")
