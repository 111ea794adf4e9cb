"""Logins whose every step the test can see."""

import hashlib
import hmac
import time
from base64 import b64decode, b64encode

from support import wire

PASSWORD_MECHANISMS = ["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"]


def plain(name, password, acts_as=""):
    return wire.sasl_init("PLAIN", f"{acts_as}\0{name}\0{password}".encode())


class Login(wire.Wire):
    def __init__(self, address, **options):
        super().__init__(address, wire.SASL_HEADER, **options)
        offered = self.expect("mechanisms").offered
        self.offered = list(getattr(offered, "elements", [offered]))

    def attempt(self, mechanism, name, password):
        """Whether it succeeded. `outcome` and `seconds` are then those of the last step."""
        if mechanism == "PLAIN":
            return self.finish(plain(name, password))
        sha, greeting = f"sha{mechanism[-3:]}", f"n={name},r=nonce"
        self.send(wire.sasl_init(mechanism, f"n,,{greeting}".encode()))
        challenge = self.expect("challenge").data.decode()
        self.terms = terms = dict(it.split("=", 1) for it in challenge.split(","))
        salted = hashlib.pbkdf2_hmac(sha, password.encode(), b64decode(terms["s"]), int(terms["i"]))
        client_key, server_key = (
            hmac.digest(salted, it, sha) for it in (b"Client Key", b"Server Key")
        )
        last = f"c=biws,r={terms['r']}"
        transcript = f"{greeting},{challenge},{last}".encode()
        signature = hmac.digest(hashlib.new(sha, client_key).digest(), transcript, sha)
        proof = bytes(a ^ b for a, b in zip(client_key, signature, strict=True))
        if is_in := self.finish(
            wire.frame("response", data=f"{last},p=".encode() + b64encode(proof))
        ):
            assert self.outcome.data == b"v=" + b64encode(hmac.digest(server_key, transcript, sha))
        return is_in

    def finish(self, *frames):
        start = time.monotonic()
        self.send(*frames)
        self.outcome = self.expect("outcome")
        self.seconds = time.monotonic() - start
        return self.outcome.code == 0


def logs_in(router, name, password, mechanism="PLAIN", **options):
    return Login(router.address, **options).attempt(mechanism, name, password)
