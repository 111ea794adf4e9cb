"""Three Kafka brokers, two routers, a queue and clients under load, and the history of it all."""

import contextlib
import itertools
import json
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

from confluent_kafka import KafkaException, TopicPartition

from support import PATIENCE, PROJECT, execute, until
from support.bridges import bridge_config
from support.broker import free_port
from support.cluster import Cluster
from support.drivers import ENV
from support.native import Native
from support.proxy import Proxy
from support.queues import Artemis
from support.router import Router

HERE = Path(__file__).parent
CLIENTS = {"rhea": ["node", HERE / "client.js"], "proton": [sys.executable, HERE / "client.py"]}

# Seconds between faults, in which nothing explains a repeat.
CALM = 1
SCHEDULE = "amqp-kafka-router.schedule"
# A retry keeps the producer's time, which says nothing of when it was written.
KAFKA = {"log.message.timestamp.type": "LogAppendTime"}


def now():
    return int(time.time() * 1000)


class Client:
    def __init__(self, kind, **options):
        command = [*CLIENTS[kind], json.dumps(options)]
        env = ENV | {"PYTHONPATH": str(PROJECT / "tests")}
        self.process = subprocess.Popen(command, env=env, stdin=subprocess.PIPE, text=True)
        self.history = Path(options["file"])

    def tell(self, command):
        print(command, file=self.process.stdin, flush=True)

    def is_silent(self):
        """Whether a second passes in which it has nothing to note."""
        before = self.history.stat().st_size
        time.sleep(1)
        return self.history.stat().st_size == before

    def stop(self):
        """A sender first waits for its outcomes."""
        self.process.stdin.close()
        assert self.process.wait(2 * PATIENCE) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()


