"""As client.js, with Qpid Proton. Its receiver also gives some messages back, once told to.

With `transacted` it receives from a queue in transactions, and rolls some of them back.
"""

import itertools
import json
import random
import select
import socket
import sys
import time
import types

from proton import Endpoint

from support.amqp import ACCEPTED, REJECTED, RELEASED, Clients, Connection
from support.transactions import Controller, Transaction

SILENCE, WINDOW = 5, 100

given = types.SimpleNamespace(**json.loads(sys.argv[1]))
state = types.SimpleNamespace(is_paused=False, is_stopping=False, is_leaving=False, returns=False)
state.has_committed, is_transacted = False, getattr(given, "transacted", False)


def note(event, *words, at=None):
    print(int((at or time.time()) * 1000), event, given.topic, *words, file=history)


def note_handling(event, received, at=None):
    record = f"{received.text.strip()}@{received.partition:d}:{received.offset}"
    note(event, given.group, record, at=at)


def send(connection, link):
    """Yields its link and the number of unsettled messages, after each step."""
    sender, unsettled, numbers = connection.sender(given.topic, wait=False), {}, itertools.count()
    due = time.monotonic()
    while True:
        due = max(due, time.monotonic() - 0.1)
        while due < time.monotonic() and sender.link.credit and not state.is_stopping:
            note("sent", id := f"{link}.{next(numbers)}")
            unsettled[id], due = sender.post(id), due + 1 / given.rate
        for id in [id for id, delivery in unsettled.items() if delivery.remote_state]:
            delivery = unsettled.pop(id)
            note({ACCEPTED: "accepted", REJECTED: "rejected"}[delivery.remote_state], id)
            delivery.settle()
        yield sender, len(unsettled)


def receive(connection, _):
    receiver = connection.receiver(f"{given.topic}/group.id/{given.group}", wait=False)
    while True:
        arrived, receiver.arrived = receiver.arrived, []
        for received in arrived:
            note_handling("delivered", received)
        for received in random.sample(arrived, len(arrived)):
            is_returned = state.returns and random.random() < 0.005
            note_handling("returned" if is_returned else "finished", received)
            received.settle(RELEASED if is_returned else ACCEPTED)
        if not state.is_paused:
            receiver.link.flow(WINDOW - receiver.link.credit)
        yield receiver, 0


def receive_in_transactions(connection, _):
    """What it accepts must come again if it rolls back, or if the router refuses the commit."""
    receiver = connection.receiver(f"queue://{given.topic}", wait=False)
    controller, untouched = Controller(connection, wait=False), []

    def until(condition):
        while not condition():
            for received in receiver.arrived:
                note_handling("delivered", received)
            untouched.extend(receiver.arrived)
            receiver.arrived = []
            if not state.is_paused:
                receiver.link.flow(WINDOW - receiver.link.credit - len(untouched))
            yield controller if controller.is_detached() else receiver, 0

    while True:
        yield from until(lambda: untouched)
        declared = controller.ask_to_declare()
        yield from until(lambda declared=declared: declared.remote_state)
        transaction = Transaction(controller, bytes(declared.remote.data[0]))
        rolls_back, accepted, asked_at = random.random() < 0.1, untouched.copy(), time.time()
        untouched.clear()
        transaction.accept(*accepted)
        discharged = transaction.discharge(fail=rolls_back)
        try:
            yield from until(lambda discharged=discharged: discharged.remote_state)
        finally:
            # A commit that got no answer may have happened.
            is_undone = rolls_back or discharged.remote_state == REJECTED
            for received in accepted:
                note_handling("returned" if is_undone else "finished", received, at=asked_at)
        state.has_committed |= not is_undone
        declared.settle(), discharged.settle()


def obey():
    if select.select([commands], [], [], 0)[0]:
        line = commands.readline().decode().strip()
        state.is_stopping, state.is_leaving = not line, line == "leave"
        state.returns |= line == "return"
        state.is_paused = {"pause": True, "resume": False}.get(line, state.is_paused)


def attempt(link):
    clients, address = Clients(), ("127.0.0.1", given.ports[link % len(given.ports)])
    connection = Connection(clients, socket.create_connection(address), idle_timeout=SILENCE)
    state.is_leaving = False
    work = receive_in_transactions if is_transacted else receive
    for end, unsettled in (work if given.group else send)(connection, link):
        is_closed = (connection.endpoint.state | connection.session.state) & Endpoint.REMOTE_CLOSED
        is_over = is_closed or end.is_detached() or connection.transport.condition
        if is_over or not connection.socket or state.is_leaving:
            break
        if state.is_stopping and not unsettled:
            break
        clients.pump()
        history.flush()
        obey()
    connection.drop()


with open(given.file, "a") as history, open(0, "rb", buffering=0) as commands:
    for link in itertools.count(given.first_link):
        try:
            attempt(link)
        except ConnectionError:
            obey()
        if state.is_stopping:
            break
        time.sleep(0.1)
assert state.has_committed or not is_transacted
