"""New certificates, users and permissions, while the connections stay."""

import shutil

from support import until, wire
from support.amqp import message
from support.bystander import Bystander
from support.certificates import Authority, Identity, Tls
from support.router import FREE_PORTS
from support.sasl import Login, logs_in
from support.security import DENIED, EVERYTHING, SECRET, hashed, listener, table, user
from support.transactions import ROLLBACK, Controller
from support.wire import Wire

ALICE = user("alice", password=SECRET, **EVERYTHING)


def served_name(router, tls):
    [[(_, name)]] = Wire(router.address, tls=tls).socket.getpeercert()["subject"]
    return name


def reloads(router):
    return [router.metric("router_reloads_total", result=it) for it in ("ok", "failed")]


def test_changed_certificate_files_are_loaded_once_they_make_a_pair(
    kafka, start, clients, ca, group, tmp_path
):
    files, trust = Identity(tmp_path / "tls.crt", tmp_path / "tls.key"), ca.client()
    old, new = ca.issue("old"), ca.issue("new")
    files.cert.symlink_to(old.cert)
    shutil.copy(old.key, files.key)
    router = start(listener(Identity("tls.crt", "tls.key")))
    bystander = Bystander(kafka, clients.connect(router, tls=trust), group)

    # Kubernetes swaps a symbolic link, and other tools write in place.
    (tmp_path / "next").symlink_to(new.cert)
    (tmp_path / "next").replace(files.cert)
    bystander.until(lambda: reloads(router) == [0, 1])
    router.logged("nothing is reloaded: .*tls.key is not the key of .*tls.crt")
    assert served_name(router, trust) == "old"

    files.key.write_text("\ufeff" + new.key.read_text().replace("\n", "\r\n"))
    bystander.until(lambda: reloads(router)[0] == 1)
    assert served_name(router, trust) == "new"
    bystander.flows()


def test_sighup_brings_new_users_passwords_and_tls_and_drops_nobody(
    kafka, start, clients, ca, group, tmp_path
):
    router, other = start(listener(ca.issue("old")) + ALICE), Authority(tmp_path, "other")
    amqp = clients.connect(router, tls=ca.client(), login=("alice", SECRET))
    bystander = Bystander(kafka, amqp, group)
    users = user("alice", password=f"new-{SECRET}", **EVERYTHING) + user("meter")
    assert " INFO " in router.reload(listener(ca.issue("new"), other.certificate) + users)
    bystander.flows()

    meter = Tls(ca.certificate, other.issue("meter"))
    assert (
        served_name(router, meter) == "new"
        and "EXTERNAL" in Login(router.address, tls=meter).offered
    )
    assert logs_in(router, "alice", f"new-{SECRET}", tls=meter)
    assert not logs_in(router, "alice", SECRET, tls=meter)
    assert reloads(router) == [1, 0]


def test_a_permission_that_is_lost_before_a_commit_rolls_it_back(kafka, start, clients):
    router, topic = start(ALICE), kafka.topic()
    amqp = clients.connect(router, login=("alice", SECRET))
    (transaction := Controller(amqp).declare()).send(amqp.sender(topic), "x")
    router.reload(user("bob", password=SECRET))
    name, description = transaction.commit()
    assert name == ROLLBACK and topic in description and kafka.values(topic) == []


def test_a_bad_reload_changes_nothing_and_says_why(kafka, start, clients, ca, group):
    identity, bob = ca.issue("old"), user("bob", password=SECRET)
    router = start(listener(identity) + ALICE)
    amqp = clients.connect(router, tls=ca.client(), login=("alice", SECRET))
    bystander = Bystander(kafka, amqp, group)
    cases = [
        (listener(identity) + bob + 'sned = ["*"]', "did you mean `send`"),
        (listener(identity) + f'[[user]]\nname = "bob"\npassword = "{SECRET}', r".toml:7"),
        (listener(Identity(ca.issue("new").cert, identity.key)) + bob, "is not the key of"),
        (listener(identity, address="127.0.0.2:0") + bob, "takes a restart"),
        (listener(identity) * 2 + bob, "takes a restart"),
    ]
    for config, words in cases:
        said = router.reload(config)
        assert "nothing is reloaded" in said and words in said
        bystander.flows()
    assert reloads(router) == [0, len(cases)] and served_name(router, ca.client()) == "old"
    assert logs_in(router, "alice", SECRET, tls=ca.client())
    assert not logs_in(router, "bob", SECRET, tls=ca.client())


def test_a_file_that_was_caught_half_written_opens_no_door(start, ca):
    identity, token = ca.issue("router"), table("[http]", token=f"{SECRET}-0123456789")
    mutual = listener(identity, ca.certificate)
    router = start(mutual + ALICE + token)
    for config, words in [
        (mutual + token, "no user left"),
        (mutual + ALICE, "the HTTP token is gone"),
        (listener(identity) + ALICE + token, "lost its TLS or its client_ca"),
        (listener() + ALICE + token, "lost its TLS or its client_ca"),
    ]:
        said = router.reload(config)
        assert "nothing is reloaded" in said and words in said and "takes a restart" in said
    assert router.get("/metrics")[0] == 401
    assert "ANONYMOUS" not in Login(router.address, tls=ca.client("nobody")).offered


