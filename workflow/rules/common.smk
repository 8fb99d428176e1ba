from gramfit.interrupts import exit_on_sigint

with exit_on_sigint():  # these imports and the config's checks are slow
    from gramfit.jobs import snakemake_internals as internals
    from gramfit.jobs.config_discovery import load_project
    from gramfit.tables.registry import OPTIONAL_TABLES
    from gramfit.jobs.resources import ResourceEstimator
    from gramfit.jobs.runner import JobRunner
    from gramfit.jobs.settings import JobSettings, ReportSettings

    project = load_project(config, workflow)

settings = JobSettings(project)
report_settings = ReportSettings(project)
resource_estimator = ResourceEstimator(project, lambda: internals.is_on_cluster(workflow))
runner = JobRunner(project, workflow)
parent_target = internals.get_default_target(workflow)

FIGURE_FILE_PATTERN = ".".join(["{figure}", project.config.plot_format])


wildcard_constraints:
    dataset="[^/]+",
    model="[^/]+",
    table="[^/]+",
    part="[0-9a-f]+",
    download="[0-9a-f]+",
    round="[0-9]+",
    shard="[0-9]+",


def get_results_path(name):
    return str(project.results_directory / name)


def get_work_path(name):
    return str(project.work_directory / name)


def get_log_path(job_name):
    return get_results_path(f"logs/{job_name}.log")


def get_download_state(download):
    return get_work_path(f"downloads/{download}.state")


def get_part_state(dataset, part):
    return get_work_path(f"datasets/{dataset}/parts/{part}.state")


def get_table_state(dataset):
    return get_work_path(f"datasets/{dataset}/table.state")


def get_prepared_state(dataset):
    return get_work_path(f"datasets/{dataset}/prepared.state")


def get_export_state(dataset):
    return get_work_path(f"datasets/{dataset}/export.state")


def get_dataset_state(dataset):
    """Return the state path of the final table of `dataset`, after any steps."""
    is_prepared = project.config.datasets[dataset].needs_preparation
    return get_prepared_state(dataset) if is_prepared else get_table_state(dataset)


def list_dataset_states(datasets):
    return [get_dataset_state(dataset) for dataset in datasets]


def get_model_state(step, model="{model}"):
    return get_work_path(f"models/{model}/{step}.state")


def list_model_states(step, names=None):
    return [get_model_state(step, model) for model in names or project.models]


def get_source_file(wildcards):
    return project.files[wildcards.dataset][wildcards.part]


def get_source_inputs(wildcards):
    """Return the inputs of rule `ingest`. Its fingerprint covers the source file in any case."""
    file = get_source_file(wildcards)
    if file.url:
        return {"download": get_download_state(file.path.stem)}
    is_input = file.can_be_input or internals.is_parent_output(workflow, file.path)
    return {"file": str(file.path)} if is_input else {}


def list_part_states(wildcards):
    return [get_part_state(wildcards.dataset, part) for part in project.files[wildcards.dataset]]


def get_steps_input(wildcards):
    parent = project.config.datasets[wildcards.dataset].parent
    return get_dataset_state(parent) if parent else get_table_state(wildcards.dataset)


def list_joined_datasets(wildcards):
    steps = project.config.datasets[wildcards.dataset].steps
    return list_dataset_states(dict.fromkeys(step.join.dataset for step in steps if step.join))


def list_fit_datasets(wildcards):
    requirements = project.models[wildcards.model]
    return list_dataset_states(
        dict.fromkeys(requirements.training_datasets + requirements.holdout_datasets)
    )


def list_prediction_datasets(wildcards):
    is_predictions = wildcards.table == "predictions"
    return list_dataset_states(
        project.models[wildcards.model].prediction_datasets if is_predictions else []
    )


def list_figure_datasets(wildcards):
    requirements = project.models[wildcards.model]
    names = (
        requirements.holdout_datasets + requirements.prediction_datasets
        if requirements.has_plots
        else []
    )
    return list_dataset_states(dict.fromkeys(names))


def get_round(wildcards):
    """Return the job's round, from 1. Rule `fit` has no such wildcard, and takes the last."""
    return int(wildcards.get("round", project.models[wildcards.model].round_count))


def get_previous_round(wildcards):
    previous_round = get_round(wildcards) - 1
    if not previous_round:
        return []
    return [get_model_state(f"round-{previous_round}/reduced", wildcards.model)]


def list_shard_states(step, model, shard_count):
    """Return each shard's state path; [] for one shard, which the consuming job computes."""
    if shard_count <= 1:
        return []
    return [get_model_state(f"{step}-{shard}", model) for shard in range(shard_count)]


def list_round_shards(wildcards):
    shard_count = project.models[wildcards.model].shard_count
    return list_shard_states(f"round-{get_round(wildcards)}/shard", wildcards.model, shard_count)


def list_row_shards(wildcards):
    is_sharded = OPTIONAL_TABLES[wildcards.table].is_sharded
    shard_count = project.models[wildcards.model].row_shard_count if is_sharded else 1
    return list_shard_states(f"rows/{wildcards.table}", wildcards.model, shard_count)


def list_published_predictions(wildcards):
    table = project.publications[wildcards.table]
    return [
        get_model_state("exports/predictions", model)
        for model in table.models
        if table.show == "predictions" and "predictions" in project.models[model].tables
    ]


def list_model_exports(wildcards):
    requirements = project.models[wildcards.model]
    names = [*requirements.tables, "model"] if requirements.is_saved else requirements.tables
    return [get_model_state(f"exports/{name}", wildcards.model) for name in names]
