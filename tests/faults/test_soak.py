"""Half an hour of load, while connections, transactions and subscriptions come and go."""

import contextlib
import itertools
import os
import random
import statistics
import time

import pytest
from proton import Message, symbol

from support import until
from support.amqp import DURABLE, TOPIC, Clients
from support.hub_client import Client as HubClient
from support.router import release_program_with_faults
from support.storm.rig import Client
from support.transactions import Controller

MINUTES = float(os.environ.get("SOAK_MINUTES", 30))
KINDS = ["connection", "session", "link", "partition_producer", "group_member", "reader"]
KINDS += ["temporary_queue", "scheduler"]


def partition_receiver(amqp, topic, dice):
    return amqp.receiver(f"{topic}/group.id/{topic}-{dice.randrange(20)}", credit=100)


def queue_receiver(amqp, topic, dice):
    return amqp.receiver(f"queue://{topic}", credit=100, selector=dice.choice([None, "n < 7"]))


def plain_subscriber(amqp, topic, dice):
    return amqp.receiver(topic, credit=100, source=TOPIC, selector=dice.choice([None, "n < 7"]))


def durable_subscriber(amqp, topic, dice):
    """It has a new name each time, and deletes the subscription of the one before."""
    name = f"news-{next(SUBSCRIPTIONS)}"
    if LEFT_BEHIND:
        amqp.unsubscriber(LEFT_BEHIND.pop()).close()
    LEFT_BEHIND.append(name)
    return amqp.receiver(topic, credit=100, source=DURABLE, name=name, selector="n < 7")


def shared_subscriber(amqp, topic, dice):
    source = {"capabilities": ["topic", "shared", "global"]}
    return amqp.receiver(topic, credit=100, source=source, name=f"shared-{dice.randrange(5)}")


RECEIVERS = [partition_receiver, queue_receiver, plain_subscriber]
RECEIVERS += [durable_subscriber, shared_subscriber]
SUBSCRIPTIONS, LEFT_BEHIND = itertools.count(), []


def send_and_receive(amqp, topic, dice):
    senders = [amqp.sender(topic, session=amqp.new_session()) for _ in range(3)]
    receiver = dice.choice(RECEIVERS)(amqp, topic, dice)
    for sender in senders:
        body = "x" * dice.randrange(2000)
        sender.store(*[Message(body=body, properties={"n": n}) for n in range(10)])
    transaction = Controller(amqp).declare()
    transaction.accept(*receiver.take(10))
    transaction.send(senders[0], "y")
    dice.choice([transaction.commit, transaction.roll_back, receiver.close, senders[0].close])()
    senders[1].post("unanswered")


def reply_late_to_a_temporary_queue(amqp, topic, dice):
    replies, address = amqp.temporary_queue()
    due = {symbol("x-opt-delivery-time"): int(time.time() * 1000) + dice.randrange(60_000)}
    amqp.sender().store(Message(body="later", address=topic, annotations=due))
    amqp.sender(address).store("read", "unread")
    replies.accept(1)


def use_an_event_hub(amqp, topic, dice):
    assert (hub := HubClient(amqp)).put("any token") == 200
    reader = hub.reader(topic, start="offset > '@latest'")
    amqp.sender(f"{topic}/Partitions/0").store("read", "unread")
    reader.one()


def visit(router, topic, dice):
    """A client that does some work, and leaves with more undone, politely or not."""
    amqp, others = Clients().connect(router), [reply_late_to_a_temporary_queue, use_an_event_hub]
    dice.choice([send_and_receive] * 5 + others)(amqp, topic, dice)
    dice.choice([amqp.close, amqp.write])()
    amqp.drop()
    until(lambda: router.actors("connection") == 2)


def start_two_transactional_producers(router, topic):
    """The router starts a second once two commits come close together, as visitors' do by chance.

    It has threads and descriptors of its own, so every census must find it.
    """
    amqp = Clients().connect(router)
    sender, controller = amqp.sender(topic), Controller(amqp)

    def commit_without_a_pause():
        for _ in range(10):
            transaction = controller.declare()
            transaction.send(sender, "y")
            assert transaction.commit() is None
        return router.metric("router_transaction_producers") >= 2

    until(commit_without_a_pause)
    amqp.close()
    amqp.drop()


def census(router, topic):
    """Once the visitors' consumers have gone. The steady receiver and the scheduler keep theirs."""
    until(lambda: router.actors("group_member") == 2 and not router.actors("reader"), timeout=120)
    start_two_transactional_producers(router, topic)
    # mimalloc gives freed memory back to the kernel only after 4 s, and a look at a group's lag
    # takes memory, threads and descriptors for a moment. So a leak shows in the least of several
    # readings.
    readings = []
    for _ in range(15):
        time.sleep(1)
        # The kernel can evict the program's own pages meanwhile, which would hide a leak.
        readings.append((router.memory_mib("RssAnon"), router.threads(), router.descriptors()))
    counts = {kind: router.actors(kind) for kind in KINDS}
    counts["transactions"] = router.metric("router_transactions_open")
    counts["transactional producers"] = router.metric("router_transaction_producers")
    mib, threads, files = map(min, zip(*readings, strict=True))
    return counts | {"MiB": mib, "threads": threads, "files": files}


@pytest.mark.long
@pytest.mark.timeout(0)
def test_memory_threads_descriptors_and_actors_stay_flat(kafka, start_router, group, tmp_path):
    router = start_router(program=release_program_with_faults(tmp_path))
    steady, visited, dice = kafka.topic(2), kafka.topic(3), random.Random(1)
    options = {
        "ports": [int(router.address.split(":")[1])],
        "topic": steady,
        "file": os.devnull,
        "first_link": 0,
    }
    with contextlib.ExitStack() as load:
        load.callback(Client("rhea", rate=1000, **options).kill)
        load.callback(Client("rhea", group=group, **options).kill)
        samples, visits, deadline = [], 0, time.monotonic() + MINUTES * 60
        while time.monotonic() < deadline:
            pause = time.monotonic() + MINUTES * 2
            while time.monotonic() < pause:
                visit(router, visited, dice)
                visits += 1
            samples.append(census(router, visited))
    # The first sixth warms up the allocator. The second is compared with the last.
    sixth, extra = divmod(len(samples), 6)
    assert sixth >= 2, "the run is too short to judge"
    medians = [
        {name: statistics.median(it[name] for it in part) for name in samples[0]}
        for part in (samples[extra + number * sixth :][:sixth] for number in range(6))
    ]
    early, late = medians[1], medians[-1]
    accepted, received = (
        router.metric("router_messages_total", direction=it, outcome="accepted")
        for it in ("ingress", "egress")
    )
    print(f"{visits} visits, {accepted:.0f} messages", *medians, sep="\n")
    assert min(accepted, received) > MINUTES * 60 * 500
    slack = {"MiB": 3, "threads": 2, "files": 2}
    assert all(late[name] <= early[name] + slack.get(name, 0) for name in early), (early, late)
