"""Fixtures: each broker is started once, by the worker that runs all of its tests."""

import pytest

from support.ibm_mq import IbmMq
from support.queues import ActiveMQ, Artemis, RabbitMQ

KINDS = [RabbitMQ, Artemis, ActiveMQ, IbmMq]


@pytest.fixture(
    scope="package",
    params=[
        pytest.param(it, id=it.preset, marks=pytest.mark.xdist_group(it.preset)) for it in KINDS
    ],
)
def broker(request):
    broker = request.param()
    request.addfinalizer(broker.remove)
    broker.start()
    return broker


@pytest.fixture
def mq():
    """The scripted IBM MQ, for what is alike with every broker. No rule of IBM's may be broken."""
    manager = IbmMq()
    manager.start()
    yield manager
    manager.remove()
    assert manager.violations == []
