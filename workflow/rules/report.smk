rule tables:
    """Join all results into metrics.csv and tables/."""
    input:
        stamp=stamp("tables"),
        datasets=expand("results/.state/described/{dataset}.json", dataset=PLAN.datasets),
        experiments=expand("results/.state/experiments/{name}.json", name=PLAN.synthetic),
        models=for_each_pair("results/.state/summaries/{dataset}/{model}.json"),
    output:
        main="results/.state/summary.json",
        metrics=report("results/metrics.csv", caption="../report/metrics.rst", category="Tables"),
        tables=directory("results/tables"),
    log:
        "results/logs/tables.log",
    conda:
        "../../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=guarding("results/tables", memory(1000, per_input=10)),
        runtime=minutes(10),
        local_threads=own_threads,
    params:
        launcher=launcher,
        job=job("tables"),
    shell:
        stage(
            "--datasets {input.datasets:q} --models {input.models:q} --experiments {input.experiments:q} --metrics {output.metrics:q} --tables {output.tables:q}"
        )


rule figures:
    """Render each figure as PNG and PDF."""
    input:
        stamp=stamp("figures"),
        results="results/.state/summary.json",
    output:
        main="results/.state/figures.json",
        figures=report(
            directory("results/figures"),
            patterns=["{name}.png"],
            caption="../report/figure.rst",
            category="Figures",
        ),
    log:
        "results/logs/figures.log",
    conda:
        "../../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=guarding("results/figures", memory(2000, per_input=10)),
        runtime=minutes(30),
        local_threads=own_threads,
    params:
        launcher=launcher,
        job=job("figures"),
    shell:
        stage("--results {input.results:q} --figures {output.figures:q}")


rule html_report:
    """One self-contained page."""
    input:
        stamp=stamp("report"),
        results="results/.state/summary.json",
        listing="results/.state/figures.json",
        figures="results/figures",
    output:
        main=report("results/report.html", caption="../report/page.rst", category="Report"),
    log:
        "results/logs/html_report.log",
    conda:
        "../../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=memory(2000, per_input=10),
        runtime=minutes(10),
        local_threads=own_threads,
    params:
        launcher=launcher,
        job=job("report"),
    shell:
        stage("--results {input.results:q} --listing {input.listing:q} --figures {input.figures:q}")
