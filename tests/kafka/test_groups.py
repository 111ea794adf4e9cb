"""Copies of the router as members of consumer groups, beside each other and native consumers."""

from pathlib import Path

import pytest
from proton import Link

from support import TARGET
from support.amqp import offsets
from support.router import shares

EAGER = {"heartbeat.interval.ms": 200}
PROTOCOLS = {
    "eager": EAGER,
    "cooperative": EAGER | {"partition.assignment.strategy": "cooperative-sticky"},
    "consumer": {"group.protocol": "consumer"},
}
every_protocol = pytest.mark.parametrize("settings", PROTOCOLS.values(), ids=PROTOCOLS)


def consumer_config(settings):
    return "[kafka.consumer]\n" + "".join(f"{name} = {it!r}\n" for name, it in settings.items())


@pytest.fixture
def new_copy(start_router, clients, settings):
    """Starts another copy of the router, and returns a connection to it."""

    def start():
        start.routers.append(start_router(consumer_config(settings)))
        return clients.connect(start.routers[-1])

    start.routers = []
    return start


@every_protocol
def test_a_link_shares_a_group_with_a_native_consumer_and_takes_over_from_it(
    kafka, start_router, clients, group, settings
):
    topic, amqp = (
        kafka.topic(4, values=range(3)),
        clients.connect(start_router(consumer_config(settings))),
    )
    receiver = amqp.receiver(f"{topic}/group.id/{group}", credit=100)
    receiver.accept(12)
    native, natives = kafka.consumer(group, settings), []
    native.subscribe([topic])

    def polled(condition):
        natives.extend(native.consume(10, 0))
        return condition()

    amqp.until(lambda: polled(lambda: kafka.shares(group) == [2, 2]))
    for partition in range(4):
        kafka.produce(topic, ["new"], partition=partition)
    amqp.until(lambda: polled(lambda: len(natives) >= 2))
    theirs = {(it.partition(), it.offset()) for it in natives}
    ours = {(it.partition, it.offset) for it in receiver.accept(2)}
    assert ours | theirs == {(partition, 3) for partition in range(4)}

    native.close()
    assert {(it.partition, it.offset) for it in receiver.accept(2)} == theirs
    amqp.until(lambda: kafka.committed(group) == dict.fromkeys(range(4), 4))
    assert receiver.arrived == []


@every_protocol
def test_a_member_without_partitions_stands_by(kafka, new_copy, clients, group):
    topic, amqp = kafka.topic(), clients
    links = [new_copy().receiver(f"{topic}/group.id/{group}", credit=1) for _ in range(2)]
    amqp.until(lambda: kafka.shares(group) == [0, 1])
    kafka.produce(topic, ["x"])
    [active] = amqp.until(lambda: [link for link in links if link.arrived])
    [standby] = [link for link in links if link is not active]
    assert standby.is_attached() and standby.arrived == []
    active.close()
    # Well before a member that lingered would have left.
    assert standby.take(1, timeout=15)[0].text == "x"


@every_protocol
def test_revoked_partitions_wait_briefly_for_settlements_and_ignore_later_ones(
    kafka, new_copy, clients, group
):
    address = f"{kafka.topic(2, values=range(3))}/group.id/{group}"
    first = new_copy().receiver(address)
    taken = first.take(6)
    second = new_copy().receiver(address)
    clients.until(lambda: "handing over" in new_copy.routers[0].log())
    for received in taken:
        if received.offset == 0:
            received.settle()
    again = second.take(2)
    assert offsets(again) == [1, 2]
    for received in taken:
        if received.offset > 0:
            received.settle()
    clients.idle(1)
    assert kafka.committed(group) == {again[0].partition: 1, 1 - again[0].partition: 3}
    first.link.flow(10)
    clients.idle(0.5)
    assert first.arrived == []


@every_protocol
@pytest.mark.parametrize("mode", [Link.SND_UNSETTLED, Link.SND_SETTLED])
def test_members_that_come_and_go_under_load_lose_and_repeat_nothing(
    kafka, new_copy, clients, group, mode
):
    topic, amqp, links, seen = kafka.topic(4, values=range(1500)), clients, [], []

    def serve(condition):
        for link in links:
            seen.extend((it.partition, it.offset) for it in link.accept(len(link.arrived)))
            link.link.flow(0 if link.link.credit else 3)
        return condition()

    for counts in ([4], [2, 2], [1, 1, 2]):
        links.append(new_copy().receiver(f"{topic}/group.id/{group}", snd_settle_mode=mode))
        amqp.until(lambda shares=counts: serve(lambda: kafka.shares(group) == shares))
    leaver = links.pop(0)
    seen.extend((it.partition, it.settle().offset) for it in leaver.drain(0))
    leaver.close()
    for link in links:
        link.link.flow(6000)
    amqp.until(lambda: serve(lambda: kafka.committed(group) == dict.fromkeys(range(4), 1500)))
    amqp.until(lambda: serve(lambda: len(seen) >= 6000))
    assert sorted(seen) == [(partition, n) for partition in range(4) for n in range(1500)]


