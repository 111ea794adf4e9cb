//! Finds Avro schemas in a registry, on a thread of its own, and remembers them.
//!
//! Asking for a schema never blocks. It returns a slot, which is filled at once if the schema is
//! cached, and otherwise when the registry has answered. Until then the caller waits with a
//! [`SchemaWait`].

mod api;

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Mutex},
    thread::{self, Thread},
    time::{Duration, Instant},
};

use lru::LruCache;
use router_routing::{
    Policies, Record, Topic, TopicPolicy,
    avro::{Schema, SchemaSlot, Schemas, unframe},
};

pub use self::api::RegistryServer;
use self::api::{Found, Question};
use super::{back_off, lock};

/// How much schema text is remembered. Parsed, a schema takes about ten times its text.
const MAX_REMEMBERED_BYTES: usize = 4 * 1024 * 1024;

/// What each cached answer counts against `MAX_REMEMBERED_BYTES`, besides its text.
const ANSWER_BYTES: usize = 1024;

/// A sender writes with a subject's new version after this long at the latest.
const LATEST_LIFETIME: Duration = Duration::from_secs(5);

/// While the registry is unreachable, a subject's last known version is used this long between
/// attempts.
const STALE_LIFETIME: Duration = Duration::from_secs(30);

/// A subject that is in use is asked about again this long before its answer expires.
const REFRESH_AHEAD: Duration = Duration::from_secs(2);

/// How long senders wait for a refresh of a subject that expired while unused. After that, the old
/// version is used.
const REFRESH_PATIENCE: Duration = Duration::from_millis(500);

/// How long a refusal is cached. A missing schema may be registered at any moment.
const REFUSAL_LIFETIME: Duration = Duration::from_secs(1);

const COMMAND_PATIENCE: Duration = Duration::from_secs(3);

pub struct SchemaRegistry {
    server: RegistryServer,
    state: Mutex<State>,
}

struct State {
    answers: LruCache<Question, Remembered>,
    remembered_bytes: usize,
    open: HashMap<Question, Open>,
    /// The thread that queries the registry. It runs while any question is open.
    thread: Option<Thread>,
}

struct Remembered {
    slot: Arc<SchemaSlot>,
    bytes: usize,
    /// `None` for the schema of an id, which never changes.
    expires: Option<Instant>,
}

struct Open {
    slot: Arc<SchemaSlot>,
    since: Instant,
    failures: u32,
    next_attempt: Instant,
}

impl fmt::Debug for SchemaRegistry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the schema registry at {}", self.server.url())
    }
}

impl SchemaRegistry {
    pub fn new(server: RegistryServer) -> Arc<Self> {
        let (answers, open) = (LruCache::unbounded(), HashMap::new());
        let state = Mutex::new(State { answers, remembered_bytes: 0, open, thread: None });
        Arc::new(Self { server, state })
    }

    pub fn server(&self) -> &RegistryServer {
        &self.server
    }

    /// The latest schemas of a topic's subjects, which senders must fit.
    pub(crate) fn for_writing(self: &Arc<Self>, topic: &Topic, policies: &Policies) -> Schemas {
        let (policy, latest) = (policies.of(topic), |it| self.ask(Question::Latest(it)));
        Schemas {
            key: policy.has_avro_keys.then(|| latest(format!("{topic}-key"))),
            value: policy.has_avro_values.then(|| latest(format!("{topic}-value"))),
        }
    }

    /// The schemas that a record was written with.
    pub fn for_reading(self: &Arc<Self>, record: &Record, policy: &TopicPolicy) -> Schemas {
        let slot = |is_avro, part: Option<&[u8]>| part.filter(|_| is_avro).map(|it| self.of(it));
        Schemas {
            key: slot(policy.has_avro_keys, record.key.as_deref()),
            value: slot(policy.has_avro_values, record.value.as_deref()),
        }
    }

    /// The schema whose id begins a key or value in Confluent's wire format.
    pub fn of(self: &Arc<Self>, framed: &[u8]) -> Arc<SchemaSlot> {
        match unframe(framed) {
            Some((id, _)) => self.ask(Question::Id(id)),
            None => SchemaSlot::filled(Err(
                "it does not begin with a zero byte and a schema's id".into()
            )),
        }
    }

    /// Blocks until the schemas are ready, for a command that has nothing else to do. It gives up
    /// if attempts still fail after `COMMAND_PATIENCE`.
    pub fn wait_for(&self, schemas: &Schemas) -> Result<(), String> {
        let Some(wait) = SchemaWait::of(schemas) else { return Ok(()) };
        while !schemas.are_ready() {
            if let Some(why) = schemas.failure().filter(|_| wait.since.elapsed() > COMMAND_PATIENCE)
            {
                return Err(why);
            }
            thread::park_timeout(wait.pause());
        }
        Ok(())
    }

