"""Steps as rules of the workflow."""

from pathlib import Path

import pandas as pd
import pytest
import yaml
from numpy.testing import assert_allclose

from harness import ROOT, WrittenTables, run_gramfit, write_config


def list_log_entries():
    logs = Path("results/logs").glob("*/*/*.log")
    return {(log.parent.name, log.stem.split("-")[0], log.stat().st_mtime_ns) for log in logs}


@pytest.mark.slow
def test_example_reruns_after_an_edit_and_reports_an_invalid_step():
    config = yaml.safe_load((ROOT / "config/examples/prepare.yaml").read_text())
    prices, plants = config["datasets"]["prices"], config["datasets"]["plants"]
    prices["source"], plants["source"] = (str(ROOT / d["source"]) for d in (prices, plants))
    write_config(config)
    run_gramfit()
    first = WrittenTables(Path("results/models/elasticity")).coefficients
    assert_allclose(first.estimate, -0.4, atol=0.12)
    exported = pd.read_csv("results/datasets/plants.csv")
    assert list(exported) == ["plant", "region", "year", "use", "price", "large"]
    assert "<td>48</td><td>528</td>" in Path("results/index.html").read_text("utf-8")

    before = list_log_entries()
    prices["steps"] = [{"keep": "year < 2020"}]
    write_config(config)
    assert "dataset plants, step 2 (join): 48 rows without a match" in run_gramfit()
    executed_jobs = {job for _, job, _ in list_log_entries() - before}
    assert "prepare" in executed_jobs and "ingest" not in executed_jobs

    plants["steps"].append({"derive": {"v": "prize * 2"}})
    write_config(config)
    output = run_gramfit(fails=True)
    assert "datasets.plants, step 4 (derive): v: dataset 'plants' has no column 'prize'" in output
    assert len(pd.read_csv("results/previous/datasets/plants.csv")) == len(exported)


@pytest.mark.slow
def test_steps_work_with_shards_and_an_export_only_dataset(data):
    data.to_csv("d.csv", index=False)
    steps = [{"derive": {"u": "x - mean(x, by=g)"}}, {"keep": "w > 0.5"}]
    unsharded_dataset = {"source": "d.csv", "panel": {"time": "t"}, "steps": steps}
    means = {"collapse": {"by": "g", "columns": {"u": "count()"}}}
    datasets = {
        "whole": unsharded_dataset,
        "sharded": {"from": "whole", "shards": 3},
        "counts": {"from": "whole", "steps": [means], "export": True},
    }
    options = {"formula": "y ~ u + lag(u)", "vcov": "HC1", "plots": False}
    models = {name: options | {"dataset": name, "predict": name} for name in ("whole", "sharded")}
    write_config({"datasets": datasets, "models": models})
    run_gramfit()
    unsharded, sharded = (WrittenTables(Path("results/models", name)) for name in models)
    assert_allclose(sharded.coefficients.std_error, unsharded.coefficients.std_error, rtol=1e-10)
    assert_allclose(sharded.predictions.prediction, unsharded.predictions.prediction, rtol=1e-10)
    assert pd.read_csv("results/datasets/counts.csv").u.sum() == (data.w > 0.5).sum()
