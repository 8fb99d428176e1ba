"""The Python API: the config's keys, checks and fitting driver, without intermediate files."""

import os
from pathlib import Path
from typing import Any

from gramfit.api.arguments import FitRequest
from gramfit.api.results import FittedResults, LoadedResults, Results
from gramfit.config.expansion import OutputResolver
from gramfit.fitting.driver import fit_model
from gramfit.forking import check_polars_threads
from gramfit.parallel import use_all_cores
from gramfit.passes.base import LOCAL_EXECUTOR, PassExecutor
from gramfit.saved.model import SavedModel
from gramfit.tables.output_checks import check_outputs

__all__ = ["Results", "fit", "load"]


def fit(formula: str, data: Any, *, name: str = "model", **keys: Any) -> Results:
    """Fit a model to a pandas or Polars frame, or to the files at a path or glob.

    The keywords are the config's keys for a model (`vcov`, `weights`, `where`, `by`, `grid` and so
    on) and for its dataset (`types`, `read`, `id`, `drop_missing`, `sha256`, `panel`, `steps`).
    `holdout` and `predict` also take a frame or a path. Nothing is written to disk.

    Raises `GramfitError` for any error in the keys or the data.
    """
    return fit_request(FitRequest.from_arguments(name, formula, data, keys), name)


def fit_request(request: FitRequest, name: str, executor: PassExecutor = LOCAL_EXECUTOR) -> Results:
    """Read the data of `request`, and fit its model with the passes computed by `executor`."""
    with use_all_cores():
        tables = request.read_datasets()
        model = fit_model(name, request.model_keys, tables, for_page=False, executor=executor)
        request.load_columns(tables, model.plan)
    check_outputs(model.plan, OutputResolver(request.model_keys))
    return FittedResults(model, request.model_keys, tables)


def load(path: str | os.PathLike[str]) -> Results:
    """Load a model from `Results.save` or `export: [model]`. Loading runs no stored code."""
    check_polars_threads()
    return LoadedResults(SavedModel.load(Path(path).expanduser()))
