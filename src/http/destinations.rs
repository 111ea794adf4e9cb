//! `/api/destinations`: one page of the topics, each with what reads it, as JSON.

use actix_web::{HttpResponse, web};
use router_actors::{ConsumerView, Telemetry, TopicView};
use serde::Deserialize;
use serde_json::json;

use super::{
    Setup,
    listing::{self, compare_names, is_found},
};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Query {
    q: String,
    offset: usize,
    limit: Option<usize>,
}

pub(super) async fn list(
    telemetry: web::Data<Telemetry>,
    setup: web::Data<Setup>,
    query: web::Query<Query>,
) -> actix_web::Result<HttpResponse> {
    let limit = listing::limit(query.limit)?;
    let page = web::block(move || {
        let mut topics = telemetry.destinations(&setup.policies);
        topics.retain_mut(|topic| narrow(topic, &query.q));
        for topic in &mut topics {
            topic.consumers.sort_by(|a, b| {
                let by_name = compare_names(&a.present.group, &b.present.group);
                (a.stalled == 0).cmp(&(b.stalled == 0)).then(by_name)
            });
        }
        topics.sort_by(|a, b| {
            is_stalled(b).cmp(&is_stalled(a)).then(compare_names(&a.topic, &b.topic))
        });
        let shown = listing::page(&topics, query.offset, limit);
        telemetry.note_shown(shown);
        json!({ "total": topics.len(), "offset": query.offset, "limit": limit, "topics": shown })
            .to_string()
    });
    Ok(HttpResponse::Ok().content_type("application/json").body(page.await?))
}

fn is_stalled(topic: &TopicView) -> bool {
    topic.consumers.iter().any(|it| it.stalled > 0) || topic.readers.iter().any(|it| it.stalled > 0)
}

/// Removes the topic's consumers and readers that do not match `search`. False if nothing matches.
fn narrow(topic: &mut TopicView, search: &str) -> bool {
    let names = format!("{} {}", topic.topic, topic.dead_letter_topic.as_deref().unwrap_or(""));
    let finds = |kind: &str, group: &str, stalled: usize| {
        let stalled = if stalled > 0 { "stalled" } else { "" };
        is_found(search, || format!("{names} {kind} {group} {stalled}"))
    };
    topic.consumers.retain(|ConsumerView { kind, present, stalled, .. }| {
        finds(kind.name(), &present.group, *stalled)
    });
    topic.readers.take_if(|it| !finds("plain subscribers and browsers", "", it.stalled));
    finds("", "", 0) || !topic.consumers.is_empty() || topic.readers.is_some()
}
