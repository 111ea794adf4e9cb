//! Starts and stops a router.

use std::{
    net::{SocketAddr, TcpListener},
    sync::{Arc, mpsc},
    thread,
};

use actix_rt::System;

use router_actors::{EmbeddedKafka, Monitoring, Settings, Telemetry, Tree};
use tokio::sync::watch;

use crate::{Config, Error, http};

/// A running router. It has threads of its own, and needs no async runtime from its caller.
///
/// Dropping it begins a graceful stop, and does not wait for the end.
#[derive(Debug)]
pub struct Router {
    amqp_addresses: Vec<SocketAddr>,
    http_address: SocketAddr,
    kafka_servers: String,
    /// Dropping this stops the router, and the router drops the other end when it has stopped.
    running: watch::Sender<()>,
    result: mpsc::Receiver<Result<(), Error>>,
}

impl Router {
    /// Binds the ports and starts serving. It does not wait for Kafka, which may be down.
    pub fn start(config: Config) -> Result<Self, Error> {
        config.warnings().for_each(|warning| tracing::warn!("{warning}"));
        let (listeners, http) = (config.listeners(), config.http());
        let Config { mut settings, monitoring, embedded_kafka, .. } = config;
        let (sockets, amqp_addresses): (Vec<_>, Vec<_>) =
            listeners.into_iter().map(|address| bind("AMQP", address)).collect::<Result<_, _>>()?;
        let (http_socket, http_address) = bind("HTTP", http)?;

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
        amqp_addresses.iter().for_each(|address| tracing::info!("listening for AMQP on {address}"));
        tracing::info!("listening for HTTP on {http_address}");

        let kafka_servers = settings.kafka.servers();
        let (running, stop) = watch::channel(());
        let (report, result) = mpsc::channel();
        let run = move || {
            let system = System::new();
            // With the handle gone, there is nobody to tell.
            drop(report.send(system.block_on(serve(
                settings,
                monitoring,
                sockets,
                http_socket,
                stop,
            ))));
            System::current().stop();
            drop((system.run(), embedded));
        };
        let spawned = thread::Builder::new().name("router".into()).spawn(run);
        spawned.map_err(|error| Error::Failed(format!("cannot start a thread: {error}")))?;
        Ok(Self { amqp_addresses, http_address, kafka_servers, running, result })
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

fn bind(protocol: &str, address: SocketAddr) -> Result<(TcpListener, SocketAddr), Error> {
    let bound = TcpListener::bind(address).and_then(|socket| Ok((socket.local_addr()?, socket)));
    match bound {
        Ok((address, socket)) => Ok((socket, address)),
        Err(error) => {
            Err(Error::Failed(format!("cannot listen for {protocol} on {address}: {error}")))
        }
    }
}

async fn serve(
    settings: Settings,
    monitoring: Monitoring,
    sockets: Vec<TcpListener>,
    http_socket: TcpListener,
    mut stop: watch::Receiver<()>,
) -> Result<(), Error> {
    let recorder = http::recorder();
    let metrics = recorder.handle();
    let telemetry = Arc::new(Telemetry::new(recorder, monitoring));
    let http = http::serve(http_socket, Arc::clone(&telemetry), metrics)
        .map_err(|error| Error::Failed(format!("cannot serve HTTP: {error}")))?;
    let result = Tree::start(settings, sockets, telemetry).run_until(stop.changed()).await;
    // It runs to the end, so that `/ready` can say that the router is shutting down.
    http.stop(false).await;
    result.map_err(Error::Failed)
}
