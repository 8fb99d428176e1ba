"""Every use of Snakemake's `workflow` object and private classes.

`tests/workflow/test_snakemake_internals.py` fails if Snakemake changes any of them.
"""

import _thread
import functools
import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from snakemake.dag import DAG
from snakemake.jobs import Job as SnakemakeJob
from snakemake.logging import logger
from snakemake.scheduling.job_scheduler import JobScheduler

from gramfit.jobs.job import FUNCTION_PARAM, Job, build_job_from_rule
from gramfit.jobs.staleness import find_stale_jobs


class RunHooks(Protocol):
    """The hooks that `install_hooks` adds to a run of Snakemake. `Supervisor` implements them."""

    def start_run(self) -> None:
        """Prepare the outputs, before the scheduler starts."""

    def prepare_job(self, state: str) -> None:
        """Prepare for the job that writes the path `state`, just before it is submitted."""

    def has_failed(self, states: list[str]) -> bool:
        """Return whether a job that writes one of `states`, or one upstream, has failed."""

    def stop_jobs(self) -> None:
        """Terminate the running jobs, on SIGTERM."""

    def finish_run(self) -> bool:
        """Record the outputs after the scheduler ends, and return whether all jobs succeeded."""

    def report_failures(self, was_interrupted: bool) -> None:
        """Report the failures, after Snakemake's own handlers."""

    def delete_outputs(self) -> None:
        """Delete gramfit's files, ahead of --delete-all-output."""


@dataclass(frozen=True)
class Invocation:
    """The mode and options with which Snakemake was started."""

    is_main_process: bool  # rather than a cluster job, which reads the Snakefile again
    is_module: bool  # imported by another workflow, which then owns the handlers and the flags
    is_dry_run: bool
    is_verbose: bool
    cores: int
    config_files: list[str]  # from --configfile
    config_overrides: dict[str, Any]  # from --config

    @staticmethod
    def from_workflow(workflow: Any) -> Invocation:
        """Read the options of `workflow`. Call this while the Snakefile is being parsed."""
        return Invocation(
            is_main_process=workflow.is_main_process,
            is_module=not workflow.modifier.is_main_snakefile(),
            is_dry_run=workflow.output_settings.dryrun,
            is_verbose=workflow.output_settings.verbose,
            cores=workflow.resource_settings.cores or 1,
            config_files=list(map(str, workflow.overwrite_configfiles or [])),
            config_overrides=dict(workflow.config_settings.config),
        )


def find_unsupported_flag(workflow: Any) -> str | None:
    """Return an error message if a flag is set that moves or deletes the files that jobs read."""
    storage_settings = workflow.storage_settings
    if storage_settings.all_temp and not storage_settings.notemp:
        return (
            "gramfit does not support --all-temp, which would delete its results. "
            "To free space after a run, delete `.work` in the results directory."
        )
    if storage_settings.default_storage_provider:
        return (
            "gramfit does not support --default-storage-provider: its jobs need a shared file "
            "system. Run without it, and copy the results directory afterwards."
        )
    return None


@functools.cache  # once, however many modules import the rules
def schedule_by_fingerprints() -> None:
    """Patch Snakemake to force gramfit's stale jobs, and to ignore their files' timestamps.

    Snakemake has no hook between building the DAG and selecting jobs, so that step is wrapped.
    The jobs of a workflow that imports gramfit still follow Snakemake's own rerun triggers.
    """
    original_update_needrun, original_output_mintime = (
        DAG.update_needrun,
        SnakemakeJob.output_mintime.fget,
    )

    async def update_needrun(dag: Any, *args: Any, **kwargs: Any) -> None:
        if dag.workflow.is_main_process:
            _force_stale_jobs(dag.workflow)
        await original_update_needrun(dag, *args, **kwargs)

    async def output_mintime(job: Any) -> Any:
        return math.inf if _get_job_function(job.rule) else await original_output_mintime(job)

    DAG.update_needrun, SnakemakeJob.output_mintime = update_needrun, property(output_mintime)


