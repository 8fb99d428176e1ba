"""The thresholds at which the fixed-effects solver switches algorithms. See `gramfit.tuning`."""

# The Jacobi preconditioner is kept while it is projected to converge within this many iterations.
MAX_JACOBI_ITERATIONS = 120
# After this many pairwise-preconditioned iterations, factorize all sets jointly at any cost.
MAX_PAIRWISE_ITERATIONS = 300
# A set with at most this many levels, such as years, adds few iterations however it is connected.
MAX_SMALL_SET_LEVELS = 30
# Nonzeros per chunk: temporaries stay small, and threads share the chunks.
CHUNK_NONZEROS = 250_000
# Pairs of nonzeros multiplied per chunk. Each pair may create an edge.
CHUNK_PAIRS = 3_000_000
# Limits of the exact graph: pairs per nonzero, and edges in total.
MAX_PAIRS_PER_NONZERO, MAX_EDGES = 40, 6_000_000
# An exact factor is applied a few times. Its limits: cells per nonzero, and 320 MB in total.
MAX_CELLS_PER_NONZERO, MAX_FACTOR_CELLS = 40, 40_000_000
# An approximate factor is applied in each of many iterations, so it must cost less than one: a cell
# per nonzero, plus this many per level.
APPROXIMATE_CELLS_PER_LEVEL = 30
# A cell costs one multiplication per unit of bandwidth, so past this bandwidth it counts for more.
REFERENCE_BANDWIDTH = 500
# A factor of this size has negligible cost, however few the nonzeros.
MIN_CELL_BUDGET = 250_000
# Eliminating a node with more neighbors would cause too much fill-in.
MAX_ELIMINATION_NEIGHBORS = 4
# An elimination round visits every edge, so it must remove this fraction of the nodes.
MIN_ELIMINATED_FRACTION = 0.05
# Up to this many, the largest set's chunks are kept between steps, at 12 bytes each.
MAX_CACHED_NONZEROS = 4_000_000
