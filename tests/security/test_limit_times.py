"""The limits on how long a peer may take, each with one that is in time and one that is not."""

import contextlib
import ssl
import time

from proton import Message

from support import websocket, wire
from support.security import listener
from support.wire import ACCEPTED, LIMITED, Wire, framed, transfer

SECONDS = 3


def client_hello():
    output = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        ssl.create_default_context().wrap_bio(
            ssl.MemoryBIO(), output, False, "localhost"
        ).do_handshake()
    return output.read()


def paced(router, step, condition):
    """Takes a step five times a second, until the condition holds. Returns how long that took."""
    start = time.monotonic()
    router.bystander.until(lambda: step() or time.sleep(0.2) or condition())
    return time.monotonic() - start


def test_a_handshake_that_trickles_is_dropped_in_any_layer(capped, ca):
    listeners = listener() + listener(ca.issue("router")) + listener(websocket=True)
    router, begun = capped(listeners, handshake_timeout=f"{SECONDS}s"), time.monotonic()
    plain, tls, ws = router.addresses
    endless_open = wire.opening(hostname="x" * 1000)
    tricklers = [
        (Wire(plain), iter(wire.SASL_HEADER + wire.sasl_init(response=bytes(1000)))),
        (Wire(plain, endless_open[:8]), iter(endless_open[8:])),
        (Wire(tls), iter(client_hello())),
        (Wire(tls, tls=ca.client()), iter(endless_open)),
        (Wire(ws), iter(websocket.request("amqp," * 100))),
        (Wire(ws, ws=True), iter(endless_open)),
    ]
    in_time, chatty = Wire(plain, wire.opening()[:-1]), Wire(plain, wire.AMQP_HEADER)

    def trickle():
        for peer, rest in [*tricklers, (chatty, None)]:
            with contextlib.suppress(OSError):
                peer.send(bytes([next(rest)]) if rest else framed(b""))

    trickle()
    in_time.send(wire.opening()[-1:])
    paced(router, trickle, lambda: router.hits("handshake_timeout") == len(tricklers) + 1)
    assert time.monotonic() - begun >= SECONDS and router.actors("connection") == 2
    in_time.send(wire.begin())
    in_time.expect("begin")


def test_a_silent_peer_is_closed_and_one_with_heartbeats_is_not(capped):
    router = capped(idle_timeout=f"{SECONDS}s")
    beating, silent = wire.session(router), wire.session(router)
    waited = paced(router, lambda: beating.send(framed(b"")), lambda: router.hits("idle_timeout"))
    assert silent.expect("close").says(LIMITED, "limits.idle_timeout") and waited >= SECONDS - 1
    assert beating.until_echo() and router.hits("idle_timeout") == 1


def test_a_message_that_never_ends_loses_its_link_and_a_row_of_slow_ones_does_not(kafka, capped):
    router, topic = capped(transfer_timeout=f"{SECONDS}s"), kafka.topic()
    slow, endless = wire.sending(router, topic), wire.sending(router, topic)
    whole, numbers = Message(body="slow").encode(), [0]
    slow.send(transfer(0, whole, more=True))

    def step():
        endless.send(transfer(0, b"x", more=True))
        numbers.append(len(numbers))
        slow.send(transfer(numbers[-2], b""), transfer(numbers[-1], whole, more=True))
        assert slow.expect("disposition").state == ACCEPTED

    assert paced(router, step, lambda: router.hits("transfer_timeout")) >= SECONDS
    assert endless.expect("detach").says(LIMITED, "limits.transfer_timeout")
    step()
    assert router.hits("transfer_timeout") == 1


def test_a_peer_that_never_reads_is_closed_in_any_layer_and_a_slow_reader_is_not(
    kafka, capped, ca, group
):
    identity, topic = ca.issue("router"), kafka.topic(values=["x" * 500_000] * 40)
    listeners = listener() + listener(identity) + listener(identity, websocket=True)
    router = capped(listeners, write_timeout=f"{SECONDS}s", link_memory="2MiB")
    attach = wire.attach_receiver(f"{topic}/group.id/{group}?partition=0&commit=false")
    frames = wire.opening(), wire.begin(), attach, wire.flow(handle=0, link_credit=100)

    def receiver(index):
        layers = {"tls": ca.client() if index else None, "ws": index == 2}
        return Wire(router.addresses[index], *frames, receive_buffer=16384, **layers)

    slow, deaf = receiver(2), [receiver(index) for index in range(3)]

    def step():
        if number := slow.expect("transfer").delivery_id:
            slow.send(wire.frame("disposition", role=True, first=0, last=number - 1, settled=True))

    assert paced(router, step, lambda: router.hits("write_timeout") == len(deaf)) >= SECONDS - 1
    assert router.actors("connection") == 2
    for _ in range(8):
        step()
