"""Every kind of listener at once, with clients that we did not write."""

import socket
import ssl

import pytest
from proton import Message

from support import PATIENCE, until, websocket, wire
from support.amqp import Connection
from support.certificates import Authority, Tls
from support.drivers import Driver, Refused
from support.sasl import PASSWORD_MECHANISMS, Login
from support.security import DENIED, EVERYTHING, SECRET, listener, run, table, user
from support.wire import Wire

PLAIN, TLS, MUTUAL, WS, WSS, MUTUAL_WSS = range(6)
SCHEMES = ["amqp", "amqps", "amqps", "ws", "wss", "wss"]
ALICE = ("alice", SECRET)
LARGE = "".join(f"{n:09}" for n in range(100_000))


@pytest.fixture
def router(start, ca):
    server = ca.issue("router")
    layers = [(), (server,), (server, ca.certificate)]
    return start(
        "".join(listener(*tls, websocket=is_ws) for is_ws in (False, True) for tls in layers)
        + user("alice", password=SECRET, **EVERYTHING)
        + user("meter", **EVERYTHING)
        + table("[anonymous]", receive=["public*"], groups=["*"])
    )


def url(router, index):
    return f"{SCHEMES[index]}://{router.addresses[index]}"


def test_proton_logs_in_over_tls_by_password_and_by_certificate(kafka, router, clients, ca, group):
    topic = kafka.topic()
    for index, login, tls in [
        (PLAIN, ALICE, None),
        (TLS, ALICE, ca.client()),
        (MUTUAL, "EXTERNAL", ca.client("meter")),
        (MUTUAL, ALICE, ca.client("nobody")),
    ]:
        amqp = clients.connect(router, index, login=login, tls=tls)
        amqp.sender(topic).store(LARGE)
    assert [it.text for it in amqp.receiver(f"{topic}/group.id/{group}").take(4)] == [LARGE] * 4
    users = sorted(it["user"] for it in router.api()["connections"])
    assert users == ["alice", "alice", "alice", "meter"]
    assert clients.connect(router, TLS, login=("alice", "x"), tls=ca.client()).failure() == DENIED


@pytest.mark.parametrize(
    ("name", "mechanisms"), [("rhea", ["PLAIN"]), ("jms", PASSWORD_MECHANISMS)]
)
def test_a_client_logs_in_and_moves_large_messages_on_every_listener(
    kafka, router, ca, group, name, mechanisms
):
    topic, trust, meter = kafka.topic(), ca.client(), ca.client("meter")
    ways = [(TLS, it, *ALICE, trust) for it in mechanisms]
    ways += [(PLAIN, "", *ALICE, None), (WS, "", *ALICE, None), (WSS, "", *ALICE, trust)]
    ways += [(index, "EXTERNAL", "", "", meter) for index in (MUTUAL, MUTUAL_WSS)]
    with Driver(name) as client:
        for offset, (index, *login) in enumerate(ways):
            client.connect(url(router, index), *login)
            client.send(topic, LARGE)
            client.attach(f"{topic}/group.id/{group}", partition=0, offset=offset)
            assert client.receive()[:3] == (LARGE, 0, offset)
            client.detach()
        with pytest.raises(Refused, match="(?i)authenticat"):
            client.connect(url(router, WSS), mechanisms[0], "alice", "wrong", trust)
    assert (router.logins("ok"), router.logins("failed")) == (len(ways), 1)
    assert "connection broke" not in router.log()


def test_a_slow_reader_gets_every_byte_through_tls_and_websocket(kafka, router, ca, group):
    bodies = [f"{n}{LARGE[:300_000]}" for n in range(10)]
    topic = kafka.topic(name=f"public{group}", values=bodies)
    attach = wire.attach_receiver(f"{topic}/group.id/{group}?partition=0&commit=false")
    frames = wire.opening(), wire.begin(), attach, wire.flow(handle=0, link_credit=10)
    peers = [
        Wire(router.addresses[index], *frames, receive_buffer=4096, tls=tls, ws=index != TLS)
        for index, tls in [(TLS, ca.client()), (WS, None), (WSS, ca.client())]
    ]
    until(lambda: router.metric("router_link_unsettled") >= 3)
    for body in bodies:
        for peer in peers:
            parts = [peer.expect("transfer")]
            while parts[-1].more:
                parts.append(peer.expect("transfer"))
            message = Message()
            message.decode(b"".join(it.payload for it in parts))
            assert bytes(message.body).decode() == body


def test_only_a_certificate_from_the_client_ca_passes_mutual_tls(router, ca, tmp_path):
    forged = Tls(ca.certificate, Authority(tmp_path, "other").issue("meter"))
    for tls, words in [(ca.client(), "no certificates"), (forged, "UnknownIssuer")]:
        with pytest.raises((ssl.SSLError, ConnectionError)):
            Login(router.addresses[MUTUAL], tls=tls)
        router.logged(f"TLS handshake failed: .*{words}")
    assert router.logins("ok") == 0


def test_external_is_only_for_the_user_without_a_password_that_a_certificate_names(router, ca):
    meter = ca.client("meter")
    for index, tls, wanted, is_offered, is_in in [
        (MUTUAL, meter, None, True, True),
        (MUTUAL, meter, b"meter", True, True),
        (MUTUAL, meter, b"alice", True, False),
        (MUTUAL, ca.client("Meter"), b"meter", False, False),
        (MUTUAL, ca.client("alice"), b"alice", False, False),
        (TLS, meter, b"meter", False, False),
        (PLAIN, None, b"meter", False, False),
    ]:
        login = Login(router.addresses[index], tls=tls)
        assert login.offered == ["EXTERNAL"] * is_offered + [*PASSWORD_MECHANISMS, "ANONYMOUS"]
        assert login.finish(wire.sasl_init("EXTERNAL", wanted)) == is_in


