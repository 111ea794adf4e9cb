"""Receiving from Kafka: what a message carries, where reading starts, commits and drain."""

import datetime
import subprocess
import time

import pytest
from proton import Link, int32

from support.amqp import offsets, texts


def test_a_native_record_arrives_as_data_with_its_place_and_headers(kafka, amqp, group):
    topic = kafka.topic(2, name=f"{kafka.unused_name()}.eu")
    headers = [("colour", b"red"), ("raw", b"\xff"), ("content-type", b"text/plain")]
    kafka.produce(topic, ["first"], partition=1, key="k", headers=headers)
    kafka.produce(topic, ["second"], partition=1, key=b"\xff")
    kafka.produce(topic, ["third"], partition=1)
    address = f"{topic.replace('.', '/')}/group.id/{group}"
    first, second, third = (it.message for it in amqp.receiver(address).take(3))
    assert first.annotations == {
        "x-opt-bridge.topic": topic,
        "x-opt-bridge.partition": 1,
        "x-opt-bridge.source-partition": 1,
        "x-opt-bridge.offset": 0,
        "x-opt-bridge.key": "k",
    }
    assert type(first.annotations["x-opt-bridge.partition"]) is int32
    assert type(first.annotations["x-opt-bridge.offset"]) is int
    assert (first.address, bytes(first.body), first.inferred) == (address, b"first", True)
    assert (first.content_type, first.properties) == (
        "text/plain",
        {"colour": "red", "raw": b"\xff"},
    )
    assert second.annotations["x-opt-bridge.key"] == b"\xff"
    assert "x-opt-bridge.key" not in third.annotations


def test_a_header_name_that_is_not_utf8_stops_nothing(kafka, amqp, group):
    topic = kafka.topic()
    # The Python client cannot write such a name.
    kcat = ["kcat", "-P", "-b", kafka.servers, "-t", topic, "-H", b"\xff=v", "-H", "amqp.meta=?"]
    subprocess.run(kcat, input=b"odd", check=True)
    received = amqp.receiver(f"{topic}/group.id/{group}").one()
    assert received.message.properties == {"\ufffd": "v", "amqp.meta": "?"}


@pytest.mark.no_linger
def test_a_successor_resumes_from_the_commit_that_a_detach_wrote(kafka, amqp, group):
    address = f"{kafka.topic(values=range(5))}/group.id/{group}"
    first = amqp.receiver(address, credit=5)
    first.accept(2)
    assert first.close() == (None, None)
    assert (kafka.committed(group), kafka.shares(group)) == ({0: 2}, [])
    assert texts(amqp.receiver(address).take(3)) == ["2", "3", "4"]


def test_the_commit_follows_settlement_and_stops_at_the_first_unfinished_record(kafka, amqp, group):
    receiver = amqp.receiver(f"{kafka.topic(values=range(5))}/group.id/{group}")
    taken = receiver.take(5)
    for index in (0, 2, 3, 4):
        taken[index].settle()
    amqp.until(lambda: kafka.committed(group) == {0: 1})
    amqp.idle(1)
    assert kafka.committed(group) == {0: 1}
    taken[1].settle()
    amqp.idle(1)
    assert kafka.committed(group) == {0: 5}


def test_what_is_unsettled_when_a_connection_breaks_goes_to_the_next_link(
    kafka, router, clients, group
):
    address = f"{kafka.topic(values=range(3))}/group.id/{group}"
    doomed = clients.connect(router)
    zero, _, two = doomed.receiver(address).take(3)
    zero.settle()
    two.settle()
    clients.pump()
    doomed.drop()
    kafka.produce(address.split("/")[0], ["3"])
    again = clients.connect(router).receiver(address).take(2)
    assert [(it.text, it.message.delivery_count) for it in again] == [("1", 1), ("3", 0)]


