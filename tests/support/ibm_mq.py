"""A scripted stand-in for IBM MQ's AMQP channel, which enforces IBM's documented rules.

The rules come from IBM's documents. The error conditions and their wording are this file's own.
"""

import collections
import contextlib
import heapq
import itertools
import re
import select
import socket
import struct
import threading
import uuid

import proton
from proton import Condition, Data, Delivery, Endpoint, Event, Message, symbol, ubyte

from support import PATIENCE, until, wire
from support.broker import free_port
from support.queues.client import PASSWORD, Engine

CLIENT_ID = re.compile(r"[A-Za-z0-9%/._]{1,256}")
ID_BYTES = 24
UNLIMITED_TTL_SECONDS = 4294967.2955  # Proton rounds this down to 2^32 - 1 milliseconds.
NOT_ALLOWED, NOT_IMPLEMENTED = "amqp:not-allowed", "amqp:not-implemented"
NOT_AUTHORIZED = Condition("amqp:unauthorized-access", "MQRC 2035: MQRC_NOT_AUTHORIZED")
IN_USE = Condition("amqp:resource-locked", "MQRC 2042: MQRC_OBJECT_IN_USE")
UNKNOWN = Condition("amqp:not-found", "MQRC 2085: MQRC_UNKNOWN_OBJECT_NAME")

Stored = collections.namedtuple("Stored", "number is_persistent encoded")


class Queue:
    def __init__(self, name, is_exclusive):
        self.name, self.is_exclusive = name, is_exclusive
        self.numbers = itertools.count(1)
        self.ready = []  # A heap, so that a returned message finds its old place.
        self.unsettled = self.consumers = 0

    def is_in_use(self):
        return self.is_exclusive and self.consumers > 0

    def add(self, encoded):
        """Stores the message in the form in which it will be delivered."""
        message, number = decode(encoded), next(self.numbers)
        message.id = b"AMQ QM1".ljust(16) + number.to_bytes(8)
        if (given := message.correlation_id) is not None:
            given = given.encode() if isinstance(given, str) else bytes(given)
            message.correlation_id = given[:ID_BYTES].ljust(ID_BYTES, b"\0")
        message.address, message.priority = self.name, min(message.priority, 9)
        message.ttl = message.ttl or UNLIMITED_TTL_SECONDS
        message.annotations = message.instructions = None
        heapq.heappush(self.ready, Stored(number, message.durable, message.encode()))


def decode(encoded):
    message = Message()
    message.decode(encoded)
    return message


def names_a_queue(terminus):
    data = terminus.capabilities
    data.rewind()
    given = data.get_object() if data.next() else []
    capabilities = [given] if isinstance(given, str) else list(given)
    return "queue" in capabilities and "topic" not in capabilities


def fault_of(message):
    if not message.address:
        return "a put has no `to`"
    if message.annotations:
        return "a put has message annotations"
    if any(isinstance(it, int | uuid.UUID) for it in (message.id, message.correlation_id)):
        return "a put has a uuid or ulong id"
    return None


