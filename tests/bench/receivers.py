"""Measures the receiving side: many links, links that come and go, and slow or failing ones."""

import argparse
import collections
import contextlib
import json
import os
import random
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

from support import until
from support.amqp import RELEASED, Clients
from support.broker import Broker
from support.native import Native
from support.router import ONE_BATCH_TO_A_FETCH, Router, release_program
from support.transactions import Controller

# The tests' brokers hurry their groups along. These are Kafka's own defaults.
KAFKA = {"group.initial.rebalance.delay.ms": 3000, "group.min.session.timeout.ms": 6000}


class Scene(contextlib.ExitStack):
    """A router with an empty configuration, and a group of its own."""

    def __init__(self, kafka, program):
        super().__init__()
        self.kafka, self.program, self.clients = kafka, program, Clients()
        self.group, self.router = kafka.unused_name(), self.start_router()
        self.callback(self.clients.drop_all)

    def start_router(self, config=""):
        folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        return self.enter_context(Router(folder, config, self.kafka.servers, self.program))

    def address(self, topic):
        return f"{topic}/group.id/{self.group}"

    def receiver(self, topic, credit=0):
        return self.clients.connect(self.router).receiver(self.address(topic), credit)

    def attach_many(self, addresses):
        links = []
        for number, address in enumerate(addresses):
            if number % 1000 == 0:
                amqp = self.clients.connect(self.router)
            links.append(amqp.receiver(address, credit=10, wait=False))
        self.clients.until(lambda: all(link.is_attached() for link in links), timeout=300)

        def are_settled():
            self.clients.idle(1)
            return self.router.metric("router_links", state="starting") == 0

        self.clients.until(are_settled, timeout=300)

    def idle_cost(self):
        def cpu_seconds():
            fields = Path(f"/proc/{self.router.process.pid}/stat").read_text().split()
            return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

        time.sleep(12)
        before = cpu_seconds()
        time.sleep(20)
        return (
            f"{self.router.threads()} threads, {self.router.memory_mib():.0f} MiB, "
            f"{(cpu_seconds() - before) * 5:.1f}% of a core"
        )


def ten_thousand_receivers_in_one_group(scene):
    scene.attach_many([scene.address(scene.kafka.topic(12))] * 10_000)
    return scene.idle_cost()


def a_thousand_receivers_in_groups_of_their_own(scene):
    address = scene.address(scene.kafka.topic())
    scene.attach_many([f"{address}-{number}" for number in range(1000)])
    return scene.idle_cost()


def attach_take_one_and_detach_beside_a_steady_receiver(scene):
    topic = scene.kafka.topic(6, values=range(2000))
    steady, amqp, times = scene.receiver(topic), scene.clients.connect(scene.router), []
    for _ in range(200):
        steady.accept(10)
        began = time.monotonic()
        (visitor := amqp.receiver(scene.address(topic), credit=1)).accept(1)
        visitor.close()
        times.append(1000 * (time.monotonic() - began))
    return f"median {statistics.median(times):.1f} ms, slowest of 200 {max(times):.1f} ms"


def twenty_receivers_that_come_and_go(scene):
    topic, dice = scene.kafka.topic(8, values=range(1000)), random.Random(1)
    links = [scene.receiver(topic, credit=1000) for _ in range(20)]
    scene.clients.until(lambda: any(link.arrived for link in links))
    accepted, held, pause, last = collections.Counter(), 0, 0, time.monotonic()
    while len(accepted) < 8000:
        scene.clients.pump()
        for link in links:
            for received in link.accept(min(5, len(link.arrived))):
                accepted[received.partition, received.offset] += 1
                pause, last = max(pause, time.monotonic() - last), time.monotonic()
                link.link.flow(1)
        if dice.random() < 0.2:
            (leaver := links.pop(dice.randrange(20))).close()
            held += len(leaver.arrived)
            links.append(scene.receiver(topic, credit=1000))
    twice = accepted.total() - 8000
    return f"{twice} accepted twice, {held} held by leavers, longest pause {1000 * pause:.0f} ms"


def a_committing_client_beside_eight_slow_receivers(scene):
    slow_topic = scene.kafka.topic(values=["x" * 10_000] * 2000)
    topic, slow = scene.kafka.topic(values=["x" * 10_000] * 2000), []
    for number in range(8):
        address = f"{scene.address(slow_topic)}-{number}"
        slow.append(scene.clients.connect(scene.router).receiver(address, credit=1000))
    scene.clients.until(lambda: all(len(link.arrived) == 1000 for link in slow))
    amqp = scene.clients.connect(scene.router)
    receiver, controller = amqp.receiver(scene.address(topic), credit=1), Controller(amqp)
    amqp.until(lambda: receiver.arrived)
    began = served = time.monotonic()
    for _ in range(20):
        (transaction := controller.declare()).accept(*receiver.take(100))
        assert transaction.commit() is None
        while served + 0.05 < time.monotonic():
            served += 0.05
            for link in slow:
                link.accept(1)
                link.link.flow(1)
    return f"2,000 in {time.monotonic() - began:.1f} s, {scene.router.peak_memory_mib():.0f} MiB"


