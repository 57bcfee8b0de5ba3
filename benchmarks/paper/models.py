"""The four models of each table, as specs."""

import tomllib
from pathlib import Path

import tomli_w

RECIPE = (Path(__file__).parents[2] / "examples/paper-recipe.toml").read_text()
MODELS = ("sde", "ode", "lstm", "default")


def with_recipe(variables: str, dynamics: str, window: float, *, steps: int, width: int) -> str:
    """A spec's variables with the paper's model and training. `width` is the posterior's."""
    recipe = tomllib.loads(RECIPE)
    model = recipe["model"] | {"dynamics": dynamics, "step": window / 100, "posterior_width": width}
    model["posterior_start"] = window / 10
    if dynamics != "sde":  # Their start is all that the history can set.
        del model["posterior_start"]
    training = recipe["training"] | {"steps": steps}
    return tomli_w.dumps(tomllib.loads(variables) | {"model": model, "training": training})
