"""SIGTERM finishes what is in flight, and SIGKILL loses nothing that was accepted."""

import socket

import pytest

from support.amqp import ACCEPTED, texts


def test_sigterm_goes_unready_takes_the_last_settlements_commits_and_closes(
    kafka, router, amqp, group
):
    topic = kafka.topic(values=range(4))
    sender, receiver = amqp.sender(topic), amqp.receiver(f"{topic}/group.id/{group}")
    taken = receiver.take(3)
    router.terminate()
    amqp.until(lambda: router.get("/ready") == (503, "shutting down\n") and sender.link.credit == 0)
    host, port = router.address.split(":")
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((host, int(port)))
    receiver.link.flow(5)
    taken[0].settle()
    taken[1].settle()

    assert amqp.closed()[0] == "amqp:connection:forced"
    amqp.close()
    amqp.until(lambda: router.exit_code() is not None)
    assert (router.exit_code(), receiver.arrived) == (0, [])
    assert (kafka.committed(group), kafka.shares(group)) == ({0: 2}, [])


def test_sigterm_under_load_leaves_in_kafka_exactly_what_was_accepted(kafka, start_router, clients):
    topic, router = kafka.topic(3), start_router("kafka.producer.linger.ms = 300")
    sender = clients.connect(router).sender(topic)
    deliveries = [sender.post(str(n)) for n in range(30_000)]
    sender.outcome(deliveries[3000])
    router.terminate()
    clients.until(lambda: router.exit_code() is not None)
    accepted = [n for n, it in enumerate(deliveries) if it.remote_state == ACCEPTED]
    assert router.exit_code() == 0 and len(accepted) < len(deliveries)
    assert sorted(map(int, kafka.values(topic))) == accepted


def test_after_sigkill_all_that_was_accepted_is_there_and_all_unsettled_comes_again(
    kafka, start_router, clients, group
):
    config = "kafka.consumer = { session.timeout.ms = 3000, heartbeat.interval.ms = 300 }"
    topic, router = kafka.topic(), start_router(config)
    amqp, address = clients.connect(router), f"{topic}/group.id/{group}"
    sender = amqp.sender(topic)
    deliveries = [sender.post(str(n)) for n in range(30_000)]
    for received in amqp.receiver(address).take(100):
        if received.offset != 40:
            received.settle()
    amqp.until(lambda: kafka.committed(group) == {0: 40})
    router.kill()
    amqp.until(lambda: amqp.socket is None)

    accepted = [str(n) for n, it in enumerate(deliveries) if it.remote_state == ACCEPTED]
    assert len(accepted) >= 100 and kafka.values(topic)[: len(accepted)] == accepted
    assert texts(clients.connect(start_router(config)).receiver(address).take(1)) == ["40"]