def _force_stale_jobs(workflow: Any) -> None:
    jobs = list_dag_jobs(workflow)
    workflow.dag.forcefiles.update(str(job.state_path) for job in find_stale_jobs(jobs))
    # --dag, --summary and similar commands have no executor.
    if workflow.executor_plugin and not workflow.dryrun:
        for job in jobs:
            if job.sources:
                job.checksums.save()  # so that a source that was only touched is read only once


def list_dag_jobs(workflow: Any) -> list[Job]:
    """Return gramfit's jobs in the DAG of `workflow`, whether up to date or not."""
    return [
        build_job_from_rule(job.input, job.output, job.params, job.wildcards, job.log)
        for job in workflow.dag.jobs
        if _get_job_function(job.rule)
    ]


def get_pending_states(workflow: Any) -> set[str]:
    """Return the state paths of gramfit's jobs that must run and have not yet succeeded."""
    return {
        str(job.output.state) for job in workflow.dag.needrun_jobs() if _get_job_function(job.rule)
    }


def resolve_output_directory(workflow: Any, directory: Path) -> Path:
    """Return `directory` with any module `prefix`. Call this while the Snakefile is parsed."""
    return Path(str(workflow.modifier.modify_path(str(directory / "file"), "output"))).parent


def install_hooks(workflow: Any, hooks: RunHooks) -> None:
    """Call `hooks` at each phase of a run. Call this while the Snakefile is being parsed.

    Handlers such as `onstart` do not suffice: they are skipped in a module, under --no-hooks and
    when there is nothing to run.
    """
    is_module = Invocation.from_workflow(workflow).is_module
    execute, schedule, run, clean = (
        workflow.execute,
        JobScheduler.schedule,
        JobScheduler.run,
        DAG.clean,
    )
    on_sigterm = JobScheduler.exit_gracefully

    def is_supervised(scheduler: Any) -> bool:
        return scheduler.workflow is workflow and not (workflow.dryrun or workflow.touch)

    def execute_and_report(*args: Any, **kwargs: Any) -> None:
        try:
            execute(*args, **kwargs)
        except BaseException:
            hooks.report_failures(was_interrupted=True)
            raise
        if not (workflow.dryrun or workflow.touch):
            hooks.report_failures(was_interrupted=False)

    def schedule_with_hooks(scheduler: Any) -> Any:
        if not is_supervised(scheduler):
            return schedule(scheduler)
        hooks.start_run()
        if not is_module:
            _speed_up_scheduler(workflow)
        try:
            succeeded = schedule(scheduler)
        finally:
            all_succeeded = hooks.finish_run()
        return succeeded and (all_succeeded or not is_module)  # so that a parent's `onerror` runs

    def run_unless_input_failed(scheduler: Any, jobs: Any, **kwargs: Any) -> None:
        if is_supervised(scheduler):
            jobs = [job for job in jobs if _may_run(scheduler, job, hooks)]
        if jobs:
            run(scheduler, jobs, **kwargs)

    def stop_workers(scheduler: Any, *args: Any) -> None:
        # After Snakemake's handler, which takes no more jobs; and in a thread, as this takes locks.
        try:
            on_sigterm(scheduler, *args)
        finally:
            _thread.start_new_thread(hooks.stop_jobs, ())

    async def clean_with_hook(dag: Any, only_temp: bool = False, dryrun: bool = False) -> None:
        if dag.workflow is workflow and not (only_temp or dryrun):
            hooks.delete_outputs()
        await clean(dag, only_temp=only_temp, dryrun=dryrun)

    workflow.execute, DAG.clean = execute_and_report, clean_with_hook
    JobScheduler.schedule, JobScheduler.run = schedule_with_hooks, run_unless_input_failed
    JobScheduler.exit_gracefully = stop_workers


def _may_run(scheduler: Any, job: Any, hooks: RunHooks) -> bool:
    """Return whether `job` may run. Fail a parent workflow's job that needs a failed result."""
    members, dag = list(job) if job.is_group() else [job], scheduler.workflow.dag
    for member in members:
        if _get_job_function(member.rule):
            hooks.prepare_job(str(member.output.state))
        elif not member.is_norun:
            upstream_jobs = (
                upstream_job
                for upstream_job in dag.dependencies[member]
                if upstream_job not in members
            )
            states = [
                str(upstream_job.output.state)
                for upstream_job in upstream_jobs
                if _get_job_function(upstream_job.rule)
            ]
            if states and hooks.has_failed(states):
                logger.error(f"Rule {member.rule.name} is not run, since it needs failed results.")
                scheduler.error_callback(job)
                return False
    return True


