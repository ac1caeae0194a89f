# Download and verify a public data set, on the submitting host, which has a network.
use rule stage as download with:
    input:
        stamp=embedding_stamp,
    output:
        main="results/.state/sources/{dataset}.json",
    log:
        "results/logs/download/{dataset}.log",
    localrule: True
    resources:
        mem_mb=memory(2000),
        runtime=minutes(720),
        local_threads=own_threads,
    params:
        command=job(
            "data_stages",
            "download",
            dataset=dataset_keys("kind", "variant", "url", "path", "sha256"),
        ),


# Read a data set, and check and store its labels and images.
use rule stage as prepare with:
    input:
        stamp=embedding_stamp,
        files=only_if(PLAN.needs_download, "results/.state/sources/{dataset}.json"),
    output:
        main="results/data/{dataset}.h5",
        images="results/.state/sizes/{dataset}.json",
    log:
        "results/logs/prepare/{dataset}.log",
    resources:
        mem_mb=memory(2500),
        runtime=minutes(120),
        local_threads=own_threads,
    params:
        command=job(
            "data_stages",
            "prepare",
            dataset=dataset_keys(but=["embedding_jobs", "key", "prompts", "supports"]),
        ),


# Count a data set's values, and find its duplicates and examples.
use rule stage as describe with:
    input:
        stamp=embedding_stamp,
        dataset="results/data/{dataset}.h5",
    output:
        main="results/.state/described/{dataset}.json",
    log:
        "results/logs/describe/{dataset}.log",
    resources:
        mem_mb=memory(2000),
        runtime=minutes(10),
        local_threads=own_threads,
    params:
        command=job("data_stages", "describe", dataset=dataset_keys("targets", "batch")),
