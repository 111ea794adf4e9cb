"""The AMQP engine, frame by frame."""

import pytest
from proton import Described, Message, symbol, timestamp, ubyte

from support import until, wire
from support.amqp import texts
from support.wire import (
    ACCEPTED,
    RELEASED,
    Wire,
    attach_receiver,
    attach_sender,
    flow,
    frame,
    transfer,
)

LAST = 2**32 - 1


@pytest.mark.parametrize("sasl", [True, False])
def test_a_real_client_works_with_and_without_a_sasl_layer(kafka, router, clients, sasl):
    topic = kafka.topic()
    clients.connect(router, sasl=sasl).sender(topic).store("x")
    assert kafka.values(topic) == ["x"]


def test_a_whole_conversation_may_come_in_one_write(kafka, router, group):
    address = f"{kafka.topic(values=range(2))}/group.id/{group}"
    peer = Wire(
        router.address,
        wire.SASL_HEADER + wire.sasl_init() + wire.opening() + wire.begin(),
        attach_receiver(address),
        flow(handle=0, link_credit=5, drain=True),
    )
    answers = [peer.next() for _ in range(10)]
    assert [getattr(it, "kind", it) for it in answers] == [
        *[wire.SASL_HEADER, "mechanisms", "outcome", wire.AMQP_HEADER, "open", "begin", "attach"],
        *["transfer", "transfer", "flow"],
    ]
    assert (answers[-1].delivery_count, answers[-1].link_credit, answers[-1].drain) == (5, 0, True)

    settle = frame("disposition", role=True, first=0, last=1, settled=True, state=ACCEPTED)
    peer.send(settle, frame("detach", handle=0, closed=True), frame("end"), frame("close"))
    assert [it.kind for it in iter(peer.next, None)] == ["detach", "end", "close"]
    assert kafka.committed(group) == {0: 2}


def test_a_link_that_is_detached_before_it_is_answered_still_gets_both_frames(kafka, router, group):
    topic = kafka.topic()
    peer = wire.session(router)
    for attach in (attach_sender(topic), attach_receiver(f"{topic}/group.id/{group}")):
        peer.send(attach, frame("detach", handle=0))
        peer.expect("attach")
        assert not peer.expect("detach").closed
    until(lambda: router.actors("link") == router.actors("group_member") == 0)


def test_many_sessions_and_links_share_a_connection(kafka, router, amqp):
    topic = kafka.topic()
    sessions = [amqp.new_session() for _ in range(20)]
    senders = [amqp.sender(topic, session=it, wait=False) for it in sessions for _ in range(10)]
    posted = [(sender, sender.post(str(n))) for n, sender in enumerate(senders)]
    assert not any(sender.outcome(delivery) for sender, delivery in posted)
    assert sorted(map(int, kafka.values(topic))) == list(range(200))
    assert (router.actors("session"), router.actors("link")) == (21, 200)
    amqp.close()
    until(lambda: router.actors("connection") == router.actors("link") == 0)


def test_a_large_message_crosses_in_the_smallest_frames(kafka, router, clients, group):
    topic, amqp = kafka.topic(), clients.connect(router, max_frame_size=512)
    body = "".join(f"{n:09}" for n in range(100_000))
    amqp.sender(topic).store(body)
    assert (
        texts(amqp.receiver(f"{topic}/group.id/{group}").take(1)) == kafka.values(topic) == [body]
    )


def test_interleaved_and_aborted_transfers_are_put_together_per_link(kafka, router):
    topic = kafka.topic()
    peer = wire.sending(router, topic)
    peer.send(attach_sender(topic, handle=1))
    peer.expect("flow")
    whole = Message(body="in two parts").encode()
    peer.send(
        transfer(0, whole[:9], more=True),
        transfer(1, b"never", handle=1, more=True),
        frame("transfer", handle=1, aborted=True),
        frame("transfer", handle=0, payload=whole[9:]),
    )
    assert peer.expect("disposition").first == 0
    peer.send(transfer(2, "after", handle=1))
    assert peer.expect("disposition").first == 2
    assert kafka.values(topic) == ["in two parts", "after"]


def test_one_read_is_answered_by_one_ranged_disposition(kafka, router):
    peer = wire.sending(router, kafka.topic())
    peer.send(*[transfer(n, "x") for n in range(100)])
    settled = peer.expect("disposition")
    assert (settled.first, settled.last, settled.settled, settled.state) == (0, 99, True, ACCEPTED)


def test_a_senders_counters_may_wrap(kafka, router):
    topic, start = kafka.topic(), LAST - 1
    begin, attach = wire.begin(next_outgoing_id=start), attach_sender(topic, delivery_count=start)
    peer = Wire(router.address, wire.opening(), begin, attach)
    credit = peer.expect("flow").link_credit
    peer.send(*[transfer((start + n) % 2**32, str(n)) for n in range(4)])
    ranges = [peer.expect("disposition") for _ in range(2)]
    assert [(it.first, it.last) for it in ranges] == [(start, LAST), (0, 1)]
    peer.send(flow(handle=0, delivery_count=2, next_outgoing_id=2, echo=True))
    echo = peer.expect("flow")
    assert (echo.next_incoming_id, echo.delivery_count, echo.link_credit) == (2, 2, credit - 4)
    assert kafka.values(topic) == list("0123")


