# Everything that a run writes for the user.
RESULTS = [
    "results/report.html",
    "results/metrics.csv",
    "results/tables",
    "results/figures",
    *expand("results/data/{dataset}.h5", dataset=PLAN.datasets),
    *for_each_pair(EMBEDDINGS),
    *for_each_pair("results/metrics/{dataset}/{model}.csv"),
    *(
        PROBES.format(dataset=dataset, model=model, evaluation=evaluation)
        for dataset, model in PLAN.pairs
        for evaluation in PLAN.evaluations_of({"dataset": dataset, "model": model})
    ),
    *(f"results/{each.tables[0]}.csv" for each in PLAN.synthetic),
]
if PLAN.config["run"]["repair"]:
    RESULTS += for_each_pair("results/readouts/{dataset}/{model}.h5", scenes=[False])


rule embeddings:
    """Only the HDF5 files of embeddings."""
    input:
        for_each_pair(EMBEDDINGS),


rule metrics:
    """Only metrics.csv and the tables, without figures or report."""
    input:
        "results/metrics.csv",


rule fetch:
    """Only the data sets and weights. After this, a run needs no network."""
    input:
        expand("results/.state/sources/{dataset}.json", dataset=PLAN.published),
        expand("results/.state/weights/{model}.json", model=PLAN.encoders),
