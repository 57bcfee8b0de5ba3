"""The four models of each table, as specs."""

import tomllib
from pathlib import Path
from typing import NamedTuple

import tomli_w

RECIPE = (Path(__file__).parents[2] / "examples/paper-recipe.toml").read_text()
MODELS = ("sde", "ode", "lstm", "default")


class Size(NamedTuple):
    """Of the paper's three models. `width` is the posterior's."""

    steps: int
    batch: int
    width: int


def with_recipe(variables: str, dynamics: str, window: float, size: Size) -> str:
    """A spec's variables with the paper's model and training."""
    recipe = tomllib.loads(RECIPE)
    model = recipe["model"] | {"dynamics": dynamics, "step": window / 100}
    model |= {"posterior_width": size.width, "posterior_start": window / 10}
    if dynamics != "sde":  # Their start is all that the history can set.
        del model["posterior_start"]
    training = recipe["training"] | {"steps": size.steps, "batch": size.batch}
    return tomli_w.dumps(tomllib.loads(variables) | {"model": model, "training": training})
