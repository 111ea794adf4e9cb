"""A real Kafka 0.8 or 0.9 on loopback, with its ZooKeeper."""

import contextlib
import subprocess

from support import TARGET, execute, until
from support.broker import free_port

LOGGING = """
log4j.rootLogger=INFO, out
log4j.appender.out=org.apache.log4j.ConsoleAppender
log4j.appender.out.layout=org.apache.log4j.SimpleLayout
"""


class OldBroker(contextlib.ExitStack):
    """As such brokers do by default, it creates any topic that it is asked about."""

    def __init__(self, release, folder):
        super().__init__()
        self.release, self.folder, self.port = release, folder, free_port()
        self.servers, self.data = f"127.0.0.1:{self.port}", folder / "data"
        (folder / "log4j.properties").write_text(LOGGING)

    def java(self, *arguments):
        options = ["-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
        path = f"{self.folder}:{TARGET}/stack/kafka-{self.release}/*"
        return [TARGET / "stack/java-8/env/bin/java", *options, "-cp", path, *arguments]

    def start(self):
        port = free_port()
        keeper = {"dataDir": self.folder / "zk", "clientPortAddress": "127.0.0.1"}
        main = "org.apache.zookeeper.server.ZooKeeperServerMain"
        self.serve(main, keeper | {"clientPort": port}, "binding to port")
        broker = {
            "broker.id": 0,
            "host.name": "127.0.0.1",
            "port": self.port,
            "log.dirs": self.data,
            "num.partitions": 2,
            "log.cleaner.enable": "false",
            "zookeeper.connect": f"127.0.0.1:{port}",
            "zookeeper.connection.timeout.ms": 60_000,
            "zookeeper.session.timeout.ms": 60_000,
        }
        self.serve("kafka.Kafka", broker, "[Kafka Server 0], started")

    def serve(self, main, settings, ready):
        file, log = self.folder / f"{main}.properties", self.folder / f"{main}.log"
        file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        with log.open("w") as output:
            process = subprocess.Popen(self.java(main, file), stdout=output, stderr=output)
        self.enter_context(process)
        self.callback(process.kill)

        def has_started():
            assert process.poll() is None, log.read_text()[-4000:]
            return ready in log.read_text()

        until(has_started, timeout=120)

    def produce(self, topic, pairs, codec=None):
        """Writes keys and values with that release's own producer."""
        flags = ["--broker-list", self.servers, "--topic", topic, "--property", "parse.key=true"]
        flags += ["--request-required-acks", "1", "--message-send-max-retries", "100"]
        flags += ["--compression-codec", codec] if codec else []
        flags += ["--new-producer"] if self.release == "0.8" else []
        lines = "".join(f"{key}\t{value}\n" for key, value in pairs).encode()
        command = self.java("kafka.tools.ConsoleProducer", *flags)
        execute(*command, input=lines, text=False, timeout=120)
