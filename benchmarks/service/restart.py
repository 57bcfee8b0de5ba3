"""Restart PostgreSQL under two loaded replicas: python -m benchmarks.service.restart"""

import asyncio
import json
import time
from collections import Counter
from functools import partial
from itertools import count

from benchmarks.service.harness import Load, Server, arguments
from tests.app.service.cluster import Cluster, running_cluster

SEEDS = 16


async def load_through_restarts(cluster: Cluster, replicas: list[Server]) -> tuple[Counter, list]:
    statuses, answered, finished = Counter(), [], asyncio.Event()

    async def caller(replica: Server) -> None:
        load = Load(replica)
        for turn in count():
            began, request = time.monotonic(), replica.example | {"seed": turn % SEEDS}
            status, reply, _ = await load.send(replica.path, request)
            statuses[status] += 1
            if status == 200:
                answered.append((replica, began, time.monotonic(), json.loads(reply)))
            else:
                await asyncio.sleep(0.05)
            if finished.is_set():
                return load.close()
        return None

    callers = [asyncio.create_task(caller(replica)) for replica in replicas * 3]
    await asyncio.sleep(3)
    for mode in ("fast", "immediate"):
        await asyncio.to_thread(cluster.stop, mode)
        await asyncio.sleep(2)
        await asyncio.to_thread(cluster.start)
        back = time.monotonic()
        await asyncio.sleep(4)
        firsts = [
            min(ended for by, began, ended, _ in answered if by is replica and began > back)
            for replica in replicas
        ]
        print(
            f"{mode} stop: both replicas answered within {max(firsts) - back:.2f} s of its return"
        )
    finished.set()
    await asyncio.gather(*callers)
    return statuses, [(replica, reply) for replica, _, _, reply in answered]


def main() -> None:
    options = arguments(__doc__)
    with running_cluster() as cluster:
        replica = partial(Server, options, cluster.folder, url=cluster.new_store())
        with replica() as one, replica() as other:
            calm = [
                one.client.post(one.path, json=one.example | {"seed": seed}).json()["outcomes"]
                for seed in range(SEEDS)
            ]
            statuses, answered = asyncio.run(load_through_restarts(cluster, [one, other]))
            right = sum(reply["outcomes"] == calm[reply["seed"]] for _, reply in answered)
            exact = sum((other if by is one else one).replays(reply) for by, reply in answered)
    print(f"statuses: {dict(statuses)}")
    print(f"{right} of {len(answered)} answers equal those given before the load")
    print(f"{exact} of {len(answered)} are stored, and replay identically on the other replica")
    assert statuses.keys() == {200, 503}
    assert right == exact == len(answered)


if __name__ == "__main__":
    main()
