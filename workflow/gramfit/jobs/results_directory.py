"""Backs up, archives and deletes the files in a results directory that a run replaces.

Snakemake deletes a job's outputs before it starts, so they are backed up first. At the end of the
run a backup is deleted if a valid file replaced it, and is otherwise moved to `previous/`.
"""

import contextlib
import itertools
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from gramfit.errors import GramfitError, format_names
from gramfit.jobs.job import Job
from gramfit.jobs.manifest import FileStatus, Manifest, ManifestEntry
from gramfit.jobs.outcomes import JobOutcomes
from gramfit.jobs.project import Project
from gramfit.jobs.state import read_field, read_footer

_MAIN_FILES = ("coefficients.csv", "metrics.csv", "anova.csv")
_PLOTLY = "assets/plotly.min.js"
_BACKUP_DIRECTORY = "previous/.held"  # not in `.work`, which may be deleted after a kill
_IGNORED_FILE_NAMES = (".snakemake_timestamp", ".DS_Store", "Thumbs.db")


class ResultsDirectory:
    """A results directory. File names are relative to it, as in "models/a/metrics.csv"."""

    _manifest: Manifest

    def __init__(self, project: Project, root: Path) -> None:
        self._project, self.root, self.work_directory = project, root, root / ".work"
        self._archived_names: list[str] = []  # the files that this run has moved to `previous/`
        self._modified_names: list[str] = []  # the new paths of files that the user had modified

    def check_overwrites(self, jobs: list[Job]) -> None:
        """Raise GramfitError if `jobs` would overwrite or delete a file not in the manifest."""
        self._reject_unlisted_files(self._list_existing_outputs(jobs), Manifest(self.root))

    def load_manifest(self, jobs: list[Job]) -> None:
        """Load the manifest, and add the outputs of `jobs` that a killed run had finished."""
        self._manifest = Manifest(self.root)
        files = self._manifest.entries
        if pending_paths := {
            name for name, entry in files.items() if entry.status == FileStatus.PENDING
        }:
            outcomes = JobOutcomes(jobs, set())
            for job in jobs:
                if pending_paths.intersection(self._list_output_paths(job)) and read_footer(
                    job.state_path
                ):
                    self._record_outputs(job, outcomes)
        for name in [name for name in files if not os.path.lexists(self.root / name)]:
            del files[name]

    def prepare_outputs(self, pending_jobs: list[Job], all_jobs: list[Job]) -> None:
        """Back up the outputs of `pending_jobs`, and of whatever is no longer in the config."""
        existing_names = self._list_existing_outputs(pending_jobs)
        self._reject_unlisted_files(existing_names, self._manifest)
        for name in existing_names:
            self._remove_file(name, self._back_up_file)
        if obsolete_names := [name for name in self._manifest.entries if self._is_obsolete(name)]:
            requested_paths = {
                output_path for job in all_jobs for output_path in self._list_output_paths(job)
            }
            self._remove_outputs([name for name in obsolete_names if name not in requested_paths])
        for job in pending_jobs:
            self._manifest.entries |= dict.fromkeys(
                self._list_output_paths(job), ManifestEntry(FileStatus.PENDING)
            )
        self._manifest.save()

    def finalize_outputs(self, jobs: list[Job], outcomes: JobOutcomes) -> str:
        """Record the outputs of `jobs`, delete or archive backups, and return notices to print."""
        for job in jobs:
            if not outcomes.has_finished(job):
                for name in self._list_existing_outputs([job]):
                    if not name.startswith("logs/"):
                        self._delete_file(name)  # it may be half written
            self._record_outputs(job, outcomes)
        if failed_models := outcomes.list_failed_models():
            valid_names = (name for name in self._manifest.entries if self._is_valid_result(name))
            self._remove_outputs(
                [name for name in valid_names if failed_models & self._get_source_models(name)]
            )
        for backup_name in self._list_files(_BACKUP_DIRECTORY):
            name = backup_name.removeprefix(f"{_BACKUP_DIRECTORY}/")
            if self._is_valid_result(_get_replacement_name(name)):
                self._delete_file(backup_name)
            else:
                self._archive_backup(name, backup_name)
        self._manifest.save()
        return self._format_notices()

    def delete_outputs(self, jobs: list[Job]) -> str:
        """Delete the outputs of `jobs`, except logs, and return notices to print."""
        for name in self._list_existing_outputs(jobs):
            if not name.startswith("logs/"):
                self._remove_file(name, self._delete_file)
        self._manifest.save()
        return self._format_notices()

    def _list_output_paths(self, job: Job) -> list[str]:
        """Return the files and directories that `job` writes, outside `.work`."""
        depth = len(self.root.parts)
        paths = (path.parts[depth:] for path in (*job.outputs.values(), job.log_path))
        output_paths = ["/".join(parts) for parts in paths if parts[0] != ".work"]
        return [*output_paths, _PLOTLY] if job.function == "reports.write_index" else output_paths

    def _list_existing_outputs(self, jobs: list[Job]) -> list[str]:
        return [
            name
            for job in jobs
            for output_path in self._list_output_paths(job)
            for name in self._list_files(output_path)
        ]

    def _list_files(self, output_path: str) -> list[str]:
        path = self.root / output_path
        if not os.path.lexists(path):
            return []
        if path.is_symlink() or not path.is_dir():
            return [output_path]
        names = sorted(
            child.name for child in path.iterdir() if child.name not in _IGNORED_FILE_NAMES
        )
        return [file for name in names for file in self._list_files(f"{output_path}/{name}")]

    def _reject_unlisted_files(self, existing_names: list[str], manifest: Manifest) -> None:
        unlisted_names = (name for name in existing_names if not manifest.has_path(name))
        if foreign_paths := [
            str(self.root / name) for name in unlisted_names if not self._is_empty_log(name)
        ]:
            raise GramfitError(
                f"gramfit did not write {format_names(foreign_paths)}, and will not overwrite or "
                f"delete {'them' if foreign_paths[1:] else 'it'}. Nothing was changed. Move your "
                "files elsewhere, or choose another `results` directory."
            )

    def _is_empty_log(self, name: str) -> bool:
        """Return whether `name` is a log such as --touch creates for a job that has not run."""
        return name.startswith("logs/") and not (self.root / name).lstat().st_size

    def _record_outputs(self, job: Job, outcomes: JobOutcomes) -> None:
        is_valid = outcomes.has_finished(job) and not outcomes.has_failed(job)
        for output_path in self._list_output_paths(job):
            self._manifest.entries.pop(output_path, None)
            names = self._list_files(output_path)
            if names and names != [output_path]:  # the user may have put a figure among gramfit's
                figure_files = read_field(job.state_path, "figure_files")
                if figure_files is None and is_valid:  # an earlier version's run was killed
                    self._manifest.entries[output_path] = ManifestEntry(FileStatus.PENDING)
                names = [name for name in names if Path(name).name in (figure_files or ())]
            for name in names:
                self._manifest.record_file(
                    name, FileStatus.VALID if is_valid else FileStatus.INVALID
                )

    def _is_valid_result(self, name: str) -> bool:
        return (
            name in self._manifest.entries
            and self._manifest.entries[name].status == FileStatus.VALID
        )

    def _is_obsolete(self, name: str) -> bool:
        models = self._project.models
        match name.split("/"):
            case ["models", model, file, *_] if model in models:
                return file not in (
                    *_MAIN_FILES,
                    "index.html",
                    "plots",
                    *models[model].optional_files,
                )
            case ["models", model, *_] | ["logs", "models", model, *_]:
                return model not in models
            case ["tables", file] | ["logs", "tables", file]:
                return Path(file).stem not in self._project.publications
            case ["datasets", file]:
                return Path(file).stem not in self._project.exports
        return False

    def _get_source_models(self, name: str) -> set[str]:
        """Return the models whose results the file `name` shows."""
        match name.split("/"):
            case ["previous" | "datasets", *_]:
                return set()
            case ["models", model, *_]:
                return {model}
            case ["tables", file]:
                return set(self._project.publications[Path(file).stem].models)
        return set(self._project.models)

    def _remove_outputs(self, output_paths: list[str]) -> None:
        """Back up the valid files under `output_paths`, and remove the paths from the manifest."""
        for output_path in output_paths:
            for name in self._list_files(output_path):
                self._remove_file(name, self._back_up_file)
            self._manifest.entries.pop(output_path, None)
            if output_path.startswith("models/"):
                plots_directory = self.root.joinpath(*output_path.split("/")[:2], "plots")
                if not self._list_files(plots_directory.relative_to(self.root).as_posix()):
                    shutil.rmtree(plots_directory, ignore_errors=True)
                    self._remove_empty_directories(plots_directory.parent)

    def _remove_file(self, name: str, handle_valid_result: Callable[[str], None]) -> None:
        """Move `name` to `previous/edited` if modified; else delete it, unless a valid result."""
        if name.startswith("logs/"):
            self._delete_file(name)
        elif not self._manifest.is_unmodified(name):
            self._modified_names.append(
                self._move_file(name, self._find_unused_name(f"previous/edited/{name}"))
            )
        elif self._is_valid_result(name):
            handle_valid_result(name)
        else:
            self._delete_file(name)

    def _back_up_file(self, name: str) -> None:
        self._move_file(name, f"{_BACKUP_DIRECTORY}/{name}")

    def _archive_backup(self, name: str, backup_name: str) -> None:
        target = f"previous/{name}"
        if not self._manifest.is_unmodified(target):
            target = self._find_unused_name(target)
        self._manifest.record_file(self._move_file(backup_name, target), FileStatus.VALID)
        self._archived_names.append(name)

    def _find_unused_name(self, name: str) -> str:
        path = Path(name)
        numbered_names = (
            path.with_stem(f"{path.stem}-{number}").as_posix() for number in itertools.count(2)
        )
        names = itertools.chain([name], numbered_names)
        return next(name for name in names if not os.path.lexists(self.root / name))

    def _move_file(self, name: str, target: str) -> str:
        (self.root / target).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(self.root / name, self.root / target)
        self._delete_file(name)
        return target

    def _delete_file(self, name: str) -> None:
        (self.root / name).unlink(missing_ok=True)
        self._manifest.entries.pop(name, None)
        self._remove_empty_directories((self.root / name).parent)

    def _remove_empty_directories(self, directory: Path) -> None:
        with contextlib.suppress(OSError):  # at the first directory that is not empty
            while directory != self.root:
                directory.rmdir()
                directory = directory.parent

    def _format_notices(self) -> str:
        lines = []
        if self._archived_names:
            owners = format_names(dict.fromkeys(map(_describe_owner, self._archived_names)))
            lines.append(f"The last good files of {owners} are now in {self.root / 'previous'}.")
        if self._modified_names:
            moved = format_names(str(self.root / name) for name in self._modified_names)
            lines.append(f"Files modified since gramfit wrote them were moved to {moved}.")
        return "\n".join(lines)


def _get_replacement_name(name: str) -> str:
    """Return the file whose validity shows that `name` was replaced: for an asset, its page."""
    match name.split("/"):
        case ["models", model, "plots", *_]:
            return f"models/{model}/index.html"
    return "index.html" if name == _PLOTLY else name


def _describe_owner(name: str) -> str:
    match name.split("/"):
        case ["models", model, *_]:
            return f"model {model}"
        case ["tables" | "datasets" as directory, file]:
            return f"{directory.removesuffix('s')} {Path(file).stem}"
    return "the report"
