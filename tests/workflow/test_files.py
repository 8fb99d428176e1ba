"""gramfit replaces only files that it wrote, and loses no successful result."""

import hashlib
import json
import shutil
import tarfile
import zlib
from pathlib import Path

import pytest
import yaml

from gramfit.errors import ConfigError
from gramfit.jobs.manifest import Manifest, ManifestEntry
from gramfit.jobs.project import Project
from gramfit.jobs.state import StateWriter
from gramfit.migrations import recover_manifest_entries
from harness import WrittenTables, run_gramfit, write_config
from server import CSV_BODY, serve_http

# Written by version 0.1.0 at commit e84213a, which had no manifest; without its `.work`.
V1_PROJECT_ARCHIVE = Path(__file__).with_name("unlisted_project.tar.xz")


def make_config(source="d.csv", results="results", **models):
    models = {name: {"dataset": "d", "plots": False} | options for name, options in models.items()}
    return {"results": results, "datasets": {"d": {"source": source}}, "models": models}


def read_directory(directory):
    files = (path for path in Path(directory).rglob("*") if path.is_file())
    paths_by_name = {path.relative_to(directory).as_posix(): path for path in files}
    return {
        name: path.read_bytes() for name, path in paths_by_name.items() if ".snakemake" not in name
    }


def write_user_files(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("x,y\n1,2\n")


@pytest.mark.slow
def test_user_files_are_not_overwritten_or_deleted(data):
    user_files = ["metrics.csv", "index.html", "logs/summary.log", "models/m/plots/fit.png"]
    write_user_files(*(f"data/{name}" for name in [*user_files, "tables/notes.md"]))
    data.to_csv("data/d.csv", index=False)
    write_config(make_config("data/d.csv", "data", m={"formula": "y ~ x"}))
    before = read_directory("data")
    for flags in ((), ("--delete-all-output",)):
        output = run_gramfit(*flags, fails=True)
        assert (
            all(f"data/{name}" in output for name in user_files)
            and read_directory("data") == before
        )
    for name in user_files:
        Path("data", name).unlink()
    run_gramfit()
    assert not Path("data/previous").exists()

    # The manifest outlives `.work`, and distinguishes a run's files from added or edited ones.
    shutil.rmtree("data/.work")
    write_user_files("data/models/m/plots/mine.png", "data/metrics.csv")
    before = read_directory("data")
    assert "mine.png" in run_gramfit(fails=True) and read_directory("data") == before
    Path("data/models/m/plots/mine.png").unlink()
    assert "data/previous/edited/metrics.csv" in run_gramfit()
    assert read_directory("data/previous") == {"edited/metrics.csv": before["metrics.csv"]}
    assert WrittenTables(Path("data")).metric.n == 240 and Path("data/tables/notes.md").exists()

    # A glob matches the user's files wherever they are, and never gramfit's.
    write_user_files("data/tables/mine.csv")
    files = (
        Project(make_config("data/**/*.csv", "data", m={"formula": "y ~ x"})).files["d"].values()
    )
    assert {file.name for file in files} == {"data/d.csv", "data/tables/mine.csv"}
    with pytest.raises(ConfigError, match="may overwrite"):
        Project(make_config("data/metrics.csv", "data", m={"formula": "y ~ x"}))


@pytest.mark.slow
def test_last_good_files_move_to_previous_and_stay_there(data):
    data.to_csv("d.csv", index=False)
    kept_model = {"formula": "y ~ x", "plots": True}
    config = make_config(kept=kept_model | {"export": "fitted"}, gone={"formula": "y ~ z"})
    write_config(config | {"tables": {"t": {"models": "gone"}}})
    run_gramfit()
    first_run_files = read_directory("results")

    write_config(make_config(kept=kept_model))
    output = run_gramfit()
    assert all(phrase in output for phrase in ("model gone", "table t", "results/previous"))
    removed_prefixes = ("models/gone/", "tables/t.", "models/kept/fitted.csv")
    assert read_directory("results/previous") == {
        name: first_run_files[name] for name in first_run_files if name.startswith(removed_prefixes)
    }
    assert not Path("results/models/gone").exists()
    assert not [name for name in read_directory("results") if name.startswith(removed_prefixes)]

    successful_files = read_directory("results")
    Path("d.csv").unlink()
    assert "model kept" in run_gramfit(fails=True)
    shutil.rmtree("results/.work")
    run_gramfit(fails=True)
    previous = read_directory("results/previous")
    for name in successful_files:
        if not name.startswith((".work", "logs", "gramfit-files")):
            assert previous[name.removeprefix("previous/")] == successful_files[name]
    assert WrittenTables(Path("results")).metrics.empty and not read_directory(
        "results/models/kept/plots"
    )


@pytest.mark.slow
def test_edits_to_result_files_reach_no_other_file_and_are_kept(data):
    data.to_csv("d.csv", index=False)
    data.sample(15_000, replace=True, random_state=0).to_csv("new.csv", index=False)
    config = make_config(
        a={"formula": "y ~ x", "predict": "new"}, b={"formula": "y ~ z", "by": "g"}
    )
    config["datasets"]["new"] = {"source": "new.csv"}
    write_config(config)
    run_gramfit()
    expected = read_directory("results")
    for table in ("coefficients.csv", "metrics.csv"):
        first_table, second_table = (expected[f"models/{model}/{table}"] for model in "ab")
        assert expected[table] == first_table + second_table.partition(b"\n")[2]

    edited_names = ["models/a/coefficients.csv", "models/b/metrics.csv", "models/a/predictions.csv"]
    edited_names += ["tables/d.md", "tables/d.tex"]
    write_user_files(*(f"results/{name}" for name in edited_names))
    run_gramfit("--forcerun", "plots", "index")
    actual = read_directory("results")
    for name in ("coefficients.csv", "metrics.csv", "index.html", "models/a/index.html"):
        assert actual[name] == expected[name], name

    # An edit that keeps the size and the first megabyte.
    run_gramfit("--forcerun", "export")
    shutil.rmtree("results/previous")
    predictions = expected["models/a/predictions.csv"]
    edited_predictions = predictions[:-2] + b"?\n"
    assert len(predictions) > 1.1 * 2**20
    Path("results/models/a/predictions.csv").write_bytes(edited_predictions)
    run_gramfit("--forcerun", "export")
    assert read_directory("results/previous") == {
        "edited/models/a/predictions.csv": edited_predictions
    }
    assert Path("results/models/a/predictions.csv").read_bytes() == predictions


@pytest.mark.parametrize("size", [10, 3 << 20])
def test_manifest_of_version_0_3_still_verifies_its_files(size):
    Path("metrics.csv").write_bytes(content := b"1" * size)
    entries = {"metrics.csv": ["good", f"{zlib.crc32(content[: 1 << 20]):08x}-{size}"]}
    Path("gramfit-files.json").write_text(json.dumps({"gramfit's files, version 1": entries}))
    assert Manifest(Path()).is_unmodified("metrics.csv")
    for edited_content in (b"2" + content[1:], content * 10):
        Path("metrics.csv").write_bytes(edited_content)
        assert not Manifest(Path()).is_unmodified("metrics.csv")


@pytest.mark.slow
@pytest.mark.parametrize("state_lists_figures", [True, False])
def test_figures_are_listed_after_a_kill_even_if_the_page_is_gone(data, state_lists_figures):
    data.to_csv("d.csv", index=False)
    write_config(make_config(m={"formula": "y ~ x", "plots": True}) | {"plot_format": "pdf"})
    run_gramfit()
    manifest, plots = Manifest(Path("results")), "models/m/plots"
    figure_names = {name for name in manifest.entries if name.startswith(plots)}
    assert figure_names == {f"{plots}/{name}" for name in read_directory(f"results/{plots}")}
    assert {f"{plots}/fit.png", f"{plots}/fit.pdf"} <= figure_names

    # Simulate the manifest after a kill that follows the job, and a state from version 0.3.0.
    manifest.entries = {k: v for k, v in manifest.entries.items() if k not in figure_names}
    manifest.entries[plots] = ManifestEntry("claimed")
    manifest.save()
    if not state_lists_figures:
        StateWriter(Path("results/.work/models/m/page.state")).commit("earlier code")
    Path("results/models/m/index.html").unlink()
    run_gramfit()
    assert figure_names <= Manifest(Path("results")).entries.keys()
    assert Path("results/previous/edited").exists() != state_lists_figures


@pytest.mark.slow
def test_failed_model_fails_whatever_the_target_and_however_often(data):
    data.to_csv("d.csv", index=False)
    write_config(make_config(good={"formula": "y ~ x"}, bad={"formula": "y ~ z"}))
    run_gramfit()
    write_config(make_config(good={"formula": "y ~ x"}, bad={"formula": "y ~ zz"}))
    for _ in range(2):
        output = run_gramfit("results/models/bad/coefficients.csv", "--no-hooks", fails=True)
        assert "bad: " in output and "no column 'zz'" in output
    for name in ("models/bad/index.html", "metrics.csv", "tables/d.md"):
        assert not Path("results", name).exists() and Path("results/previous", name).exists()
    run_gramfit("results/models/good/coefficients.csv")


@pytest.mark.parametrize("deleted_directory", [None, "logs", "provenance"])
def test_files_are_recognized_in_a_directory_without_a_manifest(deleted_directory):
    with tarfile.open(V1_PROJECT_ARCHIVE) as archive:
        archive.extractall(filter="data")
    if deleted_directory:
        shutil.rmtree(f"results/{deleted_directory}")
    generated_files = set(read_directory("results"))
    shutil.copytree("results/models/kept", "results/models/my copy")
    user_files = [
        "models/kept/plots/mine.svg",
        "models/kept/vcov.csv",
        "tables/mine.md",
        "metrics.csv",
    ]
    write_user_files(*(f"results/{name}" for name in user_files))
    assert set(recover_manifest_entries(Path("results"))) == generated_files - {"metrics.csv"}

    Path("elsewhere").mkdir()
    shutil.copy("results/coefficients.csv", "elsewhere")
    assert not recover_manifest_entries(Path("elsewhere"))


@pytest.mark.slow
def test_project_without_a_manifest_reuses_its_downloads():
    with tarfile.open(V1_PROJECT_ARCHIVE) as archive:
        archive.extractall(filter="data")
    before, config = (
        read_directory("results"),
        yaml.safe_load(Path("config/config.yaml").read_text()),
    )
    del config["models"]["gone"], config["tables"]
    config["models"]["bad"] = {"dataset": "web", "formula": "y ~ x", "plots": False}
    with serve_http() as server:
        urls = {f"{server.url}/good": CSV_BODY, f"{server.url}/json": b'{"error": "busy"}'}
        config["datasets"]["web"] = {"source": list(urls)}
        Path("data/downloads").mkdir(parents=True)
        for url, body in urls.items():
            name = hashlib.sha256(f"{url} None".encode()).hexdigest()[:16]
            Path(f"data/downloads/{name}.data").write_bytes(body)
        write_config(config)
        run_gramfit()
    assert [path for path, _ in server.requests] == ["/json"]
    removed_prefixes = ("models/gone/", "tables/both.")
    assert read_directory("results/previous") == {
        name: before[name] for name in before if name.startswith(removed_prefixes)
    }
    assert list(WrittenTables(Path("results")).metrics.n) == [5, 400]
