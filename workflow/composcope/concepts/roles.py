"""Columns that are no concepts, but say how the rows may be split."""

from collections.abc import Mapping, Sequence

import numpy as np

from composcope.common.arrays import Integers
from composcope.common.messages import listing

ROLES = ("groups", "split")
TRAIN, VALIDATION, TEST = range(3)
Roles = Mapping[str, Sequence[str]]
_PARTS = {
    **dict.fromkeys(("train", "training", "0", "0.0"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev", "1", "1.0"), VALIDATION),
    **dict.fromkeys(("test", "testing", "2", "2.0"), TEST),
}


def group_codes(roles: Roles) -> Integers | None:
    """Each row's group as a number from 0, in the order of the groups' names."""
    return np.unique(roles["groups"], return_inverse=True)[1] if "groups" in roles else None


def split_codes(roles: Roles) -> Integers | None:
    """Each row's part of the user's split, once it is known that no group lies in two."""
    if "split" not in roles:
        return None
    texts, index = np.unique(roles["split"], return_inverse=True)
    if odd := [str(text) for text in texts if text and text.strip().casefold() not in _PARTS]:
        raise ValueError(
            f"`split` must say train, val or test (or 0, 1 or 2), not {listing(odd)}. The splits "
            f"are {listing(texts.tolist(), 20)}. In a config, say what each of the others is, as "
            f"in `rename: {{split: {{{odd[0]}: test}}}}`, or leave it out with "
            f"`drop: {{split: [{odd[0]}]}}`. `split: null` pools them all."
        )
    codes = np.array([_PARTS.get(text.strip().casefold(), TRAIN) for text in texts])[index]
    if not (codes == TRAIN).any():
        raise ValueError("`split` has no training rows.")
    if "groups" in roles:
        names = np.array(roles["groups"])
        if divided := np.intersect1d(
            names[codes == TEST], names[(codes != TEST) & (names != "")]
        ).tolist():
            raise ValueError(
                f"The groups {listing(divided)} have test rows and other rows too, so a readout "
                "would be tested on groups that it has seen. Mend `split`, or leave `groups` out."
            )
    return codes


def check_for_benchmark(roles: Roles) -> None:
    if (codes := split_codes(roles)) is not None and not (codes == TEST).any():
        raise ValueError("`split` has no test rows. As numbers, 0 is train, 1 val and 2 test.")
