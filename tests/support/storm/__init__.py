"""Real Kafka, routers, a queue and clients under load and seeded faults."""
