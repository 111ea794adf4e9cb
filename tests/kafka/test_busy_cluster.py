"""Sending while Kafka is creating many topics, lacks one, or is holding the router to a quota."""

import subprocess
import time
from pathlib import Path

import pytest

from support import until
from support.amqp import message
from support.broker import Broker, java
from support.native import Native

pytestmark = pytest.mark.xdist_group("busy-cluster")


@pytest.fixture(scope="module")
def own_kafka():
    with Broker({"auto.create.topics.enable": "true", "num.partitions": "3"}).running() as broker:
        yield Native(broker.servers)


def test_two_hundred_topics_are_created_at_once(own_kafka, start_router, clients):
    relay = clients.connect(start_router(servers=own_kafka.servers)).sender()
    posted = [relay.post(message("x", address=f"new-{n}")) for n in range(200)]
    clients.until(lambda: all(it.remote_state for it in posted), timeout=120)
    assert list(filter(None, map(relay.outcome, posted))) == []


def test_a_missing_topic_is_soon_asked_for_no_more(kafka, start_router, clients, group):
    asked, topic = [], kafka.unused_name()
    router = start_router('kafka.debug = "metadata"')
    amqp = clients.connect(router)
    amqp.sender(topic).refusal()
    amqp.receiver(f"{topic}/group.id/{group}?partition=0").refusal()

    def has_ended():
        asked.append(router.log().count(topic))
        return asked[-5:] == [asked[-1]] * 5

    until(has_ended, timeout=120, pause=lambda: time.sleep(1))
    assert asked[0] < asked[-1]


def test_a_quota_slows_links_down_and_says_so_and_refuses_nobody(own_kafka, start_router, clients):
    busy, other = own_kafka.topic(), own_kafka.topic()
    backlog = own_kafka.topic(values=["x" * 500_000] * 4)
    set_quota = java(Path(__file__).with_name("SetQuota.java"))
    subprocess.run([*set_quota, own_kafka.servers, "limited", "20000"], check=True)
    config = 'kafka.client.id = "limited"\nmetrics.stall_after = "1s"'
    router = start_router(config, servers=own_kafka.servers)
    amqp = clients.connect(router)

    # That is 15 s of the quota beyond what Kafka lets pass at once, and an attach may take 10 s.
    first = amqp.sender(busy)
    first.store("x" * 500_000)
    router.logged("Kafka has throttled the router's writes")
    held, late = first.post("held"), amqp.sender(other)
    assert late.is_attached() and not held.remote_state
    clients.until(lambda: any("throttled" in it["reason"] for it in router.links()))
    amqp.receiver(f"{backlog}/group.id/g", credit=10)
    late.store("late")
    assert first.outcome(held) is None and own_kafka.values(other) == ["late"]
    clients.until(lambda: router.metric("router_kafka_throttles_total", direction="egress"))
