# Two copies of the router. Build the Dockerfile, push it, and set `image` and ROUTER_KAFKA.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: amqp-kafka-router
spec:
  replicas: 2
  selector:
    matchLabels: { app: amqp-kafka-router }
  template:
    metadata:
      labels: { app: amqp-kafka-router }
    spec:
      terminationGracePeriodSeconds: 30   # longer than limits.shutdown_timeout
      enableServiceLinks: false           # a service named "router" would set ROUTER_ variables
      containers:
        - name: router
          image: amqp-kafka-router:0.1.0
          env:
            - { name: ROUTER_KAFKA, value: "kafka:9092" }
            - { name: ROUTER_LOG_FORMAT, value: json }
          ports:
            - { name: amqp, containerPort: 5672 }
            - { name: http, containerPort: 8080 }
          # Liveness does not depend on Kafka: restarting the router would not bring Kafka back.
          livenessProbe:
            httpGet: { path: /healthy, port: http }
          readinessProbe:
            httpGet: { path: /ready, port: http }
            periodSeconds: 5
          resources:
            requests: { cpu: 250m, memory: 256Mi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
---
apiVersion: v1
kind: Service
metadata:
  name: amqp-kafka-router
spec:
  selector: { app: amqp-kafka-router }
  ports:
    - { name: amqp, port: 5672, targetPort: amqp }
---
# The page and the metrics matter most when a pod is unready, so this service keeps such pods.
# It is headless, because each pod shows only its own links.
apiVersion: v1
kind: Service
metadata:
  name: amqp-kafka-router-http
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: amqp-kafka-router }
  ports:
    - { name: http, port: 8080, targetPort: http }
