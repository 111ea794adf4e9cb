"""Pieces of configuration that say who may come in, and the commands that go with them."""

import json
import os

from support import execute
from support.router import PROGRAM

# Every password and token contains this, so that one search finds any that leaks.
SECRET = "s3cret"
DENIED = "amqp:unauthorized-access"
EVERYTHING = {"send": ["*"], "receive": ["*"], "groups": ["*"]}


def table(header, **keys):
    lines = [
        f"{name} = {json.dumps(it, ensure_ascii=False, default=str)}" for name, it in keys.items()
    ]
    return "\n".join([header, *lines, ""])


def user(name, **keys):
    return table("[[user]]", name=name, **keys)


def role(name, **keys):
    return table("[[role]]", name=name, **keys)


def listener(identity=None, client_ca=None, address="127.0.0.1:0", **keys):
    tls = {"tls.cert": identity.cert, "tls.key": identity.key} if identity else {}
    tls |= {"tls.client_ca": client_ca} if client_ca else {}
    return table("[[listener]]", address=address, **tls, **keys)


def run(*arguments, stdin=b"", env=None):
    """The program's exit code, and all that it printed, which must hold no secret."""
    env = os.environ | (env or {})
    result = execute(PROGRAM, *arguments, code=None, text=False, input=stdin, env=env)
    output = (result.stdout + result.stderr).decode()
    assert SECRET not in output
    return result.returncode, output


def hashed(line, *flags):
    code, output = run("hash-password", *flags, stdin=line)
    assert code == 0, output
    return output.strip()
