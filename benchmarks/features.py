"""Times each feature at two sizes, to show what is slow and how it grows. There is no peer."""

import argparse
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from feature_files import (
    CONVERTERS,
    generate_firm_years,
    generate_genes,
    generate_mixed,
    generate_wide,
)
from measure import Cost, run_gramfit, run_python
from workloads import (
    CHUNK_ROWS,
    WORKLOADS,
    TableGenerator,
    join_terms,
    list_predictor_names,
    write_csv,
)

WORK_DIRECTORY = Path(__file__).parent / "work" / "features"
TEN_PREDICTOR_FORMULA = f"y ~ {join_terms(list_predictor_names(10))}"


@dataclass(frozen=True)
class Feature:
    """One benchmarked feature: its model keys, and the data that it runs on."""

    model: dict[str, Any]
    row_count: int = 3_000_000  # or genes
    generate: TableGenerator = generate_mixed
    file_format: str = ""
    model_count: int = 1
    dataset: dict[str, Any] = field(default_factory=dict)
    adds_model: bool = False  # time only the run that adds a second model


def _build_model(**keys: Any) -> dict[str, Any]:
    return {"formula": TEN_PREDICTOR_FORMULA, **keys}


def _build_study_feature(vcov: Any) -> Feature:
    return Feature(WORKLOADS["study"].models["m"] | {"vcov": vcov}, 2_000_000)


def _build_panel_feature(
    formula: str = f"{TEN_PREDICTOR_FORMULA} | firm + year", **keys: Any
) -> Feature:
    panel = {"panel": {"unit": "firm", "time": "year"}}
    return Feature({"formula": formula, **keys}, generate=generate_firm_years, dataset=panel)


def _build_screen_feature(formula: str, **keys: Any) -> Feature:
    return Feature({"formula": formula, "focus": "x1", **keys}, 20_000, generate_genes)


_GENE_FORMULA = 'columns("g*") ~ x1 + x2 + x3'
_STEPS = [
    {"derive": {"share": "w / sum(w, by=year)", "capped": "minimum(x1, quantile(x1, 0.99))"}},
    {"keep": "year >= 1995"},
    {"collapse": {"by": ["firm", "year"], "columns": {"y": "mean(y)", "x": "sum(share * capped)"}}},
]
_GRID = {"s": {"subsets": list_predictor_names(14)[1:]}, "p": [1, 2]}
FEATURES = {
    "ten numbers": Feature(_build_model()),
    "HC1": Feature(_build_model(vcov="HC1")),
    "HC3, weighted": Feature(_build_model(vcov="HC3", weights="w")),
    "50,000 clusters": Feature(_build_model(vcov={"cluster": "firm"})),
    "two-way clusters": Feature(_build_model(vcov={"cluster": ["firm", "year"]})),
    "Newey-West": Feature(_build_model(vcov={"newey_west": 8, "time": "time"})),
    "leave-one-out": Feature(_build_model(cv="loo")),
    "predictions": Feature(_build_model(predict="d")),
    "fitted": Feature(_build_model(export="fitted")),
    "splines and interactions": Feature({"formula": "y ~ bs(x1, df=8) * region + poly(x2, 3)"}),
    "ill-conditioned": Feature({"formula": "y ~ poly(x10, 10, raw=True)", "vcov": "HC1"}),
    "an aliased column": Feature({"formula": f"{TEN_PREDICTOR_FORMULA} + region + I(x1 + x2)"}),
    "three fixed effects": Feature({"formula": f"{TEN_PREDICTOR_FORMULA} | firm + year + store"}),
    "50,000 groups": Feature({"formula": "y ~ x1 + x2", "by": "firm", "vcov": "HC1"}),
    "1,000 levels": Feature({"formula": f"{TEN_PREDICTOR_FORMULA} + store"}, 1_000_000),
    "1,000 levels, HC1": Feature(
        {"formula": f"{TEN_PREDICTOR_FORMULA} + store", "vcov": "HC1"}, 1_000_000
    ),
    "2,000 columns": Feature({"formula": "y ~ ."}, 50_000, generate_wide),
    "type 3, means and slopes": Feature(
        {"formula": "y ~ region * x1 + x2", "anova": 3, "means": "region", "slopes": "x1"}
    ),
    "known errors, saved": Feature(_build_model(weights={"sigma": "w"}, export="model")),
    "calibration of every row": Feature(
        {"formula": "y ~ x1", "predict": {"dataset": "d", "invert": "x1"}}, 300_000
    ),
    "derive, keep and collapse": Feature({"formula": "y ~ x"}, dataset={"steps": _STEPS}),
    "lags": _build_panel_feature("y ~ x1 + lag(x1) + diff(x2) | firm"),
    "instruments, HC1": Feature(
        {"formula": f"{TEN_PREDICTOR_FORMULA} | x11 + x12 ~ x13 + x14 + w", "vcov": "HC1"}
    ),
    "Driscoll-Kraay": _build_panel_feature(vcov={"driscoll_kraay": 2, "time": "year"}),
    "panel Newey-West": _build_panel_feature(
        vcov={"newey_west": 2, "time": "year", "unit": "firm"}
    ),
    "clusters on `a^b`": _build_panel_feature(vcov={"cluster": "state^year"}),
    "`sunab`": _build_panel_feature(
        "y ~ x1 + sunab(start, year) | firm + year", vcov={"cluster": "firm"}
    ),
    "screen, HC1": _build_screen_feature(_GENE_FORMULA, vcov="HC1"),
    "screen, fixed effects": _build_screen_feature(f"{_GENE_FORMULA} | batch"),
    "screen of predictors": _build_screen_feature(
        "y ~ $g + x1", grid={"g": {"columns": "g*"}}, focus="$g"
    ),
    "lasso path, CV": Feature(_build_model(lasso="path", cv=10)),
    "Stata": Feature(_build_model(), 1_000_000, file_format="dta"),
    "gzip": Feature(_build_model(), file_format="gz"),
    "Parquet": Feature(_build_model(), file_format="parquet"),
    "decimal commas": Feature(_build_model(), file_format="commas"),
    "quoted labels": Feature(_build_model(), file_format="quoted"),
    "NA in every column": Feature(_build_model(), file_format="missing"),
    "timestamps": Feature({"formula": f"{TEN_PREDICTOR_FORMULA} + time"}, file_format="dates"),
    "500 files": Feature(_build_model(), file_format="files"),
    "8 shards, HC1": Feature(_build_model(vcov="HC1"), dataset={"shards": 8}),
    "100 models": Feature(_build_model(), 20_000, model_count=100),
    "16,384 specs, CV": Feature(
        {"formula": "y ~ poly(x1, $p) + $s", "grid": _GRID, "cv": 5}, 1_000_000
    ),
    "study, HC1": _build_study_feature("HC1"),
    "study, clustered": _build_study_feature({"cluster": "firm"}),
    "adding a model": Feature(_build_model(), adds_model=True),
}


