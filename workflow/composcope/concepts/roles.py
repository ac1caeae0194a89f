"""Columns that are no concepts, but say how the rows may be split."""

from collections.abc import Mapping, Sequence

import numpy as np

from composcope.arrays import Integers

ROLES = ("groups",)
Roles = Mapping[str, Sequence[str]]


def group_codes(roles: Roles) -> Integers | None:
    """Each row's group as a number from 0, in the order of the groups' names."""
    return np.unique(roles["groups"], return_inverse=True)[1] if "groups" in roles else None
