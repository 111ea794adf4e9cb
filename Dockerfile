ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUN_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
RUN apt-get update && apt-get install -y --no-install-recommends libsasl2-dev
WORKDIR /source
COPY Cargo.toml Cargo.lock build.rs ./
COPY actors actors
COPY src src
RUN cargo build --release --locked --features kerberos \
    && strip target/release/amqp-kafka-router \
    && echo '# Mount your configuration over this file.' > router.toml

FROM ${RUN_IMAGE}
# For logins to Kafka by Kerberos.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        krb5-user libsasl2-2 libsasl2-modules-gssapi-mit \
    && rm -rf /var/lib/apt/lists/*
# For Kafka brokers whose certificates are from a public authority.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /source/target/release/amqp-kafka-router /usr/local/bin/
COPY --from=build /source/router.toml /etc/amqp-kafka-router/router.toml
ENV ROUTER_CONFIG=/etc/amqp-kafka-router/router.toml \
    ROUTER_DEFAULT_HOST=0.0.0.0
USER 10001:10001
EXPOSE 5672 8080
HEALTHCHECK --interval=10s --timeout=5s CMD ["amqp-kafka-router", "health"]
STOPSIGNAL SIGTERM
ENTRYPOINT ["amqp-kafka-router"]
