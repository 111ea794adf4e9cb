"""What `check` and start-up say about a configuration's security."""

import re
import shutil
import socket

import pytest

from support import PROJECT
from support.certificates import Identity, openssl
from support.security import SECRET, hashed, listener, run, table, user

ALICE = user("alice", password=SECRET)
EVERYWHERE = "0.0.0.0:5672"
# What OpenSSL before 3.2 makes when it is given no extension.
VERSION_1_CERTIFICATE = """\
-----BEGIN CERTIFICATE-----
MIHYMIGLAhRrt/fcbCcJnZ6RfYtpyJj3VqnmFDAFBgMrZXAwDjEMMAoGA1UEAwwD
b2xkMCAXDTI2MTIzMTIxMTAyNVoYDzIxMjYxMjA3MjExMDI1WjAOMQwwCgYDVQQD
DANvbGQwKjAFBgMrZXADIQDykEMYXGRQPS9EvXOq8oc1HQVELjtgYlq4AeL3pjVu
WTAFBgMrZXADQQAMVjt6OIIFyV/qeP+5PSQcBsyl/jusqWuT4+nZEvu99FsKuYL2
kfq4vNZ2KRjaD5pzsYw7DJ59B9AIBzZKqB4K
-----END CERTIFICATE-----
"""


@pytest.fixture
def check(tmp_path):
    def check(config, **env):
        (file := tmp_path / "router.toml").write_text(config)
        return run("check", file, env=env)

    return check


def test_the_hardened_example_passes_without_a_warning(check, ca, tmp_path):
    page = (PROJECT / "docs/security.md").read_text()
    example = re.search(r"# A hardened configuration.*?```toml\n(.*?)```", page, re.S)[1]
    identity = ca.issue("router")
    for name, file in {
        "tls.crt": identity.cert,
        "tls.key": identity.key,
        "devices-ca.crt": ca.certificate,
    }.items():
        shutil.copy(file, tmp_path / name)
    openssl("rand", "-hex", "-out", tmp_path / "http-token", "24")
    code, output = check(example, KAFKA_PASSWORD=SECRET, BILLING_HASH=hashed(SECRET.encode()))
    assert code == 0 and "warning" not in output.lower(), output


def test_an_open_door_off_loopback_is_warned_about(check, ca):
    identity, guests = ca.issue("router"), table("[anonymous]")
    anonymous, clear = "anonymous access", "in the clear"
    for config, wanted in [
        (listener(address=EVERYWHERE), [anonymous]),
        (listener(identity, address="[::]:5672"), [anonymous]),
        (listener(address=EVERYWHERE) + ALICE, [clear]),
        (
            listener() + listener(address=EVERYWHERE, websocket=True) + ALICE + guests,
            [anonymous, clear],
        ),
        (listener(identity, address=EVERYWHERE) + ALICE, []),
        (listener(identity, address=EVERYWHERE, anonymous=False) + ALICE + guests, []),
        (listener() + listener(address="[::1]:5672") + ALICE + guests, []),
    ]:
        code, output = check(config)
        assert (code, re.findall(f"{anonymous}|{clear}", output)) == (0, wanted), config


def test_a_pattern_that_can_never_apply_is_warned_about(check):
    code, output = check(user("a", password=SECRET, send=["queue://orders"]))
    assert code == 0 and re.search(r"warning: .*toml:\d+: user.send: this matches no topic", output)
    for first, second, is_hidden in [
        ("*", "orders", True),
        ("orders*", "orders.{eu,us}", True),
        ("{orders,refunds}", "orders", True),
        ("orders", "*", False),
        ("orders?", "orders*", False),
        ("*.eu*", "orders*", False),
    ]:
        code, output = check(table("[[topic]]", match=first) + table("[[topic]]", match=second))
        assert (code, "this table never applies" in output) == (0, is_hidden), (first, second)


