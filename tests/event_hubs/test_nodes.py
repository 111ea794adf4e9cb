"""`$cbs`, `$management` and the hubs' addresses, step by step."""

import subprocess
import sys
import time

import pytest
from azure.servicebus import ServiceBusClient, ServiceBusMessage
from azure.servicebus.exceptions import ServiceBusError
from proton import Link, Message, symbol

from support import PATIENCE, PROJECT, stream, until, wire
from support.amqp import texts
from support.event_hubs import KEY, connection_string, signature
from support.hub_client import Client
from support.issuer import Issuer
from support.sasl import Login
from support.security import DENIED, EVERYTHING, SECRET, role, user
from support.transactions import Controller
from support.wire import LIMITED

APP = user("app", shared_access_key=KEY, **EVERYTHING)
OUT_OF_RANGE = "com.microsoft:argument-out-of-range"


def bodies(messages):
    return [bytes(it.body).decode() for it in messages]


def test_a_connection_with_no_token_reaches_only_the_two_nodes_and_not_for_long(
    kafka, start_router, clients
):
    router, hub = start_router('limits.handshake_timeout = "4s"\n' + APP), kafka.topic()
    client = Client(amqp := clients.connect(router))
    for refused in [amqp.sender(hub), amqp.sender(), amqp.temporary_queue()[0], client.reader(hub)]:
        assert refused.refusal()[0] == DENIED
    assert client.describe(hub)[0] == client.describe("missing")[0] == 401
    assert client.put(signature(hub, name="nobody"), hub) == 401
    assert [amqp.sender("$cbs") for _ in range(5)][-1].refusal()[0] == LIMITED
    assert amqp.closed()[0] == DENIED


def test_a_signature_covers_its_own_path_until_it_expires_or_is_renewed(
    kafka, start_router, clients
):
    router, kept, lapsing = start_router(APP), kafka.topic(), kafka.topic()
    client = Client(amqp := clients.connect(router))
    assert (
        client.put(signature(kept[:-1]), kept)
        == client.put(signature(f"{kept}/Partitions/0"), kept)
        == 401
    )
    for hub in (kept, lapsing):
        assert client.put(signature(hub.upper(), 5), f"{hub}/Partitions/0") == 200
    first, second = amqp.sender(kept), amqp.sender(f"amqps://host:1/{lapsing}/Partitions/0")
    for address in (kafka.topic(), f"queue://{kept}", None):
        assert amqp.sender(address).refusal()[0] == DENIED
    assert client.put(signature(kept, 9), kept) == 200
    assert second.detached()[0] == DENIED
    first.store("after the first signature has expired")
    assert amqp.closed() == (DENIED, "the token has expired")


def test_a_key_has_its_users_rights_and_limits_and_a_connection_has_one_name(
    kafka, start_router, clients
):
    hub = kafka.topic(values=["x"])
    reader = user(
        "reader",
        shared_access_key=KEY,
        receive=[hub],
        groups=["audit"],
        **{"limits.connections": 1},
    )
    router = start_router("reload.disconnect = true\n" + APP + reader)
    client, token = Client(amqp := clients.connect(router)), signature("", name="reader")
    assert (client.put(token), client.put(signature(""))) == (200, 401)
    assert amqp.sender(hub).refusal()[0] == client.reader(hub).refusal()[0] == DENIED
    assert bodies(client.reader(hub, group="Audit").take(1)) == ["x"]
    assert (client.describe(hub)[0], client.describe(kafka.topic())[0]) == (200, 401)
    assert Client(clients.connect(router)).put(token) == 403
    assert "reader" in [it["user"] for it in router.api()["connections"]]
    router.reload(router.file.read_text().replace(KEY, f"new-{KEY}"))
    assert amqp.closed() == (DENIED, "a reload has removed or changed this user's key")


def test_a_jwt_on_cbs_renews_a_login_by_sasl(kafka, start_router, clients):
    with Issuer() as issuer:
        router, topic = (
            start_router(issuer.config() + role("billing", **EVERYTHING) + role("less")),
            kafka.topic(),
        )
        expiry = int(time.time()) + 5
        client = Client(amqp := clients.connect(router, login=("ann", issuer.token(exp=expiry))))
        assert client.put(issuer.token("eve")) == client.put(issuer.token(scope="less")) == 401
        assert client.put(issuer.token()) == 200
    amqp.idle(expiry + 1 - time.time())
    amqp.sender(topic).store("x")
    assert texts(amqp.receiver(f"queue://{topic}").take(1)) == ["x"]


