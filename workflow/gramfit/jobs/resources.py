"""Threads, memory and run time for the rules, from the size of their input."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gramfit import limits, tuning
from gramfit.config.dataset import sort_with_dependencies
from gramfit.jobs.project import Project
from gramfit.jobs.sources import SourceFile
from gramfit.reading import delta
from gramfit.reading.file_formats import is_compressed

SERIAL_RESOURCE = "gramfit_turns"  # a resource with capacity 1 in each cluster job
_MIN_THREADED_MEGABYTES = (
    20  # the input size above which a local job takes all the threads that it can use
)
_MEGABYTES_PER_CPU = 250  # on a cluster, where each CPU lengthens the wait: a few seconds' work
_FITS_PER_MEGABYTE = 50
_COLUMN_BYTES = 100  # a typical lower bound on the file size of a screen's column
_COMPRESSION_RATIO = 5
_STEPS_MEMORY_FACTOR = 2  # memory for the keys and columns of steps, per unit of file size
_UNKNOWN_MEGABYTES = 200  # the assumed size of a file that is yet to be downloaded


@dataclass(frozen=True)
class ResourceRequest:
    """The resources of one kind of job, by its wildcards. Memory and time double on each retry."""

    get_input_megabytes: Callable[[Any], float]  # the input size that the job processes
    get_resident_megabytes: Callable[[Any], float] = lambda _: (
        0
    )  # the megabytes that it keeps in memory
    is_on_cluster: Callable[[], bool] = lambda: False
    get_group: Callable[[Any], str | None] = lambda _: None

    @property
    def resources(self) -> dict[str, Callable[..., int]]:
        return {
            "mem_mb": self.get_mem_mb,
            "runtime": self.get_runtime,
            SERIAL_RESOURCE: self.get_serial_slots,
        }

    def get_serial_slots(self, wildcards: Any) -> int:
        """Return 1 for a grouped cluster job, so its group is sized for serial execution."""
        return int(self.is_on_cluster() and bool(self.get_group(wildcards)))

    def get_threads(self, wildcards: Any) -> int:
        megabytes = self.get_input_megabytes(wildcards)
        if self.is_on_cluster():
            return min(math.ceil(megabytes / _MEGABYTES_PER_CPU) or 1, tuning.MAX_THREADS)
        return tuning.MAX_THREADS if megabytes > _MIN_THREADED_MEGABYTES else 1

    def get_mem_mb(self, wildcards: Any, attempt: int) -> int:
        streaming_megabytes = 1000 + min(self.get_input_megabytes(wildcards), 1500)
        return int(streaming_megabytes + self.get_resident_megabytes(wildcards)) << attempt - 1

    def get_runtime(self, wildcards: Any, attempt: int) -> int:
        """Return the time limit in minutes: several times the measured time, for slow disks."""
        base_minutes = (
            2 if self.get_group(wildcards) else 5
        )  # a group has the sum, and starts only once
        return (
            int(
                base_minutes
                + (self.get_input_megabytes(wildcards) + self.get_resident_megabytes(wildcards))
                / 500
            )
            << attempt - 1
        )


@dataclass(frozen=True)
class ResourceEstimator:
    """Estimates the resource request of each kind of job in a project."""

    project: Project
    is_on_cluster: Callable[[], bool]

    minimal = ResourceRequest(lambda _: 0)

    @cached_property
    def _sizes(self) -> dict[str, _DatasetSize]:
        return {name: _DatasetSize([*files.values()]) for name, files in self.project.files.items()}

    @property
    def part(self) -> ResourceRequest:
        files = self.project.files
        return ResourceRequest(
            lambda wildcards: _estimate_file_megabytes(files[wildcards.dataset][wildcards.part]),
            is_on_cluster=self.is_on_cluster,
        )

    @property
    def dataset(self) -> ResourceRequest:
        return ResourceRequest(
            lambda wildcards: self._sizes[wildcards.dataset].megabytes() / 10,
            is_on_cluster=self.is_on_cluster,
        )

    @property
    def prepare(self) -> ResourceRequest:
        return ResourceRequest(
            lambda wildcards: self._get_dataset_megabytes(wildcards.dataset),
            lambda wildcards: self._get_dataset_megabytes(wildcards.dataset) * _STEPS_MEMORY_FACTOR,
            self.is_on_cluster,
        )

    @property
    def export(self) -> ResourceRequest:
        return ResourceRequest(
            lambda wildcards: self._get_dataset_megabytes(wildcards.dataset),
            is_on_cluster=self.is_on_cluster,
        )

    @property
    def shard(self) -> ResourceRequest:
        """The request of a job that processes one shard of the rows."""
        return ResourceRequest(
            lambda wildcards: (
                self._estimate_workload_megabytes(wildcards.model)
                / self.project.models[wildcards.model].shard_count
            ),
            self._estimate_resident_megabytes,
            self.is_on_cluster,
        )

    @property
    def unsharded(self) -> ResourceRequest:
        """The request of a job that processes all rows, or reduces the shards' partial sums."""
        return ResourceRequest(
            lambda wildcards: self._estimate_workload_megabytes(wildcards.model),
            self._estimate_resident_megabytes,
            self.is_on_cluster,
            self.get_group,
        )

    @property
    def figures(self) -> ResourceRequest:
        return ResourceRequest(
            lambda _: 0, self._estimate_resident_megabytes, self.is_on_cluster, self.get_group
        )

    def get_group(self, wildcards: Any) -> str | None:
        """Return the cluster group of an unsharded model's jobs. The profile batches `models`."""
        if self.project.models[wildcards.model].shard_count > 1:
            return None
        return (
            "models"
            if self._estimate_workload_megabytes(wildcards.model) <= _MEGABYTES_PER_CPU
            else "large_model"
        )

    def _get_model_data_megabytes(self, model: str) -> float:
        return self._get_dataset_megabytes(*self.project.models[model].datasets)

    def _get_dataset_megabytes(self, *datasets: str) -> float:
        """Return the total size of the source files of `datasets` and their upstream datasets."""
        names = sort_with_dependencies(datasets, self.project.config.datasets)
        return sum(self._sizes[name].megabytes() for name in names)

    def _estimate_workload_megabytes(self, model: str) -> float:
        specs = self.project.models[model].spec_count
        return self._get_model_data_megabytes(model) * (1 + specs / 20) + specs / 50

    def _estimate_resident_megabytes(self, wildcards: Any) -> float:
        requirements = self.project.models[wildcards.model]
        data_megabytes, fit_count = (
            self._get_model_data_megabytes(wildcards.model),
            float(requirements.spec_count),
        )
        if requirements.is_screen:  # an upper bound, since the column count is not yet known
            fit_count = max(
                fit_count, min(fit_count * data_megabytes * 1e6 / _COLUMN_BYTES, limits.MAX_SPECS)
            )
        return fit_count / _FITS_PER_MEGABYTE + data_megabytes * requirements.memory_fraction


class _DatasetSize:
    """A dataset's size, updated as the run downloads or creates its files.

    A cluster job recomputes its thread count, and fails if that exceeds the requested count.
    """

    def __init__(self, files: list[SourceFile]) -> None:
        self._pending_files = [(file, _estimate_file_megabytes(file)) for file in files]
        self._total_megabytes = sum(estimate for _, estimate in self._pending_files)

    def megabytes(self) -> float:
        while self._pending_files and self._pending_files[-1][0].size is not None:
            file, estimate = self._pending_files.pop()
            self._total_megabytes += _estimate_file_megabytes(file) - estimate
        return self._total_megabytes


def _estimate_file_megabytes(file: SourceFile) -> float:
    """Return the estimated uncompressed size of `file`."""
    if (size := file.size) is None:
        return _UNKNOWN_MEGABYTES if file.url else 0
    has_compressed_data = delta.is_commit(file.path) or is_compressed(file.path)
    return size / 1e6 * (_COMPRESSION_RATIO if has_compressed_data else 1)
