"""Configs parsed by Snakemake's YAML loader: implicit booleans and YTE templates."""

from pathlib import Path

import pytest
import yaml

from gramfit.errors import ConfigError
from gramfit.jobs.yaml_guards import reject_implicit_booleans, reject_templates
from harness import ROOT, run_command, run_gramfit


@pytest.mark.parametrize(
    "model",
    ["grid: {country: [SE, NO]}", "reference: {country: NO}", "specs: {NO: {}}", "by: on"],
)
def test_label_that_became_a_boolean_is_refused(model):
    with pytest.raises(ConfigError, match=r"models\.m\..*quotes"):
        reject_implicit_booleans(yaml.safe_load(f"models: {{m: {{{model}}}}}"))


def test_switches_and_labels_with_question_marks_pass():
    config = yaml.safe_load(
        "{datasets: {d: {drop_missing: yes, read: {missing: ['?'], fill_absent: no}}},"
        " models: {m: {plots: no, cv: {loo: true}}}, tables: {t: {stars: on, labels: {'?': a}}}}"
    )
    reject_implicit_booleans(config)
    reject_templates(config)
    with pytest.raises(ConfigError, match="YTE"):
        reject_templates({"models": {"?for name in 'ab'": {}}})


@pytest.mark.slow
def test_template_is_refused_and_gramfit_run_does_not_run_it():
    Path("c.yaml").write_text("__use_yte__: true\nresults: ?open('ran', 'w').name\n")
    assert "YTE template" in run_gramfit("--configfile", "c.yaml", fails=True)
    assert not Path("ran").exists()
    snakemake_command = (
        "snakemake",
        "-n",
        "-s",
        str(ROOT / "workflow/Snakefile"),
        "--configfile",
        "c.yaml",
    )
    assert "YTE template" in run_command(*snakemake_command, fails=True)
