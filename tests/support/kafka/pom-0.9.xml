<?xml version="1.0" encoding="UTF-8"?>
<!-- Names the jars of Kafka 0.9 and its ZooKeeper. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>amqp-kafka-router</groupId>
  <artifactId>test-kafka-0.9</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.11</artifactId>
      <version>0.9.0.1</version>
    </dependency>
  </dependencies>
</project>
