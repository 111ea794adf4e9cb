"""Bad bytes get an error that names the cause, and cost as little as they can."""

import struct

import pytest

from support import wire
from support.wire import ACCEPTED, Wire, attach_sender, frame, framed, transfer

FRAMING, DECODE = "amqp:connection:framing-error", "amqp:decode-error"

BAD_FOR_THE_CONNECTION = [
    (struct.pack(">IBBH", 2**32 - 1, 2, 0, 0), FRAMING, "larger than the max-frame-size"),
    (struct.pack(">IBBH", 4, 2, 0, 0), FRAMING, "4 bytes"),
    (struct.pack(">IBBH", 8, 1, 0, 0), FRAMING, "at byte 4"),
    (struct.pack(">IBBH", 8, 2, 7, 0), FRAMING, "type 7"),
    (framed(b"\x00\x44" * 3000 + b"\x40"), DECODE, "nest"),
    (framed(b"\x00\xb3\x40\x00\x00\x00x"), DECODE, "claims more bytes"),
    (framed(b"\x00\x53\x13\xff"), DECODE, "0xff"),
    (framed(b"\x00\x53\x7f\x45"), DECODE, "malformed frame"),
    (frame("transfer", handle="zero"), DECODE, "handle"),
    (frame("open", container_id="again"), "amqp:illegal-state", "only once"),
    (wire.begin(), "amqp:illegal-state", "channel 0 is in use"),
    (wire.flow(channel=9), "amqp:illegal-state", "channel 9"),
    (wire.begin(channel=5000), "amqp:resource-limit-exceeded", "channel-max"),
]

BAD_FOR_THE_SESSION = [
    (transfer(0, "x", handle=9), "amqp:session:unattached-handle", "handle 9"),
    (attach_sender(None) * 2, "amqp:session:handle-in-use", "handle 0"),
    (attach_sender(None, handle=100_000), "amqp:resource-limit-exceeded", "handle-max"),
]

BAD_FOR_THE_LINK = [
    (transfer(None, "x"), "amqp:invalid-field", "delivery-id"),
    (transfer(0, "x", more=True) + transfer(1, "x"), "amqp:illegal-state", "delivery 0"),
]

BAD_FOR_THE_MESSAGE = [
    (b"not a message", 0, DECODE, "malformed message"),
    (b"\x00\x53\x77" + b"\x00\x44" * 3000 + b"\x40", 0, DECODE, "nest"),
    (b"\x00\x53\x77\xf0\x00\x00\x00\x05\xff\xff\xff\xff\x40", 0, DECODE, "elements"),
    (b"\x00\x53\x77\xa1\x01\xff", 0, DECODE, "Unicode"),
    (b"\x00\x53\x73\xc0\x05\x03\x40\x40\x50\x01", 0, DECODE, "`to`"),
    (b"\x00\x53\x70\xc0\x04\x01\xa1\x01y", 0, DECODE, "durable"),
    (b"\x00\x53\x75\xa0\x00", 0x80013700, "amqp:not-implemented", "0x80013700"),
]


def test_a_bad_frame_closes_its_connection_alone(kafka, router, amqp):
    bystander = amqp.sender(kafka.topic())
    for bad, *wanted in BAD_FOR_THE_CONNECTION:
        peer = wire.session(router, bad)
        assert (close := peer.expect("close")).says(*wanted), close
        assert peer.next() is None
        bystander.store("x")
    assert router.peak_memory_mib() < 100


def test_a_bad_handle_ends_its_session_alone(router):
    for bad, *wanted in BAD_FOR_THE_SESSION:
        peer = wire.session(router, wire.begin(channel=1), bad)
        assert (end := peer.expect("end")).says(*wanted), end
        peer.send(transfer(0, "crossed the end"), frame("end"))
        assert peer.until_echo(channel=1) == []


