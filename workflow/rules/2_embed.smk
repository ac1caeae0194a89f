# Find or download a model's weights, on the submitting host.
use rule stage as weights with:
    input:
        stamp=embedding_stamp,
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
        command=job(
            "encoder_stages",
            "weights",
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
        ),


# Encode one part of a data set into the store. This is the only rule that needs a GPU.
use rule stage as encode with:
    input:
        stamp=embedding_stamp,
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
        command=job(
            "encoder_stages",
            "encode",
            backend=lambda wildcards: PLAN.backend(wildcards),
            layers=model_key("layers", []),
            parts=embedding_jobs,
            precision=model_key("precision"),
            resize=model_key("resize"),
            compile=model_key("compile"),
            device=model_key("device"),
            batch_size=model_key("batch_size"),
            shard_size=model_key("shard_size"),
        ),


# Gather the vectors into one HDF5 file with their labels and provenance.
use rule stage as embed with:
    input:
        stamp=embedding_stamp,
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
        command=job(
            "encoder_stages", "embed", layer=lambda wildcards: PLAN.model(wildcards).layer or 0
        ),


# Take in embeddings that were made elsewhere.
use rule stage as adopt with:
    input:
        stamp=embedding_stamp,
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
        command=job(
            "data_stages",
            "adopt",
            dataset=dataset_keys(),
            file=model_key("file"),
            key=model_key("key"),
        ),


# Embed the prompts for the zero-shot probe and the repair, or the captions of scenes.
use rule stage as text with:
    input:
        stamp=analysis_stamp,
        dataset="results/data/{dataset}.h5",
        weights="results/.state/weights/{model}.json",
        verdict=only_if(lambda wildcards: not PLAN.has_scenes(wildcards), VERDICT),
    output:
        main=PROMPTS,
        vectors=TEXT_VECTORS,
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
        command=job(
            "text_stages",
            "text",
            kind=dataset_key("kind"),
            given=dataset_key("prompts", {}),
            caption=dataset_key("caption"),
            repair=lambda wildcards: PLAN.config["run"]["repair"]
            and PLAN.dataset(wildcards).get("repair", True),
        ),
