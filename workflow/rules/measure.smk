rule probes:
    """Fit a probe for each fold and each shuffle."""
    input:
        stamp=stamp("probes"),
        text=prompt_embeddings,
        embeddings="results/embeddings/{dataset}/{model}.h5",
    output:
        main="results/probes/{dataset}/{model}/{evaluation}.h5",
    log:
        "results/logs/probes/{dataset}/{model}/{evaluation}.log",
    conda:
        "../../envs/analysis.yaml"
    threads: analysis_cores
    resources:
        mem_mb=memory(1500, per_input=3),
        runtime=probe_minutes,
        local_threads=own_threads,
    params:
        launcher=launcher,
        job=job("probes"),
    shell:
        stage("--embeddings {input.embeddings:q} --text {input.text:q}")


rule accuracy:
    """Accuracy on held-out combinations."""
    input:
        stamp=stamp("accuracy"),
        embeddings="results/embeddings/{dataset}/{model}.h5",
        probes="results/probes/{dataset}/{model}/{evaluation}.h5",
    output:
        main="results/.state/measured/{dataset}/{model}/{evaluation}/accuracy.json",
    log:
        "results/logs/accuracy/{dataset}/{model}/{evaluation}.log",
    conda:
        "../../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=memory(1000, per_input=1),
        runtime=minutes(5, per_input_gb=10),
        local_threads=own_threads,
    params:
        launcher=launcher,
        job=job("accuracy"),
    shell:
        stage("--embeddings {input.embeddings:q} --probes {input.probes:q}")


rule factorization:
    """The R² of the additive model."""
    input:
        stamp=stamp("factorization"),
        embeddings="results/embeddings/{dataset}/{model}.h5",
        probes="results/probes/{dataset}/{model}/{evaluation}.h5",
    output:
        main="results/.state/measured/{dataset}/{model}/{evaluation}/factorization.json",
    log:
        "results/logs/factorization/{dataset}/{model}/{evaluation}.log",
    conda:
        "../../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=memory(1000, per_input=1),
        runtime=minutes(5, per_input_gb=10),
        local_threads=own_threads,
    params:
        launcher=launcher,
        job=job("factorization"),
    shell:
        stage("--embeddings {input.embeddings:q} --probes {input.probes:q}")


rule orthogonality:
    """Cosines within and across concepts."""
    input:
        stamp=stamp("orthogonality"),
        embeddings="results/embeddings/{dataset}/{model}.h5",
        probes="results/probes/{dataset}/{model}/{evaluation}.h5",
    output:
        main="results/.state/measured/{dataset}/{model}/{evaluation}/orthogonality.json",
    log:
        "results/logs/orthogonality/{dataset}/{model}/{evaluation}.log",
    conda:
        "../../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=memory(1000, per_input=1),
        runtime=minutes(5, per_input_gb=10),
        local_threads=own_threads,
    params:
        launcher=launcher,
        job=job("orthogonality"),
    shell:
        stage("--embeddings {input.embeddings:q} --probes {input.probes:q}")


rule rank:
    """The PCA spectrum and rank of each concept's factors."""
    input:
        stamp=stamp("rank"),
        embeddings="results/embeddings/{dataset}/{model}.h5",
        probes="results/probes/{dataset}/{model}/{evaluation}.h5",
    output:
        main="results/.state/measured/{dataset}/{model}/{evaluation}/rank.json",
    log:
        "results/logs/rank/{dataset}/{model}/{evaluation}.log",
    conda:
        "../../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=memory(1000, per_input=1),
        runtime=minutes(5, per_input_gb=10),
        local_threads=own_threads,
    params:
        launcher=launcher,
        job=job("rank"),
    shell:
        stage("--embeddings {input.embeddings:q} --probes {input.probes:q}")


rule summarise:
    """One model's metrics. They are written even if another model fails."""
    input:
        stamp=stamp("summarise"),
        text=prompt_embeddings,
        embeddings="results/embeddings/{dataset}/{model}.h5",
        results=model_results,
    output:
        main="results/.state/summaries/{dataset}/{model}.json",
        metrics="results/metrics/{dataset}/{model}.csv",
    log:
        "results/logs/summarise/{dataset}/{model}.log",
    conda:
        "../../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=memory(1000),
        runtime=minutes(5),
        local_threads=own_threads,
    params:
        launcher=launcher,
        job=job("summarise"),
    shell:
        stage(
            "--embeddings {input.embeddings:q} --text {input.text:q} --results {input.results:q} --metrics {output.metrics:q}"
        )