    fn ask(self: &Arc<Self>, question: Question) -> Arc<SchemaSlot> {
        let mut state = lock(&self.state);
        let known = state.answers.get(&question).map(|it| (Arc::clone(&it.slot), it.expires));
        let now = Instant::now();
        let stand_in = match known {
            Some((slot, None)) => return slot,
            Some((slot, Some(end))) if slot.answer.get().is_some_and(Result::is_err) => {
                if now < end {
                    return slot;
                }
                None
            }
            Some((slot, Some(end))) if now + REFRESH_AHEAD < end => return slot,
            Some((slot, Some(end))) => Some((slot, end)),
            None => None,
        };
        let is_new = !state.open.contains_key(&question);
        let open = state.open.entry(question).or_insert_with(|| Open {
            slot: Arc::default(),
            since: now,
            failures: 0,
            next_attempt: now,
        });
        let serves = |(_, end): &(_, Instant)| now < (*end) || now > open.since + REFRESH_PATIENCE;
        let slot = stand_in.filter(serves).map_or_else(|| Arc::clone(&open.slot), |(slot, _)| slot);
        if !is_new {
            return slot;
        }
        let registry = Arc::clone(self);
        let start = || thread::spawn(move || registry.answer_all()).thread().clone();
        state.thread.get_or_insert_with(start).unpark();
        slot
    }

    /// Blocks until no question is open. Questions take turns, so a failing one does not delay the
    /// others for long.
    fn answer_all(&self) {
        loop {
            let mut state = lock(&self.state);
            // A question that has failed is dropped when nobody waits for it any more.
            state.open.retain(|_, it| it.failures == 0 || Arc::strong_count(&it.slot) > 1);
            let next = state.open.iter().min_by_key(|(_, it)| it.next_attempt);
            let Some((question, due)) = next.map(|(key, it)| (key.clone(), it.next_attempt)) else {
                return state.thread = None;
            };
            let known = state.answers.peek(&question).and_then(Remembered::schema);
            drop(state);
            match due.checked_duration_since(Instant::now()) {
                Some(wait) => thread::park_timeout(wait),
                None => self.attempt(question, known),
            }
        }
    }

    /// Asks the registry once. `known` is an earlier answer that is due for a refresh.
    fn attempt(&self, question: Question, known: Option<(Arc<Schema>, usize)>) {
        let (found, lifetime) = match (self.server.find(&question, known.as_ref()), known) {
            (Ok(found @ Found { schema: Err(_), .. }), _) => (found, Some(REFUSAL_LIFETIME)),
            (Ok(found), _) if matches!(question, Question::Id(_)) => (found, None),
            (Ok(found), _) => (found, Some(LATEST_LIFETIME)),
            (Err(why), Some((schema, bytes))) => {
                tracing::warn!("{why}; senders go on with {schema:?}");
                (Found { schema: Ok(schema), bytes }, Some(STALE_LIFETIME))
            }
            (Err(why), None) => return self.put_off(&question, why),
        };
        let mut state = lock(&self.state);
        let slot = state.open.remove(&question).map(|it| it.slot).unwrap_or_default();
        slot.answer.get_or_init(|| found.schema);
        let expires = lifetime.map(|it| Instant::now() + it);
        state.remember(question, Remembered { slot, bytes: found.bytes, expires });
    }

    fn put_off(&self, question: &Question, why: String) {
        let mut state = lock(&self.state);
        let Some(open) = state.open.get_mut(question) else { return };
        if open.failures == 0 {
            tracing::warn!("{why}; what needs {question} waits");
        }
        open.next_attempt = Instant::now() + back_off(open.failures);
        open.failures = open.failures.saturating_add(1);
        *lock(&open.slot.failure) = Some(why);
    }
}

impl Remembered {
    fn schema(&self) -> Option<(Arc<Schema>, usize)> {
        Some((Arc::clone(self.slot.answer.get()?.as_ref().ok()?), self.bytes))
    }
}

impl State {
    fn remember(&mut self, question: Question, answer: Remembered) {
        self.remembered_bytes += answer.bytes;
        self.remembered_bytes -= self.answers.put(question, answer).map_or(0, |it| it.bytes);
        while self.answers.len() > 1
            && self.remembered_bytes + self.answers.len() * ANSWER_BYTES > MAX_REMEMBERED_BYTES
        {
            self.remembered_bytes -= self.answers.pop_lru().map_or(0, |(_, it)| it.bytes);
        }
    }
}

/// Messages or records are held until the registry has given these schemas.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct SchemaWait {
    pub(crate) since: Instant,
    pub(crate) schemas: Schemas,
}

impl SchemaWait {
    /// `None` if the registry has answered already.
    pub(crate) fn of(schemas: &Schemas) -> Option<Self> {
        (!schemas.are_ready()).then(|| Self { since: Instant::now(), schemas: schemas.clone() })
    }

    /// How long to wait before checking again. Most answers take milliseconds, and an outage should
    /// cost no CPU.
    pub(crate) fn pause(&self) -> Duration {
        (self.since.elapsed() / 4).clamp(Duration::from_millis(1), Duration::from_millis(500))
    }

    pub(crate) fn cause(&self) -> String {
        let cause = self.schemas.failure().or_else(|| self.schemas.refusal().map(str::to_owned));
        cause.unwrap_or_else(|| "the schema registry has not answered yet".to_owned())
    }
}
