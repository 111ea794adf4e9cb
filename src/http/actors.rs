//! `/api/actors`: one page of the actor tree, as JSON.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet, HashSet},
    time::SystemTime,
};

use actix_web::{HttpRequest, HttpResponse, error::ErrorBadRequest, web};
use router_actors::{ConnectionStatus, LinkState, LinkView, Snapshot, Telemetry};
use router_protocol::quoted;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Setup, actions,
    listing::{self, compare_names, is_found},
};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Query {
    /// Words that must all be found, in any letter case.
    q: String,
    /// The name of the one state whose links are wanted.
    state: Option<String>,
    sort: Sort,
    reverse: bool,
    offset: usize,
    limit: Option<usize>,
}

/// Each order puts first what an operator is most likely to be looking for.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Sort {
    #[default]
    State,
    Connection,
    Name,
    Address,
    Rate,
    Credit,
    Unsettled,
    Lag,
}

impl Sort {
    fn compare(self, a: &LinkView, b: &LinkView) -> Ordering {
        let lag = |link: &LinkView| link.member.as_ref().map(|member| member.lag);
        let rate = |link: &LinkView| link.rates.back().copied().unwrap_or(0.0);
        match self {
            Self::State => a.state.cmp(&b.state),
            Self::Connection => Ordering::Equal,
            Self::Name => compare_names(&a.name, &b.name),
            Self::Address => compare_names(&a.address, &b.address),
            Self::Rate => rate(b).total_cmp(&rate(a)),
            Self::Credit => a.credit.cmp(&b.credit),
            Self::Unsettled => b.unsettled.cmp(&a.unsettled),
            Self::Lag => lag(b).cmp(&lag(a)),
        }
    }
}

/// One item of the paged list: a link, or a session or connection with nothing under it.
struct Leaf<'a> {
    connection: &'a ConnectionStatus,
    session: Option<u64>,
    link: Option<&'a LinkView>,
}

impl Leaf<'_> {
    /// The text to search: all that the page shows of this item, except figures that keep changing.
    fn text(&self) -> String {
        let ConnectionStatus { id, peer, .. } = self.connection;
        let (container, user) = (self.connection.container(), self.connection.user());
        let mut words = vec![format!("connection {id} {peer} {container} {}", user.unwrap_or(""))];
        words.extend(self.session.map(|id| format!("session {id}")));
        if let Some(link) = self.link {
            let LinkView { id, name, address, role, state, stalled, reason, .. } = link;
            let address = if address.is_empty() { "(anonymous relay)" } else { address };
            let (role, state) = (role.name(), state.name());
            words.push(format!("#{id} {name} {address} {role} {state} {reason}"));
            words.extend(stalled.then(|| "stalled".to_owned()));
            let group = link.member.iter().map(|it| &it.group).filter(|it| !it.is_empty());
            words.extend(group.map(|group| format!("group {group}")));
            let read = link.member.iter().flat_map(|it| &it.partitions);
            let places = read
                .map(|it| (&it.topic, it.partition))
                .chain(link.producers.iter().map(|it| (&it.topic, it.partition)));
            words.extend(places.map(|(topic, index)| format!("{topic}[{index}]")));
        }
        words.join(" ")
    }
}

fn state_named(name: &str) -> actix_web::Result<LinkState> {
    LinkState::ALL.into_iter().find(|it| it.name() == name).ok_or_else(|| {
        let names = LinkState::ALL.map(LinkState::name).join(", ");
        ErrorBadRequest(format!("the state {} is not one of {names}", quoted(name)))
    })
}

pub(super) async fn list(
    telemetry: web::Data<Telemetry>,
    setup: web::Data<Setup>,
    query: web::Query<Query>,
    request: HttpRequest,
) -> actix_web::Result<HttpResponse> {
    let limit = listing::limit(query.limit)?;
    let state = query.state.as_deref().map(state_named).transpose()?;
    let has_actions = actions::are_on(&request);
    let page = web::block(move || {
        let snapshot = telemetry.snapshot();
        let leaves = chosen(&snapshot, &query, state);
        json!({
            "version": env!("CARGO_PKG_VERSION"),
            "unix_seconds": SystemTime::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_secs()),
            "not_ready": telemetry.health.readiness().err(),
            "listeners": setup.listeners,
            "kafka": setup.kafka_servers,
            "actions": has_actions,
            "actors": census(&snapshot),
            "states": states(&snapshot.links),
            "total": leaves.len(),
            "offset": query.offset,
            "limit": limit,
            "connections": tree(listing::page(&leaves, query.offset, limit)),
            "bridges": snapshot.bridges,
            "groups": snapshot.groups,
            "transactions": snapshot.transactions,
            "scheduler": snapshot.scheduler,
            "held_back": snapshot.held_back,
            "detaches": snapshot.detaches,
        })
        .to_string()
    });
    Ok(HttpResponse::Ok().content_type("application/json").body(page.await?))
}

