# The template of all stages. Each adds its inputs and outputs, and a `job` with its settings.
rule stage:
    log:
        "results/logs/stage.log",
    conda:
        "../../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=memory(2000, per_input=1),
        runtime=minutes(20, per_input_gb=10),
        local_threads=own_threads,
    params:
        command=[],
    shell:
        "{params.command:q} --threads {threads} --log {log:q}"
