//! Who a client is, and what it may do.

use std::sync::Arc;

use globset::GlobSet;
use router_protocol::{CloseReason, Condition, quoted};

use crate::{OwnTopic, Scopes, SendAddress, SourceKind, Subscription, Topic, names::OWN_GROUPS};

/// Patterns for the topics and groups that a user may use. Anything else is denied.
#[derive(Debug, Clone, Default)]
pub struct Permissions {
    pub send: GlobSet,
    pub receive: GlobSet,
    pub groups: GlobSet,
}

/// A client's identity and permissions. The default has no restrictions, as on a router with no
/// users.
#[derive(Debug, Clone, Default)]
pub struct Principal {
    /// `None` for an anonymous client.
    pub name: Option<String>,
    /// The client may do what any of these allows, and a token brings one for each of its roles.
    /// `None` means no restrictions.
    pub permissions: Option<Vec<Arc<Permissions>>>,
    /// For a client that logs in on `$cbs`: the paths that its signatures cover, and the current
    /// time in Unix milliseconds.
    pub scopes: Option<(Arc<Scopes>, i64)>,
}

/// No check looks at Kafka, so a refusal cannot reveal whether a topic exists.
impl Principal {
    /// Checks that the client's signatures, if it needs any, cover `path`. Only event hubs have
    /// paths. Any other address needs a signature for the empty path, which covers everything.
    pub fn check_token_scope(&self, path: &str) -> Result<(), CloseReason> {
        match &self.scopes {
            Some((scopes, now_ms)) if !scopes.cover(path, *now_ms) => {
                let place = if path.is_empty() { "this address".to_owned() } else { quoted(path) };
                Err(denied(format!("{} has no login or valid token for {place}", self.title())))
            }
            _ => Ok(()),
        }
    }

    /// Whoever may send to a topic, or receive from it, may know its partitions.
    pub fn may_describe(&self, topic: &Topic) -> Result<(), CloseReason> {
        self.may_send(topic)
            .or_else(|_| self.may_use(topic, "send to or receive from", |all| &all.receive))
    }

    pub fn may_send(&self, topic: &Topic) -> Result<(), CloseReason> {
        self.may_use(topic, "send to", |all| &all.send)
    }

    pub fn may_receive(&self, subscription: &Subscription) -> Result<(), CloseReason> {
        let Subscription { topics, group, kind, hub, .. } = subscription;
        let may_read = || {
            topics.iter().try_for_each(|it| self.may_use(it, "receive from", |all| &all.receive))
        };
        match kind {
            // Only the connection that created it can receive from it, which the resolver checks.
            SourceKind::Temporary { .. } => Ok(()),
            SourceKind::Plain => may_read()
                .and_then(|()| hub.iter().try_for_each(|it| self.may_join(&it.consumer_group))),
            _ => may_read().and_then(|()| self.may_join(group)),
        }
    }

    /// Anyone who knows the address of a temporary queue may send to it.
    pub fn may_reach(&self, address: &SendAddress) -> Result<(), CloseReason> {
        if address.temporary.is_some() { Ok(()) } else { self.may_send(&address.topic) }
    }

    pub(crate) fn may_join(&self, group: &str) -> Result<(), CloseReason> {
        if group.starts_with(OWN_GROUPS) {
            return Err(denied(format!(
                "groups that begin with {OWN_GROUPS} are the router's own"
            )));
        }
        match &self.permissions {
            Some(all) if !all.iter().any(|it| it.groups.is_match(group)) => {
                Err(denied(format!("{} may not use group {}", self.title(), quoted(group))))
            }
            _ => Ok(()),
        }
    }

    /// Checks that a message's `user-id` is empty or the sender's own name, because consumers trust
    /// it. A router with no users accepts any `user-id`.
    pub(crate) fn may_claim(&self, user_id: &[u8]) -> Result<(), CloseReason> {
        let is_own = self.name.as_ref().is_some_and(|name| name.as_bytes() == user_id);
        if user_id.is_empty() || is_own || self.permissions.is_none() {
            return Ok(());
        }
        let claimed = quoted(&String::from_utf8_lossy(user_id));
        Err(denied(format!("{} may not send a message with user-id {claimed}", self.title())))
    }

    fn may_use(
        &self,
        topic: &Topic,
        verb: &str,
        patterns: fn(&Permissions) -> &GlobSet,
    ) -> Result<(), CloseReason> {
        if topic.is_internal() {
            return Err(denied(format!(
                "{topic} is closed: such names are Kafka's internal topics"
            )));
        }
        if OwnTopic::of(topic).is_some() {
            return Err(denied(format!("{topic} is closed: the router keeps its own state there")));
        }
        match &self.permissions {
            Some(all) if !all.iter().any(|it| patterns(it).is_match(topic.as_str())) => {
                Err(denied(format!("{} may not {verb} topic {topic}", self.title())))
            }
            _ => Ok(()),
        }
    }

    fn title(&self) -> String {
        self.name.as_ref().map_or("an anonymous client".into(), |it| format!("user {}", quoted(it)))
    }
}

fn denied(description: String) -> CloseReason {
    Condition::UNAUTHORIZED_ACCESS.because(description)
}
