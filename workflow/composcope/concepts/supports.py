"""Validity rules: which combinations a probe may be trained on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from composcope.common.arrays import Integers, Mask
from composcope.common.messages import unknown
from composcope.concepts.space import ConceptSpace

DEFAULT_SUPPORTS: tuple[str | dict[str, Any], ...] = (
    "cross",
    "binary",
    {"diagonal": 2},
    *({"fraction": share} for share in (0.05, 0.1, 0.25, 0.5, 0.9)),
)
_FORMS = "'cross', 'binary', {fraction: f}, {size: n}, {diagonal: k} or {combinations: [...]}"


@dataclass(frozen=True)
class Rule:
    """`draw` gives a valid support, as a mask over the combinations that have images.

    A `random` rule draws combinations uniformly, with no structure. A `fixed` one has one support.
    """

    name: str
    draw: Callable[[np.random.Generator], Mask]
    random: bool = False
    fixed: bool = False


def make_rules(
    specs: Sequence[str | Mapping[str, Any]], space: ConceptSpace, combinations: Integers
) -> list[Rule]:
    if isinstance(specs, str | Mapping):
        raise ValueError(f"supports must be a list, such as [{specs!r}].")
    rules = [_rule(spec, space, combinations) for spec in specs]
    if len({rule.name for rule in rules}) < len(rules):
        raise ValueError("Two supports have one name. Give named combinations a `name` each.")
    return rules


def _rule(spec: str | Mapping[str, Any], space: ConceptSpace, combinations: Integers) -> Rule:
    count = len(combinations)

    def of_size(size: int) -> Callable[[np.random.Generator], Mask]:
        return lambda rng: rng.permutation(count) < size

    match spec:
        case "cross":
            return Rule("cross", lambda rng: cross(combinations, combinations[rng.integers(count)]))
        case "binary":
            return Rule("binary", of_size(2 ** (len(space.names) - 1) + 1), random=True)
        case {"fraction": Real() as share} if 0 < float(share) < 1 and len(spec) == 1:
            return Rule(
                f"fraction {float(share):g}",
                of_size(min(round(float(share) * count), count - 1)),
                random=True,
            )
        case {"size": Integral() as size} if int(size) > 1 and len(spec) == 1:
            return Rule(f"size {size}", of_size(int(size)), random=True)
        case {"diagonal": Integral() as k} if int(k) > 0 and len(spec) == 1:
            return Rule(
                f"diagonal {k}", lambda rng: diagonal(combinations, space.sizes, int(k), rng)
            )
        case {"combinations": [*patterns], **rest} if patterns and set(rest) <= {"name"}:
            named = np.any(
                [_matching(pattern, space, combinations) for pattern in patterns], axis=0
            )
            if not 1 < named.sum() < count:
                raise ValueError(
                    f"The named support must leave some of the {count} combinations unseen and "
                    f"hold 2 or more, but holds {named.sum()}."
                )
            return Rule(str(rest.get("name", "named")), lambda _: named, fixed=True)
    raise ValueError(f"A support must be {_FORMS}, not {spec!r}.")


def cross(combinations: Integers, centre: Integers) -> Mask:
    """Definition 5: the combinations that differ from the centre in one concept at most."""
    return np.asarray((combinations != centre).sum(axis=1) <= 1)


def diagonal(
    combinations: Integers, sizes: Sequence[int], k: int, rng: np.random.Generator
) -> Mask:
    """Each value of the largest concept meets k values of every other, in a random cyclic order."""
    places = np.column_stack(
        [rng.permutation(size)[column] for size, column in zip(sizes, combinations.T, strict=True)]
    )
    return np.asarray(((places - places[:, [np.argmax(sizes)]]) % sizes < k).all(axis=1))


def _matching(pattern: object, space: ConceptSpace, combinations: Integers) -> Mask:
    """The combinations with all of the pattern's values. A concept left out may have any."""
    if not isinstance(pattern, Mapping):
        raise ValueError(f"A named combination maps concepts to values, unlike {pattern!r}.")
    matches = np.ones(len(combinations), dtype=bool)
    for name, value in pattern.items():
        concept = space.concept_index(name)
        if str(value) not in space.values[concept]:
            raise unknown(f"value of {name!r}:", str(value), space.values[concept])
        matches &= combinations[:, concept] == space.values[concept].index(str(value))
    return matches
