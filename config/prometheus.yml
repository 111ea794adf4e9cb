global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files:
  - alerts.yml

scrape_configs:
  # Scrape each copy of the router by itself, never through a load balancer.
  - job_name: amqp-kafka-router
    static_configs:
      - targets: ["router:8080"]
    # For the pods of kubernetes.yml, use this instead:
    # dns_sd_configs:
    #   - { names: [amqp-kafka-router-http.default.svc.cluster.local], type: A, port: 8080 }
