//! The HTTP routes: health, metrics, the JSON API with its actions, and the live page.

mod actions;
mod actors;
mod destinations;
mod listing;
mod metrics;
mod page;
mod token;

use std::{io, net::TcpListener, sync::Arc};

use actix_web::{
    App, HttpResponse, HttpServer,
    dev::ServerHandle,
    middleware::{DefaultHeaders, from_fn},
    web,
};
use metrics_exporter_prometheus::PrometheusHandle;
use router_actors::{Actions, Security, ServerTls, Telemetry};
use router_routing::Policies;
use tokio::sync::watch;

pub(crate) use self::metrics::recorder;

const TEXT: &str = "text/plain; charset=utf-8";

/// The content security policy. The page shows names that clients chose, and even a name that was
/// mistaken for markup must not run as a script.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
                      connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'";

/// What the page tells of the router's configuration.
pub(crate) struct Setup {
    /// The URL of each AMQP listener.
    pub(crate) listeners: Vec<String>,
    pub(crate) kafka_servers: String,
    pub(crate) policies: Arc<Policies>,
}

/// Serves on threads of its own, so that a scrape never holds up an arbiter.
pub(crate) fn serve(
    socket: TcpListener,
    max_connections: usize,
    security: watch::Receiver<Arc<Security>>,
    telemetry: Arc<Telemetry>,
    recorded: PrometheusHandle,
    setup: Setup,
    actions: Arc<Actions>,
) -> io::Result<ServerHandle> {
    actix_rt::spawn(metrics::keep_up(recorded.clone()));
    let (telemetry, recorded) = (web::Data::from(telemetry), web::Data::new(recorded));
    let (setup, actions) = (web::Data::new(setup), web::Data::from(actions));
    let (has_tls, current) = (security.borrow().http_tls.is_some(), security.clone());
    let app = move || {
        let headers = DefaultHeaders::new()
            .add(("content-security-policy", POLICY))
            .add(("x-content-type-options", "nosniff"))
            .add(("cache-control", "no-cache"));
        let guarded = web::scope("")
            .wrap(from_fn(actions::forbid_framing))
            .wrap(from_fn(token::guard))
            .service(web::resource("/metrics").to(metrics::scrape))
            .service(web::resource("/api/actors").to(actors::list))
            .service(web::resource("/api/destinations").to(destinations::list))
            .configure(actions::routes)
            .configure(page::routes);
        App::new()
            .app_data(security.clone())
            .app_data(telemetry.clone())
            .app_data(recorded.clone())
            .app_data(setup.clone())
            .app_data(actions.clone())
            .wrap(headers)
            .service(web::resource(["/healthy", "/health"]).to(healthy))
            .service(web::resource("/ready").to(ready))
            .service(guarded)
    };
    // Snapshots are made on the blocking threads, so that probes are answered meanwhile.
    let server = HttpServer::new(app).workers(1).worker_max_blocking_threads(1);
    let server = server.disable_signals().max_connections(max_connections);
    let server = if has_tls {
        let tls = ServerTls::following(move || current.borrow().http_tls.clone());
        server.listen_rustls_0_23(socket, tls.map_err(io::Error::other)?)?.run()
    } else {
        server.listen(socket)?.run()
    };
    let handle = server.handle();
    actix_rt::spawn(server);
    Ok(handle)
}

async fn healthy() -> HttpResponse {
    HttpResponse::Ok().content_type(TEXT).body("healthy\n")
}

async fn ready(telemetry: web::Data<Telemetry>) -> HttpResponse {
    match telemetry.health.readiness() {
        Ok(()) => HttpResponse::Ok().content_type(TEXT).body("ready\n"),
        Err(why) => HttpResponse::ServiceUnavailable().content_type(TEXT).body(why + "\n"),
    }
}
