"""Each kind of request, over HTTP, one at a time, with a key and recording on."""

from collections.abc import Callable, Iterator
from http.client import HTTPConnection
from itertools import count, cycle
from pathlib import Path

import numpy as np

from benchmarks.common import row
from benchmarks.service.harness import Server
from benchmarks.speed.patients import (
    DAY_IN_ICU,
    as_bundle,
    as_events,
    encoded,
    patient,
    plans,
    timestamp,
)
from benchmarks.speed.timing import heading, median_ms

TREATED = ("vasopressor", "lung-cancer")
Call = Callable[[], object]


class Requests:
    """Each method takes a size, and gives a call that is ready to be timed."""

    def __init__(self, server: Server) -> None:
        self.server, self.icu = server, server.card(server.model)
        self.day = patient(self.icu, DAY_IN_ICU)
        # httpx would add a millisecond of its own to each.
        self.connection = HTTPConnection("127.0.0.1", server.port)

    def send(self, path: str, body: bytes) -> None:
        self.connection.request("POST", path, body, {"Authorization": f"Bearer {self.server.key}"})
        reply = self.connection.getresponse()
        content = reply.read()
        assert reply.status == 200, content
        assert not path.endswith("batch") or b'"problem"' not in content

    def post(self, path: str, *requests: dict) -> Call:
        """It sends the requests in turn, one a call."""
        bodies = cycle([encoded(each) for each in requests])
        return lambda: self.send(path, next(bodies))

    def forecast(self, readings: int) -> Call:
        return self.post(self.server.path, patient(self.icu, readings))

    def seeded(self, readings: int) -> Call:
        request = patient(self.icu, readings)
        return self.post(self.server.path, *(request | {"seed": n + 1} for n in range(16)))

    def reconstruction(self, readings: int) -> Call:
        request = patient(self.icu, readings)
        times = np.linspace(0, request["origin"] + self.icu["horizon"], 49).tolist()
        return self.post(self.server.path, request | {"times": times})

    def questions(self, number: int) -> Call:
        asks = ("crosses", "time_in_range")
        asked = {
            str(n): {"ask": asks[n % 2], "outcome": "MAP", "below": 65 + n} for n in range(number)
        }
        return self.post(self.server.path, self.day | {"questions": asked})

    def trajectories(self, number: int) -> Call:
        return self.post(self.server.path, self.day | {"paths": number})

    def batch(self, patients: int) -> Call:
        requests = [patient(self.icu, DAY_IN_ICU, seed) for seed in range(patients)]
        return self.post(f"/v1/models/{self.icu['name']}/batch", {"requests": requests})

    def bundle(self, readings: int) -> Call:
        request = patient(self.icu, readings, inputs=False)
        bundle = as_bundle(self.icu["outcomes"], request["observations"])
        times = {"start": timestamp(0), "origin": timestamp(request["origin"])}
        return self.post(self.server.path, {"bundle": bundle} | times)

    def append(self, readings: int) -> Call:
        """To a new record each time, since events that are sent again are not written."""
        body, ids = encoded(as_events(self.icu, patient(self.icu, readings))), count()
        return lambda: self.send(f"/v1/patients/{readings}-{next(ids)}/events", body)

    def stored(self, readings: int) -> Call:
        request = patient(self.icu, readings)
        self.post(f"/v1/patients/{readings}/events", as_events(self.icu, request))()
        named = {"patient": str(readings), "origin": timestamp(request["origin"])}
        return self.post(self.server.path, named)

    def replay(self, readings: int) -> Call:
        reply = self.server.client.post(self.server.path, json=patient(self.icu, readings))
        return self.post(f"/v1/forecasts/{reply.json()['id']}/replay", {})

    def comparison(self, card: dict, number: int) -> Call:
        request = card["example"] | {"plans": plans(card, number)}
        return self.post(f"/v1/models/{card['name']}/counterfactuals", request)

    def one_by_one(self, card: dict, number: int) -> Call:
        each = (card["example"] | {"plan": plan} for plan in plans(card, number).values())
        call = self.post(f"/v1/models/{card['name']}/forecast", *each)
        return lambda: [call() for _ in range(number)]

    def search(self, card: dict, candidates: int) -> Call:
        doses = [plan[0] for plan in plans(card, candidates).values()]
        size = "rate" if "rate" in doses[0] else "amount"
        choices = [doses[0] | {size: [dose[size] for dose in doses]}]
        request = card["search_example"] | {"choices": choices}
        return self.post(f"/v1/models/{card['name']}/plan-search", request)

    def kinds(self, treated: list[dict]) -> Iterator[tuple[str, str, int, Callable[[int], Call]]]:
        """A name, what its size counts, the small size, and the method."""
        yield "Forecast", "readings", 200, self.forecast
        yield "Forecast, long history", "readings", 2000, self.forecast
        yield "Forecast with a new seed", "readings", 200, self.seeded
        yield "Reconstruction and forecast", "readings", 200, self.reconstruction
        yield "Questions", "questions", 3, self.questions
        yield "Trajectories", "paths", 400, self.trajectories
        yield "Batch", "patients", 10, self.batch
        yield "FHIR bundle", "readings", 200, self.bundle
        yield "Adding to a live record", "readings", 200, self.append
        yield "Forecast from a live record", "readings", 200, self.stored
        yield "Replay", "readings", 200, self.replay
        for card in treated:
            name = card["name"]
            yield f"Comparison, {name}", "plans", 3, lambda n, c=card: self.comparison(c, n)
            yield f"Search, {name}", "candidates", 30, lambda n, c=card: self.search(c, n)


def run(options, folder: Path) -> None:
    with Server(options, folder) as server:
        requests, served = Requests(server), server.client.get("/v1/models").json()["models"]
        treated = [card for card in served if card["name"] in TREATED]
        heading("Request", "Size", "ms", "At ten times the size", "Ratio")
        for name, unit, size, prepare in requests.kinds(treated):
            small, large = (median_ms(prepare(n), options.repeats) for n in (size, 10 * size))
            row(name, f"{size:,} {unit}", f"{small:.1f}", f"{large:.1f}", f"{large / small:.1f}x")
        heading("Model", "Eight plans in one request (ms)", "In eight requests (ms)", "Ratio")
        for card in treated:
            one, eight = (
                median_ms(prepare(card, 8), options.repeats)
                for prepare in (requests.comparison, requests.one_by_one)
            )
            row(card["name"], f"{one:.1f}", f"{eight:.1f}", f"{eight / one:.2f}x")
        print(f"\nThe server's peak memory: {server.megabytes('VmHWM'):.0f} MB")
