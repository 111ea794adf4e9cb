"""Both directions, against each broker."""

import re
import uuid

from proton import Message, int32, symbol

from support import until
from support.amqp import message
from support.bridges import bridge_config, check, only_on, reaches
from support.broker import free_port
from support.certificates import Authority
from support.queues import ActiveMQ, Artemis, BrokerJ, RabbitMQ
from support.scene import TOKEN, WITH_ACTIONS


def over_tls(broker):
    """The scripted IBM MQ has none."""
    has_tls = broker.preset != "ibm-mq"
    return {"url": broker.tls_url, "tls.ca": str(broker.ca)} if has_tls else {}


def test_a_queue_is_drained_into_kafka_in_order_whatever_its_messages_ask_for(
    broker, kafka, start_router, clients, group
):
    queue, topic = broker.queue(), kafka.topic(3)
    fields = {"subject": "s", "properties": {"count": int32(7)}, "key": "other", "partition": 9}
    sent = [
        message(str(n), correlation_id=f"c{n % 7}", address="other", **fields) for n in range(70)
    ]
    broker.put(queue, sent)
    config = bridge_config(broker, queue, topic, partition_by="CorrelationId", **over_tls(broker))
    router = start_router(config)
    until(lambda: broker.depth(queue) == 0)

    by_key = {}
    for record in kafka.records(topic):
        by_key.setdefault((record.key(), record.partition()), []).append(int(record.value()))
        assert {("count", b"7"), ("amqp.subject", b"s")} <= set(record.headers())
        assert "amqp.ttl" not in dict(record.headers())
    assert sorted(by_key.values()) == [list(range(first, 70, 7)) for first in range(7)]
    first_key = b"c0".ljust(24, b"\0").hex().encode() if broker.preset == "ibm-mq" else b"c0"
    assert first_key in [key for key, _ in by_key]

    back = clients.connect(router).receiver(f"{topic}/group.id/{group}").one().message
    assert (back.properties["count"], type(back.properties["count"])) == (7, int32)
    assert not getattr(broker, "violations", [])


def test_a_topic_goes_to_a_queue_as_durable_messages_with_their_properties(
    broker, kafka, start_router, clients, group
):
    queue, topic, id = broker.queue(), kafka.topic(values=["native"]), uuid.uuid4()
    config = bridge_config(broker, queue, topic, "from-kafka", name=group, **over_tls(broker))
    router = start_router(config)
    awkward = Message(
        body="text",
        correlation_id=id,
        user_id=b"someone",
        properties={"count": int32(7)},
        annotations={symbol("reserved"): 1, symbol("x-opt-mine"): 2},
    )
    clients.connect(router).sender(topic).store(awkward, Message())

    native, text, empty = broker.take(queue, 3)
    assert (bytes(native.body), text.body, empty.body) == (b"native", "text", None)
    assert all(it.durable and it.address.endswith(queue) for it in (native, text, empty))
    assert text.properties["count"] == 7
    if broker.preset != "ibm-mq":
        assert (text.correlation_id, text.annotations["x-opt-mine"]) == (id, 2)
        assert text.annotations["x-opt-bridge.offset"] == 1
    until(lambda: kafka.committed(f"amqp-kafka-router.bridge.{group}") == {0: 3})
    assert not getattr(broker, "violations", [])