def test_holes_in_the_offsets_hold_back_neither_commit_nor_drain(kafka, amqp, group):
    topic, producer = kafka.topic(), kafka.producer({"transactional.id": group})
    producer.init_transactions()
    for value in ("first", "aborted", "last"):
        producer.begin_transaction()
        producer.produce(topic, value)
        producer.flush()
        (producer.abort_transaction if value == "aborted" else producer.commit_transaction)()
    amqp.until(lambda: kafka.values(topic) == ["first", "last"])
    taken = [it.settle() for it in amqp.receiver(f"{topic}/group.id/{group}").drain(10)]
    assert (texts(taken), offsets(taken)) == (["first", "last"], [0, 4])
    amqp.until(lambda: kafka.committed(group) == {0: 6})

    replay = amqp.receiver(f"{topic}/group.id/{group}-2?until=end")
    replay.accept(2)
    assert replay.detached() == (None, None)


@pytest.mark.parametrize("options", ["", "?commit=false"])
def test_a_topic_that_does_not_exist_yet_is_waited_for(kafka, amqp, group, options):
    topic = kafka.unused_name()
    receiver = amqp.receiver(f"{topic}/group.id/{group}{options}", credit=1)
    amqp.idle(3)
    assert receiver.is_attached() and kafka.partition_count(topic) == 0
    kafka.topic(name=topic, values=["at last"])
    assert texts(receiver.take(1, timeout=5)) == ["at last"]


def test_no_more_is_sent_than_the_credit(kafka, amqp, group):
    receiver = amqp.receiver(f"{kafka.topic(values=range(10))}/group.id/{group}")
    receiver.accept(3)
    amqp.idle(1)
    assert receiver.arrived == []


def test_the_limit_on_unsettled_records_holds_a_link_until_it_settles(
    kafka, start_router, clients, group
):
    amqp = clients.connect(start_router("limits.link_unsettled = 3"))
    receiver = amqp.receiver(f"{kafka.topic(values=range(10))}/group.id/{group}", credit=10)
    taken = receiver.take(3)
    amqp.idle(1)
    assert receiver.arrived == []
    taken[1].settle()
    assert receiver.one().offset == 3


def test_drain_waits_for_the_first_assignment_and_delivers_up_to_the_credit(kafka, amqp, group):
    topic = kafka.topic(2, values=range(3))
    receiver = amqp.receiver(f"{topic}/group.id/{group}")
    assert [len(receiver.drain(credit)) for credit in (4, 10, 10)] == [4, 2, 0]
    assert receiver.link.credit == 0


def test_drain_sees_a_message_that_was_accepted_just_before_it(kafka, amqp, group):
    topic = kafka.topic(2)
    sender, receiver = amqp.sender(topic), amqp.receiver(f"{topic}/group.id/{group}")
    for n in range(10):
        sender.store(str(n))
        assert texts(receiver.drain(5)) == [str(n)]


def test_drain_gives_up_on_an_assignment_that_does_not_come(kafka, amqp, group):
    receiver = amqp.receiver(f"{kafka.unused_name()}/group.id/{group}")
    receiver.link.drain(5)
    amqp.until(lambda: not receiver.link.draining(), timeout=6)
    assert receiver.is_attached()


def test_an_at_most_once_link_commits_first_and_only_as_far_as_its_credit(kafka, amqp, group):
    address = f"{kafka.topic(values=range(10))}/group.id/{group}"
    receiver = amqp.receiver(address, snd_settle_mode=Link.SND_SETTLED)
    taken = receiver.take(3)
    assert kafka.committed(group) == {0: 3} and all(it.delivery.settled for it in taken)
    amqp.idle(1)
    receiver.close()
    assert kafka.committed(group) == {0: 3}


def test_a_mixed_link_is_at_least_once(kafka, amqp, group):
    address = f"{kafka.topic(values=range(2))}/group.id/{group}"
    receiver = amqp.receiver(address, snd_settle_mode=Link.SND_MIXED)
    assert not any(it.delivery.settled for it in receiver.take(2))
    receiver.close()
    assert kafka.committed(group) == {0: 0}


@pytest.mark.parametrize(
    ("config", "options"),
    [("", "?from=latest"), ('kafka.consumer.auto.offset.reset = "latest"', "")],
)
def test_a_start_at_the_end_is_committed_so_that_a_successor_skips_nothing(
    kafka, start_router, clients, group, config, options
):
    topic, amqp = kafka.topic(2, values=["old"]), clients.connect(start_router(config))
    address = f"{topic}/group.id/{group}{options}"
    first = amqp.receiver(address)
    kafka.produce(topic, ["new"], partition=0)
    assert first.one().text == "new" and kafka.committed(group) == {0: 1, 1: 1}
    first.close()
    kafka.produce(topic, ["between"], partition=1)
    assert sorted(texts(amqp.receiver(address).take(2))) == ["between", "new"]


