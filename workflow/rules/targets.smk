READOUTS = (
    for_each_pair("results/readouts/{dataset}/{model}.h5", [False]) * PLAN.config["run"]["repair"]
)
# These come with the tables. They are no rule's outputs, since only a model's weights show whether
# it has a text tower.
CAPTION_MAPS = for_each_pair("results/readouts/{dataset}/{model}-captions.safetensors", [True])
# Everything that a run writes for the user.
RESULTS = [
    path
    for path in JOBS.upstream(["results/report.html"])
    if not path.startswith("results/.state/")
] + [
    "results/metrics.csv",
    "results/tables",
    *for_each_pair("results/metrics/{dataset}/{model}.csv"),
    *READOUTS,
    *(f"results/{each.tables[0]}.csv" for each in PLAN.synthetic),
]
if workflow.is_main_process:
    protect(*RESULTS, *CAPTION_MAPS)


rule embeddings:
    """Only the HDF5 files of embeddings."""
    input:
        with_stamps(*for_each_pair(EMBEDDINGS)),


rule metrics:
    """Only metrics.csv and the tables, without figures or report."""
    input:
        with_stamps("results/metrics.csv"),


rule fetch:
    """Only the data sets and weights. After this, a run needs no network."""
    input:
        with_stamps(
            *expand("results/.state/sources/{dataset}.json", dataset=PLAN.published),
            *expand("results/.state/weights/{model}.json", model=PLAN.encoders),
        ),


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
