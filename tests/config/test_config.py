"""Config parsing, validation and the JSON schema."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from gramfit.config.dataset import Dataset, Read
from gramfit.config.loading import read_yaml
from gramfit.config.model import Model
from gramfit.config.placeholders import fill_formula
from gramfit.config.publication import Publication
from gramfit.config.schema import Config, build_json_schema
from gramfit.errors import ConfigError
from gramfit.formula.parse import parse_formula
from gramfit.jobs.project import Project
from harness import ROOT

BASE_YAML = "datasets:\n  d: {source: d.csv}\nmodels:\n  m:\n    dataset: d\n    formula: y ~ x\n"


def load_project(text):
    Path("c.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
    return Project(read_yaml(Path("c.yaml")))


def make_model_yaml(*lines, formula="y ~ x"):
    return BASE_YAML.replace("y ~ x", formula) + "".join(f"    {line}\n" for line in lines)


ALIAS_BOMB_YAML = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)
)
INVALID_CONFIGS = [
    (make_model_yaml("wieghts: w"), "models.m: unknown key 'wieghts'. Did you mean 'weights'"),
    (make_model_yaml("vcov: HC9"), "models.m.vcov: unknown value 'HC9'"),
    (make_model_yaml("vcov: {clusters: a}"), "Did you mean 'cluster'"),
    (make_model_yaml("vcov: {newey_west: 3}"), "time"),
    (make_model_yaml("export: [fited]"), "Did you mean 'fitted'"),
    (make_model_yaml("confidence: 95"), "models.m.confidence: should be less than 1"),
    (make_model_yaml("formula: y ~ z"), "line 7.*duplicate key 'formula'"),
    (make_model_yaml("predict: e"), "models.m.predict: unknown dataset 'e'"),
    (make_model_yaml("holdout: d"), "rows that are fitted"),
    (make_model_yaml("where: x = 1"), "models.m.where.*=="),
    (make_model_yaml("where: scale(x) > 1"), "only be used in a formula"),
    (make_model_yaml("hypotheses: {h: floor(x) = 1}"), "hypotheses.h.*smooth"),
    (make_model_yaml("hypotheses:", "  h: `a` = 0"), "line 8.*quotes"),
    (make_model_yaml("grid: {k: [1, 2]}"), r"nothing uses \$k"),
    (make_model_yaml("ridge: $k", "grid: {k: [1, -2]}"), "ridge: should be greater"),
    (make_model_yaml("ridge: $j"), "ridge.*number"),
    (make_model_yaml("specs: {a: {formla: y ~ z}}"), "specs.a: unknown key"),
    (
        make_model_yaml(f"grid: {{k: {{subsets: {[f'x{n}' for n in range(60)]}}}}}"),
        "limit of 200,000",
    ),
    (make_model_yaml("ridge: 1", "vcov: HC1"), "no inference"),
    (make_model_yaml("by: g", "vcov: {cluster: G}"), "one cluster"),
    (make_model_yaml("weights: {frequency: w}", "vcov: {newey_west: 1, time: t}"), "repeat times"),
    (make_model_yaml("vcov: HC3", formula="y ~ x | f"), "`vcov: HC3` is not supported"),
    (make_model_yaml("cv: loo", formula="y ~ x | f"), "`cv` is not supported"),
    (make_model_yaml(formula="y ~ x + x^2"), r"models.m.formula.*I\(x"),
    (BASE_YAML.replace("  m:", "  ../m:"), "not a valid directory name"),
    (BASE_YAML + "  M: {dataset: d, formula: y ~ x}", "share a directory"),
    (BASE_YAML + "tables: {t: {models: [mm]}}", "Did you mean 'm'"),
    (BASE_YAML.replace("    formula: y ~ x\n", ""), "models.m.formula: this key is required"),
    (BASE_YAML.replace("d.csv", "results/metrics.csv"), "may overwrite"),
    (BASE_YAML.replace("d.csv", "[d.csv, ./d.csv]"), "twice"),
    (BASE_YAML.replace("    ", "\t"), "not tabs"),
    ("", "datasets"),
    (ALIAS_BOMB_YAML, "aliases"),
    ("a: &a [*a]", "nested"),
    ("a: " + "[" * 5000, "nested"),
]


@pytest.mark.parametrize(
    ("text", "message"), INVALID_CONFIGS, ids=[message for _, message in INVALID_CONFIGS]
)
def test_config_errors_name_their_location_and_cause(text, message):
    with pytest.raises(ConfigError, match=message):
        load_project(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_config_with_windows_encoding_and_line_endings_loads(encoding):
    text = make_model_yaml("by: no", "vcov: hc1", "plots: no", formula="Größe ~ x").replace(
        "\n", "\r\n"
    )
    section = load_project(text.encode(encoding)).config.models["m"]
    assert (section.formula, section.by, section.vcov.kind, section.plots) == (
        "Größe ~ x",
        ("no",),
        "HC1",
        False,
    )


@pytest.mark.parametrize(
    ("formula", "grid", "has_fixed_effects"),
    [
        ("y ~ I((x > 1) | (z > 1)) + `a|b`", "{}", False),
        ("y ~ x | $s", "{s: {subsets: [f, g]}}", True),
        ("y ~ x $s", "{s: [+ z, '| f']}", True),
    ],
)
def test_only_absorbed_effects_get_their_table(formula, grid, has_fixed_effects):
    tables = load_project(make_model_yaml(f"grid: {grid}", formula=formula)).models["m"].tables
    assert ("fixed_effects" in tables) == has_fixed_effects


def test_yaml_anchors_and_merge_keys_are_supported():
    text = BASE_YAML.replace("  m:", "  m: &m") + "  n: {<<: *m, formula: y ~ z}\n"
    assert load_project(text).config.models["n"].dataset == "d"


@pytest.mark.parametrize(
    ("template", "value", "expected"),
    [
        ("y ~ $s", [], "y ~ 1"),
        ("y ~ $s + x", [], "y ~ x"),
        ("y ~ x + $s | f", [], "y ~ x | f"),
        ("y ~ x | $s", [], "y ~ x"),
        ("y ~ x * $s", [], "y ~ x"),
        ("y ~ z + x:$s", [], "y ~ z"),
        ("y ~ x:$s", ["a", "b"], "y ~ x:a + x:b"),
        ("y ~ x * $s", "a + b", "y ~ x * (a + b)"),
        ("y ~ x${s}_mm + `price$`", 2, "y ~ x2_mm + `price$`"),
    ],
)
def test_term_sets_are_substituted_into_formulas(template, value, expected):
    assert parse_formula(fill_formula(template, {"s": value}), list) == parse_formula(
        expected, list
    )


def test_json_schema_is_current_and_accepts_the_examples():
    schema = json.loads((ROOT / "config/schema.json").read_text("utf-8"))
    assert schema == build_json_schema(), "run: gramfit schema > config/schema.json"
    for path in (ROOT / "config").rglob("*.yaml"):
        jsonschema.validate(read_yaml(path), schema)
    jsonschema.validate(
        yaml.safe_load(make_model_yaml("ridge: $k", "cv: {folds: $k}", "grid: {k: [2]}")), schema
    )
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(make_model_yaml("wieghts: w")), schema)


def test_reference_has_every_key():
    tables = (ROOT / "docs/tables.md").read_text("utf-8").split("## Keys")[1].split("\n## ")[0]
    reference = (ROOT / "config/README.md").read_text("utf-8") + tables
    documented_keys = set(re.findall(r"^\| `(?:read\.)?(\w+)`", reference, re.M))
    assert documented_keys == {
        field.alias or key
        for section in (Config, Dataset, Read, Model, Publication)
        for key, field in section.model_fields.items()
    }


def test_all_config_errors_are_reported_together():
    text = """
        datasets: {d: {source: d.csv, shard: 2}}
        models:
          a: {dataset: d, formula: y ~ factor(g) + ln(x), vcov: robust, subset: x > 1, ploots: no}
          b: {dataset: e, formula: y ~ $x + (1|), where: x = 1, grid: {x: [u, v], k: [1]}}
          c: {dataset: d, formula: y ~ x, specs: {s: {ridge: -1}, t: {cv: 1, formula: y ~ x^2}}}
          fine: {dataset: d, formula: y ~ x}
    """
    with pytest.raises(ConfigError) as error_info:
        load_project(text)
    locations = [re.match(r"[\w.]+", line)[0] for line in str(error_info.value).splitlines()]
    assert [location.removeprefix("models.") for location in locations] == [
        "datasets.d", "a", "a", "a.vcov", "a.formula", "a.formula",
        "b.grid.k", "b.dataset", "b.formula", "b.where",
        "c.specs.s.ridge", "c.specs.t.cv.folds", "c.formula",
    ]  # fmt: skip
