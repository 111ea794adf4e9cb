"""Three real Kafka brokers, which keep every record on two of them at least."""

import concurrent.futures

from support.broker import Broker, free_port

REPLICATED = {
    "default.replication.factor": "3",
    "min.insync.replicas": "2",
    "offsets.topic.replication.factor": "3",
    "transaction.state.log.replication.factor": "3",
    # Kafka's own default, which a bridge's takeover has to allow for.
    "group.initial.rebalance.delay.ms": "3000",
}


class Cluster:
    def __init__(self):
        ports = {node: (free_port(), free_port()) for node in (1, 2, 3)}
        voters = ",".join(f"{node}@127.0.0.1:{port}" for node, (_, port) in ports.items())
        self.servers = ",".join(f"127.0.0.1:{port}" for port, _ in ports.values())
        self.brokers = {
            node: Broker(
                REPLICATED
                | {
                    "node.id": node,
                    "controller.quorum.voters": voters,
                    "listeners": f"PLAINTEXT://127.0.0.1:{data},CONTROLLER://127.0.0.1:{control}",
                }
            )
            for node, (data, control) in ports.items()
        }

    def __enter__(self):
        try:
            # None has started until two have formed a quorum.
            with concurrent.futures.ThreadPoolExecutor() as threads:
                list(threads.map(Broker.start, self.brokers.values()))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for broker in self.brokers.values():
            broker.remove()
