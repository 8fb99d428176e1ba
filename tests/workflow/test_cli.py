"""The subcommands and their flags."""

import sys

import pytest

from gramfit import cli
from harness import run_command

FIT_FLAGS = (
    "where weights vcov hypotheses confidence ridge lasso by cv holdout grid specs sample anova "
    "means adjust slopes focus types read id drop-missing sha256 panel steps save"
)


@pytest.mark.parametrize(
    ("subcommand", "expected_flags"),
    [("fit", FIT_FLAGS), ("predict", "scale spec invert replicates types read id")],
)
def test_help_lists_the_config_keys(subcommand, expected_flags):
    words = run_command("gramfit", subcommand, "--help").split()
    assert {f"--{flag}" for flag in expected_flags.split()} <= set(words)
    assert not {"--formula", "--shards", "--plots"} & set(words)


def test_new_config_key_becomes_a_flag():
    script = (
        "import pydantic, gramfit.cli, gramfit.config.model as module\n"
        "field = pydantic.Field(1, description='The 5% rule.')\n"
        "module.Model = pydantic.create_model('M', __base__=module.Model, new_key=(int, field))\n"
        "gramfit.cli.main(['fit', '--help'])"
    )
    assert "--new-key NEW_KEY The 5% rule." in " ".join(
        run_command(sys.executable, "-c", script).split()
    )


def test_unknown_flag_is_an_error():
    output = run_command("gramfit", "fit", "d.csv", "y ~ x", "--cores", "2", fails=True)
    assert "unrecognized arguments: --cores 2" in output


@pytest.mark.parametrize(
    "flags",
    [
        ["-h"],
        ["--version"],
        ["--co", "2"],
        ["-c2", "a", "--forcerun", "fit", "--", "b"],
        ["--", "a"],
    ],
)
def test_run_leaves_other_flags_to_snakemake(flags):
    options, extra_flags = cli.build_parser().parse_known_args(["run", "-C", "a=1", *flags])
    assert (options.config, extra_flags) == (["a=1"], flags)


def test_parsing_run_imports_no_library():
    script = (
        "import sys, gramfit.cli\n"
        "gramfit.cli.build_parser().parse_known_args(['run', '-c2'])\n"
        "print(*{'pydantic', 'numpy', 'polars', 'snakemake'} & set(sys.modules))"
    )
    assert run_command(sys.executable, "-c", script) == "\n"
