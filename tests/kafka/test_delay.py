"""Delayed delivery. These tests have their own Kafka, since all its routers share a schedule."""

import random
import time

import pytest
from proton import Data, Message, symbol

from support import PATIENCE, until
from support.broker import Broker
from support.native import Native
from support.router import release_program
from support.transactions import Controller

pytestmark = pytest.mark.xdist_group("delay")

SCHEDULE = "amqp-kafka-router.schedule"
QUICK_TAKEOVER = '[kafka.consumer]\n"session.timeout.ms" = 4000\n"heartbeat.interval.ms" = 500\n'
DAY = 86_400


@pytest.fixture(scope="module")
def kafka():
    with Broker().running() as broker:
        yield Native(broker.servers)


@pytest.fixture
def router(start_router):
    return start_router(QUICK_TAKEOVER)


def delayed(seconds, body="x", **fields):
    """Its property `due` is its time."""
    due = int((time.time() + seconds) * 1000)
    annotations = {symbol("x-opt-delivery-time"): due}
    return Message(body=body, annotations=annotations, properties={"due": str(due)}, **fields)


def lateness_ms(kafka, topic):
    return [it.timestamp()[1] - int(dict(it.headers())["due"]) for it in kafka.records(topic)]


def test_none_is_early_or_lost_when_a_copy_is_killed(kafka, router, start_router, clients):
    topic, chance = kafka.topic(3), random.Random(1)
    sender = clients.connect(router).sender(topic)
    sender.store(
        delayed(7 * DAY, "far"), *[delayed(chance.uniform(1, 12), str(n)) for n in range(500)]
    )
    until(lambda: sum(kafka.ends(topic)) > 100)
    router.kill()
    successor = start_router(QUICK_TAKEOVER)
    until(lambda: set(kafka.values(topic)) == set(map(str, range(500))))
    assert min(lateness_ms(kafka, topic)) >= 0
    until(lambda: successor.metric("router_scheduler_waiting") == 1)


def test_none_is_repeated_when_a_copy_is_stopped(kafka, router, start_router, clients):
    topic, chance = kafka.topic(), random.Random(1)
    sender = clients.connect(router).sender(topic)
    sender.store(delayed(0.1, "first"))
    until(lambda: kafka.values(topic))
    # They are due in another order than the schedule has them in.
    sender.store(*[delayed(chance.uniform(0.1, 6), str(n)) for n in range(500)])
    until(lambda: sum(kafka.ends(topic)) > 100)
    clients.drop_all()
    router.terminate()
    assert router.process.wait(PATIENCE) == 0
    successor = start_router(QUICK_TAKEOVER)
    until(lambda: len(set(kafka.values(topic))) == 501)
    successor.terminate()
    assert successor.process.wait(PATIENCE) == 0
    assert len(kafka.values(topic)) == 501


def test_what_could_not_be_delivered_is_rejected_when_it_is_sent(kafka, start_router, clients):
    topic, small = kafka.topic(), kafka.topic(config={"max.message.bytes": 1000})
    rights = f'[anonymous]\nsend = ["{topic}", "{small}", "absent"]'
    relay = clients.connect(start_router(QUICK_TAKEOVER + rights)).sender()
    outcomes = relay.send(
        delayed(367 * DAY, address=topic),
        delayed(60, address="forbidden"),
        delayed(60, address="absent"),
        delayed(60, address=f"{topic}?partition=5"),
        delayed(60, "x" * 2000, address=small),
        delayed(-60, "past", address=topic),
    )
    assert [it and it[0] for it in outcomes] == [
        "amqp:invalid-field",
        "amqp:unauthorized-access",
        "amqp:not-found",
        "enmasse:partition-not-exists",
        "enmasse:error-to-kafka",
        None,
    ]
    assert "366 days" in outcomes[0][1] and kafka.values(topic) == ["past"]


def test_a_topic_that_is_gone_holds_up_no_other_and_loses_nothing(kafka, router, amqp):
    gone, other = kafka.topic(), kafka.topic()
    amqp.sender(gone).store(delayed(3, "kept"))
    kafka.delete(gone)
    amqp.sender(other).store(delayed(4, "free"))
    until(lambda: kafka.values(other) == ["free"])
    until(lambda: gone in router.api()["scheduler"]["reason"], timeout=60)
    assert router.metric("router_scheduler_stalled") == 1
    kafka.topic(name=gone)
    until(lambda: kafka.values(gone) == ["kept"])


def test_a_transaction_that_stays_open_puts_no_message_behind_a_later_one(kafka, amqp):
    topic, other = kafka.topic(), kafka.topic()
    transaction = Controller(amqp).declare()
    transaction.send(amqp.sender(topic), delayed(20))
    amqp.idle(17)
    amqp.sender(other).store(delayed(20))
    assert transaction.commit() is None
    # Behind the other, it would be 13 seconds late.
    assert 0 <= until(lambda: lateness_ms(kafka, topic))[0] < 10_000


def test_a_panic_in_the_scheduler_loses_nothing(kafka, router, amqp):
    topic = kafka.topic()
    amqp.sender(topic).store(delayed(1, "fault-in-scheduler."))
    until(lambda: kafka.values(topic) == ["fault-in-scheduler."])
    assert router.metric("router_restarts_total", kind="scheduler") == 1


def test_version_1_of_the_schedule_is_written_and_read(kafka, router, amqp):
    topic, message = kafka.topic(), delayed(DAY, b"body", inferred=True)
    amqp.sender(topic).store(message)
    written = [it.value() for it in kafka.records(SCHEDULE) if topic.encode() in it.value()]
    data = Data()
    data.decode(written[0])
    version, _, due, *place, key, value = data.get_object()[:7]
    assert (version, str(due), place) == (1, message.properties["due"], [topic, 0])
    assert (key, bytes(value)) == (None, b"body")

    kafka.topic(name="golden")
    fields = b"\x52\x01\x55\x01\x55\x02\xa1\x06golden\x54\x00\xa0\x01k\xa0\x01v\xa0\x01h\x40"
    kafka.produce(SCHEDULE, [bytes([0xC0, len(fields) + 1, 9]) + fields], partition=4)
    [record] = until(lambda: kafka.records("golden"))
    assert (record.key(), record.value(), record.headers()) == (b"k", b"v", [("h", None)])


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_a_million_wait_in_little_memory_and_delay_no_other(kafka, start_router, clients):
    program, topic, chance = release_program(), kafka.topic(), random.Random(1)
    router = start_router(QUICK_TAKEOVER, program=program)
    sender = clients.connect(router).sender(topic)
    for _ in range(500):
        sender.store(*[delayed(chance.uniform(900, 7 * DAY), "x" * 200) for _ in range(2000)])
    until(lambda: router.metric("router_scheduler_waiting") >= 1_000_000)
    peak = router.peak_memory_mib()
    router.kill()

    router = start_router(QUICK_TAKEOVER, program=program)
    until(lambda: router.metric("router_scheduler_waiting") >= 1_000_000)
    soon = kafka.topic()
    clients.connect(router).sender(soon).store(
        *[delayed(chance.uniform(0.1, 40)) for _ in range(1000)]
    )
    until(lambda: kafka.ends(soon) == [1000], timeout=60)
    late, peaks = lateness_ms(kafka, soon), (peak, router.peak_memory_mib())
    print(f"late by {min(late)} to {max(late)} ms; at most {peaks} MiB")
    assert 0 <= min(late) <= max(late) < 1000 and max(peaks) < 100
