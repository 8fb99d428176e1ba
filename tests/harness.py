"""Test helpers that fit through the Python API and run real commands."""

import io
import os
import pickle
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import yaml

import gramfit
from gramfit.api import fit_request
from gramfit.api.arguments import FitRequest
from gramfit.data.rows import Shard
from gramfit.passes.base import run_pass
from gramfit.report.model_page import ModelPage
from gramfit.tables.csv_writer import format_csv_header, format_csv_rows
from gramfit.tables.datasets import write_dataset
from gramfit.tables.summary import summarize_model

ROOT = Path(__file__).parents[1]
BIN_DIRECTORY = Path(sys.executable).parent


class CsvTables:
    """Exposes each result table as an attribute, parsed from its CSV bytes."""

    def __getattr__(self, table):
        if table.startswith("_"):
            raise AttributeError(table)
        text_dtypes = {"group": str, "spec_label": str, "term": str, "note": str, "level": str}
        content = io.BytesIO(self.get_csv_bytes(table))
        return pd.read_csv(content, dtype=text_dtypes, keep_default_na=False, na_values=[""])

    @property
    def estimates(self):
        return dict(zip(self.coefficients.term, self.coefficients.estimate))

    @property
    def metric(self):
        (row,) = self.metrics.itertuples()
        return row


@dataclass
class WrittenTables(CsvTables):
    directory: Path

    def get_csv_bytes(self, table):
        return (self.directory / f"{table}.csv").read_bytes()


@dataclass
class FittedTables(CsvTables):
    results: gramfit.Results
    options: dict

    def get_csv_bytes(self, table):
        cells = self.results.table(table)
        return format_csv_header(cells.columns) + format_csv_rows(cells)

    def write_page(self, figure_format=None):
        """Write the model page and return its HTML. Any figures go to `plots`."""
        views = self.results.build_views()
        page = ModelPage(views, summarize_model(views.model, views.metrics, views.coefficients))
        Path("plots").mkdir(exist_ok=True)
        page.write(Path(), figure_format, [], "")
        return Path("index.html").read_text("utf-8")


class ShardedExecutor:
    """Computes each pass shard by shard, with pickled partial sums, and records the passes."""

    def __init__(self, shard_count=1):
        self.shard_count, self.pass_names = shard_count, []
        self.is_thread_safe = shard_count == 1

    def compute_total(self, key, work):
        self.pass_names.append(type(work).__name__)
        if self.shard_count == 1:
            return run_pass(work)
        shards = (Shard(index, self.shard_count) for index in range(self.shard_count))
        return work.reduce_partials(
            pickle.loads(pickle.dumps(run_pass(work, shard))) for shard in shards
        )


def list_pass_names(formula, data, **options):
    """Fit a model, and return the class name of each pass that it takes."""
    executor = ShardedExecutor()
    fit_request(FitRequest.from_arguments("model", formula, data, options), "model", executor)
    return executor.pass_names


def fit(data, formula, dataset=None, others=None, name="model", **model):
    """Fit `formula` in process. `data` is a frame, text, bytes, or None for an existing source."""
    dataset = {"source": _write_source("d", data)} | (dataset or {})
    shards, datasets = dataset.pop("shards", 1), {"d": dataset}
    for key, source in (others or {}).items():
        datasets[key] = source if isinstance(source, dict) else _write_source(key, source)
    if (predict := model.get("predict")) != "d" and not isinstance(predict, dict):
        del datasets["d"]

    request = FitRequest.from_arguments(name, formula, dataset, {"datasets": datasets} | model)
    fitted = FittedTables(fit_request(request, name, ShardedExecutor(shards)), model)
    if model.get("plots"):
        fitted.write_page("png")
    return fitted


def _write_source(name, data):
    path = Path(f"{name}.csv")
    if isinstance(data, pd.DataFrame):
        data.to_csv(path, index=False)
    elif data is not None:
        path.write_bytes(data.encode() if isinstance(data, str) else data)
    return str(path)


def write_config(config):
    Path("config").mkdir(exist_ok=True)
    Path("config/config.yaml").write_text(yaml.safe_dump(config, sort_keys=False), "utf-8")


def start_process(*arguments, **options):
    """Start a command in this environment, with stderr merged into a stdout pipe."""
    environment = os.environ | {"PATH": f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(arguments, env=environment, text=True, **pipes, **options)


def run_command(*arguments, fails=False, **options):
    """Run a command, assert that it fails only if `fails`, and return its output."""
    process = start_process(*arguments, **options)
    output = process.communicate(timeout=900)[0]
    assert bool(process.returncode) == fails, output
    assert "Traceback" not in output, output
    return output


def run_gramfit(*flags, fails=False):
    output = run_command(
        "gramfit", "run", *flags, *([] if "--cores" in flags else ["--cores", "2"]), fails=fails
    )
    assert "RuleException" not in output, output
    return output


def prepare_dataset(data, *steps, others=None, **dataset):
    """Return the exported dataset after `steps`. `data` and `others` are as in `fit`."""
    datasets = {
        name: {"source": _write_source(name, source)} for name, source in (others or {}).items()
    }
    options = {"steps": list(steps), "datasets": datasets} | dataset
    tables = FitRequest.from_arguments(
        "model", "y ~ 1", _write_source("d", data), options
    ).read_datasets()
    write_dataset(tables["data"], Path("prepared.csv"))
    return pd.read_csv("prepared.csv", skip_blank_lines=False)
