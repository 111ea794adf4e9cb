import pytest

from support.transactions import Controller


@pytest.fixture
def controller(amqp):
    return Controller(amqp)
