"""Another application of a queue broker: Proton's engine, with a login and little overhead."""

import collections
import contextlib
import select
import socket
import time
import uuid

import cproton
import proton
from proton import Delivery, Endpoint, Message

from support import until
from support.amqp import condition_of

PASSWORD = "secret"
WINDOW = 1000
PIECE_BYTES = 1 << 20


class Engine:
    """Moves bytes between a socket and one Proton connection."""

    def __init__(self, peer):
        self.socket = peer
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.setblocking(False)
        self.transport, self.endpoint = proton.Transport(), proton.Connection()

    def write(self):
        self.transport.tick(time.monotonic())
        with contextlib.suppress(BlockingIOError):
            while (pending := self.transport.pending()) > 0:
                self.transport.pop(self.socket.send(self.transport.peek(min(pending, 1 << 18))))

    def pump(self, timeout=0.02):
        """Raises ConnectionError once the peer has gone."""
        self.write()
        writers = [self.socket] if self.transport.pending() > 0 else []
        if select.select([self.socket], writers, [], timeout)[0]:
            if not (data := self.socket.recv(1 << 18)):
                raise ConnectionError(self.transport.condition or condition_of(self.endpoint))
            while data and (room := self.transport.capacity()) > 0:
                self.transport.push(data[:room])
                data = data[room:]


class Client(Engine):
    def __init__(self, port):
        super().__init__(socket.create_connection(("127.0.0.1", port)))
        self.transport.sasl().allowed_mechs("PLAIN")
        self.transport.sasl().allow_insecure_mechs = True
        self.endpoint.user, self.endpoint.password = "admin", PASSWORD
        self.endpoint.container = uuid.uuid4().hex
        self.transport.bind(self.endpoint)
        self.endpoint.open()
        self.session = self.endpoint.session()
        self.session.open()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        # The test may have killed the broker under a client that only holds a queue.
        with self.socket, contextlib.suppress(ConnectionError):
            if not failure:
                self.endpoint.close()
                until(lambda: self.endpoint.state & Endpoint.REMOTE_CLOSED, pause=self.pump)

    def until(self, link, condition):
        def step():
            for endpoint in (link, self.session, self.endpoint):
                assert not endpoint.state & Endpoint.REMOTE_CLOSED, condition_of(endpoint)
            self.pump()

        return until(condition, pause=step)

    def receiver(self, address):
        link = self.session.receiver("take")
        link.source.address = address
        link.open()
        self.until(link, lambda: link.remote_source.address)
        return link

    def put(self, address, messages):
        link = self.session.sender("put")
        link.target.address = address
        link.snd_settle_mode = link.SND_UNSETTLED
        link.open()
        # Proton's C functions, because its Delivery objects would take most of the time.
        raw, unsettled, room = link._impl, collections.deque(), 0

        def settle_accepted():
            while unsettled and (outcome := cproton.pn_delivery_remote_state(unsettled[0])):
                assert outcome == Delivery.ACCEPTED, Delivery.wrap(unsettled[0]).remote.condition
                cproton.pn_delivery_settle(unsettled.popleft())
            return len(unsettled)

        def free_room():
            return max(0, min(link.credit, WINDOW - settle_accepted()))

        for number, message in enumerate(messages):
            room = (room or self.until(link, free_room)) - 1
            message.durable = True
            encoded = message.encode()
            unsettled.append(cproton.pn_delivery(raw, b"%d" % number))
            # Proton moves its whole buffer for each frame, so a large message goes in pieces.
            for start in range(0, len(encoded), PIECE_BYTES):
                if start:
                    self.until(link, lambda: not self.session.outgoing_bytes)
                cproton.pn_link_send(raw, encoded[start : start + PIECE_BYTES])
            cproton.pn_link_advance(raw)
        self.until(link, lambda: not settle_accepted())

    def take(self, address, count):
        link, messages = self.receiver(address), []
        while len(messages) < count:
            if len(messages) % WINDOW == 0:
                link.flow(min(WINDOW, count - len(messages)))
            self.until(link, lambda: link.current and not link.current.partial)
            delivery = link.current
            messages.append(Message())
            messages[-1].decode(link.recv(delivery.pending))
            delivery.update(Delivery.ACCEPTED)
            delivery.settle()
        link.close()
        until(lambda: link.state & Endpoint.REMOTE_CLOSED, pause=self.pump)
        return messages
