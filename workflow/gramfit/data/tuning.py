"""Sizes that trade speed against memory when reading data, and sample sizes for detection."""

# Small, since a file's first chunk is parsed alone, to show the others what the columns hold.
FIRST_CHUNK_BYTES = 1 << 20
# Large enough to hide the cost of a call to Polars; each thread holds a few times as much.
CHUNK_BYTES = 12 << 20
# The approximate maximum number of lines in a chunk.
CHUNK_LINES = 1_000_000
# A smaller file is parsed whole: that takes no time, and lets the report describe every column.
WHOLE_FILE_BYTES = 16 << 20
# From this column count on, a chunk is parsed as one long column, to avoid per-column overhead.
WIDE_COLUMNS = 500
# The number of trailing quotes inspected before all of a chunk's quotes are counted.
TRAILING_QUOTE_COUNT = 200
# A chunk of Parquet: 32 MB as floats, however many columns there are.
PARQUET_CHUNK_CELLS = 4_000_000
# The number of numeric cells that a step copies at once.
MATRIX_SLICE_CELLS = 4_000_000
# The minimum rows per chunk of a transposed table, as each column costs 64 bytes per chunk.
TRANSPOSED_CHUNK_ROWS = 32
# A chunk of a Stata, SPSS or SAS file, whose cells come as Python objects of about 40 bytes.
STAT_CHUNK_CELLS = 4_000_000
# A chunk of a data frame's numbers: it fits the processor's cache while it is summarised.
FRAME_CHUNK_ROWS = 1 << 16
# A wide file's short columns are summarised together, as many as fit the processor's cache.
STACKED_CELLS = 1 << 16
# Up to this row count, adjacent columns are faster to read in one call than separately.
SHORT_CHUNK_ROWS = 2_048
# The buffer size of a download.
DOWNLOAD_BYTES = 1 << 20
# The bytes of worksheet XML searched at once.
SHEET_MARKUP_BYTES = 1 << 20
# The pass that checks a column's source text also covers similar columns among this many after it,
# and each further pass eight times as many.
SPELLING_PASS_COLUMNS = 128
# Stores kept open at once: well under the usual limit of 1,024 files for a process.
MAX_OPEN_STORES = 64

# Enough labels to tell that nearly all differ, when looking for repeats would save nothing.
DISTINCT_SAMPLE_LABELS = 2_000
# Below this label count, a Python loop is faster than starting a Polars join or group-by.
MIN_LABELS_FOR_QUERY = 1_000
# Most text columns fail to parse as numbers within this many cells, so the rest are skipped.
PLAIN_NUMBER_SAMPLE_CELLS = 50

# The sample sizes below limit what detection sees, so changing one can change its result.
# The rows used to detect the separator and header: more than any title block, yet fast in Python.
LAYOUT_SAMPLE_ROWS = 200
# The first chunk is made longer if it has fewer lines, as in a file with 100,000 columns.
LAYOUT_MIN_LINES = 4
# The cells of those rows sampled for the decimal mark, and the columns sampled for other settings.
LAYOUT_SAMPLE_CELLS = 40_000
LAYOUT_SAMPLE_COLUMNS = 2_000
# The rows below the header used to detect numeric columns, and from those, non-data lines.
NUMERIC_SAMPLE_ROWS = 15
# The trailing bytes searched for footnotes.
NOTES_BYTES = 1 << 16
# The number of a chunk's empty lines after which a second table is searched for.
MAX_EMPTY_LINES_SEARCHED = 200
# A column's type comes from this many labels in each of about this many chunks, evenly spread.
TYPE_SAMPLE_LABELS = 2_000
TYPE_SAMPLE_CHUNKS = 8
# A decimal mark or date order is selected once it parses this many more labels than the other.
FORMAT_DECISION_MARGIN = 100
# A worksheet's width comes from this many rows, since reading one twice is slow.
SHEET_WIDTH_SAMPLE_ROWS = 1_000
# A worksheet holds a table if one shows within this many rows.
SHEET_TABLE_SAMPLE_ROWS = 100
# More rows than this with labels such as "all" are data, and are not summed to check.
MAX_TOTAL_ROWS = 200_000
# The number of unread columns parsed to rule out a total row before all are parsed.
TOTAL_EVIDENCE_COLUMNS = 8
# The rows above an unlabelled total that are searched for values other than zero.
TOTAL_SAMPLE_ROWS = 1_000

# The report describes a table's first columns only.
MAX_DESCRIBED_COLUMNS = 300
# The report's quartiles come from this many rows, or fewer if they would make more cells than this.
QUARTILE_SAMPLE_ROWS = 100_000
QUARTILE_SAMPLE_CELLS = 10_000_000
# That sample is taken in runs, since each costs one read.
QUARTILE_RUN_ROWS = 500
# The report does not count the levels of a column with more text than this, such as free text.
MAX_DESCRIBED_LABEL_BYTES = 4 << 20
