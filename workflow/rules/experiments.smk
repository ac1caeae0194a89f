rule circles:
    """A circle from an arc, and the concept of a circle from a few."""
    input:
        stamp=stamp("circles"),
    output:
        main="results/.state/experiments/circles.json",
        table="results/signatures/circles.csv",
    log:
        "results/logs/circles.log",
    conda:
        "../../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=memory(1000),
        runtime=minutes(10),
        local_threads=own_threads,
    params:
        launcher=launcher,
        job=job("circles"),
    shell:
        stage("--table {output.table:q}")


rule table1:
    """The second paper's Table 1 and figure 4, with baselines and noise."""
    input:
        stamp=stamp("table1"),
    output:
        main="results/.state/experiments/table1.json",
        table="results/signatures/table1.csv",
    log:
        "results/logs/table1.log",
    # Started late, it runs alone while an encoder waits for its core.
    priority: 1
    conda:
        "../../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=memory(1000),
        runtime=minutes(20),
        local_threads=own_threads,
    params:
        launcher=launcher,
        job=job("table1"),
    shell:
        stage("--table {output.table:q}")


rule signature_claims:
    """Check each claim of the second paper."""
    input:
        stamp=stamp("signature_claims"),
    output:
        main="results/.state/experiments/signature_claims.json",
        table="results/signatures/claims.csv",
    log:
        "results/logs/signature_claims.log",
    conda:
        "../../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=memory(1000),
        runtime=minutes(10),
        local_threads=own_threads,
    params:
        launcher=launcher,
        job=job("signature_claims"),
    shell:
        stage("--table {output.table:q}")


rule retrieval:
    """Retrieve unseen pairs of values by signatures, beside a linear probe."""
    input:
        stamp=stamp("retrieval"),
        embeddings="results/embeddings/{dataset}/{model}.h5",
    output:
        main="results/.state/measured/{dataset}/{model}/retrieval.json",
    log:
        "results/logs/retrieval/{dataset}/{model}.log",
    conda:
        "../../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=memory(1500, per_input=2),
        runtime=minutes(20),
        local_threads=own_threads,
    params:
        launcher=launcher,
        job=job("retrieval"),
    shell:
        stage("--embeddings {input.embeddings:q}")


rule desiderata:
    """Transferability, stability and divisibility over training supports."""
    input:
        stamp=stamp("desiderata"),
        embeddings="results/embeddings/{dataset}/{model}.h5",
    output:
        main="results/.state/measured/{dataset}/{model}/desiderata.json",
    log:
        "results/logs/desiderata/{dataset}/{model}.log",
    conda:
        "../../envs/analysis.yaml"
    threads: analysis_cores
    resources:
        mem_mb=memory(2000, per_input=3),
        runtime=minutes(20, per_input_gb=60),
        local_threads=own_threads,
    params:
        launcher=launcher,
        job=job("desiderata"),
    shell:
        stage("--embeddings {input.embeddings:q}")


rule interactions:
    """The pairs of concepts that interact, and the worst combinations."""
    input:
        stamp=stamp("interactions"),
        dataset="results/data/{dataset}.h5",
        embeddings="results/embeddings/{dataset}/{model}.h5",
    output:
        main="results/.state/measured/{dataset}/{model}/interactions.json",
    log:
        "results/logs/interactions/{dataset}/{model}.log",
    conda:
        "../../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=memory(2000, per_input=1),
        runtime=minutes(20),
        local_threads=own_threads,
    params:
        launcher=launcher,
        job=job("interactions"),
    shell:
        stage("--dataset {input.dataset:q} --embeddings {input.embeddings:q}")


rule theory:
    """Check each claim of the first paper."""
    input:
        stamp=stamp("theory"),
    output:
        main="results/.state/experiments/theory.json",
        table="results/theory/claims.csv",
    log:
        "results/logs/theory.log",
    conda:
        "../../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=memory(1000),
        runtime=minutes(10),
        local_threads=own_threads,
    params:
        launcher=launcher,
        job=job("theory"),
    shell:
        stage("--table {output.table:q}")
