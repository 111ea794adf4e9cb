//! Starts and stops a router.

use std::{
    net::{SocketAddr, TcpListener},
    sync::{Arc, mpsc},
    thread,
};

use actix_rt::System;
use metrics_exporter_prometheus::PrometheusHandle;
use router_actors::{
    Bridge, EmbeddedKafka, ListenerConfig, Security, Settings, Telemetry, Tracer, Tree,
};
use tokio::sync::watch;

use crate::{
    Config, Error,
    config::{FixedSettings, bridge_changes, exposures, losses, next_bridges},
    http,
};

/// A running router. It has threads of its own, and needs no async runtime from its caller.
///
/// Dropping it begins a graceful stop, and does not wait for the end.
#[derive(Debug)]
pub struct Router {
    amqp_addresses: Vec<SocketAddr>,
    http_address: SocketAddr,
    kafka_servers: String,
    security: watch::Sender<Arc<Security>>,
    bridges: watch::Sender<Vec<Arc<Bridge>>>,
    /// The settings that need a restart, as they were when the router started.
    fixed: FixedSettings,
    settings: Settings,
    telemetry: Arc<Telemetry>,
    /// Dropping this stops the router, and the router drops the other end when it has stopped.
    running: watch::Sender<()>,
    result: mpsc::Receiver<Result<(), Error>>,
}

impl Router {
    /// Binds the ports and starts serving. It does not wait for Kafka, which may be down.
    pub fn start(config: Config) -> Result<Self, Error> {
        config.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        let (security, http) = (config.security(), config.http());
        let tracer =
            config.collector.as_ref().map(Tracer::start).transpose().map_err(Error::Failed)?;
        let Config { mut settings, monitoring, embedded_kafka, fixed, http_connections, .. } =
            config;
        let bound =
            security.listeners.iter().map(|listener| bind("AMQP", "--listen", listener.address));
        let (sockets, amqp_addresses): (Vec<_>, Vec<_>) = bound.collect::<Result<_, _>>()?;
        let (http_socket, http_address) = bind("HTTP", "--http", http)?;

        let embedded = embedded_kafka.then(EmbeddedKafka::start).transpose();
        let embedded =
            embedded.map_err(|why| Error::Failed(format!("no embedded Kafka: {why}")))?;
        if let Some(kafka) = &embedded {
            kafka.apply_to(&mut settings.kafka);
            tracing::warn!(
                "embedded Kafka at {}: it is for trying things out, and keeps only the last few \
                 megabytes and nothing across restarts",
                kafka.address()
            );
        }
        if let Some(peer) = &settings.dial {
            tracing::info!("dialling the AMQP router at {peer}");
        }
        for (address, listener) in amqp_addresses.iter().zip(&security.listeners) {
            tracing::info!("listening for AMQP on {address}{}", layers(listener));
        }
        let with_tls = if security.http_tls.is_some() { ", with TLS" } else { "" };
        tracing::info!("listening for HTTP on {http_address}{with_tls}");

        let kafka_servers = settings.kafka.servers();
        let setup = http::Setup {
            listeners: amqp_addresses.iter().zip(&security.listeners).map(url).collect(),
            kafka_servers: kafka_servers.clone(),
            policies: Arc::clone(&settings.policies),
        };
        let (running, stop) = watch::channel(());
        let (report, result) = mpsc::channel();
        let (security, recorder) = (watch::Sender::new(Arc::new(security)), http::recorder());
        let metrics = recorder.handle();
        let mut telemetry = Telemetry::new(recorder, monitoring);
        telemetry.tracer = tracer;
        let telemetry = Arc::new(telemetry);
        let bridges = watch::Sender::new(settings.bridges.clone());
        let first_settings = settings.clone();
        let parts = Parts {
            settings,
            sockets,
            http_socket,
            http_connections,
            security: security.subscribe(),
            bridges: bridges.subscribe(),
            telemetry: Arc::clone(&telemetry),
            metrics,
            setup,
        };
        let run = move || {
            let system = System::new();
            // The send fails only if the `Router` was dropped, and then nobody wants the result.
            drop(report.send(system.block_on(parts.serve(stop))));
            System::current().stop();
            drop((system.run(), embedded));
        };
        let spawned = thread::Builder::new().name("router".into()).spawn(run);
        spawned.map_err(|error| Error::Failed(format!("cannot start a thread: {error}")))?;
        Ok(Self {
            amqp_addresses,
            http_address,
            kafka_servers,
            security,
            bridges,
            fixed,
            settings: first_settings,
            telemetry,
            running,
            result,
        })
    }