def test_a_bad_transfer_detaches_its_link_alone(kafka, router):
    topic = kafka.topic()
    for bad, *wanted in BAD_FOR_THE_LINK:
        peer = wire.sending(router, topic)
        peer.send(attach_sender(topic, handle=1))
        peer.expect("flow")
        peer.send(bad)
        assert (detach := peer.expect("detach")).says(*wanted), detach
        peer.send(transfer(2, "sibling", handle=1))
        assert peer.expect("disposition").state == ACCEPTED
    assert set(kafka.values(topic)) == {"sibling"}


def test_what_came_within_the_credit_is_settled_before_the_link_is_detached(kafka, start_router):
    topic = kafka.topic()
    peer = wire.sending(start_router("limits.link_credit = 2"), topic)
    peer.send(*[transfer(n, str(n)) for n in range(3)])
    assert peer.expect("disposition").last == 1
    assert peer.expect("detach").says("amqp:link:transfer-limit-exceeded", "delivery 2")
    assert kafka.values(topic) == ["0", "1"]


def test_a_malformed_message_is_rejected_alone(kafka, router):
    topic = kafka.topic()
    peer = wire.sending(router, topic)
    for number, (bad, message_format, *wanted) in enumerate(BAD_FOR_THE_MESSAGE):
        peer.send(transfer(number, bad, format=message_format))
        assert (rejection := peer.expect("disposition")).says(*wanted), rejection
    peer.send(transfer(len(BAD_FOR_THE_MESSAGE), "fine"))
    assert peer.expect("disposition").state == ACCEPTED
    assert kafka.values(topic) == ["fine"]


def test_a_message_far_over_the_limit_is_not_kept_while_it_arrives(kafka, router):
    peer, before = wire.sending(router, kafka.topic()), router.peak_memory_mib()
    part = transfer(0, bytes(60_000), more=True)
    for _ in range(2000):
        peer.send(part)
    peer.send(transfer(0, b""))
    assert peer.expect("disposition").says("amqp:link:message-size-exceeded", "120000000 bytes")
    assert router.peak_memory_mib() - before < 20


def test_messages_that_stay_half_sent_share_a_budget_and_the_rest_are_rejected(kafka, router):
    peer, before = wire.many_senders(router, 60, kafka.topic()), router.peak_memory_mib()
    for handle in range(60):
        peer.send(transfer(handle, bytes(60_000), handle=handle, more=True) * 60)
    peer.send(transfer(59, b"", handle=59))
    assert peer.expect("disposition").says("amqp:resource-limit-exceeded", "send this one again")
    assert router.peak_memory_mib() - before < 64
    peer.send(transfer(60, "small", handle=59))
    assert peer.expect("disposition").state == ACCEPTED


@pytest.mark.parametrize(
    ("greeting", "words"),
    [
        (b"GET / HTTP/1.1\r\n", "GET / HT"),
        (b"\x16\3\1\2\0\1\0\1", "TLS"),
        (b"AMQP\0\0\x09\1", "0-9-1"),
    ],
)
def test_another_protocol_is_answered_with_our_header(router, greeting, words):
    assert list(iter(Wire(router.address, greeting).next, None)) == [wire.AMQP_HEADER]
    router.logged(words)


def test_a_sasl_mechanism_that_was_not_offered_fails(router):
    peer = Wire(router.address, wire.SASL_HEADER, wire.sasl_init("PLAIN"), wire.opening())
    assert peer.expect("outcome").code == 1 and peer.next() is None


def test_a_clients_words_stay_text_in_the_log(router):
    name = "evil\n\x1b[31mERROR forged"
    error = wire.Described(wire.ulong(0x1D), [wire.symbol(name), name])
    peer = Wire(router.address, wire.AMQP_HEADER, frame("open", container_id=name), wire.begin())
    peer.send(
        frame(
            "attach", name=name, handle=0, role=True, source=wire.composite("source", address=name)
        )
    )
    peer.send(frame("close", error=error))
    router.logged("the peer closed with")
    assert "\x1b" not in router.log() and all(it[:2] == "20" for it in router.log().splitlines())
