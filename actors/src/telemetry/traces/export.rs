//! Sends spans to a collector by OTLP over HTTP, from a thread of the OpenTelemetry library's.
//!
//! Links only put spans into a bounded queue. When that is full, spans are dropped.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use opentelemetry::KeyValue;
use opentelemetry_http::{HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    trace::{BatchConfigBuilder, BatchSpanProcessor, SdkTracerProvider},
};
use url::Url;

use crate::runtime::{ClientTls, WebClient};

const TRACES_PATH: &str = "/v1/traces";

/// A span takes about a kilobyte. This holds a burst of some thousand messages.
const QUEUED_SPANS: usize = 16_384;

/// How long a span waits for others to fill its batch.
const BATCH_DELAY: Duration = Duration::from_secs(1);

#[derive(Debug, Clone)]
pub struct Collector {
    url: Url,
    web: WebClient,
}

impl Collector {
    pub fn new(endpoint: &str, tls: &ClientTls) -> Result<Self, String> {
        let url =
            Url::parse(endpoint.trim()).ok().filter(|it| matches!(it.scheme(), "http" | "https"));
        let mut url =
            url.ok_or("it must be the URL of OTLP over HTTP, such as http://localhost:4318")?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("a login belongs in OTEL_EXPORTER_OTLP_HEADERS".to_owned());
        }
        let base = url.path().trim_end_matches('/').trim_end_matches(TRACES_PATH).to_owned();
        url.set_path(&format!("{base}{TRACES_PATH}"));
        Ok(Self { url, web: WebClient::with_tls(tls)? })
    }

    pub(super) fn provider(&self) -> Result<SdkTracerProvider, String> {
        let exporter = SpanExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpBinary)
            .with_endpoint(self.url.as_str())
            .with_http_client(Client { collector: self.clone(), is_failing: false.into() })
            .build()
            .map_err(|error| format!("cannot export traces: {error}"))?;
        let batches = BatchConfigBuilder::default()
            .with_max_queue_size(QUEUED_SPANS)
            .with_scheduled_delay(BATCH_DELAY);
        let processor = BatchSpanProcessor::builder(exporter).with_batch_config(batches.build());
        // The library takes the service name from its environment variables, or else uses
        // `unknown_service`.
        let given = Resource::builder().build().get(&"service.name".into());
        let name = given.filter(|it| !it.as_str().starts_with("unknown_service"));
        let resource = Resource::builder()
            .with_service_name(name.unwrap_or("amqp-kafka-router".into()))
            .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
        Ok(SdkTracerProvider::builder()
            .with_span_processor(processor.build())
            .with_resource(resource.build())
            .build())
    }
}

#[derive(Debug)]
struct Client {
    collector: Collector,
    is_failing: AtomicBool,
}

#[async_trait::async_trait]
impl HttpClient for Client {
    /// Blocks, which is safe because the library calls it on its own export thread.
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let Collector { url, web } = &self.collector;
        let answer = web.send(request.map(Vec::from));
        let failure = match &answer {
            Ok(answer) if answer.status().is_success() => None,
            Ok(answer) => Some(format!("answers {}", answer.status())),
            Err(error) => Some(format!("does not answer: {error}")),
        };
        match (self.is_failing.swap(failure.is_some(), Relaxed), failure) {
            (false, Some(how)) => tracing::warn!("the collector at {url} {how}; spans may be lost"),
            (true, None) => tracing::info!("the collector at {url} takes spans again"),
            _ => {}
        }
        Ok(answer?.map(Bytes::from))
    }
}
