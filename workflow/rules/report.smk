rule plots:
    """Draw a model's figures and write its page."""
    input:
        fit=get_model_state("fit"),
        tables=get_model_state("tables"),
        exports=list_model_exports,
        datasets=list_figure_datasets,
    output:
        page=get_results_path("models/{model}/index.html"),
        plots=report(
            directory(get_results_path("models/{model}/plots")),
            patterns=[FIGURE_FILE_PATTERN],
            caption="../report/figure.rst",
            category="Models",
            subcategory="{model}",
            labels={"figure": "{figure}"},
        ),
        state=get_model_state("page"),
    log:
        get_log_path("models/{model}/plots"),
    group:
        resource_estimator.get_group
    threads: resource_estimator.figures.get_threads
    resources:
        **resource_estimator.figures.resources,
    params:
        gramfit="reports.write_page",
        settings=report_settings.get_page_settings,
    run:
        runner(input, output, params, wildcards, log, threads)


rule publish:
    """Write a model comparison or a dataset summary as Markdown, LaTeX, Word and xlsx."""
    input:
        models=lambda wildcards: [
            get_model_state("tables", model)
            for model in project.publications[wildcards.table].models
        ],
        fits=lambda wildcards: [
            get_model_state("fit", model) for model in project.publications[wildcards.table].models
        ],
        predictions=list_published_predictions,
        datasets=lambda wildcards: list_dataset_states(
            filter(None, [project.publications[wildcards.table].dataset])
        ),
    output:
        md=get_results_path("tables/{table}.md"),
        tex=get_results_path("tables/{table}.tex"),
        docx=get_results_path("tables/{table}.docx"),
        xlsx=report(
            get_results_path("tables/{table}.xlsx"),
            caption="../report/publication.rst",
            category="Tables",
        ),
        state=get_work_path("tables/{table}.state"),
    log:
        get_log_path("tables/{table}"),
    localrule: True
    threads: resource_estimator.minimal.get_threads
    resources:
        **resource_estimator.minimal.resources,
    params:
        gramfit="publications.write_publication",
        settings=report_settings.get_publication_settings,
    run:
        runner(input, output, params, wildcards, log, threads)


rule index:
    """Stack all models' tables, record the provenance, and write the report's front page."""
    input:
        datasets=list_dataset_states(project.files),
        exports=list(map(get_export_state, project.exports)),
        models=list_model_states("tables"),
        pages=list_model_states("page"),
        publications=expand(get_work_path("tables/{table}.state"), table=project.publications),
    output:
        page=get_results_path("index.html"),
        coefficients=report(
            get_results_path("coefficients.csv"),
            caption="../report/coefficients.rst",
            category="Tables",
        ),
        metrics=report(
            get_results_path("metrics.csv"), caption="../report/metrics.rst", category="Tables"
        ),
        config=get_results_path("provenance/config.yaml"),
        checksums=get_results_path("provenance/checksums.csv"),
        versions=get_results_path("provenance/versions.txt"),
        state=get_work_path("index.state"),
    log:
        get_log_path("index"),
    localrule: True
    threads: resource_estimator.minimal.get_threads
    resources:
        **resource_estimator.minimal.resources,
    params:
        gramfit="reports.write_index",
        settings=report_settings.get_index_settings,
    run:
        runner(input, output, params, wildcards, log, threads)


rule summary:
    """Write the summary of every model. The run exits with an error if any failed."""
    input:
        index=get_work_path("index.state"),
    output:
        text=get_results_path("summary.txt"),
        state=get_work_path("summary.state"),
    log:
        get_log_path("summary"),
    localrule: True
    threads: 1
    resources:
        **resource_estimator.minimal.resources,
    params:
        gramfit="run_summary.write_summary",
    run:
        runner.run_summary_job(input, output, params, wildcards, log)
