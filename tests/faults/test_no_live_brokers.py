"""A broker that is stopping, or was stalled, can answer that no broker is live.

librdkafka then forgets every broker, and does not start over while it holds fetched records.
"""

import re
import struct
import threading

import pytest

from support import stream, until
from support.amqp import texts
from support.broker import proxied_broker
from support.native import Native

# The start of a Metadata answer: its size, the header, one broker, the cluster and the controller.
METADATA = re.compile(rb"(.{4})(.{9})\x02\0\0\0\x01\x0a127\.0\.0\.1.{4}\0\0(\x17.{22}).{4}", re.S)


@pytest.fixture
def fenced():
    """While it is set, Kafka names no broker."""
    return threading.Event()


@pytest.fixture
def servers(fenced):
    def hide_brokers(data):
        if not (fenced.is_set() and (found := METADATA.match(data))):
            return data
        size, header, cluster = found.groups()
        start = header + b"\x01" + cluster + struct.pack(">i", -1)
        size = struct.unpack(">i", size)[0] + 4 + len(start) - found.end()
        return struct.pack(">i", size) + start + data[found.end() :]

    with proxied_broker(hide_brokers) as servers:
        Native(servers).wait_for_groups()
        yield servers


def test_links_and_streams_go_on_afterwards(
    servers, fenced, start_router, clients, group, tmp_path
):
    topic = Native(servers).topic()
    router = start_router("kafka.topic.metadata.refresh.interval.ms = 200", servers=servers)
    amqp, address = clients.connect(router), f"{topic}/group.id/{group}"
    sender, receiver = amqp.sender(topic), amqp.receiver(address)
    flags = [*stream.FROM_THE_START, *stream.JSONL, *stream.OFTEN]
    with stream.Running(tmp_path, servers, topic, *flags) as running:
        sender.store("before", "fetched", *["unread"] * 8)
        assert texts(receiver.accept(1)) == ["before"]
        until(running.rows)

        fenced.set()
        amqp.until(lambda: not router.is_ready())
        amqp.idle(2)
        fenced.clear()

        sender.store("after")
        assert texts(receiver.accept(1)) == ["fetched"]
        until(lambda: len(running.rows()) == 11)
    amqp.until(lambda: Native(servers).committed(group) == {0: 2})
    amqp.until(lambda: router.is_ready() and router.metric("router_group_lag") == 9)
    assert router.metric("router_restarts_total") == 0
