"""The manual's examples work as they are printed, and its links lead somewhere."""

import os
import re
import shutil
import textwrap

import pytest

from support import execute, until
from support.certificates import Authority
from support.collector import Collector
from support.manual import FENCE, NOT_RUN, PAGES, Terminal, blocks, commands, excuses
from support.router import PROGRAM
from support.security import hashed

WITH_COMMANDS = {page for page in PAGES if any(not excuses(page, it) for it in commands(page))}
# Each needs a server beside Kafka. The bridges' pages run in `tests/bridges/test_guides.py`.
WITH_SERVERS = {"bridges.md", "ibm-mq.md", "tracing.md"}


@pytest.mark.parametrize("page", sorted(WITH_COMMANDS - WITH_SERVERS))
def test_a_pages_commands_do_what_it_says(page, tmp_path, kafka, start_router):
    Terminal(tmp_path, kafka, start_router).follow(page)


def test_the_tracing_page_brings_a_span_to_the_collector(tmp_path, kafka, start_router):
    with Collector() as collector:
        terminal = Terminal(tmp_path, kafka, start_router, {"http://localhost:4318": collector.url})
        terminal.follow("tracing.md")
        [span] = until(lambda: collector.spans)
        assert span.name == terminal.renamed("send orders")


def test_every_reason_for_not_running_a_command_is_still_needed():
    used = {excuse for page in PAGES for it in commands(page) for excuse in excuses(page, it)}
    assert used == set(NOT_RUN)


def configurations(page):
    for block in blocks(page):
        if block.language == "toml":
            yield block.text
        elif block.language == "yaml":
            # The chart's value `config`, whose certificates are in a volume.
            for text in re.findall(r"^config: \|\n((?:  .*\n|\n)+)", block.text, re.M):
                yield textwrap.dedent(text).replace('"/tls/', '"')


def test_every_configuration_passes_check(tmp_path):
    ca = Authority(tmp_path)
    for name, file in zip(["tls.crt", "tls.key"], ca.issue("router"), strict=True):
        shutil.copy(file, tmp_path / name)
    shutil.copy(ca.certificate, tmp_path / "devices-ca.crt")
    secret = "long-enough-for-a-key"
    env = os.environ | {"MQ_PASSWORD": secret, "KAFKA_PASSWORD": secret}
    env["BILLING_HASH"] = hashed(secret.encode())
    examples, problems = [(page, it) for page in PAGES for it in configurations(page)], []
    for page, text in examples:
        for name in re.findall(r'_file = "([\w.-]+)"', text):
            (tmp_path / name).write_text(secret)
        (file := tmp_path / "example.toml").write_text(text)
        result = execute(PROGRAM, "check", file, env=env, code=None)
        if result.returncode != 0:
            problems.append(f"{page}: {result.stderr}")
    assert examples and not problems, "\n".join(problems)


def prose(file):
    return FENCE.sub("", file.read_text())


def links(file):
    return re.findall(r"\]\((?!\w+://)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(file)))


def anchors(file):
    headings = re.findall(r"^#+ (.*)", prose(file), re.M)
    return {re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page, file in PAGES.items():
        for link in links(file):
            path, _, anchor = link.partition("#")
            target = file.parent / path if path else file
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page}: {link}")
    assert not broken, "\n".join(broken)


def test_the_readme_links_to_every_page():
    pages = {f"docs/{name}" for name in PAGES if name != "README.md"}
    assert pages and pages <= set(links(PAGES["README.md"]))
