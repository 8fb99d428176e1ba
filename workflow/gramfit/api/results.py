"""What `gramfit.fit` and `gramfit.load` return."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl
lazy import pandas as pd
lazy from matplotlib.figure import Figure

from gramfit.api.frames import to_indexed_pandas, to_pandas
from gramfit.api.sources import DatasetSource
from gramfit.config.expansion import ModelKeys, OutputResolver, strip_output_keys
from gramfit.config.loading import validate_section
from gramfit.config.spec import Prediction
from gramfit.data.rows import ALL_ROWS
from gramfit.data.table import Table
from gramfit.errors import ConfigError, suggest_name
from gramfit.fitting.driver import add_covariate_statistics, add_figure_points
from gramfit.forking import check_polars_threads
from gramfit.inference.fitted_model import FittedModel
from gramfit.inference.model_selection import COMPARISON_KEYS
from gramfit.inference.prediction import Predictor
from gramfit.parallel import use_all_cores
from gramfit.report.display_tables import add_equations, build_display_tables, describe_anova
from gramfit.report.printout import Printout
from gramfit.saved.model import SavedModel
from gramfit.steps.replay import replay_steps
from gramfit.tables.main_tables import build_main_tables
from gramfit.tables.output_checks import check_outputs
from gramfit.tables.per_row import RowTable
from gramfit.tables.predictions import (
    MAX_DISPLAYED_PREDICTIONS,
    SpecSelection,
    list_prediction_columns,
    list_replicate_names,
)
from gramfit.tables.registry import (
    MAIN_TABLES,
    OPTIONAL_TABLES,
    build_table,
    get_table_definition,
    select_regression_tables,
    stream_table,
)
from gramfit.tables.streaming import TableStreamer, concat_chunks
lazy from gramfit.report.figures.canvas import use_figure_style
lazy from gramfit.report.figures.selection import draw_figures
lazy from gramfit.report.model_views import ModelViews


def _create_table_property(name: str) -> pd.DataFrame:
    def get_frame(results: Results) -> pd.DataFrame:
        table = results.table(name)
        if name in OPTIONAL_TABLES and OPTIONAL_TABLES[name].is_per_row:
            return to_indexed_pandas(table, results._find_row_sources(name))
        return to_pandas(table)

    return property(get_frame, doc=f"A pandas frame with the columns of {name}.csv.")


class Results(ABC):
    """A fitted model: its tables, each built on first access, its predictions, and `save`."""

    name: str
    _datasets: Mapping[str, Table] = {}  # a saved model has none

    coefficients = _create_table_property("coefficients")
    metrics = _create_table_property("metrics")
    anova = _create_table_property("anova")
    hypotheses = _create_table_property("hypotheses")
    means = _create_table_property("means")
    contrasts = _create_table_property("contrasts")
    slopes = _create_table_property("slopes")
    first_stage = _create_table_property("first_stage")
    screen = _create_table_property("screen")
    specs = _create_table_property("specs")
    fixed_effects = _create_table_property("fixed_effects")
    variance_components = _create_table_property("variance_components")
    random_effects = _create_table_property("random_effects")
    vcov = _create_table_property("vcov")
    normal_equations = _create_table_property("normal_equations")
    fitted = _create_table_property("fitted")
    design = _create_table_property("design")
    projection = _create_table_property("projection")
    predictions = _create_table_property("predictions")

    @abstractmethod
    def table(self, name: str) -> pl.DataFrame:
        """Return the table `name`, such as "coefficients", as a Polars frame."""

    @property
    def figures(self) -> dict[str, Figure]:
        """The figures of the model's page, by name."""
        raise ConfigError("a saved model has no rows to draw. Fit it again for its figures.")

    def predict(self, data: Any, **keys: Any) -> pd.DataFrame:
        """Return the columns of predictions.csv for `data`, a frame or a path.

        The keywords are those of `predict` (such as `scale` and `invert`), and a dataset's.
        """
        with use_all_cores():
            options, new_table = self._read_new_rows(data, keys)
            table = concat_chunks(*self._stream_table(new_table, options, lambda chunk: chunk))
            sources = {
                regression.key.spec: replay_steps(new_table, predictor.history)
                for predictor in self._predictors
                for regression in predictor.regressions
            }
            return to_indexed_pandas(table, sources)

    def stream_predictions[Chunk](
        self, data: Any, keys: Mapping[str, Any], convert_chunk: Callable[[pl.DataFrame], Chunk]
    ) -> tuple[list[str], Iterator[Chunk]]:
        """Return the predictions' header, and `convert_chunk` applied to each of their blocks."""
        options, new_table = self._read_new_rows(data, keys)
        return self._stream_table(new_table, options, convert_chunk)

    def _read_new_rows(self, data: Any, keys: Mapping[str, Any]) -> tuple[Prediction, Table]:
        options = validate_section(
            Prediction, {key: keys[key] for key in keys if key in Prediction.model_fields}
        )
        dataset_keys = {key: keys[key] for key in keys if key not in Prediction.model_fields}
        dataset = DatasetSource.from_argument(data, dataset_keys, self._dataset_settings)
        for name in dataset.settings.inputs.values():
            if name not in self._datasets:
                raise ConfigError(f"unknown dataset {name!r}. {suggest_name(name, self._datasets)}")
        return options, dataset.read("new", self._datasets)

    def _stream_table[Chunk](
        self, new_table: Table, options: Prediction, convert_chunk: Callable[[pl.DataFrame], Chunk]
    ) -> tuple[list[str], Iterator[Chunk]]:
        spec_selection = SpecSelection.from_metrics(
            options.spec, self.table("metrics") if options.spec else pl.DataFrame()
        )
        ids = [name for name in new_table.settings.id if new_table.has_column(name)]
        table = RowTable(
            self.name,
            ids,
            list_prediction_columns([options]),
            ALL_ROWS,
            convert_chunk,
            list_replicate_names([options]),
        )
        chunks = (
            chunk
            for predictor in self._predictors
            for chunk in table.stream_predictions(predictor, new_table, options, spec_selection)
        )
        return table.header, chunks

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file for `gramfit.load` and `gramfit predict`. It holds no row of the data."""
        self._to_saved_model().save(Path(path).expanduser())

    def __repr__(self) -> str:
        check_polars_threads()
        return self._build_printout().to_text()

    def _repr_html_(self) -> str:
        check_polars_threads()
        return self._build_printout().to_html()

    def _find_row_sources(self, name: str) -> dict[int, Table]:
        """Return, by spec, the table whose rows the per-row table `name` is about."""
        return {}

    @abstractmethod
    def _build_printout(self) -> Printout: ...

    @abstractmethod
    def _to_saved_model(self) -> SavedModel: ...

    @property
    @abstractmethod
    def _predictors(self) -> list[Predictor]: ...

    @property
    @abstractmethod
    def _dataset_settings(self) -> dict[str, Any]: ...


class FittedResults(Results):
    """The results of `gramfit.fit`, which keep access to the data."""

    def __init__(self, model: FittedModel, keys: ModelKeys, datasets: Mapping[str, Table]) -> None:
        self.name, self.model = model.name, model
        self._keys, self._outputs, self._datasets = keys, OutputResolver(keys), datasets
        self._tables: dict[str, pl.DataFrame] = {}

    def table(self, name: str) -> pl.DataFrame:
        if name not in self._tables:
            with use_all_cores():
                self._tables[name] = self._build_table(name)
        return self._tables[name].clone()

    def _find_row_sources(self, name: str) -> dict[int, Table]:
        sources = {}
        for regression in self.model.plan.regressions:
            spec = regression.spec
            fitted = self._datasets[spec.dataset]
            if name != "predictions":
                sources[spec.number] = fitted
            elif options := self._outputs.get_output_keys(spec).predict:
                sources[spec.number] = replay_steps(self._datasets[options.dataset], fitted.history)
        return sources

    def _build_table(self, name: str) -> pl.DataFrame:
        if name in MAIN_TABLES:
            table = build_main_tables(self.model, (name,), self._outputs)[name]
            return table.drop(COMPARISON_KEYS) if name == "metrics" else table
        definition, outputs = get_table_definition(name), self._outputs
        if definition.is_export:  # available even if `export` did not request it
            outputs = OutputResolver(strip_output_keys(self._keys) | {"export": name})
            check_outputs(self.model.plan, outputs)
        predict_options = [
            outputs.get_output_keys(regression.spec).predict
            for regression in self.model.plan.regressions
        ]
        prediction_tables = {
            options.dataset: self._datasets[options.dataset]
            for options in predict_options
            if options
        }
        model = self._model_with_statistics if definition.needs_covariate_statistics else self.model
        tables = TableStreamer(model, outputs, prediction_tables, lambda chunk: chunk)
        return concat_chunks(*stream_table(name, tables))

    @property
    def figures(self) -> dict[str, Figure]:
        if not any(
            self._outputs.get_output_keys(regression.spec).plots
            for regression in self.model.plan.regressions
        ):
            return {}

        views = self.build_views()
        with use_figure_style():
            return {figure.name: figure.canvas.export_figure() for _, figure in draw_figures(views)}

    def build_views(self) -> ModelViews:
        """Return the inputs of the model's page and figures."""
        with use_all_cores():
            model = add_covariate_statistics(
                add_figure_points(self.model, self._datasets), self._outputs
            )
            tables = build_main_tables(model, ("metrics", "coefficients"), self._outputs)
        predictions = (
            self.table("predictions").head(MAX_DISPLAYED_PREDICTIONS)
            if model.covariate_statistics
            else None
        )
        return ModelViews(
            model,
            tables["metrics"],
            tables["coefficients"],
            self._outputs,
            predictions,
            datasets=self._datasets,
            screen=self.table("screen") if self._outputs.has_focus else None,
        )

    def _build_printout(self) -> Printout:
        plan = self.model.plan
        keys_by_spec = {
            regression.spec.number: self._outputs.get_output_keys(regression.spec)
            for regression in plan.regressions
        }
        table_names = (
            ["anova"] if any(keys.anova in (2, 3) for keys in keys_by_spec.values()) else []
        )
        table_names += [
            table.name
            for table in select_regression_tables(plan.regressions, self._outputs)
            if table.is_displayed
        ]
        tables = {name: self.table(name) for name in table_names}
        if "hypotheses" in tables:
            tables["hypotheses"] = add_equations(tables["hypotheses"], keys_by_spec)
        display_tables = build_display_tables(
            tables,
            list(keys_by_spec.values()),
            anova_description=describe_anova(plan.regressions, keys_by_spec)
            if "anova" in tables
            else "",
        )
        metrics, coefficients = self.table("metrics"), self.table("coefficients")
        variances = build_table("variance_components", self.model, self._outputs)
        return Printout.from_tables(
            metrics, coefficients, display_tables, plan.confidence, variances
        )

    def _to_saved_model(self) -> SavedModel:
        with use_all_cores():
            return SavedModel.from_fitted_model(self._model_with_statistics, self._outputs)

    @cached_property
    def _model_with_statistics(self) -> FittedModel:
        with use_all_cores():
            return add_covariate_statistics(self.model, self._outputs, will_predict=True)

    @cached_property
    def _predictors(self) -> list[Predictor]:
        return self._model_with_statistics.build_predictors()

    @property
    def _dataset_settings(self) -> dict[str, Any]:
        return self.model.plan.designs[0].rows.table.settings.dump_new_row_settings()


class LoadedResults(Results):
    """The results of `gramfit.load`, limited to what the file stores."""

    def __init__(self, saved: SavedModel) -> None:
        self.name, self._saved = saved.name, saved

    def table(self, name: str) -> pl.DataFrame:
        if name not in self._saved.tables:
            raise ConfigError(
                f"this saved model has no table {name!r}, only {', '.join(self._saved.tables)}. "
                "It keeps those that were asked for, except any with rows of the data."
            )
        return self._saved.tables[name].clone()

    def _build_printout(self) -> Printout:
        metrics, coefficients = self.table("metrics"), self.table("coefficients")
        requested_tables = {
            name: table for name, table in self._saved.tables.items() if name != "anova"
        }
        return Printout.from_tables(
            metrics,
            coefficients,
            build_display_tables(requested_tables, []),
            self._saved.confidence,
            self._saved.tables.get("variance_components", pl.DataFrame()),
        )

    def _to_saved_model(self) -> SavedModel:
        return self._saved

    @property
    def _predictors(self) -> list[Predictor]:
        return self._saved.predictors

    @property
    def _dataset_settings(self) -> dict[str, Any]:
        return self._saved.dataset_settings
