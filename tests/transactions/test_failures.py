"""A transaction commits whole or not at all, and its client is never told anything else."""

import pytest
from proton import Described

from support import wire
from support.amqp import REJECTED, message, offsets
from support.native import Native
from support.transactions import (
    DECLARE,
    DISCHARGE,
    ROLLBACK,
    TRANSACTIONAL,
    Controller,
    Transaction,
)

UNKNOWN_ID = "amqp:transaction:unknown-id"


def rolled_back(transaction, words):
    name, description = transaction.commit()
    assert name == ROLLBACK and words in description, description
    return True


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (message("x", partition=7), "there is no partition 7"),
        (message("x", address="no-such-topic"), "does not exist"),
        (message("x", address="secret"), "amqp:unauthorized-access"),
        (message("x" * 1_100_000), "too large for the router's kafka.message.max.bytes"),
    ],
    ids=["partition", "topic", "permission", "size"],
)
def test_one_message_that_cannot_be_stored_rolls_all_back(kafka, start_router, clients, bad, words):
    topic = kafka.topic()
    router = start_router(f'[[user]]\nname = "u"\npassword = "p"\nsend = ["{topic}", "no-*"]')
    amqp = clients.connect(router, login=("u", "p"))
    controller, sender = Controller(amqp), amqp.sender(topic)
    (transaction := controller.declare()).send(sender, "good")
    transaction.post(sender, bad)
    assert rolled_back(transaction, words) and words in router.api()["transactions"]["last_failure"]
    (transaction := controller.declare()).send(sender, "next")
    assert transaction.commit() is None and kafka.values(topic) == ["next"]


def test_a_topic_that_kafka_denies_rolls_back_the_others_and_the_offsets(
    kafka, amqp, controller, group
):
    allowed, denied = kafka.topic(), kafka.topic()
    kafka.deny("TOPIC", denied, "WRITE")
    receiver = amqp.receiver(f"{kafka.topic(values=range(1))}/group.id/{group}")
    (transaction := controller.declare()).accept(receiver.one())
    transaction.send(amqp.sender(), *[message("x", address=it) for it in (allowed, denied)])
    assert rolled_back(transaction, "uthoriz") and receiver.one().offset == 0
    assert kafka.values(allowed) == [] and kafka.committed(group).get(0, 0) == 0


@pytest.mark.parametrize("lost", ["connection", "controller"])
def test_a_client_that_leaves_rolls_back(kafka, router, clients, amqp, controller, group, lost):
    output, address = kafka.topic(), f"{kafka.topic(values=range(1))}/group.id/{group}"
    receiver = amqp.receiver(address)
    (transaction := controller.declare()).accept(receiver.one())
    transaction.send(amqp.sender(output), "x")
    if lost == "connection":
        amqp.drop()
        receiver = clients.connect(router).receiver(address)
    else:
        controller.close()
    assert receiver.one().offset == 0 and kafka.values(output) == []
    clients.until(lambda: router.metric("router_transactions_open") == 0)


@pytest.mark.parametrize("order", ["accept first", "close first"])
def test_a_receiver_that_ends_before_the_commit_rolls_it_back(
    kafka, amqp, controller, group, order
):
    output, topic = kafka.topic(), kafka.topic(values=["x", "fault-in-egress-link."])
    receiver, transaction = amqp.receiver(f"{topic}/group.id/{group}"), controller.declare()
    received = receiver.one()
    transaction.send(amqp.sender(output), "x")
    if order == "accept first":
        transaction.accept(received)
    receiver.link.flow(1)
    receiver.detached()
    if order == "close first":
        transaction.accept(received)
    assert rolled_back(transaction, "has ended") and kafka.values(output) == []


@pytest.mark.parametrize("site", ["ingress-link", "session"])
def test_a_send_that_is_lost_in_a_panic_or_behind_it_rolls_back(kafka, amqp, controller, site):
    topic = kafka.topic()
    sender, transactions = (
        amqp.sender(topic, session=amqp.new_session()),
        [controller.declare() for _ in "ab"],
    )
    for transaction in transactions:
        transaction.send(sender, "good")
    transactions[0].post(sender, f"fault-in-{site}.")
    assert rolled_back(transactions[0], "has ended")
    transactions[1].post(sender, "crosses the detach or end")
    assert rolled_back(transactions[1], "has ended") and kafka.values(topic) == []


