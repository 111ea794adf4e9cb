"""Clients that log in with OAuth's tokens."""

import base64
import hmac
import json
import time

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from support import keycloak, until, wire
from support.amqp import message
from support.bystander import Bystander
from support.company_kafka import CompanyBroker, oauth_login
from support.drivers import Driver, Refused
from support.issuer import AUDIENCE, Issuer, rsa_key
from support.native import Native
from support.sasl import Login, logs_in, plain
from support.security import DENIED, EVERYTHING, SECRET, role, run, table, user

BILLING = role("billing", **EVERYTHING)


@pytest.fixture
def issuer():
    with Issuer() as issuer:
        yield issuer


def test_keycloaks_tokens_serve_three_clients_and_the_router_itself(
    start, clients, ca, group, tmp_path
):
    with keycloak.keycloak(tmp_path) as realm:
        endpoints = f"{realm}/protocol/openid-connect"
        with CompanyBroker(ca, realm, f"{endpoints}/certs").running() as broker:
            claims = {"name_claim": "azp", "roles_claim": "realm_access.roles"}
            config = table("[oauth]", issuer=realm, audience=AUDIENCE, **claims) + BILLING
            config += table("[kafka]", **oauth_login(f"{endpoints}/token"))
            router, kafka = (
                start(config, broker.listeners["SASL_PLAINTEXT"]),
                Native(broker.servers),
            )
            token = keycloak.token(realm, "till")
            topic = Bystander(kafka, clients.connect(router, login=("any", token)), group).topic
            ways = [("jms", "XOAUTH2"), ("jms", ""), ("rhea", "XOAUTH2"), ("rhea", "PLAIN")]
            for name, mechanism in ways:
                with Driver(name) as driver:
                    driver.connect(router.url, mechanism, "till", token)
                    driver.send(topic, name)
                    with pytest.raises(Refused):
                        driver.connect(
                            router.url, mechanism, "till", keycloak.token(realm, "router")
                        )
            assert kafka.values(topic) == ["0", "jms", "jms", "rhea", "rhea"]
    assert 'user="till"' in router.log() and token.split(".")[2] not in router.log()


def test_a_token_comes_by_any_of_three_mechanisms(start, issuer):
    router, token = start(issuer.config() + BILLING), issuer.token()
    for init in [
        plain("any", token),
        wire.sasl_init("OAUTHBEARER", f"n,a=ann,\1host=h\1auth=Bearer {token}\1\1".encode()),
        wire.sasl_init("XOAUTH2", f"user=ann\1auth=bearer {token}\1\1".encode()),
    ]:
        login = Login(router.address)
        assert login.offered == ["PLAIN", "OAUTHBEARER", "XOAUTH2", "ANONYMOUS"]
        assert login.finish(init)
    assert wire.session(router, wire.attach_sender("t")).expect("detach").condition[0] == DENIED
    assert run(
        "send", "t", "x", "--url", f"amqp://any@{router.address}", env={"ROUTER_PASSWORD": token}
    )[1].count("not-found")


def signed_with_the_public_key(issuer):
    """The classic swap: HS256, with the text of the public key as the secret."""

    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    public = issuer.keys[issuer.key_id][0].public_key()
    pem = public.public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    header = encoded(json.dumps({"alg": "HS256", "kid": issuer.key_id}).encode())
    text = header + b"." + issuer.token().split(".")[1].encode()
    return (text + b"." + encoded(hmac.digest(pem, text, "sha256"))).decode()


def test_each_bad_token_is_refused_with_its_cause_in_the_log_alone(start, issuer):
    router, now = start(issuer.config() + BILLING), int(time.time())
    cases = [
        (issuer.token(key=rsa_key()), "signature is wrong"),
        (issuer.token(iss="http://elsewhere"), "issuer is not"),
        (issuer.token(aud=["other"]), "audience is not"),
        (issuer.token(aud=None), "has no claim aud"),
        (issuer.token(exp=None), "has no claim exp"),
        (issuer.token(exp=now - 1), "has expired"),
        (issuer.token(nbf=now + 120), "not valid yet"),
        (issuer.token(algorithm="none"), "is no signed JWT"),
        (signed_with_the_public_key(issuer), "only public keys"),
        (issuer.token(algorithm="PS256"), "no key with the token's key id and algorithm"),
        (issuer.token(sub=None), "no name in its claim"),
        ("hunter2", "no user of that name, and the password is not a token"),
        (issuer.token(scope="billing-2"), "names no \\[\\[role"),
    ]
    for token, words in cases:
        assert not logs_in(router, "ann", token), words
        router.logged(f"login failed: .*{words}")
    assert logs_in(router, "ann", issuer.token(aud=["other", AUDIENCE]))
    assert not issuer.has_leaked_into(router.log() + router.get("/api/actors")[1])


