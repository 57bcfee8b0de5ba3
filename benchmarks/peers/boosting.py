"""LightGBM regression, with its settings and its number of trees chosen on validation rows."""

from collections.abc import Sequence
from typing import NamedTuple

import lightgbm
import numpy as np
from jaxtyping import Float


class Rows(NamedTuple):
    features: Float[np.ndarray, "rows features"]
    targets: Float[np.ndarray, " rows"]
    weights: Float[np.ndarray, " rows"] | None = None


def fit(
    train: Rows,
    validation: Rows,
    *,
    leaves: Sequence[int] = (31,),
    learning_rate: float = 0.05,
    feature_fraction: float = 0.7,
    num_threads: int = 1,
    objective: str = "l2",
) -> lightgbm.Booster:
    """Try each tree size, stop each fit early, and keep the best on validation.

    Each size is also tried with random thresholds, which smooth the steps that trees make of
    nearly linear relations. That helps some outcomes and harms others.
    """
    settings = {
        "objective": objective,
        "metric": "l2",
        "learning_rate": learning_rate,
        "feature_fraction": feature_fraction,
        # One patient fills many rows, so a leaf needs many rows to span several patients.
        "min_data_in_leaf": 200,
        "max_bin": 63,
        "force_col_wise": True,
        "deterministic": True,
        "num_threads": num_threads,
        "verbosity": -1,
    }
    fitted = lightgbm.Dataset(train.features, train.targets, weight=train.weights)
    held_out = fitted.create_valid(
        validation.features, validation.targets, weight=validation.weights
    )
    candidates = [
        lightgbm.train(
            settings | {"num_leaves": size, "extra_trees": random_thresholds},
            fitted,
            num_boost_round=3000,
            valid_sets=[held_out],
            callbacks=[lightgbm.early_stopping(50, verbose=False)],
        )
        for size in leaves
        for random_thresholds in (False, True)
    ]
    return min(candidates, key=lambda booster: booster.best_score["valid_0"]["l2"])
