"""Who gets in: mechanisms, passwords, and what a failure costs and reveals."""

import os
import pty
import select
import subprocess
import termios
import time
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import pytest
from proton import ubyte

from support import PATIENCE, until, wire
from support.router import PROGRAM
from support.sasl import PASSWORD_MECHANISMS, Login, logs_in, plain
from support.security import DENIED, EVERYTHING, SECRET, hashed, listener, run, table, user
from support.wire import Wire

# Of "golden". Users keep hashes for years: never change this one.
GOLDEN = (
    "scram1:16384:FmEng8RTM82+oALtEhW0bQ:XJQYxzbrGcXIYrlTmtjz/+qJjED4mjH6AKfpSy8iyhbu9ko/ynAA7R"
    "o+xzr0Pitru5a+6Ean6iSJCLSn3ZtBLIXHDXxcgR6eVjulHSLIa4IBiaBeM0cuQAnUpYGoGI2jjJvg2utsA+l2X0lf"
    "QZxVojlRMDHQyevtX9zEG8WbUMKzMjQmviAd5cx+LBSW5CAFryLBlo/WzIU6SeDqfdalVHaB++VKFjgHg1r0SZJgWd"
    "IlTiIwMQsAVA59rpd3WS6H"
)
ALICE = user("alice", password=SECRET, **EVERYTHING)


def at_once(function, cases):
    """Each failure takes a second."""
    with ThreadPoolExecutor(len(cases)) as pool:
        return list(pool.map(lambda case: function(*case), cases))


def test_each_form_of_password_serves_each_mechanism_and_only_with_that_password(start, tmp_path):
    password = f" {SECRET} pä,ß=wört€ "
    files = {
        "bare": password.encode(),
        "unix": f"{password}\n".encode(),
        "notepad": f"\ufeff{password}\r\n".encode(),
        "powershell": f"{password}\r\n".encode("utf-16"),
    }
    users = {"clear": {"password": password}, "variable": {"password": "${THE_PASSWORD}"}}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
        users[f"{name}-file"] = {"password_file": name}
        users[f"{name}-hash"] = {"password_hash": hashed(content, "--iterations", "4096")}
    config = "".join(user(name, **keys) for name, keys in users.items())
    router = start(config, env={"THE_PASSWORD": password})
    cases = [(name, password, it) for name in users for it in PASSWORD_MECHANISMS]
    assert [case for case in cases if not logs_in(router, *case)] == []
    assert logs_in(router, "clear", unicodedata.normalize("NFD", password))

    wrong = [("clear", password.strip()), ("unix-file", f"{password}\n"), ("bare-hash", "")]
    wrong += [("unix-hash", "x", "SCRAM-SHA-256"), ("variable", "x", "SCRAM-SHA-512")]
    wrong += [("notepad-hash", users["notepad-hash"]["password_hash"]), ("Clear", password)]
    assert not any(at_once(lambda *case: logs_in(router, *case), wrong))
    assert (router.logins("ok"), router.logins("failed")) == (len(cases) + 1, len(wrong))


def test_a_hash_from_the_first_release_verifies_for_ever(start):
    router = start(user("old", password_hash=GOLDEN))
    assert all(logs_in(router, "old", "golden", it) for it in PASSWORD_MECHANISMS)


def test_hash_password_salts_each_hash_and_refuses_what_is_no_password():
    first, second = (hashed(SECRET.encode()) for _ in range(2))
    assert first.startswith("scram1:16384:") and first != second
    for line in (b"", b"\n", b"two\nlines\n", b"\xe9\n"):
        assert run("hash-password", stdin=line)[0] == 2, line
    assert run("hash-password", "--iterations", "4095", stdin=b"x")[0] == 2


def typed(*lines):
    """What hash-password prints and shows when a person types these at its terminal."""
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", "--wait", PROGRAM, "hash-password"]
    with subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE, stderr=theirs) as process:
        shown = bytearray()

        def shows(words):
            while select.select([ours], [], [], 0)[0]:
                shown.extend(os.read(ours, 4096))
            return words in shown

        try:
            for prompt, line in zip([b"Password: ", b"Once more: "], lines, strict=True):
                until(lambda it=prompt: shows(it) and not termios.tcgetattr(ours)[3] & termios.ECHO)
                os.write(ours, f"{line}\n".encode())
            printed = process.communicate(timeout=PATIENCE)[0].decode()
            assert not shows(SECRET.encode())
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
    return process.returncode, printed, shown.decode()


def test_hash_password_asks_twice_on_a_terminal_and_shows_nothing(start):
    code, printed, _ = typed(f"{SECRET}é", f"{SECRET}é")
    assert code == 0 and logs_in(start(user("a", password_hash=printed)), "a", f"{SECRET}é")
    code, printed, shown = typed(SECRET, "another")
    assert (code, printed) == (2, "") and "differ" in shown