def test_a_missing_keytab_or_key_repository_is_warned_about(check, tmp_path):
    keytab, keys = tmp_path / "router.keytab", tmp_path / "key.kdb"
    bridge = {"name": "in", "direction": "to-kafka", "queue": "ORDERS", "topic": "orders"}
    bridge |= {"broker": "ibm-mq", "url": "mq://localhost/QM1?channel=C"}
    bridge |= {"tls.cipher": "ANY_TLS13", "tls.key_repository": "key.kdb"}
    config = table("[kafka]", **{"sasl.kerberos.keytab": keytab}) + table("[[bridge]]", **bridge)
    code, output = check(config)
    assert code == 0 and "keytab: there is no such file" in output, output
    assert f"key_repository: there is no file {keys}" in output
    keytab.touch()
    keys.touch()
    assert "there is no" not in check(config)[1]


def test_start_up_warns_too(tmp_path):
    (file := tmp_path / "router.toml").write_text(ALICE + table("[anonymous]"))
    # The port is taken, so the router gets no further and nothing is exposed.
    with socket.create_server(("127.0.0.1", 0)) as taken:
        code, output = run(file, "--listen", f"0.0.0.0:{taken.getsockname()[1]}")
    assert code == 1 and re.search("WARN.*anonymous access.*\n.*WARN.*in the clear", output), output


def test_each_mistake_is_named_with_its_line_and_without_the_secret(check, ca, tmp_path):
    good, other = ca.issue("router"), ca.issue("other")
    locked = tmp_path / "locked.key"
    openssl("pkey", "-in", good.key, "-aes128", "-passout", "pass:x", "-out", locked)
    (tmp_path / "old.crt").write_text(VERSION_1_CERTIFICATE)
    (tmp_path / "empty").write_text("\n")
    (tmp_path / "lines").write_text(f"{SECRET}\n{SECRET}\n")
    for config, words in [
        (listener(Identity(good.cert, other.key)), "is not the key of"),
        (listener(Identity(good.key, good.cert)), "holds no certificate"),
        (listener(Identity(good.cert, locked)), "encrypted"),
        (listener(Identity("old.crt", good.key)), "is not an X.509 version 3 certificate"),
        (listener(Identity("missing.crt", good.key)), "missing.crt cannot be read"),
        (listener(good, client_ca="empty"), "holds no certificate"),
        (listener(client_ca=ca.certificate), "cert"),
        (listener(address=EVERYWHERE) * 2, "another listener"),
        (listener(anonymous=False), "no [[user]]"),
        (listener(anonymous=True) + ALICE, "[anonymous]"),
        (ALICE * 2, "another user"),
        (table("[[user]]", password=SECRET), "name"),
        (user("a", password=""), "empty"),
        (user("a", password="${NO_SUCH_VARIABLE}"), "NO_SUCH_VARIABLE"),
        (user("a", password=f"x${{{SECRET} y"), "password"),
        (user("a", password=[SECRET]), "password"),
        (user("a", pasword=SECRET), "did you mean `password`"),
        (user("a", password=SECRET, password_file="lines"), "is set too"),
        (user("a", password=SECRET, password_hash=SECRET), "another password"),
        (user("a", password_hash=SECRET), "hash-password"),
        (user("a", password_hash=hashed(b"x")[:-4]), "hash-password"),
        (user("a", password_file="missing"), "missing"),
        (user("a", password_file="empty"), "empty"),
        (user("a", password_file="lines"), "line"),
        (user("a"), "client_ca"),
        (user("a", password=SECRET, send=["orders["]), "orders["),
        (f'[[user]]\nname = "a"\npassword = {SECRET}', ""),
        (table("[http]", token=SECRET), "16 characters"),
        (table("[limits]", nesting=33), "from 4 to 32"),
    ]:
        code, output = check(config)
        assert code == 2 and re.search(r"router.toml:\d+", output) and words in output, (
            config,
            output,
        )
