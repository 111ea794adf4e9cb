"""Runs the image as an engine would, from what the image says of itself. See `run`."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BUILDAH = os.environ["BUILDAH"].split()


def buildah(*arguments):
    return subprocess.check_output([*BUILDAH, *arguments], text=True, timeout=120).strip()


def descendants(pid):
    for task in Path(f"/proc/{pid}/task").iterdir():
        for child in (task / "children").read_text().split():
            yield int(child)
            yield from descendants(child)


def listening():
    rows = [line.split() for line in Path("/proc/self/net/tcp").read_text().splitlines()[1:]]
    return {int(row[1][9:], 16) for row in rows if row[3] == "0A" and row[1][:8] == "00000000"}


def check(image, options, ports):
    config = json.loads(buildah("inspect", "--type", "image", image))["Docker"]["config"]
    run = ["run", *options, buildah("from", image), "--"]
    entrypoint, (_, *health_check) = config["Entrypoint"], config["Healthcheck"]["Test"]

    def is_healthy():
        return subprocess.run([*BUILDAH, *run, *health_check], capture_output=True).returncode == 0

    assert not is_healthy()
    container = subprocess.Popen([*BUILDAH, *run, *entrypoint, "--embedded"])
    try:
        assert any(is_healthy() or time.sleep(1) for _ in range(30))
        assert listening() == set(ports)
        url = ["--url", f"127.0.0.1:{ports[0]}"]
        assert buildah(*run, *entrypoint, "send", "t", "hello", *url) == "1 message accepted"
        assert buildah(*run, *entrypoint, "receive", "t/group.id/g", "--count=1", *url) == "hello"

        *_, router = descendants(container.pid)
        assert Path(f"/proc/{router}").stat().st_uid == 10001
        os.kill(router, signal.Signals[config["StopSignal"]])
        assert container.wait(30) == 0
    finally:
        if container.poll() is None:
            for pid in [*descendants(container.pid), container.pid]:
                os.kill(pid, signal.SIGKILL)


subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
check(sys.argv[1], [], [5672, 8080])
check(sys.argv[1], ["--env", "ROUTER_HTTP=0.0.0.0:9000"], [5672, 9000])
with tempfile.NamedTemporaryFile("w") as file:
    file.write('listener = [{ address = "0.0.0.0:5000" }]')
    file.flush()
    os.chmod(file.name, 0o644)
    mount = f"{file.name}:/etc/amqp-kafka-router/router.toml:ro"
    check(sys.argv[1], ["--volume", mount], [5000, 8080])
print(buildah("images", "--format", "{{.Name}} {{.Size}}"))
print("3 passed, 0 failed")