def _prepare_source(feature: Feature, row_count: int) -> str:
    csv_path = WORK_DIRECTORY / f"{feature.generate.__name__}-{row_count}.csv"
    if not csv_path.exists():
        write_csv(
            csv_path,
            feature.generate,
            row_count,
            row_count if feature.generate is generate_firm_years else CHUNK_ROWS,
        )
    if not feature.file_format:
        return str(csv_path)
    if not (converted_path := csv_path.with_suffix(f".{feature.file_format}")).exists():
        CONVERTERS[feature.file_format](csv_path, converted_path)
    return str(converted_path / "*.csv" if converted_path.is_dir() else converted_path)


def time_feature(feature: Feature, row_count: int, interface: str) -> Cost | None:
    """Return the cost of `feature` through `interface`, or None if that interface lacks it."""
    dataset = {"source": _prepare_source(feature, row_count), **feature.dataset}
    if interface == "Python":
        is_workflow = feature.adds_model or feature.model_count > 1 or "shards" in dataset
        return None if is_workflow else run_python(WORK_DIRECTORY, dataset, feature.model)
    models = {
        f"m{index}": {"dataset": "d", **feature.model} for index in range(feature.model_count)
    }
    config, use_snakemake = {"datasets": {"d": dataset}, "models": models}, interface == "snakemake"
    cost = run_gramfit(WORK_DIRECTORY, config, use_snakemake=use_snakemake)
    if not feature.adds_model:
        return cost
    models["new"] = {"dataset": "d", "formula": "y ~ x1 + region"}
    return run_gramfit(WORK_DIRECTORY, config, is_cold=False, use_snakemake=use_snakemake)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(FEATURES), metavar="feature")
    WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
    print("| feature | size | `snakemake` | `gramfit run` | Python | memory |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name in parser.parse_args().names:
        feature, cells = FEATURES[name], []
        costs = {
            interface: [
                time_feature(feature, feature.row_count // divisor, interface)
                for divisor in (10, 1)
            ]
            for interface in ("snakemake", "gramfit run", "Python")
        }
        for costs_by_size in costs.values():
            cells.append(" → ".join(f"{cost.seconds:.1f}" for cost in costs_by_size if cost))
        peak = max(cost.megabytes for cost in costs["gramfit run"] if cost) / 1000
        print(f"| {name} | {feature.row_count:,} | {' | '.join(cells)} | {peak:.2f} |", flush=True)


if __name__ == "__main__":
    main()
