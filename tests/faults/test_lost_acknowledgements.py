"""Kafka writes a record and its answer is lost, so the router's producer sends it again."""

import threading

import pytest

from support.broker import proxied_broker
from support.native import Native

TOPIC = "payments"
# A Produce answer, after its size and correlation id: no tags, one topic, and that topic's name.
ANSWER = b"\0\x02" + bytes([len(TOPIC) + 1]) + TOPIC.encode()


@pytest.fixture
def deaf():
    """While it is set, the answer to a write ends its connection."""
    return threading.Event()


@pytest.fixture
def own_kafka(deaf):
    def cut(data):
        return b"" if deaf.is_set() and data[8:].startswith(ANSWER) else data

    with proxied_broker(cut) as servers:
        (kafka := Native(servers)).topic(2, name=TOPIC)
        yield kafka


def test_a_retry_is_written_once(own_kafka, deaf, start_router, clients):
    sender = clients.connect(start_router(servers=own_kafka.servers)).sender(TOPIC)
    deaf.set()
    delivery = sender.post("once")
    clients.until(lambda: own_kafka.values(TOPIC))
    assert not delivery.remote_state
    deaf.clear()
    assert sender.outcome(delivery) is None
    assert own_kafka.values(TOPIC) == ["once"]


def test_a_time_out_on_one_link_loses_nothing_of_another_but_may_repeat_it(
    own_kafka, deaf, start_router, clients
):
    config = "kafka.producer.message.timeout.ms = 12000\nkafka.reconnect.backoff.max.ms = 200"
    amqp = clients.connect(start_router(config, servers=own_kafka.servers))
    early, late = (amqp.sender(f"{TOPIC}?partition={index}") for index in (0, 1))
    deaf.set()
    early.post("early")
    amqp.idle(9)
    delivery = late.post("late")
    assert "not known" in early.detached()[1]
    deaf.clear()
    assert late.outcome(delivery) is None
    assert list(dict.fromkeys(own_kafka.values(TOPIC))) == ["early", "late"]
