"""Half an hour of load, with connections, links and transactions coming and going."""

import contextlib
import os
import random
import statistics
import time

import pytest

from support import until
from support.amqp import Clients
from support.router import release_program_with_faults
from support.storm.rig import Client
from support.transactions import Controller

MINUTES = float(os.environ.get("SOAK_MINUTES", 30))
KINDS = ["connection", "session", "link", "partition_producer", "group_member"]


def visit(router, topic, dice):
    """A client that does some work, and leaves with more undone, politely or not."""
    amqp = Clients().connect(router)
    senders = [amqp.sender(topic, session=amqp.new_session()) for _ in range(3)]
    receiver = amqp.receiver(f"{topic}/group.id/{topic}-{dice.randrange(20)}", credit=100)
    for sender in senders:
        sender.store(*["x" * dice.randrange(2000)] * 10)
    transaction = Controller(amqp).declare()
    transaction.accept(*receiver.take(10))
    transaction.send(senders[0], "y")
    dice.choice([transaction.commit, transaction.roll_back, receiver.close, senders[0].close])()
    senders[1].post("unanswered")
    dice.choice([amqp.close, amqp.write])()
    amqp.drop()


def census(router):
    until(lambda: router.actors("connection") == 2 and router.actors("group_member") == 1)
    counts = {kind: router.actors(kind) for kind in KINDS}
    counts["transactions"] = router.metric("router_transactions_open")
    return counts | {
        # The kernel can evict the program's own pages meanwhile, which would hide a leak.
        "MiB": router.memory_mib("RssAnon"),
        "threads": router.threads(),
        "files": router.descriptors(),
    }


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
        samples, deadline = [], time.monotonic() + MINUTES * 60
        while time.monotonic() < deadline:
            for _ in range(10):
                visit(router, visited, dice)
            samples.append(census(router))
    # The first sixth warms up the allocator. The second is compared with the last.
    sixth = len(samples) // 6
    medians = [
        {name: statistics.median(it[name] for it in part) for name in samples[0]}
        for part in (samples[number * sixth :][:sixth] for number in range(6))
    ]
    early, late = medians[1], medians[-1]
    accepted, received = (
        router.metric("router_messages_total", direction=it, outcome="accepted")
        for it in ("ingress", "egress")
    )
    print(f"{len(samples) * 10} visits, {accepted:.0f} messages", *medians, sep="\n")
    assert min(accepted, received) > MINUTES * 60 * 500
    slack = {"MiB": 3, "threads": 2, "files": 2}
    assert all(late[name] <= early[name] + slack.get(name, 0) for name in early), (early, late)
