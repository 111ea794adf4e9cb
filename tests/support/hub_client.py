"""A client that speaks to `$cbs`, `$management` and the hubs step by step."""

import itertools

from proton import Message, symbol

from support.amqp import Receiver


class Plain(Receiver):
    """Keeps the messages themselves, since they lack the router's annotations."""

    def collect(self):
        while (delivery := self.link.current) and not delivery.partial:
            self.arrived.append(Message())
            self.arrived[-1].decode(self.link.recv(delivery.pending))
            self.link.advance()


class Client:
    """Speaks as an SDK does, through Proton."""

    def __init__(self, connection):
        self.amqp, self.numbers = connection, itertools.count()
        self.nodes = {
            it: (connection.sender(it), self.receiver(it)) for it in ("$cbs", "$management")
        }

    def receiver(self, address, start=None, owner=None, wait=True):
        link = self.amqp.session.receiver(f"plain-{next(self.numbers)}")
        link.source.address = address
        if start:
            link.source.filter.put_dict(
                {symbol("apache.org:selector-filter:string"): f"amqp.annotation.x-opt-{start}"}
            )
        if owner is not None:
            link.properties = {symbol("com.microsoft:epoch"): owner}
        self.amqp.receivers.append(Plain(self.amqp, link, {}, wait))
        return self.amqp.receivers[-1]

    def reader(self, hub, partition=0, group="$Default", **options):
        return self.receiver(f"{hub}/ConsumerGroups/{group}/Partitions/{partition}", **options)

    def ask(self, node, body=None, **properties):
        sender, replies = self.nodes[node]
        sender.store(request := Message(id=next(self.numbers), body=body, properties=properties))
        reply = replies.one()
        assert reply.correlation_id == request.id
        return reply.properties["status-code"], reply.body

    def put(self, token, path=""):
        return self.ask("$cbs", token, operation="put-token", name=f"sb://host/{path}")[0]

    def describe(self, hub, **more):
        kind = "partition" if "partition" in more else "eventhub"
        return self.ask(
            "$management", operation="READ", type=f"com.microsoft:{kind}", name=hub, **more
        )
