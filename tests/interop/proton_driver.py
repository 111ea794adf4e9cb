"""Qpid Proton behind the line protocol of support/drivers.py."""

import contextlib
import select
import sys

from proton import Message, Timeout, symbol
from proton.reactor import Filter, Selector
from proton.utils import BlockingConnection, SendException

url, frame_size = sys.argv[1:]
connection = BlockingConnection(url, **({"max_frame_size": int(frame_size)} if frame_size else {}))
receiver = None


def send(address, body, key, partition):
    annotations = {symbol("x-opt-bridge.key"): key} if key else {}
    if partition:
        annotations[symbol("x-opt-bridge.partition")] = int(partition)
    sender = connection.create_sender(address)
    message = Message(body=body, annotations=annotations, properties={"colour": "red"})
    error = sender.send(message, error_states=[]).remote.condition
    sender.close()
    if error:
        raise SendException(error.name)


def attach(address, partition, offset, selector):
    global receiver
    names = {"enmasse:partition-filter:uint": partition, "enmasse:offset-filter:ulong": offset}
    filters = {symbol(n): it if it.isalpha() else int(it) for n, it in names.items() if it}
    options = Selector(selector) if selector else Filter(filters)
    receiver = connection.create_receiver(address, options=options)


def receive():
    message = receiver.receive()
    body = message.body if isinstance(message.body, str) else bytes(message.body).decode()
    place = [
        message.annotations.get(f"x-opt-bridge.{it}", "") for it in ("partition", "offset", "key")
    ]
    return [body, int(place[0]), *place[1:], (message.properties or {}).get("colour", "")]


def settle(outcome):
    getattr(receiver, outcome)()


def drain(address):
    attach(address, "", "", "")
    receiver.drain(100)
    # Proton calls a drain over while deliveries still wait on the link for its fetcher.
    connection.wait(lambda: not receiver.draining() and not receiver.queued)
    count = receiver.fetcher.has_message
    for _ in range(count):
        receiver.fetcher.pop()
        receiver.accept()
    return [count]


def detach():
    receiver.close()


def temporary():
    connection.create_receiver(None, dynamic=True)


def commands():
    """Keeps the connection served while it waits for the next line."""
    while True:
        while not select.select([sys.stdin], [], [], 0)[0]:
            with contextlib.suppress(Timeout):
                connection.wait(lambda: False, timeout=0.02)
        if not (line := sys.stdin.readline()):
            return
        yield line.rstrip("\n").split("\t")


for name, *arguments in commands():
    try:
        print("ok", *(globals()[name](*arguments) or []), sep="\t", flush=True)
    except Exception as error:
        print("error", repr(error), sep="\t", flush=True)
connection.close()