@pytest.fixture
def client(amqp):
    """On an open router, which takes any token."""
    client = Client(amqp)
    assert client.put("anything") == 200
    return client


def test_azures_addresses_mean_nothing_new_without_a_token(kafka, amqp):
    hub = kafka.topic()
    dotted = kafka.topic(name=f"{hub}.Partitions.0")
    amqp.sender(f"{hub}/Partitions/0").store("x")
    assert (kafka.values(hub), kafka.values(dotted)) == ([], ["x"])


def test_owner_levels_follow_azures_rules(kafka, client):
    hub = kafka.topic(2)
    plain = [client.reader(hub, group=it) for it in ("$Default", "$default")]
    apart = [client.reader(hub, partition=1), client.reader(hub, group="other")]
    first = client.reader(hub, owner=5)
    assert {it.detached()[0] for it in plain} == {"amqp:link:stolen"}
    assert {client.reader(hub, owner=it).refusal()[0] for it in (None, 4)} == {"amqp:link:stolen"}
    second = client.reader(hub, owner=5)
    assert first.detached()[0] == "amqp:link:stolen"
    second.close()
    assert all(it.is_attached() for it in [client.reader(hub), *apart])


def test_a_start_that_cannot_be_served_is_refused(kafka, client):
    hub = kafka.topic(values=["a", "b"])
    assert client.reader(hub, start="offset > '1'").is_attached()
    assert client.reader(hub, start="offset > '2'").refusal()[0] == OUT_OF_RANGE
    assert client.reader(hub, start="offset < '1'").refusal()[0] == "amqp:invalid-field"
    assert client.reader(hub, partition="x").refusal()[0] == OUT_OF_RANGE
    assert client.reader("missing").refusal()[0] == "amqp:not-found"
    assert (client.describe("missing")[0], client.describe(hub, partition="1")[0]) == (404, 400)


def test_the_last_event_is_found_behind_transactions_markers_and_aborted_records(kafka, client):
    hub = kafka.topic()
    stream.write_transaction(kafka, hub, ["a", "b"], "commit")
    stream.write_transaction(kafka, hub, ["aborted"] * 30, "abort")
    until(lambda: kafka.ends(hub) == [34])
    assert client.describe(hub, partition="0")[1]["last_enqueued_sequence_number"] == 1


def test_a_thousand_readers_share_one_reader(kafka, router, client):
    hub = kafka.topic(10)
    for partition in range(10):
        kafka.produce(hub, [f"old {partition}"], partition=partition)
    readers = [client.reader(hub, n % 10, f"g{n // 10}", wait=False) for n in range(1000)]
    for label in ("old", "new"):
        for reader in readers:
            reader.link.flow(1)
        client.amqp.until(lambda: all(it.arrived for it in readers), 3 * PATIENCE)
        assert [bodies(it.take(1))[0] for it in readers] == [
            f"{label} {n % 10}" for n in range(1000)
        ]
        for partition in range(10):
            kafka.produce(hub, [f"new {partition}"], partition=partition)
    assert (router.actors("reader"), router.actors("group_member")) == (1, 0)
    assert router.threads() < 60


def batch(*events):
    return b"".join(wire.encode(wire.Described(wire.ulong(0x75), it)) for it in events)


KEYED = bytes(Message(body="kept", annotations={symbol("x-opt-partition-key"): "k"}).encode())
KEYLESS = bytes(Message(body="refused").encode())


def send_batch(router, hub, payload):
    """Returns the router's answer."""
    token = Message(id=1, body="any", properties={"operation": "put-token", "name": hub}).encode()
    peer = wire.session(router, wire.attach_receiver("$cbs", 1), wire.attach_sender("$cbs", 0))
    peer.expect("flow")
    peer.send(wire.transfer(0, token))
    peer.expect("disposition")
    peer.send(wire.attach_sender(hub, 2))
    peer.expect("flow")
    peer.send(wire.transfer(1, payload, 2, format=0x80013700))
    return next(it for it in iter(peer.next, None) if it.kind != "flow")


