//! The commands that talk to Kafka directly and need no router, and what they share.

mod groups;
mod peek;
mod replay;
mod reset;
mod restore;

use std::{io::Write, ops::Range, path::PathBuf};

use clap::{Args, builder::NonEmptyStringValueParser as GroupName};
use router_actors::{Settings, direct::Extents, operator::Operator};
use router_routing::{Selector, Topic, TopicPartition};
use tabwriter::TabWriter;

pub(super) use self::{groups::Groups, peek::Peek, replay::Replay};
use super::{printed, serve::Serve, warn};
use crate::{
    Error,
    config::brokers,
    terminal::{harmless, one_line},
};

#[derive(Debug, Args)]
struct KafkaOption {
    /// Kafka brokers, comma-separated [env: ROUTER_KAFKA] [default: localhost:9092]
    #[arg(long, global = true, value_name = "HOSTS", value_parser = brokers)]
    kafka: Option<String>,
    /// The router's file, for its way into Kafka and its topics' settings [env: ROUTER_CONFIG]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl KafkaOption {
    fn connect(&self) -> Result<(Operator, Settings), Error> {
        let serve = Serve::of_file(self.config.clone()).with_kafka(self.kafka.clone());
        let settings = serve.config()?.settings;
        Ok((Operator::connect(&settings.kafka).map_err(Error::Failed)?, settings))
    }
}

fn topic(text: &str) -> Result<Topic, String> {
    Topic::new(text).map_err(|reason| reason.description)
}

fn selector(text: &str) -> Result<Selector, String> {
    Selector::parse(text).map_err(|reason| reason.description)
}

/// The readable offset ranges of a topic, or of one of its partitions. Fails if either is missing.
fn extents(kafka: &Operator, topic: &Topic, partition: Option<i32>) -> Result<Extents, String> {
    let [mut all, _] = readable_and_whole_extents(kafka, topic)?;
    if all.is_empty() {
        return Err(format!("topic {topic} does not exist"));
    }
    if let Some(index) = partition {
        let wanted =
            topic.partition(index.into(), all.len() as i32).map_err(|it| it.description)?;
        all.retain(|partition, _| *partition == wanted);
    }
    Ok(all)
}

/// The offset ranges that can be read, and those that the logs hold. Warns of an open transaction,
/// which looks like the end of the log and stalls every receiver.
fn readable_and_whole_extents(kafka: &Operator, topic: &Topic) -> Result<[Extents; 2], String> {
    let (whole, readable) = (kafka.whole_extents(topic)?, kafka.extents(topic)?);
    for (partition, log) in &readable {
        if let Some(whole) = whole.get(partition).filter(|it| it.end > log.end) {
            warn(&format!(
                "{partition} has an open transaction at offset {}, and nothing from there to {} can be read yet",
                log.end, whole.end
            ));
        }
    }
    Ok([readable, whole])
}

/// The offset at which a group's receivers would resume, with a warning if that is not its commit.
fn start_of(group: &str, partition: &TopicPartition, commit: i64, log: &Range<i64>) -> i64 {
    let problem = match commit {
        _ if commit < log.start => "so records were deleted before it had read them",
        _ if commit > log.end => "so it will start again from the first record",
        _ => return commit,
    };
    warn(&format!(
        "group {} is at offset {commit} of {partition}, which runs from {} to {}, {problem}",
        router_protocol::quoted(group),
        log.start,
        log.end
    ));
    log.start
}

/// Refuses an offset that is out of range, which Kafka would silently move to one end of the log.
fn check_offset(offset: i64, among: &Extents) -> Result<(), String> {
    match among.iter().find(|(_, log)| !(log.start..=log.end).contains(&offset)) {
        Some((partition, log)) => Err(format!(
            "{partition} has no offset {offset}: it starts at {} and ends at {}",
            log.start, log.end
        )),
        None => Ok(()),
    }
}

/// An RFC 3339 time for a record's timestamp.
fn time_of(unix_ms: Option<i64>) -> Option<String> {
    Some(format!("{:.3}", jiff::Timestamp::from_millisecond(unix_ms?).ok()?))
}

fn print_line(line: &str) -> Result<(), String> {
    printed(writeln!(std::io::stdout(), "{}", harmless(line.as_bytes())))
}

fn print_table<const N: usize>(
    heads: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<(), String> {
    let mut table = TabWriter::new(std::io::stdout());
    let mut rows = [heads.map(str::to_owned)].into_iter().chain(rows);
    let written = rows.try_for_each(|row| {
        writeln!(table, "{}", row.map(|it| one_line(it.as_bytes())).join("\t"))
    });
    printed(written.and_then(|()| table.flush()))
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |it| it.to_string())
}