fn chosen<'a>(snapshot: &'a Snapshot, query: &Query, state: Option<LinkState>) -> Vec<Leaf<'a>> {
    let Snapshot { connections, sessions, links, .. } = snapshot;
    let has_links: HashSet<_> = links.iter().map(|link| link.session.id).collect();
    let has_sessions: HashSet<_> = sessions.iter().map(|session| session.connection.id).collect();
    let links = links.iter().map(|link| (&link.session, Some(link)));
    let bare_sessions =
        sessions.iter().filter(|it| !has_links.contains(&it.id)).map(|it| (it, None));
    let mut leaves: Vec<_> = links
        .chain(bare_sessions)
        .map(|(session, link)| Leaf {
            connection: &session.connection,
            session: Some(session.id),
            link,
        })
        .collect();
    let bare_connections = connections.iter().filter(|it| !has_sessions.contains(&it.id));
    leaves.extend(bare_connections.map(|connection| Leaf {
        connection,
        session: None,
        link: None,
    }));

    leaves.retain(|leaf| {
        state.is_none_or(|state| leaf.link.is_some_and(|link| link.state == state))
            && is_found(&query.q, || leaf.text())
    });
    leaves.sort_by(|a, b| {
        let by_key = match (a.link, b.link, query.sort) {
            (_, _, Sort::Connection) | (None, None, _) => Ordering::Equal,
            (Some(a), Some(b), sort) => sort.compare(a, b),
            // Sessions and connections without links come last, in either direction.
            (a, b, _) => return a.is_none().cmp(&b.is_none()),
        };
        let order = by_key.then((a.connection.id, a.session).cmp(&(b.connection.id, b.session)));
        if query.reverse { order.reverse() } else { order }
    });
    leaves
}

/// Nests `leaves` under sessions and connections. Their order is kept, so a connection is repeated
/// if its links are not next to each other.
fn tree(leaves: &[Leaf<'_>]) -> Vec<Value> {
    let session = |leaves: &[Leaf<'_>]| {
        let links: Vec<_> = leaves.iter().filter_map(|leaf| leaf.link).collect();
        Some(json!({ "id": leaves[0].session?, "links": links }))
    };
    let connection = |leaves: &[Leaf<'_>]| {
        let sessions = leaves.chunk_by(|a, b| a.session == b.session).filter_map(session);
        let status = leaves[0].connection;
        json!({
            "id": status.id,
            "peer": status.peer,
            "container": status.container(),
            "user": status.user(),
            "sessions": Vec::from_iter(sessions),
        })
    };
    leaves.chunk_by(|a, b| a.connection.id == b.connection.id).map(connection).collect()
}

fn census(snapshot: &Snapshot) -> Value {
    let sources = |are_readers: bool| {
        let all = snapshot.links.iter().filter_map(|link| link.member.as_ref());
        BTreeSet::from_iter(all.filter(|it| it.group.is_empty() == are_readers).map(|it| it.id))
            .len()
    };
    json!({
        "connection": snapshot.connections.len(),
        "session": snapshot.sessions.len(),
        "link": snapshot.links.len(),
        "partition_producer": snapshot.producers.len(),
        "group_member": sources(false),
        "reader": sources(true),
        "temporary_queue": snapshot.temporary_queues,
    })
}

/// How many links are in each state that occurs, the most serious state first.
fn states(links: &[LinkView]) -> Vec<Value> {
    let mut counts: BTreeMap<LinkState, usize> = BTreeMap::new();
    links.iter().for_each(|link| *counts.entry(link.state).or_default() += 1);
    let entry = |(state, links): (LinkState, usize)| json!({ "state": state, "stalled": state.is_stalled(), "links": links });
    counts.into_iter().map(entry).collect()
}
