"""Each use works with the least ACLs that docs/security.md lists, and a denial is named as one."""

import time
import uuid

import pytest
from confluent_kafka import admin
from proton import Message, Terminus, symbol

from support import PATIENCE, stream, until
from support.amqp import REJECTED, texts
from support.bridges import bridge_config, check
from support.broker import SecuredBroker
from support.certificates import Authority
from support.native import Native
from support.security import DENIED, SECRET, table, user
from support.transactions import Controller

pytestmark = pytest.mark.xdist_group("kafka-with-acls")
LOGIN = {
    "security.protocol": "SASL_PLAINTEXT",
    "sasl.mechanism": "PLAIN",
    "sasl.username": "router",
    "sasl.password": SECRET,
}


class Guarded(Native):
    """A Kafka that denies the router all that a test does not allow. The tests may do anything."""

    def __init__(self, broker):
        super().__init__(broker.servers)
        self.router_servers = broker.listeners["SASL_PLAINTEXT"]

    def rules(self):
        return self.admin.describe_acls(self.everything()).result(PATIENCE)

    def everything(self):
        return admin.AclBindingFilter("ANY", None, "ANY", None, None, "ANY", "ANY")

    def allow(self, operation, kind, name, pattern="LITERAL"):
        count = len(self.rules())
        rule = admin.AclBinding(kind, name, pattern, "User:router", "*", operation, "ALLOW")
        self.admin.create_acls([rule])[rule].result(PATIENCE)
        until(lambda: len(self.rules()) > count)

    def allow_nothing(self):
        for future in self.admin.delete_acls([self.everything()]).values():
            future.result(PATIENCE)
        until(lambda: self.rules() == [])


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    strict = {"allow.everyone.if.no.acl.found": "false", "super.users": "User:ANONYMOUS"}
    with SecuredBroker(
        Authority(tmp_path_factory.mktemp("authority")), SECRET, strict
    ).running() as broker:
        yield broker


@pytest.fixture
def guarded(broker):
    kafka = Guarded(broker)
    kafka.allow_nothing()
    return kafka


@pytest.fixture
def begin(guarded, start):
    return lambda config="": start(table("[kafka]", **LOGIN) + config, guarded.router_servers)


@pytest.fixture
def checked(guarded, tmp_path):
    login = "".join(f'kafka.{name} = "{value}"\n' for name, value in LOGIN.items())
    return lambda config="": check(tmp_path, guarded.router_servers, login + config)


def test_a_router_that_may_only_read_serves_receivers_and_stays_up(guarded, begin, clients, group):
    topic = guarded.topic(values=["first"])
    guarded.allow("READ", "TOPIC", topic)
    guarded.allow("READ", "GROUP", group)
    router = begin()
    amqp = clients.connect(router)
    receiver = amqp.receiver(f"{topic}/group.id/{group}")
    assert texts(receiver.accept(1)) == ["first"]
    assert amqp.sender(topic).send("refused")[0][0] == DENIED
    amqp.idle(8)
    guarded.produce(topic, ["second"])
    assert texts(receiver.accept(1)) == ["second"] and router.is_ready()
    amqp.until(lambda: guarded.committed(group) == {0: 2})


def test_a_sender_needs_write_on_its_topic(guarded, begin, clients):
    topic = guarded.topic()
    amqp = clients.connect(begin())
    assert amqp.sender(topic).refusal()[0] == DENIED
    guarded.allow("WRITE", "TOPIC", topic)
    amqp.sender(topic).store("sent")
    assert guarded.values(topic) == ["sent"]


@pytest.mark.parametrize("options", ["", "?from=latest", "?partition=0", "?commit=false"])
@pytest.mark.parametrize("allowed", ["TOPIC", "GROUP"])
def test_a_receiver_that_lacks_a_right_is_told_so(guarded, begin, clients, group, allowed, options):
    topic = guarded.topic(values=["x"])
    guarded.allow("READ", allowed, {"TOPIC": topic, "GROUP": group}[allowed])
    receiver = clients.connect(begin()).receiver(f"{topic}/group.id/{group}{options}", credit=1)
    assert receiver.detached()[0] == DENIED and receiver.arrived == []


def test_a_link_that_commits_nothing_needs_only_describe_on_its_group(
    guarded, begin, checked, clients, group
):
    topic = guarded.topic(values=["x"])
    guarded.allow("READ", "TOPIC", topic)
    guarded.allow("DESCRIBE", "GROUP", group)
    amqp, address = clients.connect(begin()), f"{topic}/group.id/{group}"
    assert texts(amqp.receiver(f"{address}?commit=false").accept(1)) == ["x"]
    committing = amqp.receiver(f"{address}?partition=0", credit=1)
    assert committing.detached()[0] == DENIED
    result = checked(user("browser", password=SECRET, receive=[topic], groups=[group]))
    assert result.returncode == 0 and "only links with ?commit=false" in result.stdout


