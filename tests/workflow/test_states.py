"""State files, and the fingerprints that they carry."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from gramfit.errors import GramfitError
from gramfit.jobs import datasets
from gramfit.jobs.execution import run_job
from gramfit.jobs.job import Job
from gramfit.jobs.staleness import compute_fingerprint, find_stale_jobs, read_saved_fingerprint
from gramfit.jobs.state import Failure, State, StateWriter, read_footer
from gramfit.jobs.versions import PACKAGE_DIRECTORY, depends_on


class Unloadable:
    def __reduce__(self):
        return int, ("this part was loaded",)


@dataclass(frozen=True)
class Example(State):
    large: object
    pieces: Iterator[object]
    small: str


def test_only_the_parts_that_are_used_are_loaded():
    writer = StateWriter(path := Path("a.state"))
    writer.write(Example(Unloadable(), iter([1, None, Unloadable()]), "summary"))
    assert not path.exists()
    writer.commit("abc")
    state = Example.load(path)
    pieces = state.pieces
    assert (state.small, next(pieces), next(pieces), next(state.pieces)) == ("summary", 1, None, 1)
    with pytest.raises(ValueError, match="this part was loaded"):
        _ = state.large
    assert not hasattr(state, "smal")


def test_failed_short_or_other_state_is_not_loaded():
    writer = StateWriter(path := Path("a.state"))
    writer.write(State())
    writer.commit("abc")
    with pytest.raises(TypeError, match="holds a State"):
        Example.load(path)
    StateWriter(path).commit("abc", Failure("no rows"))
    with pytest.raises(GramfitError, match="no rows"):
        Example.load(path)
    file_bytes = path.read_bytes()
    for length in range(len(file_bytes)):
        path.write_bytes(file_bytes[:length])
        assert read_footer(path) is None


def make_job(name, before=(), **fields):
    inputs, outputs = (
        {"before": [other.state_path for other in before]},
        {"state": Path(f"{name}.state")},
    )
    return replace(
        Job("datasets.ingest_source", "code", {}, inputs, outputs, {}, Path("log")), **fields
    )


def test_job_is_stale_if_its_input_was_regenerated_without_it():
    first = make_job("first")
    second = make_job("second", [first])
    for finished_job in (first, second):
        StateWriter(finished_job.state_path).commit(compute_fingerprint(finished_job))
    assert find_stale_jobs([first, second]) == []
    for change in (
        {"code_digest": "new"},
        {"settings": {"a": 1}},
        {"function": "datasets.assemble_dataset"},
    ):
        changed = replace(first, **change)
        assert find_stale_jobs([changed, second]) == [changed, second]
        StateWriter(changed.state_path).commit(compute_fingerprint(changed))
        assert find_stale_jobs([changed, second]) == [second]


@pytest.fixture
def make_ingest_job():
    """Return a function that creates the job that parses d.csv."""
    Path("d.csv").write_text("x\n1\n")
    return lambda: make_job(
        "part",
        settings={"dataset": {"source": "d.csv"}, "sha256": None, "hint": []},
        outputs={"state": Path("part.state"), "columns": Path("part.columns")},
        sources=[Path("d.csv")],
    )


def test_source_is_not_read_again_for_its_checksum(make_ingest_job, monkeypatch):
    monkeypatch.setattr(
        "gramfit.jobs.source_checksums.compute_checksum", lambda _: pytest.fail("read")
    )
    assert run_job(make_ingest_job()) is None and not find_stale_jobs([make_ingest_job()])
    Path("d.csv").write_text("x\n1\n2\n")
    assert find_stale_jobs([make_ingest_job()])


def test_changed_column_projection_reruns_nothing_but_changes_the_output_fingerprint(
    make_ingest_job,
):
    hinted = replace(make_ingest_job(), settings=make_ingest_job().settings | {"hint": ["x"]})
    assert run_job(make_ingest_job()) is None and not find_stale_jobs([hinted])
    before = read_saved_fingerprint(hinted.state_path)
    assert run_job(hinted) is None and read_saved_fingerprint(hinted.state_path) != before


def test_source_that_changes_while_it_is_read_is_read_again(make_ingest_job, monkeypatch):
    def read_then_change(job, read=datasets.ingest_source):
        state = read(job)
        Path("d.csv").write_text("x\n1\n2\n")
        return state

    monkeypatch.setattr(datasets, "ingest_source", read_then_change)
    assert run_job(make_ingest_job()) == Failure(
        "d.csv changed while it was read. Run again.", True
    )
    assert find_stale_jobs([make_ingest_job()])


def find_imported_packages(module, visited):
    """Return the top-level packages and modules of gramfit that `module` imports transitively."""
    path = PACKAGE_DIRECTORY.joinpath(*module.split(".")).with_suffix(".py")
    if module not in visited and path.exists():
        visited.add(module)
        for source, names in re.findall(r"from gramfit(\S*) import (\([^)]*|.*)", path.read_text()):
            for suffix in ("", *(f".{name}" for name in re.findall(r"\w+", names))):
                if imported := (source + suffix).lstrip("."):
                    find_imported_packages(imported, visited)
    return {name.split(".")[0] for name in visited}


@pytest.mark.parametrize(
    "module", sorted(path.stem for path in PACKAGE_DIRECTORY.glob("jobs/*.py"))
)
def test_jobs_digest_covers_all_that_it_imports(module):
    parts = find_imported_packages(f"jobs.{module}", set()) | {"a_new_package"}
    assert [part for part in parts if not depends_on(module, part)] == []