def test_a_panic_in_a_transaction_gives_its_records_back(kafka, amqp, controller, group):
    output, receiver = (
        kafka.topic(),
        amqp.receiver(f"{kafka.topic(values=range(1))}/group.id/{group}"),
    )
    (transaction := controller.declare()).accept(receiver.one())
    transaction.send(amqp.sender(output), "fault-in-transaction.")
    delivery = transaction.discharge()
    assert controller.detached()[0] == "amqp:internal-error" and not delivery.remote_state
    assert receiver.one().offset == 0 and kafka.values(output) == []


@pytest.mark.parametrize("sends", [False, True])
def test_a_rebalance_that_takes_a_partition_away_rolls_back(
    kafka, amqp, controller, start_router, clients, group, sends
):
    output, address = kafka.topic(), f"{kafka.topic(2, values=range(1))}/group.id/{group}"
    first = amqp.receiver(address)
    (transaction := controller.declare()).accept(*first.take(2))
    transaction.send(amqp.sender(output), *["x"] * sends)
    assert clients.connect(start_router()).receiver(address).one().offset == 0
    amqp.until(lambda: kafka.shares(group) == [1, 1])
    assert rolled_back(transaction, "a rebalance") and kafka.values(output) == []
    assert first.one().offset == 0


def test_a_transaction_times_out_from_its_first_work(kafka, start_router, clients, group):
    router = start_router('limits.transaction_timeout = "2s"')
    amqp, output = clients.connect(router), kafka.topic()
    controller, sender = Controller(amqp), amqp.sender(output)
    receiver = amqp.receiver(f"{kafka.topic(values=range(1))}/group.id/{group}")
    idle, late = controller.declare(), controller.declare()
    late.accept(receiver.one())
    late.send(sender, "late")
    assert offsets(receiver.take(1)) == [0]
    name, description = late.commit()
    assert name == "amqp:transaction:timeout" and "limits.transaction_timeout" in description
    idle.send(sender, "prompt")
    assert idle.commit() is None and kafka.values(output) == ["prompt"]
    assert router.hits("transaction_timeout") == 1


def test_size_and_number_are_limited(kafka, start_router, clients):
    router = start_router(
        '[limits]\ntransaction_memory = "64KiB"\nconnection_transactions = 2\ntransactions = 3'
    )
    amqp, topic = clients.connect(router), kafka.topic()
    controller, sender = Controller(amqp), amqp.sender(topic)
    fits, large, other = (
        controller.declare(),
        controller.declare(),
        Controller(clients.connect(router)),
    )
    other.declare()
    for asker, limit in [
        (controller, "limits.connection_transactions"),
        (other, "limits.transactions"),
    ]:
        name, description = asker.outcome(asker.ask(DECLARE, None))
        assert name == wire.LIMITED and limit in description
    fits.send(sender, *["x" * 10_000] * 6)
    large.send(sender, *["x" * 10_000] * 7)
    assert rolled_back(large, "limits.transaction_memory") and fits.commit() is None
    assert len(kafka.records(topic)) == 6 and controller.declare()


def test_many_small_transactions_cannot_pass_the_routers_memory(kafka, start_router, clients):
    amqp = clients.connect(
        start_router('[limits]\nmemory = "256KiB"\ntransaction_memory = "64KiB"')
    )
    controller, sender = Controller(amqp), amqp.sender(kafka.topic())
    transactions = [controller.declare() for _ in range(3)]
    for transaction in transactions:
        transaction.send(sender, "x" * 50_000)
    assert rolled_back(transactions.pop(), "limits.memory")
    assert [it.commit() for it in transactions] == [None, None]


