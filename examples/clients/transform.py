"""Qpid Proton, exactly once: python transform.py amqp://127.0.0.1:5672 orders invoices"""

import sys

from proton import Message
from proton.handlers import MessagingHandler, TransactionHandler
from proton.reactor import Container

url, source, target = sys.argv[1:]


class Transform(MessagingHandler, TransactionHandler):
    """One message in each transaction. An empty one makes it roll back."""

    def on_start(self, event):
        self.connection = event.container.connect(url, reconnect=False)
        self.sender = event.container.create_sender(self.connection, target)
        self.receiver = event.container.create_receiver(
            self.connection, f"{source}/group.id/billing"
        )

    def on_link_opened(self, event):
        if event.link == self.sender:
            self.begin(event)

    def begin(self, event):
        event.container.declare_transaction(
            self.connection, handler=self, settle_before_discharge=True
        )

    def on_transaction_declared(self, event):
        self.transaction = event.transaction
        self.receiver.flow(1)

    def on_message(self, event):
        body = event.message.body
        text = body if isinstance(body, str) else bytes(body).decode()
        self.transaction.send(self.sender, Message(body=text.upper()))
        self.transaction.accept(event.delivery)
        if text:
            self.transaction.commit()
        else:
            self.transaction.abort()

    on_transaction_committed = on_transaction_aborted = on_transaction_commit_failed = begin


Container(Transform(prefetch=0, auto_accept=False)).run()
