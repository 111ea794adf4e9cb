"""Fixtures: one real Kafka for the whole run, and routers and clients for each test."""

import contextlib
import os
import uuid

import pytest

from support.amqp import Clients
from support.broker import Broker
from support.collector import Collector
from support.ibm_mq import IbmMq
from support.native import Native
from support.registry import Registry
from support.router import Router

SERVERS = "ROUTER_TEST_KAFKA"
CREATES_TOPICS = {"auto.create.topics.enable": "true", "num.partitions": "3"}


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        broker = Broker()
        config.add_cleanup(broker.remove)
        broker.start()
        Native(broker.servers).wait_for_groups()
        os.environ[SERVERS] = broker.servers


@pytest.fixture(scope="session")
def kafka():
    """Kafka as a native client sees it. It creates no topic unasked."""
    return Native(os.environ[SERVERS])


@pytest.fixture
def own_broker():
    """A broker that the test may stop. It creates topics when asked about them."""
    broker = Broker(CREATES_TOPICS)
    yield broker
    broker.remove()


@pytest.fixture
def steady_broker():
    """As `own_broker`, but running. A freeze does not make it fence itself, a second outage."""
    broker = Broker(CREATES_TOPICS | {"broker.session.timeout.ms": "120000"})
    try:
        broker.start()
        yield broker
    finally:
        broker.remove()


@pytest.fixture
def start_router(kafka, tmp_path):
    """Starts a router, and fails the test if it logs a panic that the test did not ask for."""
    with contextlib.ExitStack() as routers:

        def start(config="", servers=kafka.servers, **options):
            return routers.enter_context(Router(tmp_path, config, servers, **options))

        yield start


@pytest.fixture
def router(start_router, request):
    """`@pytest.mark.no_linger` has its group members leave with their last link."""
    has_mark = request.node.get_closest_marker("no_linger")
    return start_router('limits.member_linger = "0s"' if has_mark else "")


@pytest.fixture
def clients():
    """Qpid Proton. All of a test's connections are served while it waits for anything."""
    clients = Clients()
    yield clients
    clients.drop_all()


@pytest.fixture
def amqp(router, clients):
    return clients.connect(router)


@pytest.fixture
def group():
    return f"group-{uuid.uuid4().hex[:10]}"


@pytest.fixture
def mq():
    """The scripted IBM MQ, for what is alike with every broker. No rule of IBM's may be broken."""
    manager = IbmMq()
    manager.start()
    yield manager
    manager.remove()
    assert manager.violations == []


@pytest.fixture
def registry():
    """A schema registry, in which the router must never register anything."""
    with Registry() as registry:
        yield registry
    assert all(it.startswith("GET ") for it in registry.requests)


@pytest.fixture
def collector():
    with Collector() as collector:
        yield collector
