"""Kill the server under load, again and again: python -m benchmarks.service.crashes"""

import asyncio
import json
import random
import tempfile
from collections import Counter

from benchmarks.service.harness import Load, Server, arguments


async def load_until_killed(server: Server, chance: random.Random, statuses: Counter) -> list[dict]:
    load, replies = Load(server), []

    async def caller() -> None:
        status = 200
        while status:
            request = server.example | {"seed": chance.randrange(2**32)}
            status, reply, _ = await load.send(server.path, request)
            statuses[status] += 1
            if status == 200:
                replies.append(json.loads(reply))

    asyncio.get_running_loop().call_later(chance.uniform(0.5, 1.5), server.process.kill)
    await asyncio.gather(*(caller() for _ in range(8)))
    load.close()
    server.process.wait()
    return replies


def main() -> None:
    options = arguments(__doc__, kills=20)
    chance, statuses, replies = random.Random(0), Counter(), []
    with tempfile.TemporaryDirectory() as folder:
        with Server(options, folder) as server:
            for _ in range(options.kills):
                replies += asyncio.run(load_until_killed(server, chance, statuses))
                server.start()
            exact = sum(map(server.replays, replies))
        print(f"{options.kills} kills; statuses, with 0 for cut off: {dict(statuses)}")
        print(f"{exact} of {len(replies)} answered forecasts are stored and replay identically")
    assert exact == len(replies) > 0


if __name__ == "__main__":
    main()
