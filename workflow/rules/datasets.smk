rule download:
    """Download a URL, and verify its checksum."""
    output:
        state=get_download_state("{download}"),
    log:
        get_log_path("downloads/{download}"),
    localrule: True
    threads: resource_estimator.minimal.get_threads
    resources:
        **resource_estimator.minimal.resources,
    params:
        gramfit="datasets.download_source",
        settings=settings.get_download_settings,
        kept=lambda wildcards: str(project.downloads[wildcards.download].path),
    run:
        runner(input, output, params, wildcards, log, threads)


rule ingest:
    """Parse one source file into columns."""
    input:
        unpack(get_source_inputs),
    output:
        columns=get_work_path("datasets/{dataset}/parts/{part}.columns"),
        state=get_part_state("{dataset}", "{part}"),
    log:
        get_log_path("datasets/{dataset}/ingest-{part}"),
    threads: resource_estimator.part.get_threads
    resources:
        **resource_estimator.part.resources,
    params:
        gramfit="datasets.ingest_source",
        settings=settings.get_ingest_settings,
        sources=lambda wildcards: str(get_source_file(wildcards).path),
    run:
        runner(input, output, params, wildcards, log, threads)


rule dataset:
    """Concatenate a dataset's files, and determine each column's type."""
    input:
        parts=list_part_states,
    output:
        columns=get_work_path("datasets/{dataset}/table.columns"),
        state=get_table_state("{dataset}"),
    log:
        get_log_path("datasets/{dataset}/table"),
    threads: resource_estimator.dataset.get_threads
    resources:
        **resource_estimator.dataset.resources,
    params:
        gramfit="datasets.assemble_dataset",
        settings=settings.get_dataset_settings,
    run:
        runner(input, output, params, wildcards, log, threads)


rule prepare:
    """Run a dataset's steps, and check its panel."""
    input:
        start=get_steps_input,
        datasets=list_joined_datasets,
    output:
        columns=get_work_path("datasets/{dataset}/prepared.columns"),
        state=get_prepared_state("{dataset}"),
    log:
        get_log_path("datasets/{dataset}/prepare"),
    threads: resource_estimator.prepare.get_threads
    resources:
        **resource_estimator.prepare.resources,
    params:
        gramfit="steps.prepare_dataset",
        settings=settings.get_prepare_settings,
    run:
        runner(input, output, params, wildcards, log, threads)


rule export_dataset:
    """Write a dataset, after its steps, as CSV."""
    input:
        dataset=lambda wildcards: get_dataset_state(wildcards.dataset),
    output:
        table=get_results_path("datasets/{dataset}.csv"),
        state=get_export_state("{dataset}"),
    log:
        get_log_path("datasets/{dataset}/export"),
    threads: resource_estimator.export.get_threads
    resources:
        **resource_estimator.export.resources,
    params:
        gramfit="steps.export_dataset",
    run:
        runner(input, output, params, wildcards, log, threads)
