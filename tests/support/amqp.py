"""Qpid Proton's engine, driven step by step so that a test controls credit and settlement."""

import itertools
import select
import socket
import time
import uuid

import proton
from proton import UNDESCRIBED, Array, Data, Delivery, Described, Endpoint, Message, symbol, ulong

from support import PATIENCE, until

ACCEPTED, REJECTED = Delivery.ACCEPTED, Delivery.REJECTED
RELEASED, MODIFIED = Delivery.RELEASED, Delivery.MODIFIED
TRANSACTIONAL_STATE = 0x34
PARTITION_FILTER = "enmasse:partition-filter:uint"
OFFSET_FILTER = "enmasse:offset-filter:ulong"

NUMBERS = itertools.count()
# Link names are numbered in each process, so no two processes may share a container id.
CONTAINER = f"proton-{uuid.uuid4().hex[:8]}"
# Fields of the source, for a plain and for a durable subscriber.
TOPIC = {"capabilities": ["topic"]}
DURABLE = TOPIC | {
    "durability": proton.Terminus.DELIVERIES,
    "expiry_policy": proton.Terminus.EXPIRE_NEVER,
    "distribution_mode": proton.Terminus.DIST_MODE_COPY,
}


def message(body, key=None, partition=None, **fields):
    routing = {"key": key, "partition": partition}
    annotations = {symbol(f"x-opt-bridge.{n}"): v for n, v in routing.items() if v is not None}
    return Message(body=body, annotations=annotations or None, **fields)


def condition_of(endpoint):
    """The error that the peer closed with, as (name, description)."""
    error = endpoint.remote_condition
    return (error.name, error.description) if error else (None, None)


def secure(transport, tls, is_server):
    kind = proton.SSLDomain
    domain = kind(kind.MODE_SERVER if is_server else kind.MODE_CLIENT)
    domain.set_trusted_ca_db(str(tls.ca))
    if tls.identity:
        domain.set_credentials(str(tls.identity.cert), str(tls.identity.key), None)
    verification = kind.VERIFY_PEER if is_server else kind.VERIFY_PEER_NAME
    domain.set_peer_authentication(verification, str(tls.ca))
    layer = proton.SSL(transport, domain)
    layer.peer_hostname = "localhost"
    return layer


class Clients:
    def __init__(self):
        self.connections = []

    def connect(self, router, listener=None, **options):
        host, port = (router.address if listener is None else router.addresses[listener]).split(":")
        return Connection(self, socket.create_connection((host, int(port))), **options)

    def pump(self, timeout=0.02):
        live = [it for it in self.connections if it.socket]
        for connection in live:
            connection.write()
        writers = [it.socket for it in live if it.transport.pending() > 0]
        readable, _, _ = select.select([it.socket for it in live], writers, [], timeout)
        for connection in live:
            if connection.socket in readable:
                connection.read()

    def until(self, condition, timeout=PATIENCE):
        return until(condition, timeout, self.pump)

    def idle(self, seconds):
        """Only for showing that something does not happen."""
        deadline = time.monotonic() + seconds
        self.until(lambda: time.monotonic() > deadline, seconds + PATIENCE)

    def drop_all(self):
        for connection in self.connections:
            connection.drop()


class Connection:
    def __init__(
        self,
        clients,
        peer,
        container=CONTAINER,
        sasl=True,
        max_frame_size=None,
        idle_timeout=None,
        is_server=False,
        login=None,
        tls=None,
    ):
        """`login` is a name and a password, or "EXTERNAL". `tls` is a `certificates.Tls`."""
        clients.connections.append(self)
        self.socket = peer
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.setblocking(False)
        self.clients, self.until, self.idle = clients, clients.until, clients.idle
        self.receivers = []
        self.transport = proton.Transport(proton.Transport.SERVER if is_server else None)
        self.endpoint = proton.Connection()
        if isinstance(login, tuple):
            self.endpoint.user, self.endpoint.password = login
            self.transport.sasl().allow_insecure_mechs = True
            self.transport.sasl().allowed_mechs("PLAIN")
        elif sasl:
            self.transport.sasl().allowed_mechs(login or "ANONYMOUS")
        if tls:
            self.tls = secure(self.transport, tls, is_server)
        if max_frame_size:
            self.transport.max_frame_size = max_frame_size
        if idle_timeout:
            self.transport.idle_timeout = idle_timeout
        self.endpoint.container = container
        self.transport.bind(self.endpoint)
        self.endpoint.open()
        self.session = self.new_session()

    def new_session(self):
        session = self.endpoint.session()
        session.open()
        return session

    def write(self):
        self.transport.tick(time.monotonic())
        try:
            while (pending := self.transport.pending()) > 0:
                self.transport.pop(self.socket.send(self.transport.peek(pending)))
        except (BlockingIOError, ConnectionError):
            pass

    def read(self):
        try:
            data = self.socket.recv(1 << 18)
        except ConnectionError:
            data = b""
        if not data:
            self.drop()
        while data and (room := self.transport.capacity()) > 0:
            self.transport.push(data[:room])
            data = data[room:]
        for receiver in self.receivers:
            receiver.collect()

    def drop(self):
        """Cuts the connection without a word."""
        if self.socket:
            self.socket.close()
            self.socket = None

    def is_open(self):
        is_active = self.endpoint.state & Endpoint.REMOTE_ACTIVE
        return bool(self.socket and is_active and not self.transport.condition)

    def failure(self):
        """Waits for the transport to fail, and returns its condition's name."""
        self.until(lambda: self.transport.condition or self.is_open() or not self.socket)
        assert not self.endpoint.state & Endpoint.REMOTE_ACTIVE, "the connection was opened"
        return self.transport.condition and self.transport.condition.name

    def close(self):
        self.endpoint.close()
        self.closed()

    def closed(self):
        self.until(lambda: self.endpoint.state & Endpoint.REMOTE_CLOSED)
        return condition_of(self.endpoint)

    def sender(self, address=None, session=None, name=None, wait=True, **modes):
        link = (session or self.session).sender(name or f"sender-{next(NUMBERS)}")
        link.target.address = address
        return Sender(self, link, modes, wait)

    def temporary_queue(self, **options):
        """A receiver with a dynamic source, and the address that it was given."""
        receiver = self.receiver(None, source={"dynamic": True}, **options)
        return receiver, receiver.link.remote_source.address

    def unsubscriber(self, name):
        """Closing it deletes the durable subscription of this name."""
        return self.receiver(None, name=name, source={"type": proton.Terminus.UNSPECIFIED})

    def receiver(
        self,
        address,
        credit=0,
        filters=None,
        session=None,
        name=None,
        wait=True,
        selector=None,
        source=None,
        **modes,
    ):
        """`source` has further fields of the source, such as `capabilities`."""
        link = (session or self.session).receiver(name or f"receiver-{next(NUMBERS)}")
        link.source.address = address
        for field, value in (source or {}).items():
            if field == "capabilities":
                link.source.capabilities.put_object(Array(UNDESCRIBED, Data.SYMBOL, *value))
            else:
                setattr(link.source, field, value)
        if selector:
            filters = {"jms-selector": Described(ulong(0x468C00000004), selector)}
        if filters:
            link.source.filter.put_dict({symbol(name): it for name, it in filters.items()})
        link.flow(credit)
        self.receivers.append(Receiver(self, link, modes, wait))
        self.receivers[-1].collect()
        return self.receivers[-1]


