"""The thresholds at which gramfit switches algorithms, each with its rationale.

They trade time against memory. Unlike the values in `limits`, none rejects any input, and none
changes a result beyond rounding error. A cell is one matrix element, 8 bytes. The thresholds for
reading files are in `data/tuning.py`, and for fixed effects in `numerics/absorb/tuning.py`.
"""

# Each thread holds a block or two, and more threads are limited by memory bandwidth.
MAX_THREADS = 8
# A pass uses fewer threads if their blocks and products would together pass 800 MB.
THREADED_CELLS = 100_000_000
# A larger array is processed in slices, as each operation allocates a temporary of its size.
SLICE_CELLS = 1_000_000

# Blocks of rows

# Up to 8,192 products of two 20-bit slices add up without rounding (see numerics/products.py).
TILE_ROWS = 4096
# A block of the design matrix: 24 MB for each thread, and few enough calls from Python.
BLOCK_CELLS = 3_000_000
# Longer blocks of a narrow design would only fall out of the cache.
BLOCK_TILES = 64
# From this many columns, reading them in one call saves more than the copy costs.
WIDE_COLUMNS = 200
# The scan builds no matrix, so its blocks can be slightly larger.
SCAN_CELLS = 4_000_000
# A block of a per-row table is copied twice: as a data frame, and as text.
ROW_TABLE_CELLS = 1_500_000
# Whole-column operations use blocks of this many rows, which stay in the cache.
COLUMN_BLOCK_ROWS = 1 << 17
# The shift needs only an approximate center: this many rows, from a block of this many cells.
SHIFT_ROWS, SHIFT_CELLS = 2000, 2_000_000

# Precision

# Below this many multiplications, rows × columns², the full precision takes under a second.
SMALL_PASS_WORK = 30_000_000
# Below this it takes under a millisecond, so it is used even where it gains only the last digit.
TINY_PASS_WORK = 200_000
# The matrix of a group or fold costs about as much to handle as this many rows.
ROWS_PER_KEY = 30
# Below this, fits × columns³, solving in double-double at once beats trying doubles first.
SMALL_SOLVE_WORK = 300_000
# Up to this many cells, double-double rows are eliminated one by one, as slicing costs more.
UNSLICED_CELLS = 2_000

# Sharing work

# Past this many terms, specs with few in common would compute products that none of them needs.
SHARED_TERMS = 300
# Likewise for responses: each is multiplied with all the others of its sample.
SHARED_RESPONSES = 100
# Up to this many responses each get diagnostics and figures. More are a screen.
MAX_DETAILED_RESPONSES = 60
# Maximum regressions per downdated design, and columns per regression: 33 MB for a tile of rows.
MAX_DOWNDATED_REGRESSIONS, MAX_DOWNDATED_COLUMNS = 1000, 100
# With fixed effects, each regression stores levels × columns sums. Past this many, a separate pass
# per regression costs little more.
MAX_DOWNDATED_LEVEL_CELLS = 8000
# More regressions than this with identical rows are faster in separate passes.
MAX_DOWNDATED_WITH_SAME_ROWS = 16
# A column that this many downdated regressions use is multiplied with all others in one product.
MIN_COMMON_COLUMN_USES = 8
# Cells of normal equations per stack: enough to amortize Python overhead, within the cache.
BATCH_CELLS = 400_000
# Cells of sums that one residual pass stores. Further regressions take further passes.
RESIDUAL_PASS_CELLS = 5_000_000
# The meat that a grid shares grows as columns⁴, so it is only used up to 320 MB.
SHARED_MEAT_CELLS = 40_000_000
# BLAS does about this many multiplications in the time of one elementwise operation.
PRODUCTS_PER_COPY = 100

# Large categories

# With fewer columns, multiplying a category's zeros is quicker than sorting the rows by level.
MIN_INDICATOR_BLOCK_COLUMNS = 40
# Rows that are made dense at a time, and aliased columns that are tested at a time.
DENSE_ROWS, ALIASED_COLUMNS = 512, 16
# Key combinations buffered before duplicates are merged, which requires a sort.
PENDING_KEYS = 16_000_000
# From this size, Lanczos finds the largest eigenvalue quicker than a full decomposition.
LANCZOS_COLUMNS = 1500

# Figures

# More points would only overlap. The most influential rows are always shown.
FIGURE_ROWS, INFLUENTIAL_ROWS = 2500, 30
# The figures of a reweighted fit read at most this many rows, in this many contiguous runs.
REWEIGHTED_FIGURE_ROWS, FIGURE_RUNS = 32_000, 64
# Past these rows, or rows × columns², every row's exact leverage would cost more than the fit.
SKETCHED_ROWS, SKETCHED_WORK = 100_000, 1e10
# Leverage is then estimated along this many random directions, to select this many candidate rows
# per block.
SKETCH_DIRECTIONS, LEVERAGE_CANDIDATE_ROWS = 6, 200

# A reweighted fit of many rows starts from a fit to one in so many runs of rows.
MIN_SUBSAMPLE_ROWS, MAX_SUBSAMPLE_STRIDE, SUBSAMPLE_RUN_ROWS = 50_000, 32, 4096
LARGE_ITERATED_ROWS = 200_000  # from here, one more pass for the last digits is not worth its time
