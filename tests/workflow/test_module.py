"""gramfit as a module of another workflow."""

from pathlib import Path

import pytest

from harness import ROOT, WrittenTables, run_command

MODULE_IMPORT = f"""
def study(results):
    model = {{"dataset": "d", "formula": config.get("formula", "y ~ x"), "plots": False}}
    return {{"results": results, "datasets": {{"d": {{"source": "made.csv"}}}},
             "models": {{"m": model | config.get("keys", {{}})}}}}

module gramfit:
    snakefile: {str(ROOT / "workflow/Snakefile")!r}
    config: study("out")

use rule * from gramfit as gramfit_*
use rule fit from gramfit as gramfit_fit with:
    priority: 1
"""
PARENT_RULES = """
rule copy:
    input: "out/models/m/coefficients.csv"
    output: "copy.csv"
    shell: "cp {input} {output}"

rule clean:
    input: "raw.csv"
    output: "made.csv"
    shell: "cp {input} {output}"
"""
RUN_COMMAND = "snakemake", "--cores", "2", "--force-use-threads"


@pytest.mark.slow
def test_parent_makes_the_source_keeps_its_target_and_shares_a_failure(data):
    data.to_csv("raw.csv", index=False)
    Path("Snakefile").write_text(MODULE_IMPORT + PARENT_RULES)
    run_command(*RUN_COMMAND)
    assert WrittenTables(Path()).copy.term[1] == "x" and not Path("out/index.html").exists()
    successful_bytes = Path("copy.csv").read_bytes()
    for _ in range(2):
        output = run_command(*RUN_COMMAND, "--config", "formula=y ~ xx", fails=True)
        assert "no column 'xx'" in output and not Path("copy.csv").exists()
    assert Path("out/previous/models/m/coefficients.csv").read_bytes() == successful_bytes


@pytest.mark.slow
def test_default_target_is_gramfits_only_if_the_parent_has_none():
    for parent, target in (("rule first:\n    input: []\n", "first"), ("", "gramfit_all")):
        Path("Snakefile").write_text(parent + MODULE_IMPORT)
        output = run_command(*RUN_COMMAND, "--rulegraph")
        assert f'"{target}"' in output and ("gramfit_fit" in output) == (not parent)


@pytest.mark.slow
def test_label_that_snakemake_read_as_false_is_refused():
    Path("c.yaml").write_text("keys: {where: \"g == '$g'\", grid: {g: [SE, NO]}}")
    Path("Snakefile").write_text('configfile: "c.yaml"\n' + MODULE_IMPORT)
    assert "models.m.grid.g: Snakemake has read no" in run_command(*RUN_COMMAND, fails=True)
