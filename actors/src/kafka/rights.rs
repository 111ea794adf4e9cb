//! Tries the router's rights in Kafka, for the `check` command. No record or commit is written.

use std::{
    fmt, slice,
    time::{Duration, Instant},
};

use router_protocol::quoted;
use router_routing::Topic;

use super::{
    ATTACH_TIMEOUT, KafkaSettings,
    client::{Admin, QueryError, Right, Transactor},
};
use crate::messages::Failure;

/// A cluster that cannot set up its transaction log never answers.
const TRANSACTIONS_TIMEOUT: Duration = Duration::from_secs(5);

/// A right that the router needs in Kafka. `docs/security.md` lists them by use.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Write(Topic),
    Read(Topic),
    Group(String),
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Write(topic) => write!(f, "Write on topic {topic}"),
            Self::Read(topic) => write!(f, "Read on topic {topic}"),
            Self::Group(group) => write!(f, "Read on group {}", quoted(group)),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Finding {
    Granted,
    Denied,
    /// The router may describe the group, and not read it.
    OnlyDescribe,
    /// The right could not be checked, because its topic does not exist.
    NoTopic,
    /// The right could not be checked, for this reason.
    Untried(String),
}

/// How many topics Kafka shows the router, and how many of those it may use.
#[derive(Debug, Clone, Copy)]
pub struct Reach {
    pub shown: usize,
    pub permitted: usize,
}

/// Checks the router's rights with one client for producers and one for consumers, which may log in
/// differently. Every method blocks.
pub struct RightsCheck {
    settings: KafkaSettings,
    writer: Admin,
    reader: Admin,
}

impl RightsCheck {
    pub fn new(settings: &KafkaSettings) -> Result<Self, String> {
        let (writer, reader) =
            (Admin::new(settings.producer())?, Admin::new(settings.lag_client())?);
        Ok(Self { settings: settings.clone(), writer, reader })
    }

    pub fn try_need(&self, need: &Need) -> Finding {
        let deadline = Instant::now() + ATTACH_TIMEOUT;
        let lacks = match need {
            Need::Write(topic) => lacks_on_topic(&self.writer, topic, Right::Write, deadline),
            Need::Read(topic) => lacks_on_topic(&self.reader, topic, Right::Read, deadline),
            Need::Group(group) => {
                let found = self.reader.groups(deadline).group(group);
                found.map(|it| Some(it.rights.lack(Right::Read)))
            }
        };
        match lacks {
            Ok(None) => Finding::NoTopic,
            Ok(Some(false)) => Finding::Granted,
            Ok(Some(true)) if matches!(need, Need::Group(_)) => Finding::OnlyDescribe,
            Ok(Some(true)) | Err(QueryError::Denied(_)) => Finding::Denied,
            Err(error) => Finding::Untried(error.to_string()),
        }
    }

    pub fn reach_of_writes(&self) -> Result<Reach, String> {
        reach(&self.writer, Right::Write).map_err(|error| error.to_string())
    }

    pub fn reach_of_reads(&self) -> Result<Reach, String> {
        reach(&self.reader, Right::Read).map_err(|error| error.to_string())
    }

    /// Checks that a transactional producer can start. An error gives Kafka's reason.
    pub fn try_transactions(&self) -> Result<(), String> {
        match Transactor::new(&self.settings, None, Instant::now() + TRANSACTIONS_TIMEOUT) {
            Ok(_) => Ok(()),
            Err(Failure::RolledBack(why) | Failure::Unknown(why)) => Err(why.description),
        }
    }
}

/// `None` if the topic does not exist.
fn lacks_on_topic(
    admin: &Admin,
    topic: &Topic,
    right: Right,
    deadline: Instant,
) -> Result<Option<bool>, QueryError> {
    // This fails if the router may not even describe the topic.
    admin.partition_count(topic, deadline)?;
    let found = admin.describer(topic, deadline)?.topics(slice::from_ref(topic))?.remove(topic);
    Ok(found.map(|it| it.rights.lack(right)))
}

fn reach(admin: &Admin, right: Right) -> Result<Reach, QueryError> {
    let deadline = Instant::now() + ATTACH_TIMEOUT;
    let topics = admin.all_topics(deadline)?;
    let Some(any) = topics.first() else { return Ok(Reach { shown: 0, permitted: 0 }) };
    let found = admin.describer(any, deadline)?.topics(&topics)?;
    Ok(Reach {
        shown: found.len(),
        permitted: found.values().filter(|it| !it.rights.lack(right)).count(),
    })
}
