"""Fixtures: each broker is started once, by the worker that runs all of its tests."""

import contextlib
import functools
import os

import pytest

from support.bridges import broker_params
from support.ibm_mq import IbmMq
from support.mq.broker import Real, StandIn
from support.queues import ActiveMQ, Artemis, BrokerJ, RabbitMQ


@pytest.fixture(scope="package")
def running():
    """Gives the broker of a kind, which it starts when it is first asked."""
    with contextlib.ExitStack() as brokers:

        @functools.cache
        def start(kind):
            broker = kind()
            brokers.callback(broker.remove)
            broker.start()
            return broker

        yield start


@pytest.fixture(params=broker_params(RabbitMQ, Artemis, ActiveMQ, BrokerJ, IbmMq))
def broker(request, running):
    return running(request.param)


def serving(manager, monkeypatch):
    for name, value in manager.environment.items():
        monkeypatch.setenv(name, value)
    yield manager
    manager.remove()


@pytest.fixture
def queue_manager(monkeypatch):
    """IBM MQ by its own client. Routers that the test starts find the client library."""
    yield from serving(Real() if "ROUTER_TEST_MQ" in os.environ else StandIn(), monkeypatch)


@pytest.fixture
def stand_in(monkeypatch):
    """The same, for faults that a real queue manager cannot be made to show."""
    yield from serving(StandIn(), monkeypatch)