def test_an_unknown_name_gets_the_same_answers_as_a_wrong_password(start, ca):
    alice = user("alice", password_hash=hashed(b"x", "--iterations", "5000"))
    router = start(
        listener() + listener(ca.issue("router"), ca.certificate) + alice + user("meter")
    )

    def answers(name, mechanism, source):
        login = Login(router.address, source=source)
        assert not login.attempt(mechanism, name, "") and login.seconds >= 1
        terms = getattr(login, "terms", {"r": "", "s": "", "i": ""})
        seen = repr(login.outcome), len(terms["r"]), len(terms["s"]), terms["i"], login.rest()
        return repr(seen), terms["s"]

    names = ["alice", "meter", f"typed-{SECRET}"]
    cases = [
        (name, it, f"127.0.0.{n + 1}") for n, it in enumerate(PASSWORD_MECHANISMS) for name in names
    ]
    found = at_once(answers, cases)
    by_mechanism = [list(zip(*found[first : first + 3], strict=True)) for first in (0, 3, 6)]
    assert all(len(set(seen)) == 1 for seen, _ in by_mechanism)
    (_, salts), (_, salts_again), _ = by_mechanism
    assert salts == salts_again and len(set(salts)) == 3


def test_guesses_from_one_address_take_a_second_each_and_lock_nobody_else_out(start):
    router = start(ALICE)
    guessers, begun = (
        [Login(router.address, source="127.0.0.2") for _ in range(40)],
        time.monotonic(),
    )
    for guesser in guessers:
        guesser.send(plain("alice", "guess"))
    assert logs_in(router, "alice", SECRET)
    until(lambda: router.logins("failed") >= 2)
    checks_at_once = (len(os.sched_getaffinity(0)) + 1) // 2
    assert router.logins("failed") <= (time.monotonic() - begun) * checks_at_once
    router.logged('login failed: wrong password for user "alice"')


def test_messages_flow_while_a_costly_password_is_checked(kafka, start, clients):
    costly = GOLDEN.replace(":16384:", ":2000000:")
    router = start(ALICE + user("costly", password_hash=costly))
    sender = clients.connect(router, login=("alice", SECRET)).sender(kafka.topic())
    guessers = [Login(router.address, source=f"127.0.1.{n + 1}") for n in range(100)]
    for guesser in guessers:
        guesser.send(plain("costly", "guess"))
    for _ in range(10):
        sender.store("x")
    assert router.logins("failed") < 50


def test_the_log_says_that_a_client_without_credentials_left_without_logging_in(start):
    router = start(ALICE)
    assert "error" in run("send", "orders", "x", "--url", router.url)[1]
    router.logged("without logging in; .* on offer: .*PLAIN")


def test_nothing_gets_round_a_login(kafka, start):
    topic, router = kafka.topic(), start(ALICE)
    assert Login(router.address).offered == PASSWORD_MECHANISMS
    rest = wire.opening() + wire.begin() + wire.attach_sender(topic) + wire.transfer(0, "x")
    right, scram = plain("alice", SECRET), wire.sasl_init("SCRAM-SHA-256", b"n,,n=alice,r=x")
    assert Wire(router.address, rest).rest() == [wire.SASL_HEADER]
    for way in [
        b"",
        wire.sasl_init("ANONYMOUS"),
        wire.sasl_init("EXTERNAL", b"alice"),
        wire.sasl_init("PLAIN", f"alice\0{SECRET}".encode()),
        plain("alice", SECRET, acts_as="root"),
        plain("alice", "wrong") + right,
        wire.frame("outcome", code=ubyte(0)),
        wire.frame("response", data=b""),
        scram,
        scram + right,
    ]:
        answers = Wire(router.address, wire.SASL_HEADER, way, rest).rest()[1:]
        assert all(it.kind in ("mechanisms", "challenge") or it.code == 1 for it in answers)
    assert router.logins("ok") == router.logins("anonymous") == 0

    peer = Wire(router.address, wire.SASL_HEADER, right, rest[: -len(wire.transfer(0, "x"))])
    peer.expect("flow")
    peer.send(wire.transfer(0, "logged in"))
    assert peer.expect("disposition").state == wire.ACCEPTED
    assert kafka.values(topic) == ["logged in"]


def test_plain_may_wait_for_an_empty_challenge(start):
    login = Login(start(ALICE).address)
    login.send(wire.sasl_init("PLAIN"))
    assert login.expect("challenge").data == b""
    assert login.finish(wire.frame("response", data=f"alice\0alice\0{SECRET}".encode()))


@pytest.mark.parametrize("sasl", [True, False])
def test_anonymous_clients_come_in_only_where_allowed_and_with_their_own_permissions(
    kafka, start, clients, sasl
):
    allowed, other = kafka.topic(), kafka.topic()
    listeners = listener() + listener(anonymous=False)
    router = start(listeners + ALICE + table("[anonymous]", send=[allowed]))
    amqp = clients.connect(router, sasl=sasl)
    amqp.sender(allowed).store("x")
    assert amqp.sender(other).refusal()[0] == DENIED
    assert Login(router.addresses[1]).offered == PASSWORD_MECHANISMS
    clients.connect(router, 1, sasl=sasl).failure()
    assert router.logins("anonymous") == 1