def test_a_commit_behind_a_dead_letter_that_cannot_be_written_gives_up(
    kafka, start_router, clients, group
):
    topic = kafka.topic(values=["bad", "good"])
    kafka.deny("TOPIC", kafka.topic(name=f"{topic}.dlq"), "WRITE")
    amqp = clients.connect(start_router("kafka.transaction.timeout.ms = 1000"))
    bad, good = amqp.receiver(f"{topic}/group.id/{group}").take(2)
    bad.settle(REJECTED)
    (transaction := Controller(amqp).declare()).accept(good)
    transaction.send(amqp.sender(topic), "x")
    assert rolled_back(transaction, "dead letter")


def test_producers_are_pooled_capped_and_closed_when_idle(kafka, start_router, clients):
    router = start_router('[limits]\ntransaction_producers = 2\nproducer_idle = "3s"')
    amqp, topic = clients.connect(router), kafka.topic()
    sender, transactions = amqp.sender(topic), [Controller(amqp).declare() for _ in range(20)]
    for transaction in transactions:
        transaction.send(sender, "x")
    commits = [(it.controller, it.discharge()) for it in transactions]
    assert not any(controller.outcome(commit) for controller, commit in commits)
    assert router.metric("router_transaction_producers") == 2 and len(kafka.records(topic)) == 20
    amqp.until(lambda: router.metric("router_transaction_producers") == 0)


def test_unknown_ids_and_bad_requests_are_rejected_by_name(kafka, amqp, controller, group):
    topic = kafka.topic(values=range(1))
    sender, receiver = amqp.sender(topic), amqp.receiver(f"{topic}/group.id/{group}")
    (over := controller.declare()).commit()
    for transaction in (over, Transaction(controller, b"made up")):
        assert (
            transaction.commit()[0]
            == sender.outcome(transaction.post(sender, "x"))[0]
            == UNKNOWN_ID
        )
        transaction.accept(receiver.one())
    assert receiver.one().offset == 0 and kafka.values(topic) == ["0"]
    assert (
        Transaction(Controller(amqp), (open_one := controller.declare()).id).commit()[0]
        == UNKNOWN_ID
    )
    for request in (controller.post("hello"), controller.ask(DISCHARGE, open_one.id, "yes")):
        assert controller.outcome(request)[0] == "amqp:decode-error"
    assert open_one.commit() is None


def test_distributed_transactions_are_refused(amqp, controller):
    by_link = Controller(amqp, capability="amqp:distributed-transactions").refusal()
    by_id = controller.outcome(controller.ask(DECLARE, Described(TRANSACTIONAL, [b"xid"])))
    for name, description in (by_link, by_id):
        assert name == "amqp:not-implemented" and "(XA)" in description


@pytest.fixture
def own_kafka(steady_broker):
    (kafka := Native(steady_broker.servers)).wait_for_groups()
    return kafka


def test_with_kafka_away_a_commit_is_rolled_back_or_else_unknown(
    steady_broker, own_kafka, start_router, clients, group
):
    router = start_router("kafka.transaction.timeout.ms = 5000", servers=steady_broker.servers)
    amqp, output = clients.connect(router), own_kafka.topic()
    address = f"{own_kafka.topic(values=range(3))}/group.id/{group}"
    controller, sender, receiver = Controller(amqp), amqp.sender(output), amqp.receiver(address)

    def transform(word):
        (transaction := controller.declare()).accept(receiver.one())
        transaction.send(sender, word)
        return transaction

    assert transform("first").commit() is None
    transaction = transform("never")
    steady_broker.freeze()
    assert rolled_back(transaction, "Kafka did not take it")
    steady_broker.thaw()

    # Kafka commits this one, and its answer is lost.
    delivery = transform("fault-in-commit.").discharge()
    name, description = controller.detached()
    assert name == "enmasse:error-to-kafka" and "not known" in description
    assert not delivery.remote_state and receiver.detached()[0] == "enmasse:kafka-commit"
    assert amqp.receiver(address).one().offset == 2
    amqp.until(lambda: own_kafka.values(output) == ["first", "fault-in-commit."])
    assert router.metric("router_transactions_total", result="unknown") == 1