class Channel(Engine):
    """One client's connection."""

    def __init__(self, manager, peer):
        super().__init__(peer)
        self.manager, self.user, self.session = manager, None, None
        self.queues = {}  # By link.
        self.unsettled = {}  # By consuming link, then by delivery.
        self.login = self.log_in()
        self.tags = itertools.count()
        self.events = proton.Collector()
        self.endpoint.collect(self.events)
        self.endpoint.container = "QM1"
        self.transport.max_frame_size = 32768
        self.transport.bind(self.endpoint)

    def step(self):
        """Serves what has arrived, and says whether the connection lives on."""
        try:
            if not self.user:
                next(self.login)
                return True
            self.pump(timeout=0)
            self.handle_events()
            self.deliver()
            self.write()
        except (OSError, StopIteration):
            return False
        return self.transport.pending() >= 0

    def is_writing(self):
        return self.user and self.transport.pending() > 0

    def receive(self, size):
        data = b""
        while len(data) < size:
            try:
                part = self.socket.recv(size - len(data))
            except BlockingIOError:
                yield
                continue
            if not part:
                raise ConnectionError
            data += part
        return data

    def log_in(self):
        """Speaks SASL itself, since Proton's server has no PLAIN without Cyrus SASL."""

        def send(kind, **fields):
            self.socket.sendall(wire.framed(wire.encode(wire.composite(kind, **fields)), layer=1))

        header = yield from self.receive(8)
        self.socket.sendall(wire.SASL_HEADER)
        if header != wire.SASL_HEADER:
            self.manager.violations.append("a connection has no login")
            return
        send("mechanisms", offered=symbol("PLAIN"))
        size, offset_words = struct.unpack(">IB3x", (yield from self.receive(8)))
        init = Data()
        init.decode((yield from self.receive(size - 8))[offset_words * 4 - 8 :])
        mechanism, response, *_ = [*init.get_object().value, None]
        if mechanism != "PLAIN":
            self.manager.violations.append(f"a login uses {mechanism}")
        else:
            _, user, password = bytes(response).decode().split("\0")
            if user in ("bridge", "getter") and password == PASSWORD:
                self.user = user
        send("outcome", code=ubyte(0 if self.user else 1))
        if self.user:
            yield

    def handle_events(self):
        while event := self.events.peek():
            if not self.endpoint.state & Endpoint.LOCAL_CLOSED:
                self.handle(event)
            self.events.pop()

    def handle(self, event):
        match event.type:
            case Event.CONNECTION_REMOTE_OPEN:
                self.open()
            case Event.SESSION_REMOTE_OPEN if self.session:
                self.close(self.breach(NOT_ALLOWED, "a connection has a second session"))
            case Event.SESSION_REMOTE_OPEN:
                self.session = event.session
                self.session.open()
            case Event.LINK_REMOTE_OPEN:
                self.attach(event.link)
            case Event.DELIVERY if event.link in self.unsettled:
                self.settle(event.link, event.delivery)
            case Event.DELIVERY if event.link in self.queues:
                self.store(event.link)
            case Event.LINK_REMOTE_CLOSE | Event.LINK_REMOTE_DETACH:
                self.detach(event.link)
            case Event.SESSION_REMOTE_CLOSE:
                self.forget_links()
                self.session.close()
                self.session = None
            case Event.CONNECTION_REMOTE_CLOSE:
                self.close()

    def breach(self, name, description):
        self.manager.violations.append(description)
        return Condition(name, description)

    def open(self):
        self.endpoint.open()
        client_id = self.endpoint.remote_container or ""
        if not CLIENT_ID.fullmatch(client_id):
            self.close(self.breach("amqp:invalid-field", f"{client_id!r} is not a client id"))
            return
        for other in self.manager.channels:
            is_open = other is not self and other.endpoint.state & Endpoint.LOCAL_ACTIVE
            if is_open and other.endpoint.remote_container == client_id:
                other.close(self.breach("amqp:link:stolen", f"{client_id} was taken over"))

    def close(self, condition=None):
        self.forget_links()
        self.endpoint.condition = condition
        self.endpoint.close()

    def attach(self, link):
        terminus = link.remote_source if link.is_sender else link.remote_target
        queue = self.manager.queues.get(terminus.address)
        if not names_a_queue(terminus):
            self.manager.violations.append(f"{terminus.address} is addressed as a topic")
            # A topic that nobody else uses: a queue that only this link can reach.
            queue = Queue(terminus.address, is_exclusive=False)
        if refusal := self.refusal(link, queue):
            link.open()
            self.detach(link, refusal)
            return
        link.source.copy(link.remote_source)
        link.target.copy(link.remote_target)
        self.queues[link] = queue
        if link.is_sender:
            link.snd_settle_mode = link.SND_UNSETTLED
            self.unsettled[link] = {}
            queue.consumers += 1
        else:
            link.flow(1000)
        link.open()

    def refusal(self, link, queue):
        if not queue:
            return UNKNOWN
        if link.is_sender:
            return IN_USE if queue.is_in_use() else None
        return NOT_AUTHORIZED if self.user == "getter" else None

    def detach(self, link, condition=None):
        self.forget(link)
        link.condition = condition
        link.close()

    def forget(self, link):
        queue = self.queues.pop(link, None)
        if link in self.unsettled:
            queue.consumers -= 1
            for stored in self.unsettled.pop(link).values():
                queue.unsettled -= 1
                heapq.heappush(queue.ready, stored)

    def forget_links(self):
        for link in list(self.queues):
            self.forget(link)

    def deliver(self):
        for link, unsettled in self.unsettled.items():
            queue = self.queues[link]
            while link.credit > 0 and queue.ready:
                stored = heapq.heappop(queue.ready)
                queue.unsettled += 1
                unsettled[link.delivery(str(next(self.tags)))] = stored
                link.send(stored.encoded)
                link.advance()
            link.drained()

    def settle(self, link, delivery):
        outcome = delivery.remote_state
        if outcome == Delivery.ACCEPTED:
            if self.unsettled[link].pop(delivery, None):
                self.queues[link].unsettled -= 1
                delivery.update(outcome)
                delivery.settle()
        elif outcome or delivery.settled:
            self.detach(link, self.breach(NOT_IMPLEMENTED, f"AMQXR2101E: outcome {outcome:#x}"))

    def store(self, link):
        while (delivery := link.current) and not delivery.partial:
            encoded = link.recv(delivery.pending)
            message = decode(encoded)
            if fault := fault_of(message):
                delivery.local.condition = self.breach(NOT_IMPLEMENTED, fault)
            else:
                if not message.durable:
                    self.manager.violations.append("a put is not persistent")
                self.queues[link].add(encoded)
            delivery.update(Delivery.REJECTED if fault else Delivery.ACCEPTED)
            delivery.settle()
            link.flow(1)