def another_partition_beside_a_record_that_is_always_released(scene):
    def rate(releases):
        topic = scene.kafka.topic(2)
        scene.kafka.produce(topic, ["x"] * 30_000, partition=1)
        scene.kafka.produce(topic, ["x"] * 30_000 * releases, partition=0)
        receiver, count = scene.receiver(topic, credit=500), 0
        scene.clients.until(lambda: receiver.arrived)
        began = time.monotonic()
        while count < 30_000:
            scene.clients.pump()
            taken = receiver.take(len(receiver.arrived))
            for it in taken:
                it.settle(RELEASED) if (it.partition, it.offset) == (0, 0) else it.settle()
            count += sum(it.partition for it in taken)
            receiver.link.flow(len(taken))
        seconds = time.monotonic() - began
        receiver.close()
        return f"{count / seconds:,.0f}"

    return f"{rate(True)} records a second, and {rate(False)} without it"


def a_record_that_ends_twelve_links_in_turn(scene):
    topic, counts = scene.kafka.topic(values=["poison", "next", "last"]), []
    for _ in range(12):
        received = (receiver := scene.receiver(topic)).one()
        counts += [received.message.delivery_count] * (received.text == "poison")
        receiver.close()
    return (
        f"counts {counts}, then dead-lettered: {until(lambda: scene.kafka.values(f'{topic}.dlq'))}"
    )


def backlog(scene, values, settings):
    topic, producer = scene.kafka.topic(), scene.kafka.producer({"linger.ms": 100} | settings)
    for value in values:
        while len(producer) > 50_000:
            producer.poll(0.05)
        producer.produce(topic, value)
    producer.flush()
    scene.receiver(scene.kafka.topic(values=["warm"])).accept(1)
    scene.group, before = f"{scene.group}-2", scene.router.peak_memory_mib()
    scene.receiver(topic).accept(1)
    scene.clients.idle(3)
    return f"{scene.router.peak_memory_mib() - before:.0f} MiB"


def a_backlog_of_tiny_records(scene):
    return backlog(scene, ["x"] * 1_000_000, {})


def a_backlog_of_json_under_zstd(scene):
    def order(number):
        lines = [{"article": f"article-{it}", "quantity": it, "unit": "piece"} for it in range(8)]
        return json.dumps({"order": number, "currency": "EUR", "lines": lines})

    return backlog(scene, map(order, range(300_000)), {"compression.type": "zstd"})


def a_backlog_of_one_letter_under_zstd(scene):
    return backlog(scene, ["a" * 500_000] * 2000, {"compression.type": "zstd"})


def the_same_with_one_batch_to_a_fetch(scene):
    scene.router = scene.start_router(ONE_BATCH_TO_A_FETCH)
    return a_backlog_of_one_letter_under_zstd(scene)


def all_partitions_move_after_one_of_two_copies_is_killed(scene):
    topic, doomed = scene.kafka.topic(4), scene.start_router()
    scene.receiver(topic, credit=10)
    (lost := scene.clients.connect(doomed)).receiver(scene.address(topic))
    scene.clients.until(lambda: scene.kafka.shares(scene.group) == [2, 2])
    scene.clients.idle(2)
    doomed.kill()
    lost.drop()
    began = time.monotonic()
    scene.receiver(topic, credit=10)

    def partitions():
        return sum(len(link["member"]["partitions"]) for link in scene.router.links())

    scene.clients.until(lambda: partitions() == 4, timeout=120)
    return f"{time.monotonic() - began:.1f} s"


MEASURES = [
    ten_thousand_receivers_in_one_group,
    a_thousand_receivers_in_groups_of_their_own,
    attach_take_one_and_detach_beside_a_steady_receiver,
    twenty_receivers_that_come_and_go,
    a_committing_client_beside_eight_slow_receivers,
    another_partition_beside_a_record_that_is_always_released,
    a_record_that_ends_twelve_links_in_turn,
    a_backlog_of_tiny_records,
    a_backlog_of_json_under_zstd,
    a_backlog_of_one_letter_under_zstd,
    the_same_with_one_batch_to_a_fetch,
    all_partitions_move_after_one_of_two_copies_is_killed,
]


def main():
    parser = argparse.ArgumentParser(prog="tests/bench/run receivers", description=__doc__)
    parser.add_argument("--only", metavar="PATTERN", default="", help="run those that match")
    only, program, broker = parser.parse_args().only, release_program("--bins"), Broker(KAFKA)
    try:
        broker.start()
        (kafka := Native(broker.servers)).wait_for_groups()
        for measure in [it for it in MEASURES if re.search(only, it.__name__)]:
            with contextlib.redirect_stdout(sys.stderr), Scene(kafka, program) as scene:
                result = measure(scene)
            print(f"| {measure.__name__.replace('_', ' ').capitalize()} | {result} |", flush=True)
    finally:
        broker.remove()


if __name__ == "__main__":
    main()
