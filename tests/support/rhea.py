"""Runs the scenarios of interop/rhea_client.js."""

import json
import subprocess

from support import PATIENCE, PROJECT
from support.drivers import ENV


class Rhea:
    def __init__(self, router, scenario, **options):
        host, port = router.address.split(":")
        options = json.dumps({"host": host, "port": int(port)} | options)
        self.process = subprocess.Popen(
            ["node", PROJECT / "tests/interop/rhea_client.js", scenario, options],
            env=ENV,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def result(self):
        output, _ = self.process.communicate(timeout=PATIENCE)
        assert self.process.returncode == 0, output
        return [json.loads(line) for line in output.splitlines()]


def rhea(router, scenario, **options):
    with Rhea(router, scenario, **options) as client:
        return client.result()
