rule download:
    """Download and verify a public data set. It runs on the submitting host, which has a network."""
    input:
        stamp=stamp("download"),
    output:
        main="results/.state/sources/{dataset}.json",
    log:
        "results/logs/download/{dataset}.log",
    localrule: True
    conda:
        "../../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=memory(2000),
        runtime=minutes(720),
        local_threads=own_threads,
    params:
        launcher=launcher,
        job=job("download"),
    shell:
        stage()


rule prepare:
    """Read a source, and check and store its labels and images."""
    input:
        stamp=stamp("prepare"),
        files=published_files,
    output:
        main="results/data/{dataset}.h5",
        images="results/.state/sizes/{dataset}.json",
    log:
        "results/logs/prepare/{dataset}.log",
    conda:
        "../../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=memory(2500),
        runtime=minutes(120),
        local_threads=own_threads,
    params:
        launcher=launcher,
        job=job("prepare"),
    shell:
        stage("--files {input.files:q} --size {output.images:q}")


rule describe:
    """Count a data set's values, and find its duplicates and examples."""
    input:
        stamp=stamp("describe"),
        dataset="results/data/{dataset}.h5",
    output:
        main="results/.state/described/{dataset}.json",
    log:
        "results/logs/describe/{dataset}.log",
    conda:
        "../../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=memory(2000),
        runtime=minutes(10),
        local_threads=own_threads,
    params:
        launcher=launcher,
        job=job("describe"),
    shell:
        stage("--dataset {input.dataset:q}")
