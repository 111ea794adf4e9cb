"""The first example on each of the bridges' pages moves a message."""

import pytest

from support import until
from support.amqp import message
from support.bridges import only_on
from support.manual import Terminal
from support.mq.messages import MqMessage
from support.queues import RabbitMQ
from support.queues.client import PASSWORD


@pytest.fixture
def follow(tmp_path, kafka, start_router, monkeypatch):
    """Follows a page, and returns the first value that reaches its topic."""
    monkeypatch.setenv("MQ_PASSWORD", PASSWORD)

    def follow(page, places):
        terminal = Terminal(tmp_path, kafka, start_router, places)
        terminal.follow(page)
        return until(lambda: list(kafka.each_record(terminal.renamed("orders"))))[0].value()

    return follow


@only_on(RabbitMQ)
def test_the_bridges_page(broker, follow):
    broker.put(queue := broker.queue(), [message("one pizza")])
    places = {"amqp://mq.example.com:5672": broker.url, "ORDERS": queue}
    assert follow("bridges.md", places) == b"one pizza"


def test_the_ibm_mq_page(stand_in, follow):
    queue = stand_in.queue()
    stand_in.allow(queue, "bridge", "GET")
    stand_in.put(queue, [MqMessage(b"one pizza")])
    places = {
        "mq://mq.example.com:1414/QM1?channel=APP.SVRCONN": stand_in.url,
        "/opt/mqm/lib64": stand_in.environment["LD_LIBRARY_PATH"],
        "ORDERS": queue,
    }
    assert follow("ibm-mq.md", places) == b"one pizza"
