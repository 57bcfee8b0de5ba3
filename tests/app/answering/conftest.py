import json

import pytest

from app.answering.reply import answer, to_json
from app.schemas.faults import parse_either
from model.errors import RequestError


@pytest.fixture
def patient():
    """A request that `ward` answers with no warning."""
    values = {"MAP": 71.25, "Temp": 37.0, "level": 1.2, "cells": 21, "grade": 1, "rhythm": "af"}
    return {
        "covariates": {"weight": 80, "sex": "female"},
        "observations": [
            {"time": time, "variable": name, "value": value}
            for time in (1.5, 4.25, 7, 8)
            for name, value in values.items()
        ],
        "treatments": [],
        "origin": 8,
        "times": [8.4, 10, 14],
    }


@pytest.fixture
def ask(ward, patient):
    """The reply to the patient's request with some fields changed; None removes one."""

    def send(*, also=(), **changes):
        request = patient | {"observations": [*patient["observations"], *also]} | changes
        body = json.dumps({key: value for key, value in request.items() if value is not None})
        return json.loads(to_json(answer(ward, parse_either(body.encode()))))

    return send


@pytest.fixture
def refusal(ask):
    def send(**changes):
        with pytest.raises(RequestError) as raised:
            ask(**changes)
        return raised.value

    return send
