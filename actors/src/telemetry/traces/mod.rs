//! Spans for the messages that carry a W3C `traceparent`, by OpenTelemetry's messaging conventions.
//!
//! Each span is a child of the sender's. The message itself is never changed.

mod export;

use std::time::Duration;

use opentelemetry::{
    Context, KeyValue,
    propagation::{Extractor, TextMapPropagator},
    trace::{Link, Span as _, SpanKind, Status, TraceContextExt, Tracer as _, TracerProvider},
};
use opentelemetry_sdk::{
    propagation::TraceContextPropagator,
    trace::{SdkTracer, SdkTracerProvider, Span},
};
use router_protocol::{
    Condition, Outcome,
    encoding::{Sections, View},
};
use router_routing::{
    Subscription, Topic,
    format::text_of,
    names::{OFFSET_ANNOTATION, PARTITION_ANNOTATION, TOPIC_ANNOTATION},
};

pub use self::export::Collector;

/// How long a router that stops waits for the collector to take the last spans.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// A longer id is left out, so that a sender cannot make the queue of spans large.
const MAX_ID_BYTES: usize = 256;

pub struct Tracer {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

/// The span of one message's write to Kafka, or of one delivery. If it is dropped without a result,
/// it ends with the error `unsettled`.
pub(crate) struct MessageSpan {
    span: Span,
    topic: String,
    is_decided: bool,
}

impl Tracer {
    pub fn start(collector: &Collector) -> Result<Self, String> {
        let provider = collector.provider()?;
        Ok(Self { tracer: provider.tracer("amqp-kafka-router"), provider })
    }

    /// Exports the remaining spans and shuts down. Blocks for up to `FLUSH_TIMEOUT`.
    pub fn stop(&self) {
        // The HTTP client has already logged an unreachable collector.
        drop(self.provider.shutdown_with_timeout(FLUSH_TIMEOUT));
    }

    /// Starts the span of a write to Kafka, if the message is traced. Only then is `topic` called.
    pub(crate) fn write<'a>(
        &self,
        message: &[u8],
        topic: impl FnOnce() -> Option<&'a Topic>,
    ) -> Option<MessageSpan> {
        let head = Sections::scan_head(message);
        let parent = sampled_context(&head)?;
        let topic = topic().map_or("", Topic::as_str);
        Some(self.span(("send", "send", SpanKind::Client), topic, &parent, ids(&head)))
    }

    /// Starts the span of a delivery, if the message is traced. Only then is `source` called.
    pub(crate) fn delivery<S: AsRef<Subscription>>(
        &self,
        message: &[u8],
        source: impl FnOnce() -> Option<S>,
    ) -> Option<MessageSpan> {
        let head = Sections::scan_head(message);
        let (parent, source) = (sampled_context(&head)?, source()?);
        let Subscription { topics, group, .. } = source.as_ref();
        let number = |name| named(head.annotations, name)?.integer()?.try_into().ok();
        let [.., failures] = head.header.fields::<5>();
        let place = [
            number(PARTITION_ANNOTATION)
                .map(|it: i64| KeyValue::new("messaging.destination.partition.id", it.to_string())),
            number(OFFSET_ANNOTATION).map(|it| KeyValue::new("messaging.kafka.offset", it)),
            (!group.is_empty())
                .then(|| KeyValue::new("messaging.consumer.group.name", group.clone())),
            Some(KeyValue::new("amqp.delivery_count", failures.integer().unwrap_or(0) as i64)),
        ];
        // A bridge sends no annotations to some brokers, but then there is only one topic.
        let topic = named(head.annotations, TOPIC_ANNOTATION).and_then(|it| it.text());
        let attributes = ids(&head).chain(place.into_iter().flatten());
        let operation = ("deliver", "process", SpanKind::Consumer);
        Some(self.span(operation, topic.unwrap_or(topics[0].as_str()), &parent, attributes))
    }

