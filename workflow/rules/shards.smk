# With `shards`, each round of the driver takes two rules: one computes its passes over a shard,
# and one reduces the shards' partial sums. Rule `fit` reduces the last round.


rule map_shard:
    """Compute the passes of one round over one shard of the rows."""
    input:
        datasets=list_fit_datasets,
        previous_round=get_previous_round,
    output:
        state=get_model_state("round-{round}/shard-{shard}"),
    log:
        get_log_path("models/{model}/round-{round}-shard-{shard}"),
    threads: resource_estimator.shard.get_threads
    resources:
        **resource_estimator.shard.resources,
    params:
        gramfit="models.map_shard",
        settings=settings.get_fit_settings,
    run:
        runner(input, output, params, wildcards, log, threads)


rule reduce_round:
    """Reduce the partial sums of one round, and advance the fit."""
    input:
        datasets=list_fit_datasets,
        previous_round=get_previous_round,
        shards=list_round_shards,
    output:
        state=get_model_state("round-{round}/reduced"),
    log:
        get_log_path("models/{model}/round-{round}"),
    threads: resource_estimator.unsharded.get_threads
    resources:
        **resource_estimator.unsharded.resources,
    params:
        gramfit="models.reduce_round",
        settings=settings.get_fit_settings,
    run:
        runner(input, output, params, wildcards, log, threads)


rule rows:
    """Write one shard's rows of a per-row table."""
    input:
        fit=get_model_state("fit"),
        tables=get_model_state("tables"),
        datasets=list_prediction_datasets,
    output:
        state=get_model_state("rows/{table}-{shard}"),
    log:
        get_log_path("models/{model}/rows-{table}-{shard}"),
    threads: resource_estimator.shard.get_threads
    resources:
        **resource_estimator.shard.resources,
    params:
        gramfit="exports.compute_shard_rows",
        settings=settings.get_output_settings,
    run:
        runner(input, output, params, wildcards, log, threads)
