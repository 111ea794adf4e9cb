//! The keys under `[[topic]]`.

use std::time::Duration;

use globset::Glob;
use router_protocol::quoted;
use router_routing::{
    BinaryKeys, DestinationKind, OnReject, Policies, Spread, TopicPolicy, format::Format,
};

use super::{
    reader::{Entry, set},
    values::{self, count, is_literal, one_of},
};

pub(super) fn read(entry: &Entry<'_>, has_registry: bool) -> Policies {
    let (mut policies, mut earlier) = (Policies::default(), Vec::new());
    for topic in entry.elements() {
        let [
            pattern,
            format,
            content_type,
            schema,
            key_schema,
            key,
            binary_keys,
            spread,
            receive,
            on_reject,
            dead_letter,
            max_deliveries,
            delay,
            max_delay,
        ] = topic.table([
            "match",
            "format",
            "content_type",
            "schema",
            "key_schema",
            "key",
            "binary_keys",
            "spread",
            "receive",
            "on_reject",
            "dead_letter",
            "max_deliveries",
            "redelivery_delay",
            "max_redelivery_delay",
        ]);
        let mut policy = TopicPolicy::default();
        set(&mut policy.format, format, |text| {
            use Format::{Amqp, Body, Headers, Json};
            one_of(text, &[("headers", Headers), ("body", Body), ("json", Json), ("amqp", Amqp)])
        });
        if matches!(policy.format, Format::Json | Format::Amqp) {
            for entry in [&content_type, &schema, &key_schema].into_iter().flatten() {
                entry.complain(
                    "it needs the format headers or body, in which the value is the body",
                );
            }
        }
        set(&mut policy.content_type, content_type, media_type);
        set(&mut policy.has_avro_values, schema, |text| is_avro(text, has_registry));
        set(&mut policy.has_avro_keys, key_schema, |text| is_avro(text, has_registry));
        set(&mut policy.key, key, |text| text.parse().map(Some));
        set(&mut policy.binary_keys, binary_keys, |text| {
            one_of(text, &[("hex", BinaryKeys::Hex), ("raw", BinaryKeys::Raw)]).map(Some)
        });
        set(&mut policy.spread, spread, |text| {
            one_of(text, &[("round-robin", Spread::RoundRobin), ("sticky", Spread::Sticky)])
        });
        set(&mut policy.receive, receive, |text| {
            one_of(text, &[("queue", DestinationKind::Queue), ("topic", DestinationKind::Topic)])
                .map(Some)
        });
        set(&mut policy.on_reject, on_reject, |text| {
            use OnReject::{DeadLetter, Detach, Skip};
            one_of(text, &[("dead-letter", DeadLetter), ("skip", Skip), ("detach", Detach)])
        });
        set(&mut policy.dead_letter, dead_letter, str::parse);
        set(&mut policy.max_deliveries, max_deliveries, |text| count(text, 1..=u32::MAX));
        let wait = |text: &str| values::duration(text, Duration::ZERO);
        set(&mut policy.redelivery_delay, delay, wait);
        policy.max_redelivery_delay = policy.max_redelivery_delay.max(policy.redelivery_delay);
        set(&mut policy.max_redelivery_delay, max_delay, wait);

        let Some(entry) = pattern else {
            topic.complain("it needs a `match`, such as \"orders*\"");
            continue;
        };
        let Some(pattern) = read_pattern(&entry) else { continue };
        if let Some(wider) = earlier.iter().find(|it| covers(it, &pattern)) {
            let wider = quoted(wider.glob());
            entry.warn(format!("this table never applies: put it before the one for {wider}"));
        }
        policies.push(&pattern, policy);
        earlier.push(pattern);
    }
    policies
}

/// A glob for topics' names, in which `/` stands for `.` as it does in an address.
pub(super) fn read_pattern(entry: &Entry<'_>) -> Option<Glob> {
    entry.parse(|text| {
        if text.contains("://") {
            entry.warn("this matches no topic: write the name without queue:// or topic://");
        }
        values::glob(&text.replace('/', "."))
    })
}

/// Whether `wide` plainly matches every topic that `narrow` does. Other overlaps are not found.
fn covers(wide: &Glob, narrow: &Glob) -> bool {
    match wide.glob().strip_suffix('*') {
        Some(prefix) if is_literal(prefix) => narrow.glob().starts_with(prefix),
        _ if is_literal(narrow.glob()) => wide.compile_matcher().is_match(narrow.glob()),
        _ => wide == narrow,
    }
}

/// Whether `schema` or `key_schema` asks for Avro.
fn is_avro(text: &str, has_registry: bool) -> Result<bool, String> {
    match one_of(text, &[("avro", true), ("none", false)])? {
        true if !has_registry => Err("it needs a `url` under [schema_registry]".to_owned()),
        is_avro => Ok(is_avro),
    }
}

fn media_type(text: &str) -> Result<Option<String>, String> {
    let text = text.trim();
    match text.contains('/') && text.chars().all(|c| c == ' ' || c.is_ascii_graphic()) {
        true => Ok(Some(text.to_owned())),
        false => Err(format!("{} is not a type such as \"application/json\"", quoted(text))),
    }
}
