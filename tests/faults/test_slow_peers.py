"""A peer that stops reading costs bounded memory, and then its connection."""

import contextlib

from support import until, wire

CONFIG = 'limits.write_timeout = "3s"'


def test_a_receiver_that_never_reads_is_closed_and_commits_nothing(kafka, start_router, group):
    topic, router = kafka.topic(values=["x" * 100_000] * 600), start_router(CONFIG)
    before, attach = router.peak_memory_mib(), wire.attach_receiver(f"{topic}/group.id/{group}")
    peer = wire.session(router, attach, wire.flow(handle=0, link_credit=10**6), receive_buffer=4096)
    router.logged("the peer read nothing for 3s")
    until(lambda: router.actors("connection") == router.actors("group_member") == 0)
    assert router.peak_memory_mib() - before < 24 and kafka.committed(group) == {0: 0}
    peer.socket.close()


def test_a_peer_that_asks_for_answers_and_reads_none_is_closed(start_router):
    router = start_router(CONFIG)
    peer, before = wire.session(router, receive_buffer=4096), router.peak_memory_mib()
    echoes = wire.flow(echo=True) * 1000
    with contextlib.suppress(ConnectionError):
        for _ in range(3000):
            peer.send(echoes)
    router.logged("the peer read nothing for 3s")
    assert router.peak_memory_mib() - before < 16