def test_both_ends_say_why_a_certificate_is_no_login(start, ca):
    router = start(listener(ca.issue("router"), ca.certificate) + user("meter"))
    stranger, send = ca.issue("stranger"), ["send", "t", "x", "--url", f"amqps://{router.address}"]
    send += ["--tls-cert", stranger.cert, "--tls-key", stranger.key]
    assert "--tls-ca names those" in run(*send)[1]
    assert "takes this certificate as no user's login" in run(*send, "--tls-ca", ca.certificate)[1]
    router.logged("""connection closed with .*its certificate's "stranger" is no user""")


def test_the_log_explains_a_client_at_the_wrong_kind_of_listener(router, ca):
    for index, words in [(TLS, "does not speak TLS"), (WS, "WebSocket handshake failed")]:
        Wire(router.addresses[index], wire.opening())
        router.logged(words)
    Wire(router.addresses[PLAIN], websocket.request())
    router.logged("looks like HTTP or WebSocket")


def test_websocket_messages_are_one_stream_of_bytes_and_nothing_else(router):
    address = router.addresses[WS]
    for asked, wanted in [("mqtt, amqp", "protocol: amqp\r\n"), ("mqtt", " 400 ")]:
        assert wanted in websocket.answer(Wire(address, websocket.request(asked)).input)

    peer = Wire(address, ws=True)
    for byte in wire.opening():
        peer.send(bytes([byte]))
        peer.socket.sendall(websocket.framed(b"", websocket.PING) + websocket.framed(b""))
    assert peer.expect("open").container_id
    peer.socket.sendall(websocket.framed(b"hello", websocket.TEXT))
    assert peer.rest() == []
    router.logged("a WebSocket message was text")


def test_send_and_receive_speak_amqps(kafka, router, ca, group):
    topic, trust, meter = kafka.topic(), ["--tls-ca", ca.certificate], ca.issue("meter")
    by_password = ["--url", f"amqps://alice@{router.addresses[TLS]}", *trust]
    by_certificate = [
        "--url",
        url(router, MUTUAL),
        "--tls-cert",
        meter.cert,
        "--tls-key",
        meter.key,
    ]
    assert run("send", topic, "hello", *by_password, env={"ROUTER_PASSWORD": SECRET})[0] == 0
    code, output = run("send", topic, "hello", *by_password)
    assert code == 1 and "ROUTER_PASSWORD is not set" in output
    code, output = run(
        "receive", f"{topic}/group.id/{group}", "--count", "1", *by_certificate, *trust
    )
    assert code == 0 and "hello" in output

    for flags, words in [
        (
            ["--url", f"amqps://alice:not-{SECRET}@{router.addresses[TLS]}", *trust],
            "refused the login",
        ),
        (["--url", f"amqps://alice:{SECRET}@{router.addresses[TLS]}"], "UnknownIssuer"),
        (["--url", url(router, MUTUAL), *trust], "CertificateRequired"),
        (["--url", f"amqp://{router.addresses[TLS]}"], "TLS"),
        (["--url", f"amqps://{router.addresses[PLAIN]}", *trust], "does not speak TLS"),
    ]:
        code, output = run("send", topic, "never", *flags)
        assert code == 1 and words in output, output
    assert kafka.values(topic) == ["hello"]


def test_a_server_with_a_certificate_for_another_host_is_not_told_the_password(start, ca):
    elsewhere = ca.issue("127.0.0.1", hosts=["elsewhere.example"])
    router = start(listener(elsewhere) + user("alice", password=SECRET))
    flags = ["--url", f"amqps://alice:{SECRET}@{router.address}", "--tls-ca", ca.certificate]
    code, output = run("send", "t", "x", *flags)
    assert code == 1 and "not valid for name" in output, output
    assert router.logins("ok") == router.logins("failed") == 0


@pytest.fixture
def start_original(kafka, start_router, ca, tmp_path):
    """Starts a router on a .properties file with `amqp.certDir`."""
    folder, identity = tmp_path / "certs", ca.issue("bridge")
    folder.mkdir()
    for name, file in {
        "tls.crt": identity.cert,
        "tls.key": identity.key,
        "ca.crt": ca.certificate,
    }.items():
        (folder / name).symlink_to(file)

    def start(mode, port):
        text = f"kafka.bootstrapServers={kafka.servers}\namqp.certDir={folder}\n"
        text += f"amqp.mode={mode}\namqp.host=127.0.0.1\namqp.port={port}\n"
        return start_router(text, flags=["--http", "127.0.0.1:0"], suffix="properties")

    return start


def test_the_originals_cert_dir_serves_tls(kafka, start_original, clients, ca):
    topic = kafka.topic()
    clients.connect(start_original("SERVER", 0), tls=ca.client()).sender(topic).store("x")
    assert kafka.values(topic) == ["x"]


def test_the_originals_cert_dir_dials_with_mutual_tls_and_checks_the_host(
    kafka, start_original, clients, ca
):
    topic = kafka.topic()
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(PATIENCE)
        router = start_original("CLIENT", server.getsockname()[1])

        def answer(host):
            tls = Tls(ca.certificate, ca.issue("dispatch", hosts=[host]))
            return Connection(
                clients, server.accept()[0], is_server=True, login="EXTERNAL", tls=tls
            )

        answer("elsewhere.example").failure()
        router.logged("not valid for name")
        peer = answer("127.0.0.1")
        peer.sender(topic).store("x")
    assert peer.tls.remote_subject == "CN=bridge" and kafka.values(topic) == ["x"]