def test_a_dead_letter_needs_write_on_its_topic(guarded, begin, clients, group):
    topic = guarded.topic(values=["bad"])
    letters = guarded.topic(name=f"{topic}.dlq")
    for rule in [("READ", "TOPIC", topic), ("READ", "GROUP", group), ("WRITE", "TOPIC", letters)]:
        guarded.allow(*rule)
    amqp = clients.connect(begin())
    amqp.receiver(f"{topic}/group.id/{group}").one().settle(REJECTED)
    amqp.until(lambda: guarded.committed(group) == {0: 1})
    assert guarded.values(letters) == ["bad"]


def test_a_transaction_also_needs_write_on_the_routers_ids(guarded, begin, checked, clients, group):
    source, target = guarded.topic(values=["in"]), guarded.topic()
    for rule in [("READ", "TOPIC", source), ("READ", "GROUP", group), ("WRITE", "TOPIC", target)]:
        guarded.allow(*rule)
    amqp = clients.connect(begin())
    receiver, sender = amqp.receiver(f"{source}/group.id/{group}"), amqp.sender(target)

    def transform():
        transaction = Controller(amqp).declare()
        transaction.accept(receiver.one())
        transaction.send(sender, "out")
        return transaction.commit()

    assert "authorization failed" in transform()[1].lower()
    assert "transactions that send will fail" in checked().stdout
    guarded.allow("WRITE", "TRANSACTIONAL_ID", "amqp-kafka-router-", "PREFIXED")
    assert transform() is None and guarded.values(target) == ["out"]
    assert "allows the router transactions" in checked().stdout


def test_check_counts_the_topics_that_the_router_may_use(guarded, checked):
    topic = guarded.topic()
    assert "no topic to read: it has none yet, or hides them all" in checked().stdout
    guarded.allow("READ", "TOPIC", topic)
    printed = checked().stdout
    assert "1 topic, and lets it read 1" in printed and "lets it write to 0" in printed


@pytest.mark.parametrize("direction", ["to-kafka", "from-kafka"])
def test_check_names_each_right_that_a_bridge_lacks_and_those_are_enough(
    guarded, begin, checked, mq, direction
):
    queue, topic, name = mq.queue(), guarded.topic(), f"bridge-{uuid.uuid4().hex[:10]}"
    config = bridge_config(mq, queue, topic, direction, name=name)
    rights = [("Read", "group", f"amqp-kafka-router.lease.{name}")]
    if direction == "to-kafka":
        rights += [("Write", "topic", topic)]
    else:
        rights += [("Read", "topic", topic), ("Read", "group", f"amqp-kafka-router.bridge.{name}")]
    result = checked(config)
    said = (result.stdout + result.stderr).replace('"', "")
    assert result.returncode != 0 and said.count(DENIED) == len(rights), said
    for operation, kind, resource in rights:
        assert f"{DENIED}: Kafka denies the router {operation} on {kind} {resource}" in said
        guarded.allow(operation.upper(), kind.upper(), resource)
    assert checked(config).returncode == 0

    begin(config)
    if direction == "to-kafka":
        mq.put(queue, [Message(body="moved")])
        until(lambda: guarded.values(topic) == ["moved"])
    else:
        guarded.produce(topic, ["moved"])
        assert bytes(mq.take(queue, 1)[0].body) == b"moved"


def test_stream_needs_read_on_its_topic(guarded):
    topic = guarded.topic(values=["x"])
    guarded.allow("READ", "TOPIC", topic)
    login = [word for name, it in LOGIN.items() for word in ("--option", f"kafka.{name}={it}")]
    assert b"| x " in stream.run(guarded.router_servers, topic, *stream.ALL, *login).stdout


def test_the_routers_own_topics_need_only_the_listed_rights(guarded, begin, clients):
    topic, own = guarded.topic(), "amqp-kafka-router."
    for operation in ("READ", "WRITE"):
        guarded.allow(operation, "TOPIC", topic)
    amqp = clients.connect(begin())
    durable = {
        "capabilities": ["topic"],
        "durability": Terminus.DELIVERIES,
        "expiry_policy": Terminus.EXPIRE_NEVER,
    }

    def delayed():
        due = int(time.time() * 1000) + 2000
        return Message(body="later", annotations={symbol("x-opt-delivery-time"): due})

    assert f"{own}temporary" in amqp.receiver(None, source={"dynamic": True}).refusal()[1]
    assert f"{own}subscriptions" in amqp.receiver(topic, source=durable).refusal()[1]
    assert f"{own}schedule" in amqp.sender(topic).send(delayed())[0][1]

    for operation in ("CREATE", "READ", "WRITE", "DESCRIBE_CONFIGS"):
        guarded.allow(operation, "TOPIC", own, "PREFIXED")
    for groups in (own, "amqp.subscription."):
        guarded.allow("READ", "GROUP", groups, "PREFIXED")
    replies, address = amqp.temporary_queue()
    amqp.sender(address).store("reply")
    subscriber = amqp.receiver(topic, source=durable)
    amqp.sender(topic).store(delayed())
    assert (replies.one().text, subscriber.one().text) == ("reply", "later")
    assert subscriber.close() == (None, None)

    guarded.configure(f"{own}subscriptions", "cleanup.policy", "delete")
    other = clients.connect(begin())
    assert "set it to compact" in other.receiver(topic, source=durable).refusal()[1]
    for name in ("temporary", "subscriptions", "schedule"):
        guarded.delete(own + name)