class Link:
    def __init__(self, connection, link, modes, wait):
        self.connection, self.until, self.link = connection, connection.until, link
        for name, mode in modes.items():
            setattr(link, name, mode)
        link.open()
        self.until(lambda: not wait or not link.state & Endpoint.REMOTE_UNINIT)

    def is_attached(self):
        return bool(self.link.state & Endpoint.REMOTE_ACTIVE)

    def is_detached(self):
        return bool(self.link.state & Endpoint.REMOTE_CLOSED)

    def detached(self):
        """Waits for a closing detach, and returns its error."""
        self.until(self.is_detached)
        return condition_of(self.link)

    def refusal(self):
        """The error of a link that was answered with a null terminus."""
        error = self.detached()
        terminus = self.link.remote_target if self.link.is_sender else self.link.remote_source
        assert terminus.type == proton.Terminus.UNSPECIFIED
        return error

    def close(self):
        self.link.close()
        return self.detached()


class Sender(Link):
    def post(self, content):
        """Sends a message, or a body, and returns its delivery without waiting."""
        content = content if isinstance(content, Message) else Message(body=content)
        return content.send(self.link)

    def send(self, *contents):
        """Sends all, waits for the outcomes, and returns them: None, or a rejection's error."""
        deliveries = [self.post(content) for content in contents]
        return [self.outcome(delivery) for delivery in deliveries]

    def outcome(self, delivery):
        self.until(lambda: delivery.remote_state or self.is_detached())
        if delivery.remote_state == TRANSACTIONAL_STATE:
            _, outcome = delivery.remote.data
            return tuple(outcome.value[0].value[:2]) if outcome.descriptor == REJECTED else None
        assert delivery.remote_state in (ACCEPTED, REJECTED), condition_of(self.link)
        error = delivery.remote.condition
        return (error.name, error.description) if delivery.remote_state == REJECTED else None

    def store(self, *contents):
        outcomes = self.send(*contents)
        assert not any(outcomes), outcomes


class Received:
    def __init__(self, delivery, encoded):
        self.delivery, self.message = delivery, Message()
        self.message.decode(encoded)
        self.partition = self.message.annotations["x-opt-bridge.partition"]
        self.offset = self.message.annotations["x-opt-bridge.offset"]

    @property
    def text(self):
        body = self.message.body
        return body if isinstance(body, str) else bytes(body).decode()

    def settle(self, outcome=ACCEPTED, failed=False, undeliverable=False, error=None):
        self.delivery.local.failed, self.delivery.local.undeliverable = failed, undeliverable
        self.delivery.local.condition = proton.Condition(*error) if error else None
        self.delivery.update(outcome)
        self.delivery.settle()
        return self


class Receiver(Link):
    def __init__(self, *arguments):
        self.arrived = []
        super().__init__(*arguments)

    def collect(self):
        while (delivery := self.link.current) and not delivery.partial:
            self.arrived.append(Received(delivery, self.link.recv(delivery.pending)))
            self.link.advance()

    def take(self, count, timeout=PATIENCE):
        """Returns the next messages, granting whatever credit they still need."""
        self.link.flow(max(0, count - len(self.arrived) - self.link.credit))
        self.until(lambda: len(self.arrived) >= count or self.is_detached(), timeout)
        assert len(self.arrived) >= count, condition_of(self.link)
        taken, self.arrived = self.arrived[:count], self.arrived[count:]
        return taken

    def one(self):
        return self.take(1)[0]

    def accept(self, count):
        return [received.settle() for received in self.take(count)]

    def drain(self, credit):
        """Returns what has arrived by the time that the drain is answered."""
        self.link.drain(credit)
        self.until(lambda: not self.link.draining())
        self.link.drain_mode = False
        return self.take(len(self.arrived))


def texts(received):
    return [it.text for it in received]


def offsets(received):
    return [it.offset for it in received]
