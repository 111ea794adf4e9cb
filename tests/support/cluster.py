"""Three real Kafka brokers, which keep every record on two of them at least."""

import concurrent.futures
import time

from confluent_kafka import admin

from support import PATIENCE, until
from support.broker import Broker, free_port
from support.proxy import Proxy

REPLICATED = {
    # Until a quorum has loaded the ACLs, the authorizer lets only these take part in one.
    "super.users": "User:ANONYMOUS",
    "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,PROXIED:PLAINTEXT",
    "default.replication.factor": "3",
    "min.insync.replicas": "2",
    "offsets.topic.replication.factor": "3",
    "transaction.state.log.replication.factor": "3",
    # Kafka's own default, which a bridge's takeover has to allow for.
    "group.initial.rebalance.delay.ms": "3000",
}


class Cluster:
    """Whoever starts from `proxied_servers` reaches each broker through its `proxies` entry."""

    def __init__(self, overrides=None):
        self.brokers, self.proxies, self.failed_coordinators = {}, {}, 0
        ports = {node: (free_port(), free_port(), free_port()) for node in (1, 2, 3)}
        voters = ",".join(f"{node}@127.0.0.1:{port}" for node, (*_, port) in ports.items())
        for node, (data, hidden, control) in ports.items():
            self.proxies[node] = Proxy(hidden)
            listeners = f"PLAINTEXT://127.0.0.1:{data},PROXIED://127.0.0.1:"
            own = {
                "node.id": node,
                "controller.quorum.voters": voters,
                "listeners": f"{listeners}{hidden},CONTROLLER://127.0.0.1:{control}",
                "advertised.listeners": f"{listeners}{self.proxies[node].port}",
            }
            self.brokers[node] = Broker(REPLICATED | own | (overrides or {}))
        self.servers = ",".join(f"127.0.0.1:{port}" for port, *_ in ports.values())
        self.proxied_servers = ",".join(f"127.0.0.1:{it.port}" for it in self.proxies.values())

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for node, broker in self.brokers.items():
            broker.remove()
            self.proxies[node].__exit__()

    def start(self):
        # None has started until two have formed a quorum.
        with concurrent.futures.ThreadPoolExecutor() as threads:
            list(threads.map(Broker.start, self.brokers.values()))

    def restart_failed_coordinators(self):
        """After a crash, Kafka 4.1.2 at times fails to load its groups, and never tries again."""
        for broker in self.brokers.values():
            log = (broker.folder / "kafka.log").read_bytes()
            if b"Failed to load metadata from __consumer_offsets" in log:
                print("a group coordinator has failed, and is restarted", flush=True)
                self.failed_coordinators += 1
                broker.kill()
                broker.start()
                self.wait_until_in_sync()

    def wait_until_in_sync(self):
        """Every partition has all three replicas again, so another broker may fail."""
        client = admin.AdminClient({"bootstrap.servers": self.servers, "log_level": 0})

        def is_in_sync():
            topics = client.list_topics(timeout=PATIENCE).topics.values()
            return all(len(it.isrs) == 3 for topic in topics for it in topic.partitions.values())

        until(is_in_sync, timeout=4 * PATIENCE, pause=lambda: time.sleep(0.3))
