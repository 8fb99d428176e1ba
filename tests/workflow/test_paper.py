"""The tables of whole runs."""

from pathlib import Path

import docx
import pytest
import yaml

from harness import ROOT, run_gramfit, write_config
from papers import compile_latex, needs_latex

pytestmark = pytest.mark.xdist_group("default run")


@pytest.mark.slow
@needs_latex
def test_shipped_tables_fit_a4(default_run):
    config = yaml.safe_load((ROOT / "config/examples/paper.yaml").read_text("utf-8"))
    source = str(ROOT / config["datasets"]["workers"]["source"])
    config["datasets"] = {"workers": {"source": source}, "only_summarised": {"source": source}}
    config["tables"]["balance"]["dataset"] = "only_summarised"
    for model in config["models"].values():
        model["plots"] = False
    write_config(config)
    run_gramfit()
    tables = [*Path().glob("results/tables/*.tex"), *default_run[0].glob("results/tables/*.tex")]
    assert {table.read_text("utf-8").count(r"\begin{tabular}") for table in tables} == {1}
    assert "lacks" not in compile_latex(tables)
    (returns,) = docx.Document("results/tables/returns.docx").tables
    rows = {
        label.text: [cell.text for cell in value_cells]
        for label, *value_cells in (row.cells for row in returns.rows)
    }
    assert rows["Estimator"] == ["OLS"] * 4 + ["2SLS"] * 2
    assert rows["Region fixed effects"] == ["No", "No", "Yes", "No", "Yes", "Yes"]
    assert "| Observations | 727 | 773 |" in Path("results/tables/balance.md").read_text("utf-8")
