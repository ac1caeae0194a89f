# Fit a probe for each fold and each shuffle.
use rule stage as probes with:
    input:
        stamp=analysis_stamp,
        text=only_if(PLAN.needs_text, PROMPTS),
        embeddings=EMBEDDINGS,
    output:
        main=PROBES,
    log:
        "results/logs/probes/{dataset}/{model}/{evaluation}.log",
    threads: analysis_cores
    resources:
        mem_mb=memory(1500, per_input=3),
        runtime=probe_minutes,
        local_threads=own_threads,
    params:
        command=job(
            "analysis_stages",
            "probes",
            probe=lambda wildcards: PLAN.evaluation(wildcards)["probe"],
            scoring=lambda wildcards: PLAN.evaluation(wildcards)["scoring"],
            folds=EVALUATION["folds"],
            shuffles=EVALUATION["shuffles"],
            seed=EVALUATION["seed"],
            train_share=EVALUATION["train_share"],
        ),


# The verdict: transfer to pairs of values never seen together, and parallelism.
use rule stage as pairs with:
    input:
        stamp=analysis_stamp,
        dataset="results/data/{dataset}.h5",
        embeddings=EMBEDDINGS,
    output:
        main=VERDICT,
    log:
        "results/logs/pairs/{dataset}/{model}.log",
    threads: analysis_cores
    params:
        command=job(
            "analysis_stages",
            "pairs",
            circular=dataset_key("circular"),
            targets=dataset_key("targets"),
            batch=dataset_key("batch"),
            seed=EVALUATION["seed"],
        ),


# Accuracy on held-out combinations.
use rule stage as accuracy with:
    input:
        stamp=analysis_stamp,
        embeddings=EMBEDDINGS,
        probes=PROBES,
    output:
        main="results/.state/measured/{dataset}/{model}/{evaluation}/accuracy.json",
    log:
        "results/logs/accuracy/{dataset}/{model}/{evaluation}.log",
    params:
        command=job(
            "analysis_stages",
            "accuracy",
            circular=dataset_key("circular"),
            targets=dataset_key("targets"),
            batch=dataset_key("batch"),
        ),


# The R² of the additive model.
use rule stage as factorization with:
    input:
        stamp=analysis_stamp,
        embeddings=EMBEDDINGS,
        probes=PROBES,
    output:
        main="results/.state/measured/{dataset}/{model}/{evaluation}/factorization.json",
    log:
        "results/logs/factorization/{dataset}/{model}/{evaluation}.log",
    params:
        command=job(
            "analysis_stages",
            "factorization",
            targets=dataset_key("targets"),
            batch=dataset_key("batch"),
        ),


# Cosines within and across concepts.
use rule stage as orthogonality with:
    input:
        stamp=analysis_stamp,
        embeddings=EMBEDDINGS,
        probes=PROBES,
    output:
        main="results/.state/measured/{dataset}/{model}/{evaluation}/orthogonality.json",
    log:
        "results/logs/orthogonality/{dataset}/{model}/{evaluation}.log",
    params:
        command=job("analysis_stages", "orthogonality"),


# The PCA spectrum and rank of each concept's factors.
use rule stage as rank with:
    input:
        stamp=analysis_stamp,
        embeddings=EMBEDDINGS,
        probes=PROBES,
    output:
        main="results/.state/measured/{dataset}/{model}/{evaluation}/rank.json",
    log:
        "results/logs/rank/{dataset}/{model}/{evaluation}.log",
    params:
        command=job("analysis_stages", "rank"),


# Transferability, stability and divisibility over training supports.
use rule stage as desiderata with:
    input:
        stamp=analysis_stamp,
        embeddings=EMBEDDINGS,
    output:
        main="results/.state/measured/{dataset}/{model}/desiderata.json",
    log:
        "results/logs/desiderata/{dataset}/{model}.log",
    threads: analysis_cores
    resources:
        mem_mb=memory(2000, per_input=3),
        runtime=minutes(20, per_input_gb=60),
        local_threads=own_threads,
    params:
        command=job(
            "analysis_stages",
            "desiderata",
            supports=dataset_key("supports", EVALUATION.get("supports")),
            probe=PLAN.config["run"]["evaluations"][0]["probe"],
            seed=EVALUATION["seed"],
        ),