def test_a_huge_message_is_put_aside_in_bounded_memory_and_those_behind_it_flow(
    broker, kafka, start_router
):
    queue, topic = broker.queue(), kafka.topic()
    router = start_router(bridge_config(broker, queue, topic))
    reaches(router, "running")
    before = router.peak_memory_mib()
    sizes = {"first": 1, "huge": 100_000_000, "large": 1_000_000, "last": 999_000}
    broker.put(queue, [Message(id=id, body=bytes(n), inferred=True) for id, n in sizes.items()])
    until(lambda: broker.depth(queue) == 0, timeout=120)

    assert [len(record.value()) for record in kafka.records(topic)] == [1, 999_000]
    assert router.metric("router_bridge_oversize_total") == 2
    assert router.peak_memory_mib() - before < 30
    lines = re.findall(r'message "(\w+)" has (\d+) bytes.*: it is (\w+)', router.log())
    assert [int(size) // 1000 for _, size, _ in lines] == [100_000, 1000]
    if broker.preset == "ibm-mq":
        assert {(len(id), fate) for id, _, fate in lines} == {(48, "discarded")}
        assert broker.violations == []
    else:
        assert [(id, fate) for id, _, fate in lines] == [
            ("huge", "rejected"),
            ("large", "rejected"),
        ]
        until(lambda: broker.depth(broker.dead_letters(queue)) == 2)


def test_each_failure_is_named_and_disturbs_no_other_bridge(broker, kafka, start_router, tmp_path):
    queue, topic, nowhere = broker.queue(), kafka.topic(), f"amqp://127.0.0.1:{free_port()}"
    cases = [
        ("access_refused", "refused the login", queue, {"password": "s3cret-but-wrong"}),
        ("queue_missing", '"absent" does not exist', "absent", {}),
        ("queue_missing", '"absent" does not exist', "absent", {"direction": "from-kafka"}),
        ("broker_unreachable", "Connection refused", queue, {"url": nowhere}),
    ]
    if broker.preset == "rabbitmq":
        cases.append(("broker_unreachable", "no such virtual_host", queue, {"virtual_host": "no"}))
    if tls := over_tls(broker):
        stranger = tls | {"tls.ca": str(Authority(tmp_path, "stranger").certificate)}
        getter = {"direction": "from-kafka", "username": "getter"}
        cases.append(("broker_unreachable", "UnknownIssuer", queue, stranger))
        # Broker-J looks at the right to put only when a message comes, and `check` sends none.
        if broker.preset != "qpid":
            cases.append(("access_refused", "getter", queue, getter))
    tables = [
        bridge_config(broker, it[2], topic, name=f"{topic}-{n}", **it[3])
        for n, it in enumerate(cases)
    ]
    healthy, idle = kafka.topic(), kafka.topic()
    kafka.produce(topic, ["for the bridge that may not put"])
    router = start_router(
        "".join(tables) + bridge_config(broker, queue, healthy, url=[nowhere, broker.url])
    )
    checked = check(
        tmp_path, kafka.servers, "".join(tables) + bridge_config(broker, queue, idle, name="fine")
    )

    assert checked.returncode == 1 and f'bridge fine: queue "{queue}"' in checked.stdout
    for index, (state, words, *_) in enumerate(cases):
        assert words in reaches(router, state, index)["reason"]
        assert re.search(f"bridge {topic}-{index}: .*{words}", checked.stderr), checked.stderr
        router.logged(f"{state}: .*{words}.*{topic}-{index}")
        until(
            lambda n=index, it=state: router.metric(
                "router_bridge_state", bridge=f"{topic}-{n}", state=it
            )
        )
        assert router.metric("router_bridge_failures_total", bridge=f"{topic}-{index}") > 0
    broker.put(queue, [Message(body="x")])
    until(lambda: kafka.values(healthy) == ["x"])
    assert "s3cret" not in router.log() + checked.stderr + router.get("/api/actors")[1]


def test_check_warns_of_a_bridge_whose_topic_is_missing(mq, kafka, tmp_path):
    for topic, warns in (kafka.unused_name(), True), (kafka.topic(), False):
        seen = check(tmp_path, kafka.servers, bridge_config(mq, mq.queue(), topic, "from-kafka"))
        assert (seen.returncode, "does not exist" in seen.stderr) == (0, warns), seen.stderr


def test_a_bridge_waits_for_a_queue_that_another_holds_and_then_keeps_it(
    broker, kafka, start_router, tmp_path
):
    queue, topic = broker.queue(exclusive=True), kafka.topic()
    config = bridge_config(broker, queue, topic)
    is_told = broker.preset in ("artemis", "qpid", "ibm-mq")
    seen = check(tmp_path, kafka.servers, config)
    assert seen.returncode == 0, seen.stderr
    assert ("a second consumer has to wait" if is_told else "not seen to be") in seen.stdout

    with broker.hold(queue):
        broker.put(queue, [Message(body="x")])
        router = start_router(config)
        bridge = reaches(router, "queue_in_use" if is_told else "running")
        assert "another consumer holds" in bridge["reason"]
        assert ("held now" in check(tmp_path, kafka.servers, config).stdout) == is_told
        assert kafka.values(topic) == []
    until(lambda: kafka.values(topic) == ["x"])

    # A second bridge stands for another application, which would take every other message.
    rivals = kafka.topic()
    rival = start_router(bridge_config(broker, queue, rivals))
    reaches(rival, "queue_in_use" if is_told else "running")
    broker.put(queue, [Message(body="y") for _ in range(20)])
    until(lambda: len(kafka.values(topic)) == 21)
    assert kafka.values(rivals) == []


@only_on(RabbitMQ, Artemis, ActiveMQ, BrokerJ)
def test_a_full_queue_is_waited_for_and_makes_no_dead_letter(broker, kafka, start_router):
    values = [str(n) for n in range(20)]
    queue, topic = broker.small_queue(), kafka.topic(values=values)
    router = start_router(
        bridge_config(broker, queue, topic, "from-kafka", on_reject="dead-letter")
    )
    router.logged("did not take")
    assert sorted(int(bytes(it.body)) for it in broker.take(queue, 20)) == list(range(20))
    assert f"{topic}.dlq" not in kafka.admin.list_topics().topics


@only_on(RabbitMQ)
def test_rabbitmqs_older_clients_can_get_plain_bytes(broker, kafka, start_router, clients):
    queue, topic = broker.queue(), kafka.topic(values=["native"])
    router = start_router(bridge_config(broker, queue, topic, "from-kafka", body="bytes"))
    sent = [
        Message(body='{"id":1}'),
        Message(body={"id": 2}),
        Message(body="<a/>", content_type="text/xml"),
        Message(),
    ]
    clients.connect(router).sender(topic).store(*sent)
    until(lambda: broker.depth(queue) == 5)
    assert [broker.get(queue) for _ in range(5)] == [
        (b"", b"native"),
        (b"text/plain; charset=utf-8", b'{"id":1}'),
        (b"application/json", b'{"id":2}'),
        (b"text/xml", b"<a/>"),
        (b"", b""),
    ]


@only_on(Artemis)
def test_a_native_record_can_be_put_as_text(broker, kafka, start_router):
    queue, topic = broker.queue(), kafka.topic(values=["é", b"\xff"])
    start_router(bridge_config(broker, queue, topic, "from-kafka", body="text"))
    text, other = broker.take(queue, 2)
    assert (text.body, bytes(other.body)) == ("é", b"\xff")


@only_on(RabbitMQ)
def test_rabbitmqs_routing_key_and_x_headers_can_be_kafka_headers(broker, kafka, start_router):
    queue, topic = broker.queue(), kafka.topic()
    broker.publish(queue, b"1", headers={b"x-shop": b"north", b"x-other": b"no", b"till": b"2"})
    wanted = ["x-routing-key", "x-sh*"]
    start_router(bridge_config(broker, queue, topic, annotations_as_headers=wanted))
    [record] = until(lambda: kafka.records(topic))
    own = {name: it for name, it in record.headers() if not name.startswith("amqp.")}
    assert own == {"x-routing-key": queue.encode(), "x-shop": b"north", "till": b"2"}


@only_on(Artemis)
def test_a_bridge_that_an_operator_detaches_attaches_again(broker, kafka, start_router):
    queue, topic = broker.queue(), kafka.topic()
    router = start_router(WITH_ACTIONS + bridge_config(broker, queue, topic), token=TOKEN)
    first = reaches(router, "running")["link_id"]
    assert router.detach(router.links()[0])[0] == 200
    until(lambda: reaches(router, "running")["link_id"] != first)
    broker.put(queue, [message("after")])
    until(lambda: kafka.values(topic) == ["after"])
