# Everything, up to results/report.html.
rule all:
    default_target: True
    input:
        list(PLAN.results()),
        PLAN.stamps(),
        PLAN.config_stamp(),


rule embeddings:
    """Only the HDF5 files of embeddings."""
    input:
        for_each_pair("results/embeddings/{dataset}/{model}.h5"),
        PLAN.stamps("download", "prepare", "weights", "encode", "embed", "adopt"),
        PLAN.config_stamp(),


rule metrics:
    """Only metrics.csv and the tables, without figures or report."""
    input:
        "results/metrics.csv",
        PLAN.stamps(but=("figures", "report")),
        PLAN.config_stamp(),


rule fetch:
    """Only the data sets and weights. After this, a run needs no network."""
    input:
        expand("results/.state/sources/{dataset}.json", dataset=PLAN.published),
        expand("results/.state/weights/{model}.json", model=PLAN.encoders),
        PLAN.stamps("download", "weights"),
        PLAN.config_stamp(),


rule stamp:
    """Mark a new fingerprint, which forces the jobs that have it, and forget the older ones."""
    output:
        "results/.state/stamps/{family}/{fingerprint}.stamp",
    log:
        "results/.state/stamps/{family}/{fingerprint}.log",
    priority: 2
    localrule: True
    conda:
        "../../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=100,
        runtime=1,
    shell:
        'rm -f "$(dirname {output:q})"/* && touch {output:q} {log:q}'
