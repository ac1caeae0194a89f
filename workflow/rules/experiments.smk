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