def test_a_link_that_loses_its_permission_is_detached_and_its_siblings_go_on(
    kafka, start, clients, group
):
    kept, lost = kafka.topic(), kafka.topic(values=["unsettled"])
    router = start(ALICE)
    amqp = clients.connect(router, login=("alice", SECRET))
    relay, sender = amqp.sender(), amqp.sender(kept)
    receiver = amqp.receiver(f"{kept}/group.id/{group}")
    losers = [
        amqp.sender(lost),
        amqp.receiver(f"{kept}/group.id/{group}-b"),
        amqp.receiver(f"{lost}/group.id/{group}-a"),
    ]
    losers[-1].one()
    for link in (relay, sender):
        link.store(message("before", address=lost))

    groups = [group, f"{group}-a"]
    router.reload(user("alice", password=SECRET, send=[kept], receive=[kept], groups=groups))
    assert [link.detached()[0] for link in losers] == [DENIED] * 3
    for link in (relay, sender):
        assert link.send(message("after", address=lost))[0][0] == DENIED
    sender.store("still")
    assert receiver.one().text == "still"
    assert kafka.values(lost) == ["unsettled", "before", "before"]
    assert kafka.committed(f"{group}-a").get(0, 0) == 0

    router.reload(ALICE)
    relay.store(message("again", address=lost))


def test_whoever_could_no_longer_come_in_can_do_nothing_more(kafka, start, clients):
    topic, guests = kafka.topic(), table("[anonymous]", **EVERYTHING)
    router, bob = start(listener()), user("bob", password=SECRET)
    for before, login, after in [
        (listener(), None, listener() + bob),
        (listener() + ALICE, ("alice", SECRET), listener() + bob + guests),
        (listener() + bob + guests, None, listener(anonymous=False) + bob + guests),
    ]:
        router.reload(before)
        amqp = clients.connect(router, login=login)
        sender, relay = amqp.sender(topic), amqp.sender()
        relay.store(message("x", address=topic))
        router.reload(after)
        assert sender.detached()[0] == amqp.sender(topic).refusal()[0] == DENIED
        assert relay.send(message("x", address=topic))[0][0] == DENIED
    until(lambda: reloads(router) == [6, 0])


def test_a_sender_cannot_use_up_its_credit_after_it_has_lost_its_permission(kafka, start):
    topic, lingering = kafka.topic(), "kafka.producer.linger.ms = 2000\n"
    router = start(lingering + table("[anonymous]", send=[topic]))
    peer = wire.sending(router, topic)
    # The link stays for the outcome of this one.
    peer.send(wire.transfer(0, "before"))
    until(lambda: router.metric("router_link_unsettled") or kafka.values(topic))
    router.reload(lingering + table("[anonymous]"))
    peer.send(wire.transfer(1, "after"))
    assert peer.expect("detach").says(DENIED, topic)
    assert kafka.values(topic) == ["before"]


def test_a_reload_disconnects_those_whose_logins_no_longer_hold_if_told_to(kafka, start, clients):
    setting, same = (
        "reload.disconnect = true\n",
        user("hashed", password_hash=hashed(SECRET.encode()), **EVERYTHING),
    )
    others = user("changed", password=SECRET) + user("removed", password=SECRET)
    router, topic = start(setting + ALICE + same + others), kafka.topic()
    amqp = {
        it: clients.connect(router, login=(it, SECRET))
        for it in ("alice", "hashed", "changed", "removed")
    }
    clients.until(lambda: all(it.is_open() for it in amqp.values()))
    router.reload(setting + ALICE + same + user("changed", password=f"new-{SECRET}"))
    assert amqp["changed"].closed() == (DENIED, "a reload has changed this user's password")
    assert amqp["removed"].closed() == (DENIED, "a reload has removed this user")
    for name in ("alice", "hashed"):
        amqp[name].sender(topic).store("x")


def test_a_reload_that_gives_a_key_to_a_certificates_user_disconnects_it(start, clients, ca):
    first = "reload.disconnect = true\n" + listener(ca.issue("router"), ca.certificate)
    router = start(first + user("meter"))
    amqp = clients.connect(router, tls=ca.client("meter"), login="EXTERNAL")
    amqp.until(amqp.is_open)
    router.reload(first + user("meter", shared_access_key=SECRET * 3))
    assert amqp.closed() == (DENIED, "a reload has given this user a key")


def test_a_reload_on_the_embedded_kafka_says_nothing_of_kafkas_secrets(start_router):
    router = start_router(flags=["--embedded", *FREE_PORTS])
    line = router.reload(ALICE)
    assert "users, permissions and bridges" in line and "Kafka" not in line, line
