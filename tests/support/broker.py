"""A real Apache Kafka broker on loopback."""

import contextlib
import itertools
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from confluent_kafka import admin

from support import PATIENCE, TARGET, execute, until
from support.native import Native
from support.proxy import Proxy

# Under the `consumer` protocol this is also how long librdkafka waits for a heartbeat's answer.
HEARTBEAT_MS = 1000
# What a single node cannot do without. All else is then at Kafka's own defaults.
SINGLE_NODE = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "offsets.topic.replication.factor": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
}
SETTINGS = SINGLE_NODE | {
    "auto.create.topics.enable": "false",
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": "true",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.num.partitions": "1",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000",
    "group.consumer.session.timeout.ms": "6000",
    "group.consumer.min.session.timeout.ms": "6000",
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    "group.consumer.heartbeat.interval.ms": HEARTBEAT_MS,
    "group.consumer.min.heartbeat.interval.ms": HEARTBEAT_MS,
    "broker.heartbeat.interval.ms": "500",
    "broker.session.timeout.ms": "3000",
    "log.cleaner.dedupe.buffer.size": "2097152",
}


QUICK_START = ("-Xmx1g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")


# The kernel hands out ports from 32768 up, and could give one away before its server has started.
# So each pytest worker has 2,000 of its own below that, and begins at a place set by its pid.
BLOCK = int(os.environ.get("PYTEST_XDIST_WORKER", "gw9").removeprefix("gw")) % 10
PORTS = (12_000 + 2000 * BLOCK + n % 2000 for n in itertools.count(os.getpid() * 100))


def free_port():
    for port in PORTS:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def java(*arguments, options=QUICK_START):
    return ["java", *options, "-cp", f"{TARGET}/stack/kafka/*", *arguments]


class Broker:
    parent_folder, java_options, base_settings = None, QUICK_START, SETTINGS

    def __init__(self, overrides=None, protocols=(), watch=None):
        """It has one more listener for each of `protocols`, such as SASL_SSL. With `watch`, those
        are behind `proxies`, which show it all their bytes."""
        self.folder = Path(tempfile.mkdtemp(prefix="kafka-", dir=self.parent_folder))
        self.servers = f"127.0.0.1:{free_port()}"
        controller = f"127.0.0.1:{free_port()}"
        self.listeners = {it: f"127.0.0.1:{free_port()}" for it in protocols}
        listeners = {"PLAINTEXT": self.servers, "CONTROLLER": controller} | self.listeners
        protocol_map = ["CONTROLLER:PLAINTEXT", *[f"{it}:{it}" for it in ("PLAINTEXT", *protocols)]]
        settings = self.base_settings | {
            "listeners": ",".join(f"{name}://{address}" for name, address in listeners.items()),
            "listener.security.protocol.map": ",".join(protocol_map),
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": self.folder / "data",
        }
        self.proxies = []
        if watch:
            for name, address in self.listeners.items():
                self.proxies.append(Proxy(int(address.split(":")[1]), lambda it: watch(it) or it))
                self.listeners[name] = f"127.0.0.1:{self.proxies[-1].port}"
            advertised = {"PLAINTEXT": self.servers} | self.listeners
            settings["advertised.listeners"] = ",".join(map("://".join, advertised.items()))
        lines = [f"{name}={value}\n" for name, value in (settings | (overrides or {})).items()]
        self.settings = self.folder / "server.properties"
        self.settings.write_text("".join(lines))
        self.process = None
        storage = ["kafka.tools.StorageTool", "format", "-t", "dGVzdC1jbHVzdGVyLWlkMA"]
        execute(*java(*storage, "-c", self.settings), timeout=None)

    @contextlib.contextmanager
    def running(self):
        """Starts it, waits until it serves groups, and removes it in the end."""
        try:
            self.start()
            Native(self.servers).wait_for_groups()
            yield self
        finally:
            self.remove()

    def start(self):
        log = self.folder / "kafka.log"
        with log.open("w") as output:
            command = java("kafka.Kafka", self.settings, options=self.java_options)
            self.process = subprocess.Popen(command, stdout=output, stderr=output)

        def has_started():
            assert self.process.poll() is None, re.findall(
                ".*(?:ERROR|Caused by).*", log.read_text()
            )
            return "Kafka Server started" in log.read_text()

        until(has_started, timeout=120)

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def remove(self):
        self.kill()
        for proxy in self.proxies:
            proxy.__exit__()
        shutil.rmtree(self.folder)


class DefaultBroker(Broker):
    base_settings = SINGLE_NODE


@contextlib.contextmanager
def proxied_broker(alter):
    """The address of a running broker, all of whose clients' bytes pass through `alter`."""
    data, control = free_port(), free_port()
    with Proxy(data, alter) as proxy:
        settings = {
            "listeners": f"PLAINTEXT://127.0.0.1:{data},CONTROLLER://127.0.0.1:{control}",
            "advertised.listeners": f"PLAINTEXT://127.0.0.1:{proxy.port}",
            "controller.quorum.voters": f"1@127.0.0.1:{control}",
        }
        broker = Broker(settings)
        try:
            broker.start()
            yield f"127.0.0.1:{proxy.port}"
        finally:
            broker.remove()


def secured_settings(authority, password, sasl_listeners):
    """A certificate from `authority`, and PLAIN and SCRAM for the user `router`."""
    identity = authority.issue("kafka", hosts=["127.0.0.1"])
    store = identity.cert.with_suffix(".store")
    store.write_text(identity.key.read_text() + identity.cert.read_text())
    settings = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": store,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": authority.certificate,
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
    }
    scram = "scram.ScramLoginModule required"
    plain = f'plain.PlainLoginModule required user_router="{password}"'
    for listener in sasl_listeners:
        for name, module in {
            "plain": plain,
            "scram-sha-256": scram,
            "scram-sha-512": scram,
        }.items():
            key = f"listener.name.{listener}.{name}.sasl.jaas.config"
            settings[key] = f"org.apache.kafka.common.security.{module};"
    return settings


class SecuredBroker(Broker):
    """Also has mutual TLS, and SASL with and without TLS for the user `router`."""

    def __init__(self, authority, password, overrides=None, watch=None):
        self.password = password
        settings = secured_settings(authority, password, ["sasl_ssl", "sasl_plaintext"])
        settings["listener.name.ssl.ssl.client.auth"] = "required"
        super().__init__(settings | (overrides or {}), ["SSL", "SASL_SSL", "SASL_PLAINTEXT"], watch)

    def start(self):
        super().start()
        self.set_scram_password(self.password)

    def set_scram_password(self, password):
        client = admin.AdminClient({"bootstrap.servers": self.servers})
        for mechanism in (admin.ScramMechanism.SCRAM_SHA_256, admin.ScramMechanism.SCRAM_SHA_512):
            how = admin.ScramCredentialInfo(mechanism, 4096)
            change = admin.UserScramCredentialUpsertion("router", how, password.encode())
            client.alter_user_scram_credentials([change])["router"].result(PATIENCE)
