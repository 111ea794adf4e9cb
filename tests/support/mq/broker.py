"""A queue manager as the bridges' tests use it, through MQSC commands and the client library.

It is the stand-in, unless `ROUTER_TEST_MQ` names a real one. `docs/ibm-mq.md` says how.
"""

import contextlib
import os
import re
import urllib.parse
import uuid

from support import PATIENCE, TARGET, execute, until
from support.broker import free_port
from support.mq.application import INPUT_SHARED, MAX_LENGTH, Application, MqError
from support.mq.manager import NAME, Manager
from support.queues.client import PASSWORD

LIBRARY = "libmqm_r.so"


def unique(prefix):
    return f"{prefix}.{uuid.uuid4().hex[:10].upper()}"


class QueueManager:
    """The user `getter` may only get, `bridge` may only put, and `admin` may do anything."""

    preset = "ibm-mq"

    def define_channels(self):
        """The bridges' channel keeps MQ's default limit of 4 MiB."""
        self.channel, self.wide_channel = (
            self.define_channel(),
            self.define_channel(MAXMSGL=MAX_LENGTH),
        )
        self.url = self.url_of()

    def url_of(self, port=None, channel=None, name=None):
        place = f"127.0.0.1:{port or self.port}/{name or self.name}"
        return f"mq://{place}?channel={channel or self.channel}"

    def command(self, start, **settings):
        return self.mqsc(" ".join([start, *(f"{key}({it})" for key, it in settings.items())]))

    def define_channel(self, **settings):
        name = unique("TEST")
        self.command(f"DEFINE CHANNEL({name})", CHLTYPE="SVRCONN", **settings)
        return name

    def queue(self, exclusive=False, kind="QLOCAL", **settings):
        """The bridge itself asks for exclusive access, so that takes no setting."""
        name = unique("TEST")
        depth = {"MAXDEPTH": 1_000_000} if kind == "QLOCAL" else {}
        self.command(f"DEFINE {kind}({name})", **depth | settings)
        self.allow(name, "getter", "GET")
        self.allow(name, "bridge", "PUT")
        return name

    def allow(self, queue, user, rights):
        self.command(
            "SET AUTHREC", PROFILE=queue, OBJTYPE="QUEUE", PRINCIPAL=f"'{user}'", AUTHADD=rights
        )

    def alter(self, queue, **settings):
        self.command(f"ALTER QLOCAL({queue})", **settings)

    def depth(self, queue):
        """On a real queue manager, messages that are got and not committed do not count."""
        return int(
            re.search(r"CURDEPTH\((\d+)\)", self.mqsc(f"DISPLAY QLOCAL({queue}) CURDEPTH"))[1]
        )

    def application(self):
        place = (self.name, self.wide_channel, "127.0.0.1", self.port)
        return Application(self.library, *place, "admin", PASSWORD)

    def put(self, queue, messages):
        with self.application() as application:
            application.put(queue, messages)

    def take(self, queue, count, **options):
        with self.application() as application:
            return list(application.take(queue, count, PATIENCE, **options))

    @contextlib.contextmanager
    def hold(self, queue):
        with self.application() as application:
            application.open(queue, INPUT_SHARED)
            yield

    def is_free(self, queue):
        with contextlib.suppress(MqError), self.hold(queue):
            return True
        return False


class StandIn(QueueManager):
    name, library = NAME, str(TARGET / "debug/examples" / LIBRARY)

    def __init__(self):
        self.port = free_port()
        self.manager = Manager(self.port, dict.fromkeys(["getter", "bridge", "admin"], PASSWORD))
        self.mqsc, self.start, self.kill = self.manager.mqsc, self.manager.start, self.manager.kill
        self.violations = self.manager.violations
        self.environment = {"LD_LIBRARY_PATH": os.path.dirname(self.library)}
        self.start()
        self.define_channels()

    def remove(self):
        self.kill()
        assert self.violations == []


class Real(QueueManager):
    library, environment = LIBRARY, {}

    def __init__(self):
        url = urllib.parse.urlsplit(os.environ["ROUTER_TEST_MQ"])
        assert url.hostname in ("127.0.0.1", "localhost"), (
            "the tests restart it, so it must be local"
        )
        self.name, self.port = url.path.lstrip("/"), url.port
        self.define_channels()

    def run(self, *command, **options):
        """Runs one of MQ's own programs, behind any words of `ROUTER_TEST_MQ_EXEC`."""
        command = [*os.environ.get("ROUTER_TEST_MQ_EXEC", "").split(), *command, self.name]
        return execute(*command, timeout=300, **options).stdout

    def mqsc(self, command):
        return self.run("runmqsc", input=f"{command}\n")

    def kill(self):
        self.run("endmqm", "-i")

    def start(self):
        self.run("strmqm")

        def answers():
            with contextlib.suppress(MqError), self.application():
                return True
            return False

        until(answers, timeout=120)

    def remove(self):
        """Its objects named TEST.* are left for whoever wants to look at a failure."""
