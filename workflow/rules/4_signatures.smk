# Whether each ordered concept's factors lie on a line or on a conic.
use rule stage as shapes with:
    input:
        stamp=analysis_stamp,
        embeddings=EMBEDDINGS,
    output:
        main="results/.state/measured/{dataset}/{model}/shapes.json",
    log:
        "results/logs/shapes/{dataset}/{model}.log",
    params:
        command=job(
            "analysis_stages",
            "shapes",
            circular=dataset_key("circular"),
            seed=EVALUATION["seed"],
        ),


# Retrieve unseen pairs of values by signatures, beside a linear probe.
use rule stage as retrieval with:
    input:
        stamp=analysis_stamp,
        embeddings=EMBEDDINGS,
    output:
        main="results/.state/measured/{dataset}/{model}/retrieval.json",
    log:
        "results/logs/retrieval/{dataset}/{model}.log",
    params:
        command=job("analysis_stages", "retrieval", seed=EVALUATION["seed"]),


# Check each claim of the second paper.
use rule stage as signature_claims with:
    input:
        stamp=analysis_stamp,
    output:
        main="results/.state/experiments/signature_claims.json",
        table="results/signatures/claims.csv",
    log:
        "results/logs/signature_claims.log",
    params:
        command=job("analysis_stages", "signature_claims", seed=EVALUATION["seed"]),


# Its Table 1 and figure 4. Started late, this would run alone while an encoder waits for its core.
use rule stage as table1 with:
    input:
        stamp=analysis_stamp,
    output:
        main="results/.state/experiments/table1.json",
        table="results/signatures/table1.csv",
    log:
        "results/logs/table1.log",
    priority: 1
    params:
        command=job("analysis_stages", "table1", seed=EVALUATION["seed"]),


# A circle from an arc, and the concept of a circle from a few.
use rule stage as circles with:
    input:
        stamp=analysis_stamp,
    output:
        main="results/.state/experiments/circles.json",
        table="results/signatures/circles.csv",
    log:
        "results/logs/circles.log",
    params:
        command=job("analysis_stages", "circles", seed=EVALUATION["seed"]),


# Check each claim of the first paper.
use rule stage as theory with:
    input:
        stamp=analysis_stamp,
    output:
        main="results/.state/experiments/theory.json",
        table="results/theory/claims.csv",
    log:
        "results/logs/theory.log",
    params:
        command=job("analysis_stages", "theory", seed=EVALUATION["seed"]),
