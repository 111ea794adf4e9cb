"""What a user may do, which is checked on final names and denied by default."""

import pytest
from proton import Described, Message, ulong

from support import until, wire
from support.amqp import REJECTED, message
from support.security import DENIED, EVERYTHING, SECRET, table, user


@pytest.fixture
def ours(kafka):
    """A topic that alice may use, as she may all that begin like it."""
    return kafka.topic(name=f"{kafka.unused_name()}.in.eu")


@pytest.fixture
def router(start, ours):
    globs = [ours.replace(".eu", ".*")]
    return start(
        user("alice", password=SECRET, send=globs, receive=globs, groups=["group-*", "team/*"])
        + user("writer", password=SECRET, send=[ours.replace(".", "/")])
        + user("nothing", password=SECRET)
        + user("root", password=SECRET, **EVERYTHING)
        + table("[anonymous]", send=globs)
    )


@pytest.fixture
def as_user(router, clients):
    return lambda name: clients.connect(router, login=(name, SECRET))


def conditions(outcomes):
    return [it and it[0] for it in outcomes]


def test_what_is_not_granted_is_denied(kafka, as_user, ours, group):
    nothing, writer, source = as_user("nothing"), as_user("writer"), f"{ours}/group.id/{group}"
    assert nothing.sender(ours).refusal() == (
        DENIED,
        f'user "nothing" may not send to topic {ours}',
    )
    assert conditions(nothing.sender().send(message("x", address=ours))) == [DENIED]
    writer.sender(ours).store("written")
    assert nothing.receiver(source).refusal()[0] == writer.receiver(source).refusal()[0] == DENIED
    assert as_user("alice").receiver(source).one().text == "written"


@pytest.mark.parametrize("is_relay", [True, False], ids=["relay", "link"])
def test_every_to_is_checked_on_its_final_name(kafka, as_user, ours, is_relay):
    theirs = kafka.topic(name=ours.replace(".in.", ".out."))
    sender = as_user("alice").sender(None if is_relay else ours)
    spellings = [".", "/", "%2F", "%2e"]
    for dot in spellings:
        sent = [message(dot, address=it.replace(".", dot)) for it in (theirs, theirs, ours, theirs)]
        assert conditions(sender.send(*sent)) == [DENIED, DENIED, None, DENIED]
    assert conditions(sender.send(message("x", address=f"{theirs}?key=property:{ours}"))) == [
        DENIED
    ]
    for odd in (f"{ours},{theirs}", theirs.replace(".", "%252e"), f"{ours}/../{theirs}%00"):
        assert conditions(sender.send(message("x", address=odd))) == ["amqp:invalid-field"]
    sender.send(message("forwarded", address=f"{theirs}/group.id/g"))
    assert kafka.values(ours) == spellings + ["forwarded"] * (not is_relay)
    assert kafka.values(theirs) == []


def test_a_receiver_needs_each_topic_of_its_list_and_its_group(kafka, as_user, ours, group):
    alice, theirs = as_user("alice"), kafka.topic(name=ours.replace(".in.", ".out."))
    kafka.produce(ours, ["x"])
    for address, named in [
        (f"{ours},{theirs}/group.id/{group}", theirs),
        (f"{theirs},{ours}/group.id/{group}", theirs),
        (f"{ours},{theirs.replace('.', '%2F')}/group.id/{group}", theirs),
        (f"{theirs.replace('.', '/')}/group.id/{group}?partition=0&commit=false", theirs),
        (f"{ours}/group.id/other", "other"),
        (f"{ours}/group.id/other?partition=0&commit=false", "other"),
        (f"{ours}/group.id/team.{group}", f"team.{group}"),
    ]:
        condition, description = alice.receiver(address).refusal()
        assert condition == DENIED and named in description, address
    allowed = f"{ours.replace('.', '/')},{ours}2/group.id/team%2F{group}"
    assert alice.receiver(allowed).one().text == "x"


def test_a_refusal_is_the_same_whether_or_not_the_topic_exists(kafka, as_user, group):
    alice = as_user("alice")

    def refusals(topic):
        found = [
            alice.sender(topic).refusal(),
            alice.sender(f"{topic}?partition=9").refusal(),
            alice.receiver(f"{topic}/group.id/{group}?partition=9&offset=9").refusal(),
            *alice.sender().send(message("x", address=topic, partition=9)),
        ]
        assert conditions(found) == [DENIED] * 4
        return repr(found).replace(topic, "TOPIC")

    assert refusals(kafka.topic()) == refusals(kafka.unused_name())


def test_kafkas_topics_and_the_routers_groups_are_closed_to_everyone(
    as_user, start, clients, ours, group
):
    for amqp in (as_user("root"), clients.connect(start(""))):
        for topic in ("__consumer_offsets", "%5F_transaction_state"):
            assert amqp.sender(topic).refusal()[0] == DENIED
            assert conditions(amqp.sender(ours).send(message("x", address=topic))) == [DENIED]
            assert amqp.receiver(f"{ours},{topic}/group.id/{group}").refusal()[0] == DENIED
        for own in ("amqp-kafka-router.x", "amqp-kafka-router%2Ex?partition=0"):
            assert amqp.receiver(f"{ours}/group.id/{own}").refusal()[0] == DENIED


def test_a_user_id_must_be_the_senders_own(kafka, router, as_user, start, clients, ours):
    claims = [message(name, user_id=name.encode()) for name in ("alice", "root", "alice ", "")]
    for amqp, wanted in [
        (as_user("alice"), [None, DENIED, DENIED, None]),
        (clients.connect(router), [DENIED, DENIED, DENIED, None]),
        (clients.connect(start("")), [None] * 4),
    ]:
        assert conditions(amqp.sender(ours).send(*claims)) == wanted
    assert kafka.values(ours) == ["alice", "", "", "alice", "root", "alice ", ""]


def test_a_user_id_cannot_be_smuggled_to_a_consumer(kafka, router, as_user, ours, group):
    def properties(user_id):
        return wire.encode(Described(ulong(0x73), [None, user_id]))

    peer, body = wire.sending(router, ours), wire.encode(Described(ulong(0x77), "x"))
    for number, payload in enumerate(
        [
            properties("root") + body,
            properties(Described(ulong(1), b"root")) + body,
            properties(None) + properties(b"root") + body,
            properties(b"root") + properties(None) + body,
            body + properties(b"root"),
        ]
    ):
        peer.send(wire.transfer(number, payload))
        assert peer.expect("disposition").state.descriptor == wire.REJECTED.descriptor, number

    alice = as_user("alice")
    alice.sender(ours).store(Message(body="x", properties={"amqp.user-id": "root"}))
    [record] = kafka.records(ours)
    assert "amqp.user-id" not in dict(record.headers())
    assert not alice.receiver(f"{ours}/group.id/{group}").one().message.user_id


def test_a_receiver_needs_no_permission_for_its_dead_letters(kafka, start, clients, group):
    topic = kafka.topic(values=["bad"])
    letters = kafka.topic(name=f"{topic}.dlq")
    router = start(user("reader", password=SECRET, receive=[topic], groups=[group]))
    amqp = clients.connect(router, login=("reader", SECRET))
    amqp.receiver(f"{topic}/group.id/{group}").one().settle(REJECTED)
    assert until(lambda: kafka.values(letters), pause=clients.pump) == ["bad"]
