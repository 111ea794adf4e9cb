"""A real Apache Kafka broker on loopback."""

import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from support import TARGET, until

SETTINGS = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
    "auto.create.topics.enable": "false",
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": "true",
    "offsets.topic.num.partitions": "1",
    "offsets.topic.replication.factor": "1",
    "transaction.state.log.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    "group.consumer.heartbeat.interval.ms": "200",
    "group.consumer.min.heartbeat.interval.ms": "200",
    "broker.heartbeat.interval.ms": "500",
    "broker.session.timeout.ms": "3000",
    "log.cleaner.dedupe.buffer.size": "2097152",
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def java(*arguments):
    options = ["-Xmx1g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    return ["java", *options, "-cp", f"{TARGET}/stack/kafka/*", *arguments]


class Broker:
    def __init__(self, overrides=None):
        self.folder = Path(tempfile.mkdtemp(prefix="kafka-"))
        self.servers = f"127.0.0.1:{free_port()}"
        controller = f"127.0.0.1:{free_port()}"
        settings = SETTINGS | {
            "listeners": f"PLAINTEXT://{self.servers},CONTROLLER://{controller}",
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": self.folder / "data",
        }
        lines = [f"{name}={value}\n" for name, value in (settings | (overrides or {})).items()]
        self.settings = self.folder / "server.properties"
        self.settings.write_text("".join(lines))
        self.process = None
        storage = ["kafka.tools.StorageTool", "format", "-t", "dGVzdC1jbHVzdGVyLWlkMA"]
        subprocess.run(java(*storage, "-c", self.settings), check=True, capture_output=True)

    def start(self):
        log = self.folder / "kafka.log"
        with log.open("w") as output:
            command = java("kafka.Kafka", self.settings)
            self.process = subprocess.Popen(command, stdout=output, stderr=output)

        def has_started():
            assert self.process.poll() is None, log.read_text()[-4000:]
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
        shutil.rmtree(self.folder)
