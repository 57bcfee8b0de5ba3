"""A server to start, kill and load, with a client light enough to share its cores."""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np

from tests.app.service.cluster import free_port


def arguments(description: str, **more: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--models", help="A folder of checkpoints. By default, the bundled ones.")
    parser.add_argument("--model", default="icu-vitals")
    for name, default in more.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    return parser.parse_args()


def milliseconds(seconds: list[float]) -> str:
    median, p99, worst = 1000 * np.quantile(seconds, [0.5, 0.99, 1])
    return f"median {median:.2f} ms, p99 {p99:.2f} ms, worst {worst:.2f} ms"


def answers(client: httpx.Client, path: str, seconds: float = 120) -> None:
    """Wait for a 200."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if client.get(path).status_code == 200:
                return
        time.sleep(0.02)
    raise TimeoutError(f"{path} did not answer.")


class Server:
    """`itocast serve`, which can be started again on the same port and store."""

    def __init__(self, options: argparse.Namespace, url: str, log: Path) -> None:
        self.port, self.log, self.model = free_port(), log, options.model
        self.path = f"/v1/models/{options.model}/forecast"
        self.variables = {"ITOCAST_DATABASE_URL": url, "ITOCAST_MODELS": options.models or ""}
        self.client = httpx.Client(base_url=f"http://127.0.0.1:{self.port}", timeout=60)

    def start(self) -> None:
        command = [sys.executable, "-m", "itocast", "serve", "--port", str(self.port)]
        began = time.perf_counter()
        with self.log.open("a") as log:
            self.process = subprocess.Popen(command, env=os.environ | self.variables, stderr=log)
        answers(self.client, "/health/ready")
        self.seconds_to_ready = time.perf_counter() - began
        self.example = self.client.get(f"/v1/models/{self.model}").json()["example"]

    def __enter__(self) -> "Server":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()
        self.process.terminate()
        self.process.wait()

    def megabytes(self, measure: str = "VmRSS") -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition(f"{measure}:")[2].split()[0]) * 1024 / 1e6

    def replays(self, reply: dict) -> bool:
        """Whether the store holds this very reply, and computes it again."""
        stored = self.client.get(f"/v1/forecasts/{reply['id']}").json().get("result")
        again = self.client.post(f"/v1/forecasts/{reply['id']}/replay").json()
        return again.pop("replay", {}).get("identical", False) and stored == again == reply


class Load:
    """HTTP/1.1 over connections that are kept open, as many as are needed at once."""

    def __init__(self, port: int) -> None:
        self.port, self.idle = port, []

    async def send(self, path: str, body: dict | bytes | None = None) -> tuple[int, bytes, float]:
        """The status, or 0 if the connection failed; the reply; and the seconds that it took."""
        content = json.dumps(body).encode() if isinstance(body, dict) else body or b""
        head = f"{'GET' if body is None else 'POST'} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n"
        began, writer = time.perf_counter(), None
        try:
            opened = self.idle.pop() if self.idle else None
            reader, writer = opened or await asyncio.open_connection("127.0.0.1", self.port)
            writer.write(f"{head}Content-Length: {len(content)}\r\n\r\n".encode() + content)
            headers = await reader.readuntil(b"\r\n\r\n")
            reply = await reader.readexactly(int(headers.split(b"content-length:")[1].split()[0]))
        except (OSError, asyncio.IncompleteReadError):
            if writer:
                writer.close()
            return 0, b"", time.perf_counter() - began
        self.idle.append((reader, writer))
        return int(headers.split()[1]), reply, time.perf_counter() - began

    def close(self) -> None:
        while self.idle:
            self.idle.pop()[1].close()
