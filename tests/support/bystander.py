"""A well-behaved client, which must keep flowing whatever the other connections do."""

import itertools

from support import until


class Bystander:
    """It takes one connection, one session, two links, one receiver and one topic."""

    def __init__(self, kafka, connection, group):
        self.topic, self.numbers = kafka.topic(), itertools.count()
        self.sender = connection.sender(self.topic)
        self.receiver = connection.receiver(f"{self.topic}/group.id/{group}")
        self.flows()

    def flows(self):
        body = str(next(self.numbers))
        self.sender.store(body)
        assert self.receiver.one().settle().text == body

    def until(self, condition):
        """Waits while messages flow."""
        return until(lambda: self.flows() or condition())