def test_a_rebalance_in_the_middle_of_a_poll_repeats_nothing(kafka, start_router, clients, group):
    settings = PROTOCOLS["consumer"] | {"fetch.wait.max.ms": 10}
    slowed = {"LD_PRELOAD": str(TARGET / "debug/examples/libslow_locks.so")}
    router = start_router(consumer_config(settings), env=slowed)
    assert "libslow_locks.so" in Path(f"/proc/{router.process.pid}/maps").read_text()
    kept, moving = kafka.topic(values=range(10_000)), kafka.topic()
    amqp, address = clients.connect(router), f"{kept},{moving}/group.id/{group}"
    receiver = amqp.receiver(address, credit=10_000, snd_settle_mode=Link.SND_SETTLED)
    amqp.until(lambda: shares(router) == [2])
    # The race is met about one time in three that a partition comes back.
    for _ in range(8):
        native = kafka.consumer(group, settings)
        native.subscribe([moving])
        amqp.until(lambda it=native: it.poll(0) or it.assignment())
        native.close()
        amqp.until(lambda: shares(router) == [2])
    seen = offsets(receiver.arrived)
    assert len(seen) > 8 and seen == list(range(len(seen)))


@every_protocol
@pytest.mark.parametrize("is_same_copy", [False, True])
def test_until_end_waits_for_its_share_of_a_live_group(kafka, new_copy, group, is_same_copy):
    amqp = new_copy()
    address = f"{kafka.topic(2, values=range(3))}/group.id/{group}"
    amqp.receiver(address)
    amqp.until(lambda: kafka.shares(group) == [2])
    newcomer = (amqp if is_same_copy else new_copy()).receiver(f"{address}?until=end")
    assert offsets(newcomer.accept(3)) == [0, 1, 2] and newcomer.detached() == (None, None)


def test_a_receiver_that_gives_no_credit_keeps_its_partitions_in_bounded_memory(
    kafka, start_router, clients, group
):
    topic = kafka.topic(16, values=["x" * 10_000] * 500)
    settings = EAGER | {"max.poll.interval.ms": 3000, "session.timeout.ms": 3000}
    router = start_router(consumer_config(settings))
    before = router.peak_memory_mib()
    receiver = clients.connect(router).receiver(f"{topic}/group.id/{group}")
    clients.idle(8)
    assert kafka.shares(group) == [16] and router.log().count("reading ") == 1
    assert router.peak_memory_mib() - before < 16
    assert receiver.one().offset == 0


def test_two_routers_share_a_group(kafka, start_router, clients, group):
    topic, config = kafka.topic(2), consumer_config(EAGER)
    address = f"{topic}/group.id/{group}"
    links = [clients.connect(start_router(config)).receiver(address) for _ in range(2)]
    clients.until(lambda: kafka.shares(group) == [1, 1])
    for partition in range(2):
        kafka.produce(topic, ["x"], partition=partition)
    assert {link.one().partition for link in links} == {0, 1}


@every_protocol
def test_a_partition_that_is_added_during_a_handover_leaves_none_unread(
    kafka, start_router, clients, group, settings
):
    """librdkafka then joins again at once, and the next rebalance overtakes the handover."""
    config = consumer_config(settings | {"topic.metadata.refresh.interval.ms": 100})
    routers = [router := start_router(config), start_router(config)]
    topic, amqp = kafka.topic(2, values=["held"]), clients.connect(router)
    links = [amqp.receiver(f"{topic}/group.id/{group}", credit=100)]
    held = links[0].take(2)
    links.append(clients.connect(routers[1]).receiver(f"{topic}/group.id/{group}", credit=100))
    amqp.until(lambda: "handing over" in router.log())
    kafka.grow(topic, 4)
    # Longer than the handover waits.
    amqp.idle(3)
    for received in held:
        received.settle()

    amqp.until(lambda: shares(*routers) == [2, 2] == kafka.shares(group))
    for partition in range(4):
        kafka.produce(topic, ["new"], partition=partition)

    def is_all_read():
        for link in links:
            if link.arrived:
                link.accept(len(link.arrived))
        return kafka.committed(group) == {0: 2, 1: 2, 2: 1, 3: 1}

    amqp.until(is_all_read)

    routers.append(start_router(config))
    clients.connect(routers[2]).receiver(f"{topic}/group.id/{group}")
    amqp.until(lambda: sorted(shares(*routers)) == [1, 1, 2] == kafka.shares(group))
