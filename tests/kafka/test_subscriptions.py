"""Plain, durable and shared subscriptions: what a JMS client cannot show of them."""

import json

import pytest
from proton import Link

from support.amqp import DURABLE, TOPIC, offsets, texts
from support.native import only

STORE = "amqp-kafka-router.subscriptions"


def stored(kafka, group):
    return [it.value() for it in kafka.records(STORE) if it.key() == group.encode()]


def test_another_copy_serves_a_durable_subscription_and_deletes_it(
    kafka, start_router, clients, group
):
    topic, name = kafka.topic(values=["before"]), f"amqp.subscription.{group}.s"
    first = clients.connect(start_router(), container=group)
    receiver = first.receiver(topic, name="s", source=DURABLE)
    kafka.produce(topic, ["a", "b"])
    receiver.take(2)[0].settle()
    first.close()
    second = clients.connect(start_router(), container=group)
    assert texts(second.receiver(topic, name="s", source=DURABLE).take(1)) == ["b"]
    second.close()

    link = clients.connect(start_router(), container=group).unsubscriber("s")
    assert link.link.remote_source.address == topic and link.close() == (None, None)
    assert stored(kafka, name)[-1] is None and kafka.committed(name) == {}


def test_without_its_commits_a_subscription_repeats_from_its_start(kafka, router, clients, group):
    topic, name = kafka.topic(values=["before"]), f"amqp.subscription.{group}.s"
    amqp = clients.connect(router, container=group)
    receiver = amqp.receiver(topic, name="s", source=DURABLE)
    kafka.produce(topic, ["a"])
    receiver.accept(1)
    amqp.close()
    amqp.until(lambda: kafka.shares(name) == [])
    only(kafka.admin.delete_consumer_groups([name]))
    kafka.produce(topic, ["b"])
    receiver = clients.connect(router, container=group).receiver(topic, name="s", source=DURABLE)
    assert texts(receiver.take(2)) == ["a", "b"]


def test_version_1_of_a_stored_subscription_is_written_and_read(kafka, router, clients, group):
    topic = kafka.topic(values=range(3))
    amqp = clients.connect(router, container=group)
    amqp.receiver(topic, name="new", source=DURABLE, selector="n > 1")
    written = json.loads(stored(kafka, f"amqp.subscription.{group}.new")[-1])
    terms = {"version": 1, "topic": topic, "selector": "n > 1", "no_local": False}
    varying = {name: written[name] for name in ("created_ms", "topic_id")}
    assert written == terms | varying | {"start": {"0": 3}}

    for name, version in [("old", 1), ("later", 2)]:
        value = terms | varying | {"version": version, "selector": None, "start": {"0": 1}}
        kafka.produce(STORE, [json.dumps(value)], key=f"amqp.subscription.{group}.{name}")
    assert offsets(amqp.receiver(topic, name="old", source=DURABLE).take(2)) == [1, 2]
    assert "version 2" in amqp.receiver(topic, name="later", source=DURABLE).refusal()[1]


def test_a_publishers_mark_is_its_connection_and_client_id(kafka, router, clients):
    topic = kafka.topic()
    clients.connect(router, container="billing").sender(f"topic://{topic}").store("x")
    number, client_id = dict(kafka.records(topic)[0].headers())["amqp.publisher"].split(b" ")
    assert (len(number), client_id) == (16, b"billing")


def test_subscriptions_need_the_rights_to_topic_and_group(kafka, start_router, clients, group):
    allowed, other = kafka.topic(), kafka.topic()
    clients.connect(start_router(), container=group).receiver(other, name="kept", source=DURABLE)
    clients.drop_all()
    rights = f'receive = ["{allowed}"]\ngroups = ["amqp.subscription.{group}.*"]'
    router = start_router(f"[anonymous]\n{rights}")
    amqp, stranger = (clients.connect(router, container=it) for it in (group, "stranger"))
    assert amqp.receiver(allowed, name="s", source=DURABLE).is_attached()
    assert stranger.receiver(allowed, source=TOPIC).is_attached()
    refused = [
        amqp.receiver(other, source=TOPIC),
        amqp.receiver(other, name="t", source=DURABLE),
        stranger.receiver(allowed, name="s", source=DURABLE),
        amqp.unsubscriber("kept"),
    ]
    assert {it.detached()[0] for it in refused} == {"amqp:unauthorized-access"}
    assert stored(kafka, f"amqp.subscription.{group}.kept")[-1]


def test_a_stuck_subscriber_delays_no_other_and_misses_nothing(kafka, start_router, clients):
    topic, router = kafka.topic(2), start_router('metrics.stall_after = "1s"')
    amqp = clients.connect(router)
    stuck, quick = (amqp.receiver(f"topic://{topic}", name=it) for it in ("stuck", "quick"))
    for partition in range(2):
        kafka.produce(topic, [bytes(10_000)] * 1000, partition=partition)
    everything = [(partition, offset) for partition in range(2) for offset in range(1000)]

    def places(receiver):
        return sorted(
            [(it.partition, it.offset) for it in receiver.accept(2000)], key=lambda it: it[0]
        )

    assert places(quick) == everything
    amqp.until(lambda: "credit" in router.links(q="stuck")[0]["reason"])
    assert places(stuck) == everything


def test_a_subscriber_hears_a_partition_that_is_added(kafka, amqp):
    topic = kafka.topic(values=["before"])
    receiver = amqp.receiver(f"topic://{topic}")
    kafka.grow(topic, 2)
    kafka.produce(topic, ["new"], partition=1)
    assert receiver.one().text == "new"


@pytest.mark.alone
def test_ten_thousand_subscribers_cost_no_group_and_no_thread(kafka, router, clients):
    topic, amqp = kafka.topic(), clients.connect(router)
    sender, stuck = amqp.sender(topic), amqp.receiver(f"topic://{topic}")
    options = {"credit": 2, "wait": False, "snd_settle_mode": Link.SND_SETTLED}
    links = []
    for _ in range(50):
        connection = clients.connect(router)
        links += [connection.receiver(f"topic://{topic}", **options) for _ in range(200)]
        clients.until(lambda new=links[-200:]: all(it.is_attached() for it in new))
    sender.store("a", "b")
    clients.until(lambda: all(len(it.arrived) == 2 for it in links))
    assert all(texts(it.arrived) == ["a", "b"] for it in links)
    assert texts(stuck.take(2)) == ["a", "b"]
    print(f"{router.threads()} threads, {router.memory_mib():.0f} MiB")
    assert router.threads() < 40 and router.api()["groups"] == []
    assert (router.actors("reader"), router.actors("group_member")) == (1, 0)


def test_a_subscriber_works_whatever_the_groups_time_outs_are(kafka, start_router, clients):
    router = start_router('[kafka]\ngroup.protocol = "consumer"\nmax.poll.interval.ms = 7000')
    receiver = clients.connect(router).receiver(f"topic://{(topic := kafka.topic())}")
    kafka.produce(topic, ["a"])
    assert texts(receiver.take(1)) == ["a"]