    /// Ends a delivery's span, with a child for its outcome.
    pub(crate) fn settled(&self, mut delivery: MessageSpan, outcome: &Outcome) {
        let (name, failure) = match outcome {
            Outcome::Accepted => ("accept", None),
            Outcome::Released => ("release", None),
            Outcome::Modified { delivery_failed, undeliverable_here, .. } => {
                ("modify", (*delivery_failed || *undeliverable_here).then_some("amqp:modified"))
            }
            Outcome::Rejected(_) => ("reject", Some("amqp:rejected")),
        };
        let parent = Context::new().with_remote_span_context(delivery.span.span_context().clone());
        self.span((name, "settle", SpanKind::Client), &delivery.topic, &parent, []).succeed();
        match (outcome, failure) {
            (Outcome::Rejected(Some(reason)), _) => delivery.fail(&reason.condition),
            (_, Some(kind)) => delivery.set_error(kind.to_owned()),
            (_, None) => delivery.succeed(),
        }
    }

    fn span(
        &self,
        (name, kind_of_operation, kind): (&'static str, &'static str, SpanKind),
        topic: &str,
        parent: &Context,
        further: impl IntoIterator<Item = KeyValue>,
    ) -> MessageSpan {
        let common = [
            KeyValue::new("messaging.system", "kafka"),
            KeyValue::new("messaging.operation.name", name),
            KeyValue::new("messaging.operation.type", kind_of_operation),
            KeyValue::new("messaging.destination.name", topic.to_owned()),
        ];
        let span = self
            .tracer
            .span_builder(format!("{name} {topic}").trim_end().to_owned())
            .with_kind(kind)
            .with_attributes(common.into_iter().chain(further))
            .with_links(vec![Link::with_context(parent.span().span_context().clone())])
            .start_with_context(&self.tracer, parent);
        MessageSpan { span, topic: topic.to_owned(), is_decided: false }
    }
}

impl MessageSpan {
    pub(crate) fn succeed(mut self) {
        self.is_decided = true;
    }

    /// Ends the span of a message that a transaction has taken, and will write when it commits.
    pub(crate) fn enlist(mut self) {
        self.span.set_attribute(KeyValue::new("amqp.in_transaction", true));
        self.succeed();
    }

    /// Ends the span with an error condition. The description is left out, since it can
    /// quote the message.
    pub(crate) fn fail(mut self, condition: &Condition) {
        self.set_error(condition.as_str().to_owned());
    }

    fn set_error(&mut self, kind: String) {
        self.span.set_attribute(KeyValue::new("error.type", kind));
        self.span.set_status(Status::error(""));
        self.is_decided = true;
    }
}

impl Drop for MessageSpan {
    fn drop(&mut self) {
        if !self.is_decided {
            self.set_error("unsettled".to_owned());
        }
    }
}

/// A message's application properties or its annotations.
struct Carrier<'a>(View<'a>);

impl Extractor for Carrier<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        named(self.0, name)?.text().filter(|it| it.len() <= 2 * MAX_ID_BYTES)
    }

    fn keys(&self) -> Vec<&str> {
        self.0.pairs().filter_map(|(name, _)| name.text()).collect()
    }
}

/// The sender's context, if its trace is being recorded.
fn sampled_context(head: &Sections<'_>) -> Option<Context> {
    let mut maps = [head.application_properties, head.annotations].into_iter();
    let carrier = Carrier(maps.find(|&map| named(map, "traceparent").is_some())?);
    let context = TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier);
    let is_sampled = context.span().span_context().is_sampled();
    is_sampled.then_some(context)
}

fn named<'a>(map: View<'a>, name: &str) -> Option<View<'a>> {
    map.pairs().find(|(key, _)| key.content() == name.as_bytes()).map(|(_, value)| value)
}

fn ids(head: &Sections<'_>) -> impl Iterator<Item = KeyValue> {
    let [id, .., correlation_id] = head.properties.fields::<6>();
    let ids = [("messaging.message.id", id), ("messaging.message.conversation_id", correlation_id)];
    ids.into_iter()
        .filter(|(_, id)| id.content().len() <= MAX_ID_BYTES)
        .filter_map(|(name, id)| Some(KeyValue::new(name, text_of(id).ok()?)))
}