class Rig(contextlib.ExitStack):
    """`main` has two senders and a group of three, and `bulk` one sender and a group of two.

    `out` is bridged through a queue into `back`.
    """

    def __init__(self, folder, timeouts, program):
        """`program` has the feature `faults`, and the checker is among the examples beside it."""
        super().__init__()
        self.folder, self.timeouts, self.program = folder, timeouts, program
        # What each of the two routers runs when it is next started.
        self.programs = [program, program]
        self.senders, self.receivers, self.groups, self.commits = [], [], {}, {}
        self.busy_topics, self.busy_groups = [], set()
        self.retired, self.log_starts = set(), {}
        self.first_links = itertools.count(0, 100_000)

    def start(self, rate):
        """`rate` is that of `bulk`, in messages a second. The others have 400 together."""
        self.history = self.enter_context((self.folder / "rig.history").open("a", buffering=1))
        self.cluster = self.enter_context(Cluster(KAFKA | self.timeouts.kafka))
        self.kafka = Native(self.cluster.servers)
        self.kafka.wait_for_groups()
        self.judge = self.kafka.consumer("judge")
        self.schedule_watcher = self.kafka.consumer("amqp-kafka-router.scheduler")
        for topic, partitions in {"main": 4, "bulk": 2, "out": 1, "back": 1}.items():
            self.add_topic(topic, partitions)
        self.kafka.topic(name="markers")
        self.note("copied", "out", "back")

        self.queues = Artemis()
        self.callback(self.queues.remove)
        self.queues.start()
        self.queue_network = self.enter_context(Proxy(self.queues.port))
        queue = self.queues.queue(exclusive=True)
        url = f"amqp://127.0.0.1:{self.queue_network.port}"
        self.config = self.timeouts.router
        self.config += bridge_config(self.queues, queue, "out", "from-kafka", name="out", url=url)
        self.config += bridge_config(self.queues, queue, "back", name="back", url=url)

        self.ports, self.routers = [free_port(), free_port()], [None, None]
        self.client_networks = [self.enter_context(Proxy(port)) for port in self.ports]
        for index in (0, 1):
            self.start_router(index)
        for _ in range(2):
            self.add_receiver("rhea", "bulk", "haulers")
        for kind in "rhea", "rhea", "proton":
            self.add_receiver(kind, "main", "readers")
        self.wait_until_shared("haulers", "readers")
        self.add_sender("rhea", "bulk", rate)
        self.add_sender("rhea", "main", 280)
        self.add_sender("proton", "main", 20)
        self.add_sender("rhea", "out", 100)

        stopping = threading.Event()
        watcher = threading.Thread(target=self.watch_commits, args=[stopping])
        watcher.start()
        self.callback(watcher.join)
        self.callback(stopping.set)
        self.settle()

    def add_topic(self, name, partitions):
        """After each fault, it must get new messages."""
        self.busy_topics.append(self.kafka.topic(partitions, name=name))

    def add_sender(self, kind, topic, rate, **options):
        self.senders.append(self.client(kind, topic, rate=rate, **options))

    def add_receiver(self, kind, topic, group, **options):
        """After each fault, its group must catch up."""
        self.busy_groups.add(group)
        self.receivers.append(self.client(kind, topic, group, **options))

    def wait_until_shared(self, *groups):
        """Both routers have partitions. Joining under load could repeat records, with no fault."""
        for group in groups:
            self.wait(lambda it=group: sum(map(bool, self.kafka.shares(it) or [])) >= 2)

    def start_router(self, index):
        flags = ["--kafka", self.cluster.proxied_servers, "--http", "127.0.0.1:0"]
        flags += ["--listen", f"127.0.0.1:{self.ports[index]}"]
        router = Router(self.folder, self.config, None, self.programs[index], flags, ready=False)
        self.routers[index] = self.enter_context(router)

    def restart_router(self, index):
        self.routers[index].terminate()
        assert self.routers[index].process.wait(PATIENCE) == 0
        self.start_router(index)

    def client(self, kind, topic, group=None, rate=0, **options):
        if group and group not in self.groups:
            self.note("reads", topic, group)
            self.groups[group] = topic
        link, ports = next(self.first_links), [it.port for it in self.client_networks]
        file = str(self.folder / f"{link}.history")
        # Links differ by one from client to client, so that they begin on different routers.
        options |= {"first_link": link + link // 100_000, "file": file, "ports": ports}
        client = Client(kind, topic=topic, group=group, rate=rate, **options)
        self.callback(client.kill)
        return client

    def retire(self, group):
        """Its commits are no longer watched."""
        self.retired.add(group)

    def delete_records(self, topic):
        """They stay out of the history, even if killed brokers forget that they were deleted."""
        [self.log_starts[topic]] = self.kafka.ends(topic)
        self.kafka.delete_before(topic, self.log_starts[topic])

    def note(self, *words, at=None):
        self.history.write(" ".join(map(str, [at or now(), *words])) + "\n")

    def watch_commits(self, stopping):
        consumers = {}
        while not stopping.wait(0.2):
            for group, topic in self.groups.copy().items():
                if group not in self.retired:
                    consumers[group] = (
                        consumers[group] if group in consumers else self.kafka.consumer(group)
                    )
                    with contextlib.suppress(KafkaException):
                        self.look_at_commits(group, topic, consumers[group])
                elif group in consumers:
                    consumers.pop(group).close()

    def look_at_commits(self, group, topic, consumer):
        count = len(consumer.list_topics(topic, 2).topics[topic].partitions)
        asked = [TopicPartition(topic, index) for index in range(count)]
        for it in consumer.committed(asked, 2) if asked else []:
            if it.offset >= 0 and self.commits.get((group, it.partition)) != it.offset:
                self.commits[group, it.partition] = it.offset
                self.note("committed", topic, group, it.partition, it.offset)

    def wait(self, condition):
        """It restarts a failed coordinator, and a router that panics have worn out."""

        def pause():
            time.sleep(0.2)
            self.cluster.restart_failed_coordinators()
            for index, router in enumerate(self.routers):
                if router.exit_code() is not None:
                    assert "failed after 5 restarts" in router.log()
                    assert router.log().count("a test asked") > 5
                    self.start_router(index)

        return until(condition, timeout=4 * PATIENCE + self.timeouts.delivery, pause=pause)

    def catch_up(self, group):
        ends = list(enumerate(self.kafka.ends(self.groups[group])))
        self.wait(lambda: all(self.commits.get((group, n), 0) >= end for n, end in ends))

    def settle(self):
        """Waits for new messages everywhere, and for the groups to be past all that are there."""
        for topic, before in {it: sum(self.kafka.ends(it)) for it in self.busy_topics}.items():
            self.wait(lambda topic=topic, before=before: sum(self.kafka.ends(topic)) > before)
        for group in self.busy_groups:
            self.catch_up(group)
        if "later" in self.busy_topics:
            # One copy's part of the schedule can stand still while the other's brings new messages.
            ends = self.kafka.ends(SCHEDULE)
            self.wait(lambda: self.has_moved_delayed(ends))

    def suffer(self, name, fault, dice, explains_repeats):
        """If it explains repeats, it does so until everything has recovered from it."""
        began = now()
        try:
            fault(self, dice)
            self.settle()
        except TimeoutError:
            print(f"stuck after {name}:", *(it.api() for it in self.routers), sep="\n")
            for node, broker in self.cluster.brokers.items():
                shutil.copy(broker.folder / "kafka.log", self.folder / f"kafka-{node}.txt")
            raise
        if explains_repeats:
            self.note("fault", now(), at=began)
        print(f"{name}: {(now() - began) / 1000:.1f} s", flush=True)
        time.sleep(CALM)

    def last_value(self, topic):
        self.judge.assign([TopicPartition(topic, 0, self.kafka.ends(topic)[0] - 1)])
        value = self.judge.poll(PATIENCE).value()
        self.judge.unassign()
        return value

    def has_moved_delayed(self, ends):
        """It asks a consumer, since the admin client can crash while a broker restarts."""
        levels = [TopicPartition(SCHEDULE, level) for level, end in enumerate(ends) if end]
        with contextlib.suppress(KafkaException):
            commits = self.schedule_watcher.committed(levels, 2) if levels else []
            return all(it.offset >= ends[it.partition] for it in commits)

    def verdict(self):
        """Stops the load, lets all come to rest, and has the checker judge the history."""
        for sender in self.senders:
            sender.stop()
        if "later" in self.busy_topics:
            self.wait(lambda: self.has_moved_delayed(self.kafka.ends(SCHEDULE)))
        for group in self.groups:
            self.catch_up(group)
        self.wait(lambda: self.last_value("back") == self.last_value("out"))
        for receiver in self.receivers:
            receiver.stop()
        for topic in {"out", "back", *self.groups.values()}:
            for it in self.kafka.each_record(topic):
                if it.offset() >= self.log_starts.get(topic, 0):
                    place, id = (topic, it.partition(), it.offset()), it.value().decode().strip()
                    self.note("stored", *place, id, at=it.timestamp()[1])
        command = [self.program.parent / "examples/judge", *self.folder.glob("*.history")]
        return execute(*command, timeout=None).stdout.strip()