def test_a_token_has_the_rights_of_its_roles_and_none_of_a_user_of_its_name(
    kafka, start, issuer, clients
):
    first, second, third = (kafka.topic() for _ in range(3))
    roles = role("a", send=[first]) + role("b", send=[second])
    config = issuer.config(roles_claim="https://shop.example/roles") + user(
        "ann", password=SECRET, send=[third]
    )
    router = start(config + roles)
    token = issuer.token(**{"https://shop.example/roles": ["a", "b", "c"]})
    amqp = clients.connect(router, login=("ann", token))
    kept, lost = amqp.sender(first), amqp.sender(second)
    lost.store("x")
    assert amqp.sender(third).refusal()[0] == DENIED
    assert kept.send(message("x", user_id=b"ann"))[0][0] == DENIED
    clients.connect(router, login=("ann", SECRET)).sender(third).store("x")

    router.reload(config + role("a", send=[first]))
    assert lost.detached()[0] == DENIED
    kept.store("x")
    router.reload(router.file.read_text().replace(AUDIENCE, "another"))
    assert kept.detached()[0] == DENIED


def test_a_connection_is_closed_when_its_token_expires(kafka, start, issuer, clients):
    router, topic, expiry = start(issuer.config() + BILLING), kafka.topic(), int(time.time()) + 6
    amqp = clients.connect(router, login=("ann", issuer.token(exp=expiry)))
    amqp.sender(topic).store("x")
    assert amqp.closed() == (DENIED, "the token has expired")
    assert time.time() >= expiry - 0.01


def test_keys_rotate_and_unknown_ones_do_not_flood_the_issuer(kafka, start, issuer, clients, group):
    router = start(issuer.config() + BILLING)
    old = issuer.token()
    bystander = Bystander(kafka, clients.connect(router, login=("ann", old)), group)
    issuer.keys.clear()
    issuer.add_key(ec.generate_private_key(ec.SECP256R1()), "ES256")
    assert logs_in(router, "ann", issuer.token())

    began, before = time.monotonic(), issuer.requests["/keys"]
    flood = [Login(router.address) for _ in range(50)]
    for number, login in enumerate(flood):
        login.send(plain("ann", issuer.token(kid=str(number)) if number else old))
    assert all(login.expect("outcome").code for login in flood)
    assert issuer.requests["/keys"] - before <= 1 + (time.monotonic() - began) / 3

    issuer.is_away = True
    assert not logs_in(router, "ann", issuer.token(kid="new"))
    router.logged("login failed: the token's key is not known, and .* answers 503")
    assert logs_in(router, "ann", issuer.token())
    bystander.flows()


def test_a_router_starts_while_its_issuer_is_away(kafka, start, issuer):
    issuer.is_away = True
    router = start(
        issuer.config() + BILLING + table("[kafka]", **{"bootstrap.servers": kafka.servers})
    )
    until(lambda: router.metric("router_oauth_key_fetches_total", result="failed"))
    code, output = run("check", router.file, "--connect")
    assert code == 1 and "cannot get the keys for tokens" in output
    issuer.is_away = False
    assert logs_in(router, "ann", issuer.token())
    assert "has 1 signing key" in run("check", router.file, "--connect")[1]


def test_keys_may_be_in_a_file_that_changes(start, issuer, tmp_path):
    (file := tmp_path / "keys.json").write_text("\ufeff" + json.dumps(issuer.key_set()))
    router = start(issuer.config(jwks_file="keys.json") + BILLING)
    assert logs_in(router, "ann", issuer.token())
    issuer.add_key(ed25519.Ed25519PrivateKey.generate(), "EdDSA")
    file.write_text(json.dumps(issuer.key_set()))
    assert logs_in(router, "ann", issuer.token())
    assert not issuer.requests

    file.write_text(json.dumps({"keys": [{"kty": "oct", "k": "c2VjcmV0"}]}))
    code, output = run("check", router.file)
    assert code == 2 and "with a public key for signatures" in output


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (BILLING, "needs [oauth]"),
        (table("[oauth]", issuer="https://login.test", audience="a"), "needs a [[role]]"),
        (table("[oauth]", issuer="https://login.test") + BILLING, "needs an `audience`"),
        (table("[oauth]", issuer="login.test", audience="a") + BILLING, "https:// URL"),
        (user("ann", password=SECRET, **{"limits.send_rate": "fast"}), "limits.send_rate"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, config, words):
    (file := tmp_path / "router.toml").write_text(config)
    code, output = run("check", file)
    assert code == 2 and words in output, output
