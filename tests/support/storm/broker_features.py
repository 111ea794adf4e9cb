"""Adds what applications of a broker or of Event Hubs do to a rig's load.

`jms` has a sender and a sender of Event Hubs batches. It is read by a queue with three receivers,
one of them transacted, by a durable subscriber, and by a shared subscription with a selector.
`later` gets delayed messages.
"""

KEPT = {"address": "jms", "durable": 2, "expiry_policy": "never"}
QUEUE, DURABLE, SHARED = "amqp.queue.jms", "amqp.subscription.storm.all", "amqp.subscription.even"


def add_broker_features(rig):
    for topic in "jms", "later":
        rig.add_topic(topic, 4)
    durable = {"source": KEPT | {"capabilities": ["topic"]}, "name": "all", "container_id": "storm"}
    shared = {"source": KEPT | {"capabilities": ["topic", "shared", "global"]}, "name": "even"}
    rig.add_receiver("proton", "jms", QUEUE, transacted=True)
    rig.add_receiver("rhea", "jms", DURABLE, **durable)
    rig.add_receiver("rhea", "later", "sleepers")
    # Clients that are added one after the other begin on different routers.
    for _ in range(2):
        rig.add_receiver("rhea", "jms", QUEUE, source="queue://jms")
    for _ in range(2):
        rig.add_receiver("rhea", "jms", SHARED, selector="rest = 0", **shared)
    for group in QUEUE, DURABLE, SHARED:
        rig.note("shares", "jms", group)
    rig.note("selects", "jms", SHARED)
    rig.wait_until_shared(QUEUE, SHARED)
    # A subscription gets only what is sent once it exists.
    rig.wait(lambda: all((group, 0) in rig.commits for group in (DURABLE, SHARED)))
    rig.add_sender("rhea", "jms", 40)
    rig.add_sender("rhea", "jms", 40, batch_size=10)
    rig.add_sender("rhea", "later", 20, delay_ms=3000)
    rig.settle()
