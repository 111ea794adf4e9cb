"""Queues for the other clients and the commands, on Kafka's own defaults."""

import contextlib

import pytest

from support import execute, until
from support.amqp import offsets
from support.broker import Broker
from support.drivers import Driver
from support.native import Native
from support.router import PROGRAM

pytestmark = pytest.mark.xdist_group("applications")


@pytest.mark.parametrize("name", ["proton", "rhea", "go-amqp", "protonj2"])
def test_three_receivers_share_one_partition_by_either_address(default_kafka, plain_router, name):
    topic = default_kafka.unused_name()
    addresses = [f"queue://{topic}", f"{topic}/group.id/amqp.queue.{topic}?mode=queue"]
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(Driver(name, plain_router)) for _ in range(3)]
        for number, client in enumerate(clients):
            client.attach(addresses[number % 2])
        # Some of these clients give credit only when they are asked to receive.
        for client in clients:
            client.ask("receive")
        until(lambda: sum(it["credit"] > 0 for it in plain_router.links(q=topic)) == 3)
        for number in range(3):
            with Driver("rhea", plain_router) as sender:
                sender.send(addresses[number % 2], number)
        bodies = [client.answer()[0] for client in clients]
        assert sorted(bodies) == ["0", "1", "2"]
        for client, outcome in zip(clients, ["reject", "accept", "accept"], strict=True):
            client.call("settle", outcome)
        until(lambda: default_kafka.committed(f"amqp.queue.{topic}") == {0: 3})
    assert default_kafka.values(f"{topic}.dlq") == bodies[:1]


def test_the_commands_send_to_a_queue_and_receive_from_it(default_kafka, plain_router):
    def run(*words):
        return execute(PROGRAM, *words, "--url", plain_router.url).stdout

    topic = default_kafka.unused_name()
    other_form = f"{topic}/group.id/amqp.queue.{topic}?mode=queue"
    for address, body in [(f"queue://{topic}", "a"), (other_form, "b"), (topic, "c")]:
        run("send", address, body)
    assert run("receive", f"queue://{topic}", "--count", "1") == "a\n"
    assert run("receive", f"{other_form}&until=end") == "b\nc\n"


def test_after_a_kill_only_what_was_not_accepted_comes_again(default_kafka, start_router, clients):
    address = f"queue://{default_kafka.topic(values=range(10_000))}"
    router = start_router(servers=default_kafka.servers)
    amqp = clients.connect(router)
    for received in amqp.receiver(address).take(10_000):
        if received.offset % 50:
            received.settle()
    amqp.until(lambda: router.links()[0]["unsettled"] == 200)
    amqp.idle(1)
    router.kill()
    successor = clients.connect(start_router(servers=default_kafka.servers)).receiver(address)
    assert offsets(successor.take(200)) == list(range(0, 10_000, 50))
    assert successor.drain(100) == []


def test_a_broker_that_takes_less_metadata_still_gets_commits(start_router, clients):
    broker = Broker({"offset.metadata.max.bytes": 300})
    try:
        broker.start()
        kafka = Native(broker.servers)
        topic = kafka.topic(values=range(4000))
        amqp = clients.connect(start_router(servers=broker.servers))
        for received in amqp.receiver(f"queue://{topic}").take(4000):
            if received.offset % 2 or received.offset < 10:
                received.settle()
        amqp.until(lambda: kafka.committed(f"amqp.queue.{topic}") == {0: 10})
    finally:
        broker.remove()
