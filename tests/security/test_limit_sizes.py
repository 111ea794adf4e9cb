"""The limits on what one name, frame or message may hold, each just below and just above."""

import contextlib
import struct

from proton import UNDESCRIBED, Array, Data, Described, symbol, ulong

from support import websocket, wire
from support.amqp import message
from support.security import SECRET, listener, table, user
from support.wire import ACCEPTED, LIMITED, Wire, frame, framed, transfer

FRAMING = "amqp:connection:framing-error"


def value(content):
    return wire.encode(Described(ulong(0x77), content))


def nested(depth):
    """Lists in lists, written by hand because Proton would recurse."""
    starts = [struct.pack(">BII", 0xD0, 5 + 9 * inner, 1) for inner in reversed(range(depth))]
    return b"".join(starts) + b"\x40"


def outcome(peer, number, payload):
    parts = [payload[at : at + 60_000] for at in range(0, len(payload), 60_000)]
    peer.send(*[transfer(number, it, more=True) for it in parts], transfer(number, b""))
    return peer.expect("disposition")


def test_names_and_addresses_have_a_length(kafka, capped, clients, group):
    router = capped(name_length=100)
    topic, amqp = kafka.topic(), clients.connect(router, container="c" * 100)
    target, source = (
        f"{topic}?key=property:".ljust(100, "k"),
        f"{topic}/group.id/{group}".ljust(100, "g"),
    )
    sender = amqp.sender(target, name="n" * 100)
    sender.store(message("x", address=target))
    assert amqp.receiver(source).one().text == "x" and router.hits("name_length") == 0
    for condition, description in [
        clients.connect(router, container="é" * 50 + "c").closed(),
        amqp.sender(target, name="n" * 101).refusal(),
        amqp.sender(f"{target}k").refusal(),
        amqp.receiver(f"{source}g").refusal(),
        *sender.send(message("x", address=f"{target}k")),
    ]:
        assert condition == LIMITED and "101 bytes" in description and "name_length" in description
    router.bystander.until(lambda: router.hits("name_length") == 5)


def test_a_frame_has_a_size(kafka, capped):
    router = capped(frame_size=1000)
    peer = wire.session(router, wire.attach_sender(kafka.topic()))
    assert peer.expect("open").max_frame_size == 1000 and peer.expect("flow")
    padding = 1300 - len(transfer(0, value(bytes(300))))
    peer.send(transfer(0, value(bytes(padding))))
    assert peer.expect("disposition").state == ACCEPTED and router.hits("frame_size") == 0
    peer.send(transfer(1, value(bytes(padding + 1))))
    assert peer.expect("close").says(FRAMING, "limits.frame_size")
    router.bystander.until(lambda: router.hits("frame_size") == 1)


def test_a_message_has_a_size(kafka, capped):
    router = capped(message_size=100_000)
    peer = wire.session(router, wire.attach_sender(kafka.topic()))
    assert peer.expect("attach").max_size == 100_000 and peer.expect("flow")
    padding = 100_300 - len(value(bytes(300)))
    assert outcome(peer, 0, value(bytes(padding))).state == ACCEPTED
    assert router.hits("message_size") == 0
    refusal = outcome(peer, 1, value(bytes(padding + 1)))
    assert refusal.says("amqp:link:message-size-exceeded", "limits.message_size")
    router.bystander.until(lambda: router.hits("message_size") == 1)
    assert outcome(peer, 2, value("next")).state == ACCEPTED


def test_nesting_has_a_depth_in_messages_and_in_frames(kafka, capped):
    router = capped(nesting=8)
    peer, section = wire.sending(router, kafka.topic()), b"\x00\x53\x77"
    assert outcome(peer, 0, section + nested(8)).state == ACCEPTED and router.hits("nesting") == 0
    for number, depth in enumerate([9, 400_000], 1):
        assert outcome(peer, number, section + nested(depth)).says(LIMITED, "limits.nesting")
    peer.send(framed(b"\x00\x53\x13" + nested(7000)))
    assert peer.expect("close").says(LIMITED, "limits.nesting")
    router.bystander.until(lambda: router.hits("nesting") == 3)