def test_a_batch_is_rejected_whole_for_whatever_can_be_foreseen(kafka, router):
    hub = kafka.topic(config={"cleanup.policy": "compact", "max.message.bytes": "2000"})
    long_key = wire.encode(
        wire.Described(wire.ulong(0x72), {symbol("x-opt-partition-key"): "k" * 600})
    )
    for payload, condition in [
        (batch(KEYED, b"\xff"), "amqp:decode-error"),
        (batch(KEYED, b""), "amqp:decode-error"),
        (long_key + batch(KEYLESS), "amqp:decode-error"),
        (batch(KEYED, KEYLESS), "amqp:not-allowed"),
        (batch(KEYED, bytes(Message(body="x" * 3000).encode())), "amqp:link:message-size-exceeded"),
    ]:
        answer = send_batch(router, hub, payload)
        assert (answer.kind, answer.condition[0]) == ("disposition", condition)
    assert kafka.values(hub) == []


def test_a_batch_that_kafka_takes_only_in_part_gets_no_outcome(kafka, router):
    hub = kafka.topic(config={"cleanup.policy": "compact"})
    # The router then does not know that the topic needs keys.
    kafka.deny("TOPIC", hub, "DESCRIBE_CONFIGS")
    assert send_batch(router, hub, batch(KEYLESS, KEYLESS)).kind == "disposition"
    assert kafka.values(hub) == []
    answer = send_batch(router, hub, batch(KEYED, KEYLESS))
    assert answer.kind == "detach" and answer.says(
        "amqp:link:detach-forced", "only a part of a batch"
    )


def test_an_event_in_a_transaction_is_not_written(kafka, client):
    sender, transaction = (
        client.amqp.sender(hub := kafka.topic()),
        Controller(client.amqp).declare(),
    )
    assert sender.outcome(transaction.post(sender, "x"))[0] == "amqp:not-implemented"
    assert transaction.commit() and kafka.values(hub) == []


def test_strangers_push_each_other_out_and_hold_no_client_id(kafka, start_router):
    router = start_router(
        "limits.handshakes = 20\n" + APP + user("ann", password=SECRET, **EVERYTHING)
    )
    strangers = []
    for _ in range(3):
        strangers.append(wire.Wire(router.address, wire.opening("billing")))
        strangers[-1].expect("open")
    assert strangers[0].rest() == []
    until(lambda: router.hits("handshakes") == 1)
    owner, sole = Login(router.address), symbol("sole-connection-for-container")
    assert owner.attempt("PLAIN", "ann", SECRET)
    fields = ["billing", *[None] * 7, sole]
    owner.send(
        wire.AMQP_HEADER,
        wire.framed(wire.encode(wire.Described(wire.ulong(0x10), fields))),
        wire.begin(),
    )
    owner.expect("begin")


def test_requests_and_replies_are_bounded(client):
    sender, replies = client.nodes["$cbs"]
    assert sender.send("x" * 40_000)[0][0] == "amqp:link:message-size-exceeded"
    assert sender.send(Message(body=[0] * 1000))[0][0] == LIMITED
    assert client.ask("$cbs", operation="delete-token")[0] == 501
    assert sender.send(Message(id="i" * 200))[0][0] == "amqp:invalid-field"
    sender.send(*[Message(id="i")] * 70)
    assert replies.detached()[0] == LIMITED
    assert replies.link.remote_snd_settle_mode == Link.SND_SETTLED


def test_a_service_bus_sdk_is_refused_with_the_reason(kafka, start_router):
    router, queue = start_router(APP), kafka.topic()
    with ServiceBusClient.from_connection_string(connection_string(router)) as bus:
        with pytest.raises(ServiceBusError, match="does not serve Azure Service Bus"):
            bus.get_queue_sender(queue).send_messages(ServiceBusMessage("x"))
        with pytest.raises(ServiceBusError, match="does not serve Azure Service Bus"):
            bus.get_queue_receiver(queue).receive_messages(max_wait_time=PATIENCE)
    # Neither has tried again.
    assert router.metric("router_link_detaches_total", condition="amqp:not-allowed") == 2


def test_the_example_runs_on_the_embedded_kafka(start_router):
    router = start_router(flags=["--embedded", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"])
    example = [
        sys.executable,
        PROJECT / "examples/clients/event_hubs.py",
        connection_string(router, SECRET),
    ]
    assert subprocess.check_output(example, text=True, timeout=PATIENCE) == "0 one pizza\n"
