"""A minute in a hospital, on PostgreSQL: each bed adds its vitals and is forecast."""

import asyncio
import time
from pathlib import Path

import psycopg

from benchmarks.service.harness import Load, Server
from benchmarks.speed.patients import DAY_IN_ICU, as_events, encoded, patient, timestamp
from benchmarks.speed.throughput import CALLERS, WORKERS
from tests.app.service.cluster import running_cluster

READINGS = 2 * DAY_IN_ICU


async def visit(server: Server, beds: int, calls) -> float:
    """The seconds taken to make every bed's calls."""
    load, waiting, began = Load(server), iter(range(beds)), time.perf_counter()

    async def caller() -> None:
        for bed in waiting:
            for path, body in calls(str(bed)):
                status, reply, _ = await load.send(path, body)
                assert status == 200, reply

    await asyncio.gather(*(caller() for _ in range(CALLERS)))
    load.close()
    return time.perf_counter() - began


def run(options, folder: Path) -> None:
    beds = options.patients
    with (
        running_cluster() as cluster,
        Server(options, folder, url=(url := cluster.new_store()), workers=WORKERS) as server,
        psycopg.connect(url, autocommit=True) as database,
    ):
        card = server.card(options.model)
        request = patient(card, READINGS)
        stay, now = encoded(as_events(card, request)), timestamp(request["origin"])
        latest = {each["variable"]: each for each in server.example["observations"]}
        vitals = [each | {"id": name, "time": now} for name, each in latest.items()]

        def minute(bed: str) -> list:
            return [
                (f"/v1/patients/{bed}/events", {"observations": vitals}),
                (server.path, {"patient": bed, "origin": now}),
            ]

        asyncio.run(visit(server, beds, lambda bed: [(f"/v1/patients/{bed}/events", stay)]))
        database.execute("VACUUM ANALYZE")  # As PostgreSQL would have done by itself in two days.
        seconds = asyncio.run(visit(server, beds, minute))
        (size,) = database.execute("SELECT pg_total_relation_size('forecasts')").fetchone()
    print(f"{beds:,} beds with {READINGS} readings each: {seconds:.1f} s on {WORKERS} workers.")
    print(f"The audit record grew by {size / beds / 1000:.1f} kB a forecast.")
