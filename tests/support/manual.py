"""Reads the manual's pages, and runs their commands as a reader would.

A page's commands run in order, in one folder. A block whose first line is a comment with a file's
name is saved as that file. A `console` block also has each command's output, where `…` is any text.
"""

import os
import random
import re
import shlex
import string
import subprocess
import sys
import textwrap
from typing import NamedTuple

from support import PROJECT, TARGET, execute
from support.router import FREE_PORTS, PROGRAM

PAGES = {it.name: it for it in [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]}
# A block in any other language, or in none, counts as commands.
NOT_COMMANDS = {"java", "json", "mermaid", "properties", "python", "text", "toml", "yaml"}

BUILDS = "it builds for minutes; test_install.py does the same"
TESTS = "it runs tests"
NEEDS_REGISTRY = "it needs Avro records and a schema registry; tests/stream has both"
# How a command begins, on one page or on any, and why it is not run here.
NOT_RUN = {
    ("*", "cargo install"): BUILDS,
    ("*", "cargo build"): BUILDS,
    ("*", ".ci/archive"): BUILDS,
    ("*", "cargo test"): TESTS,
    ("*", "tests/run"): TESTS,
    ("testing.md", "SEEDS="): TESTS,
    ("ibm-mq.md", "LD_LIBRARY_PATH="): TESTS,
    ("jms.md", "echo pong"): "it answers a request; test_temporary_queues.py answers one so",
    ("logins.md", "ROUTER_PASSWORD=$TOKEN"): "it needs an issuer; test_tokens.py has one",
    ("commands.md", "amqp-kafka-router groups amqp."): "it shows a stuck receiver's group",
    ("operations.md", "curl -H"): "it needs a stuck record; tests/operations posts actions",
    ("operations.md", "docker"): "it needs a container engine; tests/container/run has one",
    ("operations.md", "helm"): "it needs Kubernetes; test_chart.py installs the chart",
    ("stream.md", "amqp-kafka-router stream --format jsonl --decode-avro"): NEEDS_REGISTRY,
    ("stream.md", "pip install"): "it would change the tests' own Python",
    ("stream.md", "amqp-kafka-router stream --kafka old-kafka"): "test_old_brokers.py has those",
}


class Block(NamedTuple):
    language: str
    text: str

    def file_name(self):
        comment = re.match(r"(?:#|//) ([\w-]+\.\w+)\n", self.text)
        return comment and comment[1]

    def commands(self):
        """Each command, with its output if the block shows that."""
        if self.language in NOT_COMMANDS:
            return []
        text = self.text.replace("\\\n", "")
        if text.startswith("$ "):
            return [tuple(it.split("\n", 1)) for it in re.split(r"(?m)^\$ ", text)[1:]]
        return [(line, None) for line in text.splitlines() if line]


FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.M | re.S)


def blocks(page):
    found = FENCE.findall(PAGES[page].read_text())
    return [Block(language, textwrap.dedent(text)) for _, language, text in found]


def commands(page):
    return [command for block in blocks(page) for command, _ in block.commands()]


def excuses(page, command):
    return [it for it in NOT_RUN if it[0] in ("*", page) and command.startswith(it[1])]


class Terminal:
    """A reader's shell. Its ports are free ones, and its names are its own in the shared Kafka."""

    def __init__(self, folder, kafka, start_router, places=None):
        """`places` has the test's own address or path for each that the page names."""
        self.folder, self.start_router = folder, start_router
        self.places = {"localhost:9092": kafka.servers} | (places or {})
        self.router, self.exports, self.files = None, [], {}
        # Names keep their length, and so do the columns of a printed table.
        self.names = {
            name: "".join(random.choices(string.ascii_lowercase, k=len(name)))
            for name in ("orders", "billing")
        }
        for topic in "orders", "orders.dlq":
            kafka.topic(name=self.renamed(topic))
        (folder / "examples").symlink_to(PROJECT / "examples")
        (folder / "lib").symlink_to(TARGET / "stack/java")
        path = [str(PROGRAM.parent), os.path.dirname(sys.executable), os.environ["PATH"]]
        self.env = os.environ | {"PATH": ":".join(path), "ROUTER_KAFKA": kafka.servers}

    def renamed(self, text):
        for theirs, ours in self.places.items():
            text = text.replace(theirs, ours)
        return re.sub(r"\b(orders|billing)\b", lambda it: self.names[it[0]], text)

    def localised(self, text):
        default = r"\b(127\.0\.0\.1|localhost):(567[12]|8080)\b"
        return re.sub(default, self.real_address, self.renamed(text))

    def real_address(self, match):
        if not self.router:
            self.serve(["--embedded"])
        address = self.router.http_address if match[2] == "8080" else self.router.address
        return f"{match[1]}:{address.partition(':')[2]}"

    def serve(self, flags):
        if self.router:
            self.router.kill()
        self.router = self.start_router(flags=[*flags, *FREE_PORTS])

    def follow(self, page):
        for block in blocks(page):
            if block.language in NOT_COMMANDS and block.file_name():
                self.files[block.file_name()] = block.text
            for command, shown in block.commands():
                if not excuses(page, command):
                    self.run(command, shown)

    def run(self, command, shown):
        if re.search(r"amqp-kafka-router (send|receive) ", command) and "--url" not in command:
            command = re.sub(r" (send|receive) ", r" \1 --url amqp://127.0.0.1:5672 ", command)
        if command.startswith("amqp-kafka-router stream") and "--trigger" not in command:
            command += " --trigger available-now"
        words = shlex.split(command, comments=True)
        used = {name: self.files[name] for name in words if name in self.files}
        everything = self.renamed(command + "".join(used.values()))
        assert "example.com" not in everything, "it would leave this machine"
        for name, text in used.items():
            # A configuration's listener is moved by a flag, and needs no running router.
            is_program = name.endswith((".py", ".java"))
            (self.folder / name).write_text((self.localised if is_program else self.renamed)(text))
        if words[0] == "export":
            self.exports.append(self.localised(command))
        elif words[0] == PROGRAM.name and re.match(r"--embedded|--kafka|\w+\.\w+", words[1]):
            self.serve([self.localised(word) for word in words[1:]])
        else:
            self.expect(self.localised(command), shown and self.renamed(shown))

    def expect(self, command, shown):
        script = "\n".join([*self.exports, command])
        fails = (shown or "").startswith("error: ")
        options = {"cwd": self.folder, "env": self.env, "stdin": subprocess.DEVNULL}
        result = execute("bash", "-euo", "pipefail", "-c", script, code=int(fails), **options)
        if shown is not None:
            printed = result.stderr if fails else result.stdout
            pattern = ".*".join(map(re.escape, shown.strip().split("…")))
            assert re.fullmatch(pattern, printed.strip()), f"{command}\n{printed}"
