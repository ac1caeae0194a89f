# Whether each ordered concept's factors lie on a line or on a conic.
use rule stage as shapes with:
    input:
        stamp=stamp("shapes"),
        embeddings=EMBEDDINGS,
    output:
        main="results/.state/measured/{dataset}/{model}/shapes.json",
    log:
        "results/logs/shapes/{dataset}/{model}.log",
    params:
        circular=dataset_key("circular"),
        seed=EVALUATION["seed"],


# Retrieve unseen pairs of values by signatures, beside a linear probe.
use rule stage as retrieval with:
    input:
        stamp=stamp("retrieval"),
        embeddings=EMBEDDINGS,
    output:
        main="results/.state/measured/{dataset}/{model}/retrieval.json",
    log:
        "results/logs/retrieval/{dataset}/{model}.log",
    params:
        seed=EVALUATION["seed"],


# Check each claim of the second paper.
use rule stage as signature_claims with:
    input:
        stamp=stamp("signature_claims"),
    output:
        main="results/.state/experiments/signature_claims.json",
        table="results/signatures/claims.csv",
    log:
        "results/logs/signature_claims.log",
    params:
        seed=EVALUATION["seed"],


# Its Table 1 and figure 4. Started late, this would run alone while an encoder waits for its core.
use rule stage as table1 with:
    input:
        stamp=stamp("table1"),
    output:
        main="results/.state/experiments/table1.json",
        table="results/signatures/table1.csv",
    log:
        "results/logs/table1.log",
    priority: 1
    params:
        seed=EVALUATION["seed"],


# A circle from an arc, and the concept of a circle from a few.
use rule stage as circles with:
    input:
        stamp=stamp("circles"),
    output:
        main="results/.state/experiments/circles.json",
        table="results/signatures/circles.csv",
    log:
        "results/logs/circles.log",
    params:
        seed=EVALUATION["seed"],


# Check each claim of the first paper.
use rule stage as theory with:
    input:
        stamp=stamp("theory"),
    output:
        main="results/.state/experiments/theory.json",
        table="results/theory/claims.csv",
    log:
        "results/logs/theory.log",
    params:
        seed=EVALUATION["seed"],
