"""Ten times capacity, then the largest requests: python -m benchmarks.service.overload"""

import asyncio
import json
import random
import tempfile
import time
from collections import Counter
from contextlib import asynccontextmanager
from pathlib import Path

from app.answering.reply import MAX_NUMBERS, MAX_WORK
from app.schemas.bulk import MAX_VALUES
from app.schemas.request import MAX_OBSERVATIONS, MAX_SAMPLES
from app.settings import Settings
from benchmarks.service.harness import Load, Server, arguments, milliseconds


@asynccontextmanager
async def probed(server: Server):
    """Both probes ten times a second, each on a new connection, as an orchestrator's are."""
    statuses, seconds, done = Counter(), [], asyncio.Event()

    async def probe() -> None:
        while not done.is_set():
            for path in ("/health/live", "/health/ready"):
                status, _, took = await (load := Load(server.port)).send(path)
                load.close()
                statuses[status] += 1
                seconds.append(took)
            await asyncio.sleep(0.1)

    probing = asyncio.create_task(probe())
    yield
    done.set()
    await probing
    print(f"  probes: {dict(statuses)}, {milliseconds(seconds)}")
    assert statuses.keys() == {200}


async def capacity(server: Server, load: Load, body: bytes, seconds: float = 8) -> float:
    alone = [(await load.send(server.path, body))[2] for _ in range(100)]
    print(f"one at a time: {milliseconds(alone)}")
    began, statuses = time.monotonic(), Counter()

    async def caller() -> None:
        while time.monotonic() < began + seconds:
            statuses[(await load.send(server.path, body))[0]] += 1

    await asyncio.gather(*(caller() for _ in range(4)))
    return statuses[200] / (time.monotonic() - began)


async def flood(server: Server, load: Load, body: bytes, rate: float, seconds: int) -> None:
    """Poisson arrivals, which do not wait for earlier replies."""
    waits, memory, pending, chance = {}, [], set(), random.Random(0)

    async def call() -> None:
        status, _, took = await load.send(server.path, body)
        waits.setdefault(status, []).append(took)

    began = due = time.monotonic()
    while (due := due + chance.expovariate(rate)) < began + seconds:
        if (early := due - time.monotonic()) > 0:
            await asyncio.sleep(early)
        pending.add(task := asyncio.create_task(call()))
        task.add_done_callback(pending.discard)
        if due - began >= 10 * len(memory):
            memory.append(round(server.megabytes()))
    sending = time.monotonic() - began
    await asyncio.gather(*pending)
    print(f"sent {sum(map(len, waits.values())) / sending:.0f} a second for {sending:.0f} s")
    for status, took in sorted(waits.items()):
        print(f"  {status}: {len(took)}, {milliseconds(took)}")
    print(f"  MB, every 10 s: {[*memory, round(server.megabytes())]}")
    assert waits.keys() == {200, 503}


def largest_requests(server: Server) -> dict[str, bytes]:
    card, example = server.client.get(f"/v1/models/{server.model}").json(), server.example
    steps, outcomes = round(card["horizon"] / card["step"]), len(card["outcomes"])
    count = MAX_WORK // MAX_SAMPLES - steps
    times = [example["origin"] + card["horizon"] * (n + 1) / count for n in range(count)]
    paths = MAX_NUMBERS // (count * outcomes) - 10
    readings = example["observations"] * (MAX_OBSERVATIONS // len(example["observations"]))
    padding = "x" * 200
    bodies = {
        "most readings": example | {"observations": [r | {"id": padding} for r in readings]},
        "most faults": dict.fromkeys(map(str, range(MAX_VALUES - 1))),
        "most work": example | {"samples": MAX_SAMPLES, "times": times, "paths": paths},
    }
    limit = Settings().max_body_bytes
    return {name: json.dumps(body).encode().ljust(limit) for name, body in bodies.items()}


async def run(server: Server, seconds: int) -> None:
    load, body = Load(server.port), json.dumps(server.example).encode()
    print(f"ready in {server.seconds_to_ready:.1f} s, at {server.megabytes():.0f} MB")
    rate = await capacity(server, load, body)
    print(f"capacity: {rate:.0f} a second")
    async with probed(server):
        await flood(server, load, body, 10 * rate, seconds)
    for name, large in largest_requests(server).items():
        async with probed(server):
            replies = await asyncio.gather(*(load.send(server.path, large) for _ in range(6)))
            statuses, peak = Counter(reply[0] for reply in replies), server.megabytes("VmHWM")
            print(f"{name}, 6 at once: {dict(statuses)}; peak so far {peak:.0f} MB")
            print(f"  afterwards: {server.megabytes():.0f} MB")
    load.close()


def main() -> None:
    options = arguments(__doc__, seconds=60)
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(options, f"sqlite:///{folder}/store.db", Path(folder, "log")) as server,
    ):
        asyncio.run(run(server, options.seconds))


if __name__ == "__main__":
    main()
