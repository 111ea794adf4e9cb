"""The four Event Hubs SDKs, unchanged, against real Kafka."""

import time

import pytest
from confluent_kafka import murmur2

from support import until
from support.amqp import message
from support.broker import free_port
from support.certificates import Authority
from support.drivers import Refused
from support.event_hubs import KEY, SDKS, CheckpointStore, Sdk, connection_string, signature
from support.issuer import Issuer
from support.security import EVERYTHING, SECRET, listener, role, user

APP = user("app", password=SECRET, shared_access_key=KEY, **EVERYTHING)

# What each SDK calls the error.
ERRORS = {
    "denied": {
        "python": "AuthenticationError",
        "js": "UnauthorizedError",
        "java": "UNAUTHORIZED_ACCESS",
        "go": "unauthorized",
    },
    "no hub": {
        "python": "ConnectionLostError",
        "js": "ServiceCommunicationError",
        "java": "NOT_FOUND",
        "go": "amqp:not-found",
    },
    "no partition": {
        # It looks at the hub's properties first.
        "python": "ValueError",
        "js": "ArgumentOutOfRangeError",
        "java": "ARGUMENT_OUT_OF_RANGE_ERROR",
        "go": "com.microsoft:argument-out-of-range",
    },
    "too large": {
        "python": "EventDataSendError",
        "js": "MessageTooLargeError",
        "java": "LINK_PAYLOAD_SIZE_EXCEEDED",
        "go": "amqp:link:message-size-exceeded",
    },
    "stolen": {
        "python": "ConnectionLostError",
        "js": "ReceiverDisconnectedError",
        "java": "LINK_STOLEN",
        "go": "ownershiplost",
    },
}


