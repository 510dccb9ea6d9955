"""Hold people out of training, to validate on."""

from collections.abc import Sequence, Sized
from typing import TypeVar

import numpy as np

from edgebio.errors import InputError

T = TypeVar("T", bound=Sized)


def split_people(people: Sequence[T], share: float, seed: int) -> tuple[list[T], list[T]]:
    """People to fit, and people to validate on, who each need two pictures to make a pair."""
    order = np.random.default_rng(seed).permutation(len(people))
    held = [i for i in order if len(people[i]) > 1][: max(2, round(len(people) * share))]
    if len(held) < 2 or len(people) < 4:
        raise InputError(
            "training needs usable faces of four people, two of them in two pictures or more"
        )
    return [people[i] for i in np.setdiff1d(order, held)], [people[i] for i in held]
