"""A FHIR bundle in place of a request's history."""

import json

import pytest

NO_ROWS = {"observations": None, "treatments": None, "covariates": None, "times": None}


def at(hour):
    return f"2025-03-01T{hour:02}:00:00Z"


def observation(name, hour, value, unit):
    return {
        "resourceType": "Observation",
        "status": "final",
        "code": {"text": name},
        "effectiveDateTime": at(hour),
        "valueQuantity": {"value": value, "code": unit},
    }


def with_bundle(*more):
    resources = [
        {"resourceType": "Encounter", "status": "in-progress", "period": {"start": at(0)}},
        observation("weight", 0, 80_000, "g"),
        observation("MAP", 6, 66, "mm[Hg]"),
        observation("Temp", 7, 100.4, "[degF]"),
        {
            "resourceType": "MedicationAdministration",
            "status": "in-progress",
            "medicationCodeableConcept": {"text": "pressor"},
            "effectivePeriod": {"start": at(5)},
            "dosage": {"rateQuantity": {"value": 10, "code": "ug/min"}},
        },
        *more,
    ]
    entries = [{"resource": each} for each in resources]
    return NO_ROWS | {"bundle": {"resourceType": "Bundle", "entry": entries}, "origin": at(8)}


ROWS = {
    "covariates": {"weight": 80},
    "observations": [
        {"time": at(6), "variable": "MAP", "value": 66},
        {"time": at(7), "variable": "Temp", "value": 100.4, "unit": "[degF]"},
    ],
    "treatments": [
        {"time": at(5), "treatment": "pressor", "rate": 10, "unit": "ug/min", "ongoing": True}
    ],
    "start": at(0),
    "origin": at(8),
    "times": None,
}
HOLD, STOP = ([{"treatment": "pressor", "scale": scale}] for scale in (1, 0))
SEARCH = {
    "choices": [{"treatment": "pressor", "scale": [0, 1]}],
    "questions": {"last": {"ask": "final", "outcome": "MAP"}},
    "goal": {"question": "last", "best": "highest"},
}


@pytest.mark.parametrize("asked", [{}, {"plans": {"hold": HOLD, "stop": STOP}}, SEARCH])
def test_a_bundle_is_answered_as_its_rows_would_be(ask, asked):
    bundled, written = ask(**with_bundle() | asked), ask(**ROWS | asked)
    assert {each["pointer"] for each in bundled["warnings"]} == {"/bundle"}
    assert bundled | {"warnings": []} == written | {"warnings": []}


def test_warnings_and_refusals_point_into_the_bundle(ask, refusal):
    reply = ask(**with_bundle(observation("MAP", 8, 7.731, "mm[Hg]"), observation("x", 1, 1, "")))
    pointers = {each["code"]: each["pointer"] for each in reply["warnings"]}
    assert pointers["latest_reading_implausible"] == "/bundle/entry/5/resource"
    assert (pointers["left_out_of_bundle"], reply["status"]) == ("/bundle", "degraded")
    error = refusal(**with_bundle(observation("MAP", 9, 77.31, "mm[Hg]")))
    assert (error.code, error.pointer) == ("after_origin", "/bundle/entry/5/resource")


@pytest.mark.parametrize(
    ("changes", "code", "pointer"),
    [
        ({"observations": ROWS["observations"]}, "bad_bundle", "/observations"),
        ({"origin": None}, "origin_required", "/origin"),
        ({"bundle": {"resourceType": "Patient"}}, "bad_bundle", "/bundle/resourceType"),
        ({"plan": []}, "plan_omits_running_treatment", "/plan"),
    ],
)
def test_a_request_with_a_bundle_is_checked_like_any_other(refusal, changes, code, pointer):
    error = refusal(**with_bundle() | changes)
    assert (error.code, error.pointer) == (code, pointer)


def test_the_routes_take_a_bundle_but_not_beside_a_live_record(client):
    body = {key: value for key, value in with_bundle().items() if value}
    for route, more in (("forecast", {}), ("counterfactuals", {"plans": {"hold": HOLD}})):
        id = client.post(f"/v1/models/ward/{route}", json=body | more).json()["id"]
        assert client.post(f"/v1/forecasts/{id}/replay").json()["replay"]["identical"]
    both = client.post("/v1/models/ward/forecast", json=body | {"patient": "bed-7"})
    assert (both.status_code, both.json()["code"]) == (422, "patient_and_history")


def test_the_command_takes_a_bundle(command, models, ask):
    body = json.dumps({key: value for key, value in with_bundle().items() if value})
    assert command(models / "ward", "-", input=body) == ask(**with_bundle())