@pytest.fixture(scope="module")
def ca(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(params=SDKS)
def sdk(request, ca):
    with Sdk(request.param, ca.certificate) as sdk:
        yield sdk


@pytest.fixture
def router(start_router):
    router = start_router(APP)
    yield router
    assert SECRET not in router.log() and "sig=" not in router.log()


def fails(sdk, cause, op, **fields):
    """Returns the error's text."""
    with pytest.raises(Refused) as refusal:
        sdk.call(op, **fields)
    name, text = refusal.value.args
    assert name == ERRORS[cause][sdk.name], text
    return text


def bodies(events):
    return [it["body"] for it in events]


def test_events_and_batches_become_records_in_order_on_one_partition(kafka, router, sdk):
    hub = kafka.topic(4)
    sdk.call("connect", string=connection_string(router), hub=hub)
    assert sdk.call("hub") == {"name": hub, "partitions": ["0", "1", "2", "3"]}
    assert sdk.call("partition", partition="3") == {
        "first": 0,
        "last": -1,
        "offset": "-1",
        "time": 0,
        "empty": True,
    }

    places = {"key": {"key": "till-7"}, "partition": {"partition": "2"}, "any": {}}
    # Go's SDK has only batches.
    ways = {"batch": 300} | ({} if sdk.name == "go" else {"single": 1, "buffered": 20})
    for how, count in ways.items():
        for name, place in places.items():
            sdk.call("send", how=how, bodies=[f"{how} {name} {n}" for n in range(count)], **place)

    records = kafka.records(hub)
    assert len(records) == 3 * sum(ways.values())
    assert all(dict(it.headers())["colour"] == b"red" for it in records)
    for how, count in ways.items():
        for name in places:
            found = [it for it in records if it.value().decode().startswith(f"{how} {name} ")]
            numbers, partitions = (
                [int(it.value().split()[-1]) for it in found],
                {it.partition() for it in found},
            )
            if (how, name) == ("buffered", "any"):
                assert sorted(numbers) == list(range(count))
                continue
            assert numbers == list(range(count)) and len(partitions) == 1
            assert name != "partition" or partitions == {2}
            # A buffered producer hashes the key by itself.
            if name == "key" and how != "buffered":
                assert {it.key() for it in found} == {b"till-7"} and partitions == {
                    murmur2(b"till-7", 4)
                }


# The one for JavaScript does not send the key.
@pytest.mark.parametrize("sdk", ["python", "java"], indirect=True)
def test_a_buffered_producer_that_mixes_keys_keeps_each_events_own(kafka, router, sdk):
    hub, keys = kafka.topic(), ["a", "b", "c"]
    sdk.call("connect", string=connection_string(router), hub=hub)
    sdk.call("send", how="keyed", bodies=keys)
    assert [(it.key(), it.value()) for it in kafka.records(hub)] == [
        (it.encode(), it.encode()) for it in keys
    ]


def test_a_reader_starts_where_it_asks_and_gets_everyones_records(kafka, router, sdk, clients):
    hub, began = kafka.topic(2), int(time.time()) * 1000 - 60_000
    kafka.produce(hub, ["elsewhere"], partition=1)
    for number in range(4):
        kafka.produce(hub, [f"native {number}"], partition=0, timestamp=began + 1000 * number)
    kafka.delete_before(hub, 1)
    clients.connect(router, login=("app", SECRET)).sender(hub).store(
        message("amqp", key="k", partition=0)
    )
    sdk.call("connect", string=connection_string(router), hub=hub)
    sdk.call("send", bodies=["own"], partition="0")

    events = sdk.call("receive", partition="0", start="earliest", count=5)
    assert bodies(events) == ["native 1", "native 2", "native 3", "amqp", "own"]
    assert [(it["offset"], it["sequence"]) for it in events] == [(str(n), n) for n in range(1, 6)]
    assert (events[0]["time"], events[3]["key"], events[4]["colour"]) == (began + 1000, "k", "red")
    # Go's SDK cannot ask for this.
    assert sdk.name == "go" or {it["last"] for it in events} == {5}
    assert sdk.call("partition", partition="0") == {
        "first": 1,
        "last": 5,
        "offset": "5",
        "time": events[4]["time"],
        "empty": False,
    }

    starts = [
        ("offset", 2, False, 3),
        ("sequence", 2, False, 3),
        ("sequence", 2, True, 2),
        ("time", began + 1000, False, 2),
    ]
    # Not every SDK can say these.
    starts += [] if sdk.name == "java" else [("offset", 2, True, 2)]
    starts += [("time", began + 2000, True, 2)] if sdk.name in ("python", "go") else []
    for start, value, inclusive, first in starts:
        [event] = sdk.call(
            "receive", partition="0", start=start, value=value, inclusive=inclusive, count=1
        )
        assert event["sequence"] == first, (start, inclusive)

    until(lambda: not router.links(q="ConsumerGroups"))
    sdk.ask("receive", partition="0", start="latest", count=1)
    until(lambda: router.links(q="ConsumerGroups idle"))
    kafka.produce(hub, ["new"], partition=0)
    assert bodies(sdk.answer()) == ["new"]


def test_each_mistake_gives_the_sdks_own_error(kafka, router, sdk):
    hub = kafka.topic(values=["first"])
    for wrong in [
        {"key": f"wrong-{KEY}"},
        {"signature": signature(hub, -5)},
        {"signature": signature("another")},
    ]:
        sdk.call("connect", string=connection_string(router, **wrong), hub=hub)
        fails(sdk, "denied", "send", bodies=["x"])
    sdk.call("connect", string=connection_string(router), hub="missing")
    assert "does not exist" in fails(sdk, "no hub", "send", bodies=["x"])
    with pytest.raises(Refused, match="does not exist"):
        sdk.call("hub")

    sdk.call("connect", string=connection_string(router, signature=signature(hub)), hub=hub)
    assert "7" in fails(sdk, "no partition", "receive", partition="7", start="earliest", count=1)
    refusal = fails(sdk, "too large", "send", bodies=["fits", "x" * 1_010_000])
    assert "kafka.message.max.bytes of 1000000" in refusal
    sdk.call("send", bodies=["last"])
    assert kafka.values(hub) == ["first", "last"]


def test_a_higher_owner_level_takes_the_partition(kafka, router, sdk, ca):
    hub, read = kafka.topic(), {"partition": "0", "start": "earliest", "count": 1}
    with Sdk("go", ca.certificate) as rival:
        for it in (sdk, rival):
            it.call("connect", string=connection_string(router), hub=hub)
        sdk.ask("receive", owner=1, **read)
        until(lambda: router.links(q="ConsumerGroups idle"))
        rival.ask("receive", owner=2, **read)
        with pytest.raises(Refused, match=ERRORS["stolen"][sdk.name]):
            sdk.answer()
        kafka.produce(hub, ["x"])
        assert bodies(rival.answer()) == ["x"]


def test_a_processor_goes_on_from_the_checkpoints_of_one_that_is_killed(kafka, router, sdk, ca):
    hub = kafka.topic(4)

    def write(label):
        """Returns who has got these events, once each is checkpointed."""
        for partition in range(4):
            kafka.produce(hub, [f"{label} {partition} {n}" for n in range(5)], partition=partition)
        until(
            lambda: (
                [store.places.get(str(it), {}).get("sequence", -1) + 1 for it in range(4)]
                == kafka.ends(hub)
            ),
            90,
        )
        return {name for name, body in store.events if body.startswith(label)}

    def shares():
        owners = [it["owner"] for it in store.ownerships()]
        return sorted(map(owners.count, set(owners)))

    with CheckpointStore() as store, Sdk(sdk.name, ca.certificate) as doomed:
        for it, name in [(sdk, "survivor"), (doomed, "doomed")]:
            it.call("connect", string=connection_string(router), hub=hub)
            it.ask("process", store=store.url, name=name)
            if it is sdk:
                write("early")
        until(lambda: shares() == [2, 2], 90)
        rounds = iter(range(1000))
        until(lambda: write(f"shared-{next(rounds)}:") == {"survivor", "doomed"})
        doomed.process.kill()
        assert write("after") == {"survivor"}
    assert {body for _, body in store.events} == set(kafka.values(hub))
    # Neither a processor that joins nor one that takes over begins at the start.
    assert sum(body.startswith("early") for _, body in store.events) == 20


def test_clients_recover_by_themselves_when_the_router_is_killed(kafka, start_router, sdk, ca):
    flags = [
        "--kafka",
        kafka.servers,
        "--http",
        "127.0.0.1:0",
        "--listen",
        f"127.0.0.1:{free_port()}",
    ]
    router, hub = start_router(APP, flags=flags), kafka.topic()
    with CheckpointStore() as store, Sdk(sdk.name, ca.certificate) as reader:
        for it in (sdk, reader):
            it.call("connect", string=connection_string(router), hub=hub)
        reader.ask("process", store=store.url, name="only")
        sdk.call("send", bodies=["a", "b"])
        until(lambda: len(store.events) == 2, 60)
        router.kill()
        start_router(APP, flags=flags)
        sdk.call("send", bodies=["c", "d"])
        until(lambda: ("only", "d") in store.events, 120)
    assert (
        kafka.values(hub) == list(dict.fromkeys(body for _, body in store.events)) == list("abcd")
    )


def test_a_jwt_logs_in_over_tls_and_websocket(kafka, start_router, sdk, ca):
    identity, hub = ca.issue("router"), kafka.topic()
    with Issuer() as issuer:
        config = (
            listener(identity)
            + listener(identity, websocket=True)
            + issuer.config()
            + role("billing", **EVERYTHING)
        )
        router = start_router(config, flags=["--kafka", kafka.servers, "--http", "127.0.0.1:0"])
        expires = int(time.time()) + 7200
        for number, address in enumerate(router.addresses):
            way = {
                "hub": hub,
                "port": address.split(":")[1],
                "websocket": number == 1,
                "expires": expires,
            }
            sdk.call("connect", token=issuer.token(exp=expires), **way)
            assert sdk.call("hub")["name"] == hub
            sdk.call("send", bodies=["x" * 200_000])
            assert (
                len(
                    sdk.call("receive", partition="0", start="earliest", count=number + 1)[-1][
                        "body"
                    ]
                )
                == 200_000
            )
        sdk.call("connect", token=issuer.token(aud="another"), **way)
        fails(sdk, "denied", "send", bodies=["x"])
    assert not issuer.has_leaked_into(router.log())