    /// Applies the security settings, Kafka secrets and bridges of a configuration that
    /// was read again.
    pub(crate) fn reload(&self, config: Result<Config, Error>) {
        let reloaded = config.map_err(|error| error.to_string()).and_then(|config| {
            let security = config.security();
            if let Some(why) = self.security.borrow().refuses_successor(&security) {
                return Err(format!("{why}, which takes a restart"));
            }
            exposures(&security).iter().for_each(|warning| tracing::warn!("{warning}"));
            self.security.send_replace(Arc::new(security));
            let has_secrets = !config.embedded_kafka;
            let is_renewed =
                has_secrets && self.settings.kafka.renew_secrets(&config.settings.kafka);
            let old = self.bridges.borrow().clone();
            let (new, mut held) = next_bridges(&old, &self.settings.policies, &config.settings);
            held.extend((has_secrets && !is_renewed).then(|| "the secrets for Kafka".to_owned()));
            if old != new {
                losses(&config.settings).for_each(|warning| tracing::warn!("{warning}"));
            }
            let applied = format!(
                "certificates, users, permissions{} and bridges{}",
                if is_renewed { ", the secrets for Kafka" } else { "" },
                bridge_changes(&old, &new)
            );
            self.bridges.send_replace(new);
            Ok((applied, [self.fixed.changed_in(&config.fixed), held].concat()))
        });
        match reloaded {
            Ok((what, left_out)) if !left_out.is_empty() => {
                self.telemetry.partly_reloaded(&what, &left_out)
            }
            whole => self.telemetry.reloaded(whole.map(|(what, _)| what)),
        }
    }

    /// The address of each listener, with the real port where port 0 was asked for.
    pub fn amqp_addresses(&self) -> &[SocketAddr] {
        &self.amqp_addresses
    }

    /// Where the live page, `/metrics` and `/ready` are served.
    pub fn http_address(&self) -> SocketAddr {
        self.http_address
    }

    /// The brokers that the router uses, which is the way to find an embedded Kafka.
    pub fn kafka_servers(&self) -> &str {
        &self.kafka_servers
    }

    /// Resolves if the router stops by itself, after failures that it could not get over.
    /// [`Self::stop`] then returns the cause.
    pub async fn failed(&self) {
        self.running.closed().await;
    }

    /// Finishes what is in flight, commits, and closes every connection.
    ///
    /// It blocks, for at most `limits.shutdown_timeout`.
    pub fn stop(self) -> Result<(), Error> {
        drop(self.running);
        self.result.recv().unwrap_or_else(|_| Err(Error::Failed("the router panicked".into())))
    }
}

fn bind(
    protocol: &str,
    flag: &str,
    address: SocketAddr,
) -> Result<(TcpListener, SocketAddr), Error> {
    let bound = TcpListener::bind(address).and_then(|socket| Ok((socket.local_addr()?, socket)));
    match bound {
        Ok((address, socket)) => Ok((socket, address)),
        Err(error) => Err(Error::Failed(format!(
            "cannot listen for {protocol} on {address}: {error}; change the address in the \
             configuration, or listen on just one other with {flag}"
        ))),
    }
}

fn url((address, listener): (&SocketAddr, &ListenerConfig)) -> String {
    let scheme = if listener.websocket { "ws" } else { "amqp" };
    format!("{scheme}{}://{address}", if listener.tls.is_some() { "s" } else { "" })
}

fn layers(listener: &ListenerConfig) -> String {
    let tls = listener.tls.as_ref().map(|tls| match tls.verifies_clients() {
        true => ", with mutual TLS",
        false => ", with TLS",
    });
    let others = [
        (listener.websocket, ", over WebSocket"),
        (listener.proxy_protocol, ", behind the PROXY protocol"),
    ];
    tls.into_iter()
        .chain(others.into_iter().filter_map(|(is_on, text)| is_on.then_some(text)))
        .collect()
}

/// What the router's own thread is given.
struct Parts {
    settings: Settings,
    sockets: Vec<TcpListener>,
    http_socket: TcpListener,
    http_connections: usize,
    security: watch::Receiver<Arc<Security>>,
    bridges: watch::Receiver<Vec<Arc<Bridge>>>,
    telemetry: Arc<Telemetry>,
    metrics: PrometheusHandle,
    setup: http::Setup,
}

impl Parts {
    async fn serve(self, mut stop: watch::Receiver<()>) -> Result<(), Error> {
        let Self {
            settings,
            sockets,
            http_socket,
            http_connections,
            security,
            bridges,
            telemetry,
            metrics,
            setup,
        } = self;
        let tree = Tree::start(settings, sockets, security.clone(), Arc::clone(&telemetry));
        let actions = tree.actions();
        let http = http::serve(
            http_socket,
            http_connections,
            security,
            Arc::clone(&telemetry),
            metrics,
            setup,
            actions,
        )
        .map_err(|error| Error::Failed(format!("cannot serve HTTP: {error}")))?;
        tree.follow_bridges(bridges);
        let result = tree.run_until(stop.changed()).await;
        // The HTTP server stops last, so that `/ready` can say that the router is shutting down.
        http.stop(false).await;
        telemetry.tracer.iter().for_each(Tracer::stop);
        result.map_err(Error::Failed)
    }
}