def test_the_peers_session_window_is_kept_to_and_a_drain_waits_behind_it(kafka, router, group):
    address = f"{kafka.topic(values=range(5))}/group.id/{group}"
    drain = flow(incoming_window=2, handle=0, link_credit=9, drain=True)
    peer = Wire(router.address, wire.opening(), wire.begin(), attach_receiver(address), drain)
    assert [peer.expect("transfer").delivery_id for _ in range(2)] == [0, 1]
    assert peer.until_echo(next_incoming_id=2, incoming_window=0) == []
    peer.send(flow(next_incoming_id=2, incoming_window=3))
    rest = [peer.next() for _ in range(4)]
    assert [it.kind for it in rest] == ["transfer"] * 3 + ["flow"] and rest[3].delivery_count == 9


def test_credit_that_is_given_and_taken_back_keeps_the_order(kafka, router, group):
    attach = attach_receiver(f"{kafka.topic(values=range(2000))}/group.id/{group}")
    peer, bodies = wire.session(router, attach, flow(handle=0, link_credit=1)), []
    while len(bodies) < 2000:
        message = Message()
        message.decode(peer.expect("transfer").payload)
        bodies.append(int(bytes(message.body)))
        for credit in (20, 0, 1):
            peer.send(flow(handle=0, delivery_count=len(bodies), link_credit=credit))
    assert bodies == list(range(2000))


def test_a_receivers_echo_is_answered_with_its_credit(kafka, router, group):
    attach = attach_receiver(f"{kafka.topic()}/group.id/{group}")
    peer = wire.session(router, attach, flow(handle=0, link_credit=7, echo=True))
    peer.expect("attach")
    assert peer.expect("flow").link_credit == 7


def test_a_disposition_over_every_id_settles_what_there_is(kafka, router, group):
    attach = attach_receiver(f"{kafka.topic(values=range(3))}/group.id/{group}")
    peer = wire.session(router, attach, flow(handle=0, link_credit=3))
    assert [peer.expect("transfer").delivery_id for _ in range(3)] == [0, 1, 2]
    peer.send(frame("disposition", role=True, first=0, last=LAST, settled=True, state=ACCEPTED))
    until(lambda: kafka.committed(group) == {0: 3})


def test_settling_with_no_outcome_takes_the_sources_default(kafka, router, group):
    attach = attach_receiver(
        f"{kafka.topic(values=['x'])}/group.id/{group}", default_outcome=RELEASED
    )
    peer = wire.session(router, attach, flow(handle=0, link_credit=2))
    first = peer.expect("transfer")
    peer.send(frame("disposition", role=True, first=0, settled=True))
    assert peer.expect("transfer").payload == first.payload


def test_heartbeats_keep_a_quiet_connection_open_in_both_directions(kafka, start_router, clients):
    amqp = clients.connect(start_router('limits.idle_timeout = "2s"'), idle_timeout=2)
    sender = amqp.sender(kafka.topic())
    amqp.idle(5)
    assert amqp.is_open()
    sender.store("x")


def test_a_silent_peer_gets_heartbeats_and_then_a_close(start_router):
    router = start_router('limits.idle_timeout = "2s"')
    peer = Wire(router.address, wire.opening(idle_time_out=400))
    assert peer.expect("open").idle_time_out == 1000
    *heartbeats, close = iter(peer.next, None)
    assert len(heartbeats) >= 3 and {it.kind for it in heartbeats} == {"heartbeat"}
    assert close.condition[0] == "amqp:resource-limit-exceeded" and "idle" in close.condition[1]


def test_a_peer_that_never_opens_is_dropped(start_router):
    router = start_router('limits.handshake_timeout = "500ms"')
    assert Wire(router.address, b"AMQ").next() is None
    router.logged("not opened within 500ms")


def test_any_value_in_a_terminus_is_harmless(kafka, router):
    odd = {symbol("odd"): Described(symbol("odd"), {timestamp(1): "x"})}
    source = wire.composite("source", filter=odd, properties=odd)
    peer = wire.sending(router, kafka.topic(), source=source, snd_mode=ubyte(0))
    peer.send(transfer(0, "x"))
    assert peer.expect("disposition").state == ACCEPTED


def test_browsing_commits_nothing(kafka, router, group):
    address = f"{kafka.topic(values=['x'])}/group.id/{group}"
    attach = attach_receiver(address, distribution_mode=symbol("copy"))
    peer = wire.session(router, attach, flow(handle=0, link_credit=1))
    peer.expect("transfer")
    peer.send(frame("disposition", role=True, first=0, settled=True), frame("close"))
    peer.expect("close")
    assert kafka.committed(group) == {}


def test_a_detach_behind_the_end_of_its_session_is_passed_over(kafka, router):
    peer = wire.sending(router, kafka.topic())
    peer.send(wire.frame("end"), wire.frame("detach", handle=0, closed=True), wire.frame("close"))
    assert [it.error for it in peer.rest() if it.kind == "close"] == [None]