def test_a_start_at_the_end_is_fixed_for_the_group_before_the_attach_is_answered(
    kafka, amqp, group
):
    amqp.receiver(f"{kafka.topic(2, values=['old'])}/group.id/{group}?from=latest")
    assert kafka.committed(group) == {0: 1, 1: 1}


def test_reading_can_start_at_a_time(kafka, amqp, group):
    topic, now = kafka.topic(2), int(time.time())
    for partition, age in [(0, 30), (0, 10), (1, 30)]:
        kafka.produce(topic, [age], partition=partition, timestamp=(now - age) * 1000)
    start = datetime.datetime.fromtimestamp(now - 20, datetime.UTC).isoformat()
    assert texts(amqp.receiver(f"{topic}/group.id/{group}?from={start}").drain(5)) == ["10"]


def test_until_end_closes_once_all_that_was_there_is_settled(kafka, amqp, group):
    topic = kafka.topic(2, values=range(2))
    receiver = amqp.receiver(f"{topic}/group.id/{group}?until=end", credit=10)
    kafka.produce(topic, ["later"], partition=0)
    *others, last = receiver.take(4)
    for received in others:
        received.settle()
    amqp.idle(1)
    assert receiver.is_attached()
    last.settle()
    assert receiver.detached() == (None, None)
    assert (receiver.arrived, kafka.committed(group)) == ([], {0: 2, 1: 2})


def test_until_end_closes_without_credit_when_there_is_nothing_to_read(kafka, amqp, group):
    read = kafka.topic(2, values=["x"])
    first = amqp.receiver(f"{read}/group.id/{group}")
    first.accept(2)
    first.close()
    for topic in (read, kafka.unused_name()):
        assert amqp.receiver(f"{topic}/group.id/{group}?until=end").detached() == (None, None)


def test_receivers_over_the_limit_are_refused(kafka, start_router, clients, group):
    amqp, address = (
        clients.connect(start_router("limits.receivers = 2")),
        f"{kafka.topic()}/group.id/{group}",
    )
    assert all(amqp.receiver(f"{address}-{n}").is_attached() for n in range(2))
    name, description = amqp.receiver(address).refusal()
    assert name == "amqp:resource-limit-exceeded" and "limits.receivers" in description


def test_one_link_reads_several_topics_and_can_repeat_its_metadata_as_properties(
    kafka, amqp, group
):
    topics = sorted(kafka.topic() for _ in range(2))
    for topic in topics:
        kafka.produce(topic, ["x"], key="k", timestamp=1234)
    taken = amqp.receiver(f"{','.join(topics)}/group.id/{group}?metadata=properties").take(2)
    same = {"kafka_partition": 0, "kafka_offset": 0, "kafka_key": "k", "kafka_timestamp": 1234}
    found = sorted((it.message.properties for it in taken), key=lambda it: it["kafka_topic"])
    assert found == [{"kafka_topic": topic} | same for topic in topics]


@pytest.mark.parametrize("kind", ["TOPIC", "GROUP"])
def test_a_receiver_that_kafka_denies_is_told_so(kafka, amqp, group, kind):
    topic = kafka.topic(values=["secret"])
    kafka.deny(kind, topic if kind == "TOPIC" else group, "READ")
    receiver = amqp.receiver(f"{topic}/group.id/{group}", credit=1)
    assert receiver.detached()[0] == "amqp:unauthorized-access"


@pytest.mark.parametrize("form", ["{}/group.id/{}?", "queue://{}?", "queue://{}?commit=false&"])
def test_until_end_on_a_missing_topic_ends_with_a_warning(kafka, router, amqp, form):
    empty, missing = kafka.topic(), kafka.unused_name()
    for topic in empty, missing:
        assert amqp.receiver(f"{form.format(topic, topic)}until=end").detached() == (None, None)
    router.logged(f"WARN topic {missing} does not exist")
    assert f"{empty} does not exist" not in router.log()
