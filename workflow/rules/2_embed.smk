# Find or download a model's weights, on the submitting host.
use rule stage as weights with:
    input:
        stamp=stamp("weights"),
    output:
        main="results/.state/weights/{model}.json",
    log:
        "results/logs/weights/{model}.log",
    localrule: True
    conda:
        "../../envs/encoders.yaml"
    resources:
        mem_mb=memory(2000),
        runtime=minutes(60),
        local_threads=own_threads,
    params:
        model=model_keys(
            "backend",
            "name",
            "pretrained",
            "revision",
            "seed",
            "pooling",
            "size",
            "arguments",
            "preprocessing",
            "state_dict",
        ),


# Encode one part of a data set into the store. This is the only rule that needs a GPU.
use rule stage as encode with:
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
        gpu=cluster_gpus,
        local_threads=own_threads,
        local_encoders=own_encoder,
    params:
        backend=lambda wildcards: PLAN.backend(wildcards),
        layers=model_key("layers", []),
        parts=embedding_jobs,
        precision=model_key("precision"),
        resize=model_key("resize"),
        compile=model_key("compile"),
        runtime=model_keys("device", "batch_size", "shard_size"),


# Gather the vectors into one HDF5 file with their labels and provenance.
use rule stage as embed with:
    input:
        stamp=stamp("embed"),
        dataset="results/data/{dataset}.h5",
        parts=encoded_parts,
    output:
        main=EMBEDDINGS,
    log:
        "results/logs/embed/{dataset}/{model}.log",
    wildcard_constraints:
        dataset=one_of(name for name in PLAN.datasets if name not in PLAN.ready),
    resources:
        mem_mb=memory(2000),
        runtime=minutes(20),
        local_threads=own_threads,
    params:
        layer=lambda wildcards: PLAN.model(wildcards).layer or 0,


# Take in embeddings that were made elsewhere.
use rule stage as adopt with:
    input:
        stamp=stamp("adopt"),
        dataset="results/data/{dataset}.h5",
    output:
        main=EMBEDDINGS,
    log:
        "results/logs/adopt/{dataset}/{model}.log",
    wildcard_constraints:
        dataset=one_of(PLAN.ready),
    resources:
        mem_mb=memory(8000),
        runtime=minutes(20),
        local_threads=own_threads,
    params:
        file=model_key("file"),
        key=model_key("key"),


# Embed the prompts for the zero-shot probe.
use rule stage as text with:
    input:
        stamp=stamp("text"),
        dataset="results/data/{dataset}.h5",
        weights="results/.state/weights/{model}.json",
    output:
        main=PROMPTS,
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
        backend=model_key("backend"),
        kind=dataset_key("kind"),
        given=dataset_key("prompts", {}),


# Embed each scene's caption.
use rule text as captions with:
    input:
        stamp=stamp("captions"),
        dataset="results/data/{dataset}.h5",
        weights="results/.state/weights/{model}.json",
    output:
        main="results/.state/captions/{dataset}/{model}.npz",
    log:
        "results/logs/captions/{dataset}/{model}.log",
    params:
        given=dataset_key("caption"),