def test_values_are_counted_in_messages_and_in_frames(kafka, capped):
    router = capped(elements=100)
    peer = wire.sending(router, kafka.topic())
    assert outcome(peer, 0, value([1] * 99)).state == ACCEPTED and router.hits("elements") == 0
    assert outcome(peer, 1, value([1] * 100)).says(LIMITED, "limits.elements")
    peer.send(wire.attach_sender(None, 1, source=wire.composite("source", filter=[None] * 1024)))
    assert peer.expect("close").says(LIMITED, "1024")
    router.bystander.until(lambda: router.hits("elements") == 2)


def test_false_sizes_before_a_login_cost_nothing(capped, ca):
    guests = table("[anonymous]", send=["*"], receive=["*"], groups=["*"])
    listeners = listener() + listener(ca.issue("router")) + listener(websocket=True)
    router = capped(listeners + user("alice", password=SECRET) + guests, handshake_timeout="2m")
    plain, tls, ws = router.addresses
    in_sasl = [
        struct.pack(">IBBH", 2**32 - 1, 2, 1, 0),
        struct.pack(">IBBH", 16 * 1024 + 1, 2, 1, 0),
        framed(b"\x00\x53\x41\xd0\x7f\xff\xff\xff\x7f\xff\xff\xff", layer=1),
        framed(b"\x00\x53\x41\xc0\x07\x02\x40\xb0\x7f\xff\xff\xff", layer=1),
        framed(b"\x00\x53\x41\xc0\x0b\x01\xf0\x00\x00\x00\x05\xff\xff\xff\xff\x40", layer=1),
        framed(b"\x00\x53\x41" + nested(1800), layer=1),
    ]
    for bad in in_sasl:
        assert [it.kind for it in Wire(plain, wire.SASL_HEADER, bad).rest()[1:]] == ["mechanisms"]
    assert router.hits("frame_size") == 2
    largest = frame("init", mechanism=wire.symbol("ANONYMOUS"), response=bytes(16_000))
    assert Wire(plain, wire.SASL_HEADER, largest).expect("outcome").code == 0

    for record in (b"\x16\3\1\xff\xff", b"\x16\3\1\0\4\1\xff\xff\xff"):
        with contextlib.suppress(ConnectionError):
            assert Wire(tls, record).input.read()[:1] in (b"", b"\x15")
    with contextlib.suppress(ConnectionError):
        assert Wire(ws, b"GET / HTTP/1.1\r\nX: " + b"x" * 1_000_000).input.read() == b""
    router.bystander.until(lambda: router.log().count("handshake failed") == 3)


def test_a_websocket_message_has_a_size_however_it_is_split(capped):
    router, most = capped(listener() + listener(websocket=True)), 1088 * 1024
    heartbeats = framed(b"") * (most // 8)
    unfinished = websocket.framed(heartbeats, is_last=False)
    for bad in [
        websocket.header(most + 1),
        websocket.header(2**62),
        unfinished + websocket.framed(b"x", 0),
    ]:
        peer = Wire(router.addresses[1], wire.opening(), wire.begin(), ws=True)
        peer.send(heartbeats)
        assert peer.until_echo()
        peer.socket.sendall(bad)
        assert peer.expect("close").says(FRAMING, f"WebSocket message has more than {most}")
    router.bystander.until(lambda: router.hits("frame_size") == 3)


def test_a_websocket_is_read_little_before_its_login(start):
    router = start(listener(websocket=True) + user("alice", password=SECRET))
    peer = Wire(router.address, ws=True)
    with contextlib.suppress(ConnectionError):
        peer.send(wire.SASL_HEADER + bytes(500_000))
    assert peer.rest() == []
    router.logged("more than 65536 bytes before its login")


def test_an_attach_is_answered_with_few_and_short_capabilities(kafka, capped):
    names = [symbol("x" * 65), *(symbol(f"c{n}") for n in range(100))]
    capabilities = Array(UNDESCRIBED, Data.SYMBOL, *names)
    target = wire.composite("target", address=kafka.topic(), capabilities=capabilities)
    answer = wire.session(capped(), wire.attach_sender(None, target=target)).expect("attach")
    assert list(answer.target.value[6]) == names[1:9]
