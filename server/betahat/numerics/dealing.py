"""Deals rows into folds."""

import numpy as np

from betahat.numerics.arrays import Codes, Indices


def deal(units: Indices, classes: Codes | None, count: int, seed: int) -> Indices:
    """Each row's fold. It shuffles the units, sorts them by class, and deals them out like cards."""
    total = int(units.max()) + 1
    order = np.random.default_rng(seed).permutation(total)
    if classes is not None:
        # A group counts as its rarest class, which is the one that the folds most need to share.
        rarity = np.argsort(np.argsort(np.bincount(classes), kind="stable"))[classes]
        stratum = np.full(total, rarity.max())
        np.minimum.at(stratum, units, rarity)
        order = order[np.argsort(stratum[order].astype(np.int16), kind="stable")]
    fold_of_unit = np.empty(total, np.intp)
    fold_of_unit[order] = np.arange(total) % count
    return fold_of_unit[units]