# The pairs of concepts that interact, and the combinations that fit worst.
use rule stage as interactions with:
    input:
        stamp=analysis_stamp,
        dataset="results/data/{dataset}.h5",
        embeddings=EMBEDDINGS,
    output:
        main="results/.state/measured/{dataset}/{model}/interactions.json",
    log:
        "results/logs/interactions/{dataset}/{model}.log",
    params:
        command=job("analysis_stages", "interactions"),


# Each target's accuracy where a whole value of another concept is held out.
use rule stage as held_out with:
    input:
        stamp=analysis_stamp,
        embeddings=EMBEDDINGS,
    output:
        main="results/.state/measured/{dataset}/{model}/held_out.json",
    log:
        "results/logs/held_out/{dataset}/{model}.log",
    threads: analysis_cores
    params:
        command=job(
            "analysis_stages",
            "held_out",
            targets=dataset_key("targets"),
            batch=dataset_key("batch"),
            seed=EVALUATION["seed"],
        ),


# Accuracy in a batch that training lacks, with and without adapting to it.
use rule stage as new_batch with:
    input:
        stamp=analysis_stamp,
        embeddings=EMBEDDINGS,
    output:
        main="results/.state/measured/{dataset}/{model}/new_batch.json",
    log:
        "results/logs/new_batch/{dataset}/{model}.log",
    threads: analysis_cores
    params:
        command=job(
            "analysis_stages",
            "new_batch",
            targets=dataset_key("targets"),
            batch=dataset_key("batch"),
            seed=EVALUATION["seed"],
        ),


# The repair: readouts on seen and unseen pairs, the forecast, editing and erasure.
use rule stage as repair with:
    input:
        stamp=analysis_stamp,
        text=only_if(PLAN.needs_text, PROMPTS),
        embeddings=EMBEDDINGS,
        verdict=VERDICT,
        text_vectors=only_if(PLAN.needs_text, TEXT_VECTORS),
    output:
        main="results/.state/measured/{dataset}/{model}/benchmark.json",
    log:
        "results/logs/benchmark/{dataset}/{model}.log",
    threads: analysis_cores
    resources:
        mem_mb=memory(4000),
        runtime=minutes(60),
        local_threads=own_threads,
    params:
        command=job(
            "analysis_stages",
            "benchmark",
            seed=EVALUATION["seed"],
            repair=dataset_key("repair", True),
            targets=dataset_key("targets"),
            batch=dataset_key("batch"),
            priors=dataset_key("priors", "auto"),
        ),


# A ConceptModel to take away.
use rule stage as readout with:
    input:
        stamp=analysis_stamp,
        dataset="results/data/{dataset}.h5",
        embeddings=EMBEDDINGS,
    output:
        main="results/readouts/{dataset}/{model}.h5",
    log:
        "results/logs/readout/{dataset}/{model}.log",
    threads: analysis_cores
    resources:
        mem_mb=memory(4000),
        runtime=minutes(60),
        local_threads=own_threads,
    params:
        command=job(
            "analysis_stages",
            "readout",
            dataset=dataset_keys(*FIT_OPTIONS),
            seed=EVALUATION["seed"],
        ),


# In scenes of two objects: which of them has which value?
use rule stage as binding with:
    input:
        stamp=analysis_stamp,
        dataset="results/data/{dataset}.h5",
        embeddings=EMBEDDINGS,
        text_vectors=only_if(PLAN.needs_text, TEXT_VECTORS),
    output:
        main="results/.state/measured/{dataset}/{model}/binding.json",
    log:
        "results/logs/binding/{dataset}/{model}.log",
    threads: analysis_cores
    params:
        command=job(
            "analysis_stages",
            "binding",
            objects=dataset_key("objects"),
            ordered=dataset_key("ordered", False),
            seed=EVALUATION["seed"],
        ),