class IbmMq:
    """A queue manager. `put`, `take` and `hold` act as native applications do, without AMQP."""

    preset = "ibm-mq"

    def __init__(self):
        self.port = free_port()
        self.url = f"amqp://127.0.0.1:{self.port}"
        self.violations = []
        self.lock = threading.Lock()
        self.queues, self.channels = {}, []
        self.is_running, self.thread = False, None

    def start(self):
        self.is_running = True
        listener = socket.create_server(("127.0.0.1", self.port))
        self.thread = threading.Thread(target=self.serve, args=[listener], daemon=True)
        self.thread.start()

    def serve(self, listener):
        with listener:
            while self.is_running:
                readers = [listener, *(it.socket for it in self.channels)]
                writers = [it.socket for it in self.channels if it.is_writing()]
                readable, _, _ = select.select(readers, writers, [], 0.01)
                with self.lock:
                    for channel in list(self.channels):
                        if not channel.step():
                            self.drop(channel)
                    if listener in readable:
                        self.channels.append(Channel(self, listener.accept()[0]))
        with self.lock:
            while self.channels:
                self.drop(self.channels[0])

    def drop(self, channel):
        self.channels.remove(channel)
        channel.forget_links()
        channel.socket.close()

    def kill(self):
        """Cuts every connection, and loses the messages that are not persistent."""
        self.is_running = False
        if self.thread:
            self.thread.join(PATIENCE)
        for queue in self.queues.values():
            queue.ready = sorted(it for it in queue.ready if it.is_persistent)

    def remove(self):
        self.kill()

    def queue(self, exclusive=False):
        name = f"QUEUE.{uuid.uuid4().hex[:10].upper()}"
        self.queues[name] = Queue(name, exclusive)
        return name

    def put(self, queue, messages):
        for message in messages:
            message.durable = True
            encoded = message.encode()
            with self.lock:
                self.queues[queue].add(encoded)

    def take(self, queue, count):
        def next_one():
            with self.lock:
                ready = self.queues[queue].ready
                return ready and heapq.heappop(ready)

        return [decode(until(next_one).encoded) for _ in range(count)]

    @contextlib.contextmanager
    def hold(self, queue):
        held = self.queues[queue]
        with self.lock:
            assert not held.is_in_use(), IN_USE
            held.consumers += 1
        try:
            yield
        finally:
            with self.lock:
                held.consumers -= 1

    def depth(self, queue):
        """Counts unsettled messages too."""
        with self.lock:
            return len(self.queues[queue].ready) + self.queues[queue].unsettled
