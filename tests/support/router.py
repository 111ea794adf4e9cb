"""The router, as a process."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import urllib.error
import urllib.parse
import urllib.request
import uuid
from pathlib import Path

from support import PATIENCE, PROJECT, TARGET, until

# tests/run builds it with the `faults` feature.
PROGRAM = TARGET / "debug" / "amqp-kafka-router"
FREE_PORTS = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))
ONE_BATCH_TO_A_FETCH = """
[kafka.consumer]
fetch.max.bytes = 1000
message.max.bytes = 1000
queued.min.messages = 1
"""


def release_program(*options):
    subprocess.run(["cargo", "build", "--release", "--locked", *options], check=True, cwd=PROJECT)
    return TARGET / "release" / "amqp-kafka-router"


def release_program_with_faults(folder):
    """A copy in `folder`, with the examples, so that the next release build cannot replace it."""
    built = release_program("--features", "faults", "--bins", "--example", "judge")
    (folder / "examples").mkdir()
    shutil.copy(built.parent / "examples/judge", folder / "examples")
    return Path(shutil.copy(built, folder))


def shares(*routers, **query):
    """How many partitions each receiver of these routers has."""
    members = [link["member"] for router in routers for link in router.links(**query)]
    return [len(it["partitions"]) for it in members if it]


class Router:
    def __init__(
        self,
        folder,
        config,
        servers,
        program=PROGRAM,
        flags=None,
        env=None,
        ready=True,
        suffix="toml",
        token=None,
        rlimits=None,
    ):
        self.file = folder / f"{uuid.uuid4().hex}.{suffix}"
        self.file.write_text(config, encoding="utf-8")
        self.log_file = self.file.with_suffix(".log")
        flags = [self.file, "--kafka", servers, *FREE_PORTS] if flags is None else flags
        rlimits = [f"--{name}={value}" for name, value in (rlimits or {}).items()]
        self.command = [*(["prlimit", *rlimits] if rlimits else []), program, *flags]
        self.token = token
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.env = os.environ | {"ROUTER_CONFIG": str(self.file)} | (env or {})
        self.waits_for_kafka = ready

    def __enter__(self):
        with self.log_file.open("w") as log:
            folder = self.file.parent
            self.process = subprocess.Popen(self.command, stderr=log, env=self.env, cwd=folder)
        try:
            self.http_address = self.logged(r"listening for HTTP on ([\d.:]+)")[1]
            self.address = self.logged(r"(?:listening for AMQP on|dialling .* at) ([\d.:]+)")[1]
            self.addresses = re.findall(r"listening for AMQP on ([\d.:]+)", self.log())
            self.url = f"amqp://{self.address}"
            until(lambda: not self.waits_for_kafka or self.is_ready())
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        print(self.log()[-10_000:])
        panics = [line for line in self.log().splitlines() if re.search("panic: |Assertion", line)]
        assert all("a test asked" in line for line in panics), panics

    def log(self):
        return self.log_file.read_text()

    def logged(self, pattern):
        """Waits for a line of the log."""

        def found():
            has_exited = self.exit_code() is not None
            match = re.search(pattern, self.log())
            assert match or not has_exited, f"the router exited before it logged {pattern!r}"
            return match

        return until(found)

    def get(self, path, headers=None, body=None):
        """With a `body`, it is a POST."""
        headers = self.headers if headers is None else headers
        request = urllib.request.Request(f"http://{self.http_address}{path}", body, headers)
        try:
            with HTTP.open(request, timeout=PATIENCE) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def is_ready(self):
        return self.get("/ready")[0] == 200

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        wanted = [f'{label}="{value}"' for label, value in labels.items()]
        lines = [it for it in self.get("/metrics")[1].splitlines() if re.match(rf"{name}\b", it)]
        return sum(float(it.split()[-1]) for it in lines if all(part in it for part in wanted))

    def actors(self, kind):
        return self.metric("router_actors", kind=kind)

    def hits(self, limit):
        return self.metric("router_limit_hits_total", limit=limit)

    def logins(self, result):
        return self.metric("router_logins_total", result=result)

    def api(self, **query):
        status, text = self.get(f"/api/actors?{urllib.parse.urlencode(query)}")
        assert status == 200, text
        return json.loads(text)

    def act(self, action, headers=None, **fields):
        """Asks for an operator's action, and returns the status and the text."""
        headers = self.headers | {"Content-Type": "application/json"} | (headers or {})
        return self.get(f"/api/actions/{action}", headers, json.dumps(fields).encode())

    def dead_letter(self, group, topic, offset, partition=0):
        return self.act("dead-letter", group=group, topic=topic, partition=partition, offset=offset)

    def detach(self, link):
        """`link` is one of `links()`."""
        return self.act("detach", link_id=link["id"], name=link["name"])

    def links(self, **query):
        sessions = [it for parent in self.api(**query)["connections"] for it in parent["sessions"]]
        return [link for session in sessions for link in session["links"]]

    def peak_memory_mib(self):
        return self.memory_mib("VmHWM")

    def memory_mib(self, kind="VmRSS"):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{kind}:\s+(\d+)", status)[1]) / 1024

    def cap_memory(self, more_mib):
        """From now on, the process dies if it allocates this much more."""
        cap = int((self.memory_mib("VmData") + more_mib) * 2**20)
        resource.prlimit(self.process.pid, resource.RLIMIT_DATA, (cap, cap))

    def threads(self):
        return len(os.listdir(f"/proc/{self.process.pid}/task"))

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def hang_up(self):
        self.process.send_signal(signal.SIGHUP)

    def reload(self, config):
        """Replaces the file, sends SIGHUP, and returns the first line that the log says of it."""
        self.file.write_text(config, encoding="utf-8")
        start = len(self.log())
        self.hang_up()
        return until(lambda: re.search(".*reloaded.*\n", self.log()[start:]))[0]

    def terminate(self):
        self.process.send_signal(signal.SIGTERM)

    def exit_code(self):
        return self.process.poll()

    def kill(self):
        self.process.kill()
        self.process.wait()
