//! The HTTP routes: health, readiness and metrics.

use std::{io, net::TcpListener, sync::Arc};

use actix_web::{App, HttpResponse, HttpServer, dev::ServerHandle, web};
use metrics_exporter_prometheus::PrometheusHandle;
use router_actors::Telemetry;

const TEXT: &str = "text/plain; charset=utf-8";
const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Serves on a thread of its own, so that a scrape never holds up an arbiter.
pub(crate) fn serve(
    socket: TcpListener,
    telemetry: Arc<Telemetry>,
    metrics: PrometheusHandle,
) -> io::Result<ServerHandle> {
    let (telemetry, metrics) = (web::Data::from(telemetry), web::Data::new(metrics));
    let app = move || {
        App::new()
            .app_data(telemetry.clone())
            .app_data(metrics.clone())
            .service(web::resource(["/healthy", "/health"]).to(healthy))
            .service(web::resource("/ready").to(ready))
            .service(web::resource("/metrics").to(scrape))
    };
    let server = HttpServer::new(app).workers(1).disable_signals().listen(socket)?.run();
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

async fn scrape(metrics: web::Data<PrometheusHandle>) -> HttpResponse {
    HttpResponse::Ok().content_type(PROMETHEUS_TEXT).body(metrics.render())
}
