"""The registry of a model's output tables. Snakemake imports it, so the builders load lazily."""

from collections.abc import Callable, Collection, Container, Iterable
from dataclasses import dataclass
from typing import Any, get_args

lazy import polars as pl

from gramfit.config.expansion import OutputResolver
from gramfit.config.spec import Export, OutputKeys
from gramfit.errors import ConfigError, suggest_name
from gramfit.formula.parse import Formula
lazy from gramfit.design.regression import Regression
lazy from gramfit.inference.fitted_model import FittedModel
lazy from gramfit.tables import in_memory, means, random_effects, streaming

type FrameBuilder = Callable[[FittedModel, OutputResolver, Container[int] | None], pl.DataFrame]
type StreamBuilder = Callable[[streaming.TableStreamer[Any]], streaming.TableStream[Any]]

MAIN_TABLES = ("coefficients", "metrics", "anova")  # every model has these


@dataclass(frozen=True)
class TableDefinition:
    """A table that only some models have. It has either `build` or `stream`."""

    name: str
    build: FrameBuilder | None = None  # returns one frame, for all specs or some spec numbers
    stream: StreamBuilder | None = None
    key: str | None = None  # the output key that requests it, unless `export` does
    is_implied_by: Callable[[Formula], object] = lambda _: False
    is_displayed: bool = False  # whether pages and printouts show it
    needs_covariate_statistics: bool = False  # whether it needs the pass over the covariates
    is_per_row: bool = False  # whether it has a row for each row of data
    is_sharded: bool = False

    @property
    def is_export(self) -> bool:
        return self.name in get_args(Export)

    def is_requested_by(self, keys: OutputKeys) -> bool:
        return bool(getattr(keys, self.key) if self.key else self.name in keys.export)


_DEFINITIONS = (
    TableDefinition(
        "design", stream=lambda tables: tables.stream_design(), is_per_row=True, is_sharded=True
    ),
    TableDefinition(
        "fitted", stream=lambda tables: tables.stream_fitted(), is_per_row=True, is_sharded=True
    ),
    TableDefinition(
        "predictions",
        stream=lambda tables: tables.stream_predictions(),
        key="predict",
        needs_covariate_statistics=True,
        is_per_row=True,
        is_sharded=True,
    ),
    TableDefinition(
        "projection", stream=lambda tables: tables.stream_projection(), is_per_row=True
    ),
    TableDefinition(
        "normal_equations",
        lambda model, outputs, _: in_memory.build_normal_equations_table(model, outputs),
    ),
    TableDefinition("vcov", lambda model, outputs, _: in_memory.build_vcov_table(model, outputs)),
    TableDefinition("specs", lambda model, outputs, _: in_memory.build_specs_table(model, outputs)),
    TableDefinition(
        "fixed_effects",
        stream=lambda tables: tables.stream_fixed_effects(),
        is_implied_by=lambda formula: formula.effects,
    ),
    TableDefinition(
        "variance_components",
        lambda model, _, specs: random_effects.build_variance_components_table(model, specs),
        is_implied_by=lambda formula: formula.random_terms,
    ),
    TableDefinition(
        "random_effects",
        stream=lambda tables: tables.stream_random_effects(),
        is_implied_by=lambda formula: formula.random_terms,
    ),
    TableDefinition(
        "means",
        lambda *arguments: means.build_means_table(*arguments),
        key="means",
        is_displayed=True,
        needs_covariate_statistics=True,
    ),
    TableDefinition(
        "contrasts",
        lambda *arguments: means.build_contrasts_table(*arguments),
        key="means",
        is_displayed=True,
        needs_covariate_statistics=True,
    ),
    TableDefinition(
        "slopes",
        lambda *arguments: means.build_slopes_table(*arguments),
        key="slopes",
        is_displayed=True,
        needs_covariate_statistics=True,
    ),
    TableDefinition(
        "hypotheses",
        lambda *arguments: in_memory.build_hypotheses_table(*arguments),
        key="hypotheses",
        is_implied_by=lambda formula: formula.sunab_factor,
        is_displayed=True,
    ),
    TableDefinition(
        "first_stage",
        lambda *arguments: in_memory.build_first_stage_table(*arguments),
        is_implied_by=lambda formula: formula.endogenous_count,
        is_displayed=True,
    ),
    TableDefinition(
        "screen",
        lambda *arguments: in_memory.build_screen_table(*arguments),
        key="focus",
        is_displayed=True,
    ),
)
OPTIONAL_TABLES = {definition.name: definition for definition in _DEFINITIONS}


def get_table_definition(name: str) -> TableDefinition:
    if name not in OPTIONAL_TABLES:
        raise ConfigError(f"there is no table {name!r}. {suggest_name(name, OPTIONAL_TABLES)}")
    return OPTIONAL_TABLES[name]


def select_tables(
    output_keys: Collection[OutputKeys], formulas: Collection[Formula], has_specs: bool
) -> list[TableDefinition]:
    """Return the optional tables of a model with these distinct output keys and formulas."""
    return [
        definition
        for definition in _DEFINITIONS
        if any(map(definition.is_requested_by, output_keys))
        or any(map(definition.is_implied_by, formulas))
        or (has_specs and definition.name == "specs")
    ]


def select_regression_tables(
    regressions: Iterable[Regression], outputs: OutputResolver
) -> list[TableDefinition]:
    """Return the optional tables of `regressions`."""
    one_per_spec = {regression.spec.number: regression for regression in regressions}.values()
    specs = [regression.spec for regression in one_per_spec]
    formulas = [regression.formula for regression in one_per_spec]
    return select_tables(
        outputs.list_distinct_keys(specs), formulas, any(spec.label for spec in specs)
    )


def build_table(
    name: str,
    model: FittedModel,
    outputs: OutputResolver,
    spec_numbers: Container[int] | None = None,
) -> pl.DataFrame:
    """Return an optional table that needs no new rows. `spec_numbers` limits a displayed one."""
    definition = get_table_definition(name)
    if definition.build:
        return definition.build(model, outputs, spec_numbers)
    return streaming.concat_chunks(
        *stream_table(name, streaming.TableStreamer(model, outputs, {}, lambda chunk: chunk))
    )


def stream_table[Chunk](
    name: str, tables: streaming.TableStreamer[Chunk]
) -> streaming.TableStream[Chunk]:
    """Return the header and the chunks of the optional table `name`."""
    if stream := get_table_definition(name).stream:
        return stream(tables)
    return tables.stream_frame(build_table(name, tables.model, tables.outputs))
