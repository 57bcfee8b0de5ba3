"""Emission families: how a reading comes from the decoder's parameters."""

from model.emissions.base import Emission
from model.emissions.continuous import Gaussian, LogNormal, SkewedT, StudentT
from model.emissions.levels import Categorical, Ordinal
from model.emissions.poisson import Poisson
from model.scaling import Scale, family
from model.spec import Variable

_FAMILIES: dict[str, type[Emission]] = {
    "gaussian": Gaussian,
    "student_t": StudentT,
    "lognormal": LogNormal,
    "poisson": Poisson,
    "ordinal": Ordinal,
    "categorical": Categorical,
    "input": StudentT,
}


def emission_for(variable: Variable, scale: Scale, *, skew: bool = False) -> Emission:
    kind = family(variable)
    return (SkewedT if skew and kind == "student_t" else _FAMILIES[kind])(variable, scale)
