"""Columns read as a matrix have the same values as columns read individually."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gramfit.api.sources import DatasetSource
from gramfit.data import tuning
from gramfit.data.rows import RowReader
from harness import prepare_dataset


@pytest.fixture
def wide():
    rng = np.random.default_rng(3)
    cells = rng.normal(size=(40, 300)).round(6)
    cells[rng.random(cells.shape) < 0.05] = np.nan
    frame = pd.DataFrame(cells, columns=[f"g{index}" for index in range(300)])
    frame.insert(0, "id", [f"s{index}" for index in range(40)])
    return frame


@pytest.mark.parametrize(
    "source", ["frame", "files", "long chunks", "transposed", "steps", "joined"]
)
def test_matrix_has_requested_columns(wide, source, monkeypatch):
    monkeypatch.setattr(tuning, "FIRST_CHUNK_BYTES", 20_000)
    monkeypatch.setattr(tuning, "STACKED_CELLS", 500)
    monkeypatch.setattr(tuning, "SHORT_CHUNK_ROWS", 1 if source == "long chunks" else 100)
    monkeypatch.setattr(tuning, "MATRIX_SLICE_CELLS", 5000)
    wide[:25].to_csv("a.csv", index=False)
    wide[25:].iloc[:, ::-1].to_csv("b.csv", index=False, na_rep="NA")
    data_source, keys = wide if source == "frame" else ["a.csv", "b.csv"], {}
    if source == "transposed":
        wide.set_index("id").T.to_csv(data_source := "t.csv", index_label="gene")
        keys = {"steps": [{"transpose": {"names": "gene", "into": "id"}}]}
    if source == "steps":
        keys = {"steps": [{"derive": {"g7": "2 * g7"}}, {"keep": "id != 's1'"}]}
        wide = wide.assign(g7=2 * wide.g7).drop(1)
    table = DatasetSource.from_argument(data_source, keys).read("d")
    if source == "joined":
        monkeypatch.setattr(tuning, "WIDE_COLUMNS", 100)
        left_frame = pd.DataFrame({"id": [*wide.id[:20:-1], "none", *wide.id[:20]]})
        keys = {"steps": [{"join": {"dataset": "d", "by": "id"}}]}
        table, wide = (
            DatasetSource.from_argument(left_frame, keys).read("e", {"d": table}),
            left_frame.merge(wide, "left"),
        )
    rows = RowReader(table)
    names = ["g299", "g7", "g7", *wide.columns[20:250:3]]
    row_mask = np.arange(30) % 4 > 0
    block = rows.get_block(3, 33).filter_rows(row_mask)
    np.testing.assert_array_equal(block.read_matrix(names), wide[names][3:33][row_mask])
    np.testing.assert_array_equal(block.read_matrix(["G8"]), wide[["g8"]][3:33][row_mask])
    np.testing.assert_array_equal(
        rows.table.count_missing_by_column(names), wide[names].isna().sum()
    )


def test_wide_table_export_preserves_all_cells():
    cells = np.random.default_rng(4).normal(size=(3, 1200)).round(6)
    cells[0, 0] = cells[1, -1] = np.nan
    frame = pd.DataFrame(cells).add_prefix("g")
    frame.insert(5, "note", ['two\nlines, "quoted"', np.nan, "plain"])
    pd.testing.assert_frame_equal(prepare_dataset(frame), frame)
    assert '""' not in Path("prepared.csv").read_text().replace('""quoted""', "")
