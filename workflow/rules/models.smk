rule fit:
    """Fit every spec of a model. With `shards`, upstream jobs have computed the passes."""
    input:
        datasets=list_fit_datasets,
        previous_round=get_previous_round,
        shards=list_round_shards,
    output:
        state=get_model_state("fit"),
    log:
        get_log_path("models/{model}/fit"),
    group:
        resource_estimator.get_group
    threads: resource_estimator.unsharded.get_threads
    resources:
        **resource_estimator.unsharded.resources,
    params:
        gramfit="models.fit_model",
        settings=settings.get_fit_settings,
    run:
        runner(input, output, params, wildcards, log, threads)


rule tables:
    """Write the coefficients, metrics and analysis of variance."""
    input:
        fit=get_model_state("fit"),
    output:
        coefficients=get_results_path("models/{model}/coefficients.csv"),
        metrics=get_results_path("models/{model}/metrics.csv"),
        anova=get_results_path("models/{model}/anova.csv"),
        state=get_model_state("tables"),
    log:
        get_log_path("models/{model}/tables"),
    group:
        resource_estimator.get_group
    threads: resource_estimator.unsharded.get_threads
    resources:
        **resource_estimator.unsharded.resources,
    params:
        gramfit="models.write_main_tables",
        settings=settings.get_output_settings,
    run:
        runner(input, output, params, wildcards, log, threads)


rule export:
    """Write one of the optional tables."""
    input:
        fit=get_model_state("fit"),
        tables=get_model_state("tables"),
        datasets=list_prediction_datasets,
        shards=list_row_shards,
    output:
        table=get_results_path("models/{model}/{table}.csv"),
        state=get_model_state("exports/{table}"),
    log:
        get_log_path("models/{model}/export-{table}"),
    wildcard_constraints:
        table="|".join(OPTIONAL_TABLES),
    group:
        resource_estimator.get_group
    threads: resource_estimator.unsharded.get_threads
    resources:
        **resource_estimator.unsharded.resources,
    params:
        gramfit="exports.export_table",
        settings=settings.get_output_settings,
    run:
        runner(input, output, params, wildcards, log, threads)


rule save:
    """Write the model as a file that predicts without its data."""
    input:
        fit=get_model_state("fit"),
        tables=get_model_state("tables"),
    output:
        model=get_results_path("models/{model}/model.gramfit"),
        state=get_model_state("exports/model"),
    log:
        get_log_path("models/{model}/save"),
    group:
        resource_estimator.get_group
    threads: resource_estimator.unsharded.get_threads
    resources:
        **resource_estimator.unsharded.resources,
    params:
        gramfit="exports.save_model",
        settings=settings.get_output_settings,
    run:
        runner(input, output, params, wildcards, log, threads)
