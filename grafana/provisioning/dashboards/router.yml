apiVersion: 1
providers:
  - name: amqp-kafka-router
    folder: amqp-kafka-router
    type: file
    options:
      path: /etc/grafana/dashboards   # where grafana/dashboards is mounted