@functools.cache
def patch_sigterm_handler() -> None:
    """Patch Snakemake's SIGTERM handler, whose lock the interrupted thread may be holding."""
    exit_gracefully = JobScheduler.exit_gracefully

    def on_sigterm(scheduler: Any, *_: Any) -> None:
        if scheduler.workflow.is_main_process and not scheduler.workflow.local_exec:
            raise KeyboardInterrupt  # which cancels a cluster's jobs, and does not wait for them
        scheduler._user_kill = "graceful"
        _thread.start_new_thread(exit_gracefully, (scheduler,))

    JobScheduler.exit_gracefully = on_sigterm


def is_parent_output(workflow: Any, file: Path) -> bool:
    """Return whether `file` is an output of a rule that is not gramfit's."""
    return any(
        rule.is_producer(str(file)) for rule in workflow.rules if not _get_job_function(rule)
    )


def get_default_target(workflow: Any) -> str | None:
    name: str | None = workflow.default_target
    return name


def restore_default_target(workflow: Any, parent_target: str | None) -> None:
    """In a module, restore `parent_target` as the default, unless the parent never defines one."""
    if not Invocation.from_workflow(workflow).is_module:
        return
    module_target, prepare_dag = workflow.default_target, workflow._prepare_dag

    def prepare_with_target(*args: Any, **kwargs: Any) -> None:
        workflow.default_target = workflow.default_target or module_target
        prepare_dag(*args, **kwargs)

    workflow.default_target, workflow._prepare_dag = parent_target, prepare_with_target


def is_forced(workflow: Any, function: str) -> bool:
    """Return whether --forcerun or --forceall applies to the rule that calls `function`."""
    return function in map(_get_job_function, workflow.dag.forcerules)


def is_on_cluster(workflow: Any) -> bool:
    """Return whether this process submits cluster jobs or is one. Valid only after parsing."""
    return bool(workflow.non_local_exec or workflow.remote_exec)


def serialize_group_jobs(workflow: Any, resource: str) -> None:
    """Limit `resource` to 1, so that a group's jobs run serially. Call this during parsing.

    A profile does not suffice: its limits do not reach the cluster job, which resizes the group.
    """
    workflow.register_resource(resource, 1)
    workflow.resourcescope(**{resource: "local"})
    if workflow.remote_exec and not Invocation.from_workflow(workflow).is_module:
        execute = workflow.execute

        def execute_in_one_process(*args: Any, **kwargs: Any) -> None:
            workflow.execution_settings.use_threads = True  # or each would start Snakemake anew
            execute(*args, **kwargs)

        workflow.execute = execute_in_one_process


def _speed_up_scheduler(workflow: Any) -> None:
    """Make scheduling time linear in the job count, and remove the rate limit of a local run."""
    scheduler = workflow.scheduler
    slot_count = workflow.cores if workflow.local_exec else workflow.nodes
    scheduler.subsample = scheduler.subsample or (slot_count and 2 * slot_count)
    if workflow.local_exec:
        scheduler.job_rate_limiter = None
    if workflow.scheduling_settings.scheduler == "greedy" and scheduler.keepgoing:
        scheduler.__class__ = _BoundedScheduler


class _BoundedScheduler(JobScheduler):  # type: ignore[misc]
    """Considers only `subsample` ready jobs; Snakemake's scans all pending jobs after each job."""

    remaining_jobs = ()  # which the greedy choice ignores, as does the end of a --keep-going run

    @property
    def open_jobs(self) -> list[Any]:
        ready_jobs = self.workflow.dag.ready_jobs
        return list(
            itertools.islice(ready_jobs, min(len(ready_jobs), self.subsample or len(ready_jobs)))
        )


def _get_job_function(rule: Any) -> str | None:
    """Return the job function's name, or None if `rule` is not gramfit's."""
    function: str | None = rule.params.get(FUNCTION_PARAM)
    return function
