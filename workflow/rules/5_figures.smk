# One model's metrics. They are written even if another model fails.
use rule stage as summarise with:
    input:
        stamp=analysis_stamp,
        text=only_if(PLAN.needs_text, PROMPTS),
        embeddings=EMBEDDINGS,
        results=model_results,
    output:
        main="results/.state/summaries/{dataset}/{model}.json",
        metrics="results/metrics/{dataset}/{model}.csv",
    log:
        "results/logs/summarise/{dataset}/{model}.log",
    params:
        command=job(
            "analysis_stages",
            "summarise",
            dataset=lambda wildcards: PLAN.dataset_name(wildcards),
            model=lambda wildcards: PLAN.model(wildcards).facts(),
            evaluations=lambda wildcards: PLAN.wanted_evaluations(wildcards),
            evaluation=lambda wildcards: EVALUATION
            | subset(PLAN.config["run"], ["experiments", "repair"], ()),
        ),


# Join all results into metrics.csv and tables/.
use rule stage as tables with:
    input:
        stamp=analysis_stamp,
        datasets=expand("results/.state/described/{dataset}.json", dataset=PLAN.datasets),
        experiments=[f"results/.state/experiments/{each.name}.json" for each in PLAN.synthetic],
        models=for_each_pair("results/.state/summaries/{dataset}/{model}.json"),
    output:
        main="results/.state/summary.json",
        metrics=report("results/metrics.csv", caption="../report/metrics.rst", category="Tables"),
        tables=directory("results/tables"),
    log:
        "results/logs/tables.log",
    resources:
        mem_mb=guarding("results/tables", memory(1000, per_input=10)),
        runtime=minutes(10),
        local_threads=own_threads,
    params:
        command=job(
            "report_stages",
            "tables",
            config=lambda wildcards: PLAN.used_config(),
            skipped=PLAN.skipped,
        ),


# Render each figure as PNG and PDF.
use rule stage as figures with:
    input:
        stamp=analysis_stamp,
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
    resources:
        mem_mb=guarding("results/figures", memory(2000, per_input=10)),
        runtime=minutes(30),
        local_threads=own_threads,
    params:
        command=job("report_stages", "figures"),


# One self-contained page.
use rule stage as html_report with:
    input:
        stamp=analysis_stamp,
        results="results/.state/summary.json",
        listing="results/.state/figures.json",
        figures="results/figures",
    output:
        main=report("results/report.html", caption="../report/page.rst", category="Report"),
    log:
        "results/logs/html_report.log",
    params:
        command=job("report_stages", "report"),
