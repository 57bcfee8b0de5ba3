"""Build the Dockerfile with buildah, and get a forecast from the image. It needs root.

    python -m benchmarks.service.image --torch-wheel torch-...+cpu-....whl

It needs no container engine and no image registry: the base image is a stand-in, made with
debootstrap, that also serves the wheel as the torch index.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import httpx

from benchmarks.service.harness import wait_until_ready
from tests.app.service.cluster import free_port

CERTIFICATES = "etc/ssl/certs/ca-certificates.crt"
# buildah has no --read-only, so its container is entered by hand, mounted as Compose would.
ENTER = """
root=$1 data=$2 user=$3; shift 3
mount --bind "$root" "$root" && mount -o remount,bind,ro "$root" &&
mount -t proc proc "$root/proc" && mount --rbind /dev "$root/dev" &&
mount -t tmpfs tmpfs "$root/tmp" && mount --bind "$data" "$root/data" &&
exec chroot --userspec="$user" "$root" "$@"
"""


def output(*command: object) -> str:
    arguments = list(map(str, command))
    return subprocess.run(arguments, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def make_base(buildah: list[str], root: Path, wheel: Path) -> None:
    if not root.exists():
        packages = "python3,python3-venv,python-is-python3,ca-certificates"
        output("debootstrap", "--variant=minbase", f"--include={packages}", "bookworm", root)
    shutil.copy(f"/{CERTIFICATES}", root / CERTIFICATES)
    (index := root / "wheels" / "torch").mkdir(parents=True, exist_ok=True)
    shutil.copy(wheel, index)
    (index / "index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    container = output(*buildah, "from", "scratch")
    output(*buildah, "add", container, root, "/")
    path = "PATH=/usr/sbin:/usr/bin:/sbin:/bin"
    output(*buildah, "config", "--env", path, "--env", f"PIP_CERT=/{CERTIFICATES}", container)
    output(*buildah, "commit", "--rm", "--quiet", "--disable-compression", container, "stand-in")


def exercise(root: Path, config: dict, data: Path) -> None:
    port = free_port()
    shutil.copytree(root / "data", data)
    os.chown(data, *(root / "data").stat()[4:6])
    enter = ["unshare", "--mount", "sh", "-c", ENTER, "sh", root, data, config["User"]]
    enter += ["env", "-i", "-C", config["WorkingDir"], *config["Env"]]
    enter += [f"ITOCAST_PORT={port}", "ITOCAST_WORKERS=2"]
    itocast, health = [*enter, *config["Entrypoint"]], [*enter, *config["Healthcheck"]["Test"][1:]]

    def failure(*command: object) -> str:
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode
        return done.stderr

    assert output(*enter, "id", "-u") != "0"
    assert "Read-only file system" in failure(*enter, "touch", "/models/file")
    assert "keys create" in failure(*itocast, *config["Cmd"])
    assert failure(*health)
    key = output(*itocast, "keys", "create", "first")
    server = subprocess.Popen([*itocast, "serve", "--host", "127.0.0.1"])
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as client:
            wait_until_ready(client, server)
            output(*health)
            assert client.get("/v1/models").status_code == 401
            client.headers["Authorization"] = f"Bearer {key}"
            for card in client.get("/v1/models").json()["models"]:
                reply = client.post(f"/v1/models/{card['name']}/forecast", json=card["example"])
                again = client.post(f"/v1/forecasts/{reply.raise_for_status().json()['id']}/replay")
                assert again.json()["replay"]["identical"]
                print(f"{card['name']}: a forecast, and its identical replay")
    finally:
        server.send_signal(signal.SIGTERM)
    assert server.wait(60) == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch-wheel", type=Path, required=True)
    parser.add_argument("--base", type=Path, help="Where to keep debootstrap's work between runs.")
    options = parser.parse_args()
    os.environ["BUILDAH_ISOLATION"] = "chroot"
    with tempfile.TemporaryDirectory() as folder:
        buildah = ["buildah", "--root", f"{folder}/images", "--runroot", f"{folder}/run"]
        buildah += ["--storage-driver", "vfs"]  # It leaves no mounts behind.
        make_base(buildah, options.base or Path(folder, "base"), options.torch_wheel)
        arguments = ["--build-arg=BASE_IMAGE=stand-in", "--build-arg=TORCH_INDEX=file:///wheels"]
        # The OCI format has no health check.
        build = ["build", "--format=docker", "--pull-never", *arguments, "--tag=itocast", "."]
        subprocess.run([*buildah, *build], check=True)
        described = json.loads(output(*buildah, "inspect", "--type=image", "itocast"))
        root = Path(output(*buildah, "mount", output(*buildah, "from", "--pull-never", "itocast")))
        exercise(root, described["Docker"]["config"], Path(folder, "data"))
        print(f"{output('du', '-sm', root / 'opt/itocast').split()[0]} MiB over the base image")


if __name__ == "__main__":
    main()
