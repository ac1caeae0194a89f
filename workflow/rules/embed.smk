rule weights:
    """Find or download a model's weights. It runs on the submitting host, which has a network."""
    input:
        stamp=stamp("weights"),
    output:
        main="results/.state/weights/{model}.json",
    log:
        "results/logs/weights/{model}.log",
    localrule: True
    conda:
        "../../envs/encoders.yaml"
    threads: 1
    resources:
        mem_mb=memory(2000),
        runtime=minutes(60),
        local_threads=own_threads,
    params:
        launcher=launcher,
        job=job("weights"),
    shell:
        stage()


rule encode:
    """Encode one part of a data set into the store: the only rule that needs a GPU."""
    input:
        stamp=stamp("encode"),
        dataset="results/data/{dataset}.h5",
        images="results/.state/sizes/{dataset}.json",
        weights="results/.state/weights/{model}.json",
    output:
        main=temp("results/.state/encoded/{dataset}/{model}/{part}.json"),
    log:
        "results/logs/encode/{dataset}/{model}/{part}.log",
    priority: 1
    conda:
        "../../envs/encoders.yaml"
    threads: encoder_cores
    resources:
        mem_mb=memory(12000),
        runtime=encoder_minutes,
        local_threads=own_threads,
        local_encoders=own_encoder,
    params:
        launcher=launcher,
        job=job("encode"),
    shell:
        stage("--dataset {input.dataset:q} --weights {input.weights:q} --part {wildcards.part:q}")


rule embed:
    """Gather the vectors into one HDF5 file with their labels and provenance."""
    input:
        stamp=stamp("embed"),
        dataset="results/data/{dataset}.h5",
        parts=encoded_parts,
    output:
        main="results/embeddings/{dataset}/{model}.h5",
    log:
        "results/logs/embed/{dataset}/{model}.log",
    wildcard_constraints:
        dataset=one_of(name for name in PLAN.datasets if name not in PLAN.ready),
    conda:
        "../../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=memory(2000),
        runtime=minutes(20),
        local_threads=own_threads,
    params:
        launcher=launcher,
        job=job("embed"),
    shell:
        stage("--dataset {input.dataset:q} --parts {input.parts:q}")


rule adopt:
    """Take in embeddings that were made elsewhere."""
    input:
        stamp=stamp("adopt"),
        dataset="results/data/{dataset}.h5",
    output:
        main="results/embeddings/{dataset}/{model}.h5",
    log:
        "results/logs/adopt/{dataset}/{model}.log",
    wildcard_constraints:
        dataset=one_of(PLAN.ready),
    conda:
        "../../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=memory(8000),
        runtime=minutes(20),
        local_threads=own_threads,
    params:
        launcher=launcher,
        job=job("adopt"),
    shell:
        stage("--dataset {input.dataset:q}")


rule text:
    """Embed the prompts for the zero-shot probe."""
    input:
        stamp=stamp("text"),
        dataset="results/data/{dataset}.h5",
        weights="results/.state/weights/{model}.json",
    output:
        main="results/.state/text/{dataset}/{model}.json",
    log:
        "results/logs/text/{dataset}/{model}.log",
    conda:
        "../../envs/encoders.yaml"
    threads: analysis_cores
    resources:
        mem_mb=memory(12000),
        runtime=minutes(20),
        local_threads=own_threads,
    params:
        launcher=launcher,
        job=job("text"),
    shell:
        stage("--dataset {input.dataset:q} --weights {input.weights:q}")
