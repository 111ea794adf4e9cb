"""The four stored formats, and what other producers write."""

import json

import pytest
from proton import Message

from support.amqp import MODIFIED, message


def in_format(name, on_reject="dead-letter"):
    return f'[[topic]]\nmatch = "*"\nformat = "{name}"\non_reject = "{on_reject}"'


@pytest.mark.parametrize("name", ["headers", "body", "json", "amqp"])
def test_each_format_keeps_the_key_the_body_and_what_else_it_can(
    kafka, start_router, clients, group, name
):
    topic, amqp = kafka.topic(), clients.connect(start_router(in_format(name)))
    sent = message(b"Hello", key="k", subject="s", properties={"n": 1}, inferred=True)
    amqp.sender(topic).store(sent)
    [record] = kafka.records(topic)
    assert (record.key(), bool(record.headers())) == (b"k", name == "headers")
    if name == "json":
        assert json.loads(record.value())["body"] == {"type": "data", "section": "U0dWc2JHOD0="}
    else:
        assert record.value() == (sent.encode() if name == "amqp" else b"Hello")

    receiver = amqp.receiver(f"{topic}/group.id/{group}?metadata=properties")
    receiver.one().settle(MODIFIED, failed=True)
    back = receiver.one().message
    assert (bytes(back.body), back.delivery_count, back.properties["kafka_key"]) == (
        b"Hello",
        1,
        "k",
    )
    kept = (None, None) if name == "body" else ("s", 1)
    assert (back.subject, back.properties.get("n")) == kept


@pytest.mark.parametrize("name", ["json", "amqp"])
def test_records_that_a_format_cannot_read_follow_on_reject(
    kafka, start_router, clients, group, name
):
    topic = kafka.topic(values=["garbage"] * 3)
    strict = clients.connect(start_router(in_format(name, "detach")))
    condition, description = strict.receiver(f"{topic}/group.id/{group}", credit=1).detached()
    assert condition == "amqp:precondition-failed" and "offset 0" in description

    amqp = clients.connect(start_router(in_format(name)))
    amqp.sender(topic).store("fine")
    assert amqp.receiver(f"{topic}/group.id/{group}").one().settle().text == "fine"
    amqp.until(lambda: kafka.committed(group) == {0: 4})
    letters = [
        (it.value(), dict(it.headers())["amqp.dead-letter.reason"])
        for it in kafka.records(f"{topic}.dlq")
    ]
    assert letters == [(b"garbage", b"unreadable")] * 3


def test_an_unreadable_record_detaches_only_when_those_before_it_are_settled(
    kafka, start_router, clients, group
):
    topic = kafka.topic()
    amqp = clients.connect(start_router(in_format("amqp", "detach")))
    amqp.sender(topic).store("fine")
    kafka.produce(topic, ["garbage"])
    receiver = amqp.receiver(f"{topic}/group.id/{group}", credit=10)
    first = receiver.one()
    clients.idle(0.5)
    first.settle()
    assert "offset 1" in receiver.detached()[1]
    amqp.until(lambda: kafka.committed(group) == {0: 1})


def test_cloud_events_trace_context_and_registry_bytes_pass_in_both_directions(kafka, amqp, group):
    topic, avro, trace = kafka.topic(), b"\0\0\0\0\x2a\xff\x01", "00-0af7651916cd43dd-b7ad6b71-01"
    properties = {"cloudEvents_id": "7", "cloudEvents:type": "order", "traceparent": trace}
    amqp.sender(topic).store(message(avro, key=avro, properties=properties, inferred=True))
    [record] = kafka.records(topic)
    readable = [("ce_id", b"7"), ("ce_type", b"order"), ("traceparent", trace.encode())]
    assert (record.key(), record.value(), record.headers()[:3]) == (avro, avro, readable)

    kafka.produce(topic, [avro], headers=[*readable, ("hop", b"a"), ("hop", b"b")])
    ours, native = (it.message for it in amqp.receiver(f"{topic}/group.id/{group}").take(2))
    assert ours.properties == properties and bytes(ours.body) == bytes(native.body) == avro
    cloud_event = {"cloudEvents_id": "7", "cloudEvents_type": "order"}
    assert native.properties == cloud_event | {"traceparent": trace, "hop#1": "a", "hop": "b"}


def test_an_empty_key_or_header_stays_apart_from_a_null_one(kafka, amqp, group):
    topic, properties = kafka.topic(), {"empty": "", "null": None}
    amqp.sender(topic).store(message("", key="", properties=properties), Message(body=None))
    assert [(it.key(), it.value()) for it in kafka.records(topic)] == [(b"", b""), (None, None)]
    empty, null = (it.message for it in amqp.receiver(f"{topic}/group.id/{group}").take(2))
    assert (empty.body, empty.annotations["x-opt-bridge.key"], empty.properties) == (
        "",
        "",
        properties,
    )
    assert null.body is None
