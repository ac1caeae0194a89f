"""Zero-shot readouts: the embeddings of prompts as weights."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np

from composcope.common.arrays import Floats
from composcope.common.messages import listing
from composcope.concepts.space import ConceptSpace
from composcope.probes.probe import Probe


def unit_rows(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


def by_value(embeddings: Mapping[Any, Any], space: ConceptSpace, dimension: int) -> dict[Any, Any]:
    """Each concept's mapping from value to vector, which still holds where some values drop out.

    A key that is two concepts' names has an (n₁, n₂, d) array, with a prompt for each pair of
    values.
    """
    heads = zip(space.values, text_probe(embeddings, space, dimension).heads, strict=True)
    mappings = (dict(zip(values, head, strict=True)) for values, head in heads)
    result: dict[Any, Any] = dict(zip(space.names, mappings, strict=True))
    for names in (key for key in embeddings if isinstance(key, tuple)):
        first, second = (space.values[space.concept_index(name)] for name in names)
        vectors = _as_array(embeddings[names])
        if vectors.shape != (shape := (len(first), len(second), dimension)):
            raise ValueError(
                f"text_embeddings[{names!r}] must have shape {shape}, not {vectors.shape}."
            )
        rows = unit_rows(vectors).reshape(-1, dimension)
        result[*map(str, names)] = dict(zip(product(first, second), rows, strict=True))
    return result


def pair_prompts(
    embeddings: Mapping[Any, Any], space: ConceptSpace, pair: tuple[int, int]
) -> Floats | None:
    """From the result of `by_value`: the (n₁, n₂, d) prompts of a pair of concepts, if it has
    any."""
    names, (first, second) = tuple(space.names[i] for i in pair), (space.values[i] for i in pair)
    for step in (1, -1):
        if vectors := embeddings.get(names[::step]):
            return np.array([[vectors[(one, other)[::step]] for other in second] for one in first])
    return None


def text_probe(embeddings: Mapping[Any, Any], space: ConceptSpace, dimension: int) -> Probe:
    """From each concept's (values, d) array in the values' order, or its mapping from value to
    vector. A (values, templates, d) array is averaged over its templates."""
    given = {
        str(name): vectors for name, vectors in embeddings.items() if not isinstance(name, tuple)
    }
    if set(given) != set(space.names):
        raise ValueError(
            f"text_embeddings must have the concepts {listing(space.names)}, not {listing(given)}."
        )
    heads = []
    for name, values in zip(space.names, space.values, strict=True):
        vectors = given[name]
        if isinstance(vectors, Mapping):
            by_text = {str(value): vector for value, vector in vectors.items()}
            if missing := [value for value in values if value not in by_text]:
                raise ValueError(f"text_embeddings[{name!r}] lacks {listing(missing)}.")
            rows = np.array([_as_array(by_text[value]) for value in values])
        else:
            rows = _as_array(vectors)
        if rows.ndim not in (2, 3) or (len(rows), rows.shape[-1]) != (len(values), dimension):
            raise ValueError(
                f"text_embeddings[{name!r}] must have shape ({len(values)}, {dimension}), one row "
                f"for each of {listing(values)}, not {rows.shape}."
            )
        if not (np.isfinite(rows).all() and rows.any(axis=-1).all()):
            raise ValueError(f"text_embeddings[{name!r}] holds NaN, infinity or a zero vector.")
        heads.append(unit_rows(unit_rows(rows).reshape(len(values), -1, dimension).mean(axis=1)))
    return Probe(np.vstack(heads), np.zeros(sum(space.sizes)), space.sizes)


def _as_array(vectors: Any) -> Floats:
    return np.asarray(
        vectors.detach().cpu().double() if hasattr(vectors, "detach") else vectors, np.float64
    )
