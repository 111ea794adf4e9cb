//! The `peek` command.

use std::io::{BufWriter, Write, stdout};

use bytes::{Bytes, BytesMut};
use clap::Args;
use router_actors::{Settings, direct::Extents, operator::Operator};
use router_protocol::quoted;
use router_routing::{
    Fetched, Selector, SourceKind, Start, StoredCommit, StoredCommits, Subscription, Topic,
    TopicPolicy, dead_letter, format::Attempt,
};

use super::{
    GroupName, KafkaOption, check_offset, extents, or_dash, printed, selector, start_of, time_of,
    topic,
};
use crate::{
    Error,
    cli::{
        message_text::{Style, line},
        warn,
    },
    terminal::one_line,
};

#[derive(Debug, Args)]
pub(in crate::cli) struct Peek {
    #[arg(value_parser = topic)]
    topic: Topic,
    /// Read only this partition
    #[arg(long, value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// Start at this offset. A topic with several partitions needs --partition too
    #[arg(long, value_parser = clap::value_parser!(i64).range(0..), conflicts_with_all = ["from", "group"])]
    offset: Option<i64>,
    /// Start at this time, such as 2030-01-31T09:30:00Z
    #[arg(long, value_name = "TIME", conflicts_with = "group")]
    from: Option<Start>,
    /// Show only what this consumer group has not finished
    #[arg(long, value_parser = GroupName::new())]
    group: Option<String>,
    /// Show only the messages that fit this JMS selector
    #[arg(long, value_parser = selector)]
    selector: Option<Selector>,
    /// Stop after this many messages
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Print one JSON object for each message, with its place and all of its fields
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    kafka: KafkaOption,
}

impl Peek {
    /// Prints one partition after another, each up to its end offset when the command began.
    pub(in crate::cli) fn run(self) -> Result<(), Error> {
        let (kafka, settings) = self.kafka.connect()?;
        let logs = extents(&kafka, &self.topic, self.partition).map_err(Error::Failed)?;
        let mut starts = self.starts(&kafka, &logs).map_err(Error::Failed)?;
        let viewer = Subscription {
            address: self.topic.to_string(),
            selector: self.selector.clone(),
            ..Subscription::of(SourceKind::Plain, vec![self.topic.clone()], String::new())
        };
        let (format, style) =
            (settings.policies.of(&self.topic).format, Style::of_stdout(self.json));
        let mut reader = kafka.reader(&self.topic).map_err(Error::Failed)?;
        let (mut out, mut left) = (BufWriter::new(stdout()), self.count.unwrap_or(u64::MAX));
        for (partition, log) in logs {
            let start = starts.remove(&partition).unwrap_or_default();
            reader
                .seek(partition.index, start.offset.max(log.start)..log.end)
                .map_err(Error::Failed)?;
            while left > 0
                && let Some(fetched) = reader.read().map_err(Error::Failed)?
            {
                if start.is_finished(fetched.offset)
                    || !viewer.selects(&mut BytesMut::new(), format, &fetched)
                {
                    continue;
                }
                let deliveries = start.deliveries(fetched.offset);
                let text = text_of(&viewer, fetched, deliveries, &settings, style)?;
                if let Err(error) = out.write_all(&text) {
                    return printed(Err(error)).map_err(Error::Failed);
                }
                left -= 1;
            }
        }
        printed(out.flush()).map_err(Error::Failed)
    }

    /// Where to start in each partition. A partition with no entry is read from its first record.
    fn starts(&self, kafka: &Operator, logs: &Extents) -> Result<StoredCommits, String> {
        let offsets = match (self.offset, self.from, &self.group) {
            (Some(_), ..) if logs.len() > 1 => {
                return Err(format!(
                    "{} has {} partitions: add --partition",
                    self.topic,
                    logs.len()
                ));
            }
            (Some(offset), ..) => {
                check_offset(offset, logs)?;
                logs.keys().map(|it| (it.clone(), offset)).collect()
            }
            (_, Some(start), _) => kafka.offsets_at(logs, start)?,
            (.., Some(group)) => {
                let mut commits = kafka.commits(group, logs)?;
                // The group may have committed past the end offsets in `logs` by now.
                let later = kafka.whole_extents(&self.topic)?;
                for (partition, commit) in &mut commits {
                    commit.offset = start_of(
                        group,
                        partition,
                        commit.offset,
                        later.get(partition).unwrap_or(&logs[partition]),
                    );
                }
                if commits.is_empty() {
                    warn(&format!("group {} has no commit here, so all is shown", quoted(group)));
                }
                return Ok(commits);
            }
            (None, None, None) => Default::default(),
        };
        let at = |offset| StoredCommit { offset, ..StoredCommit::default() };
        Ok(offsets.into_iter().map(|(partition, offset)| (partition, at(offset))).collect())
    }
}

/// Formats a record. In a terminal, a line with its partition, offset, time and key
/// precedes the body.
fn text_of(
    viewer: &Subscription,
    fetched: Fetched,
    deliveries: u32,
    settings: &Settings,
    style: Style,
) -> Result<Vec<u8>, Error> {
    let (time, mut text) = (time_of(fetched.timestamp), Vec::new());
    if style.is_terminal && !style.is_json {
        let Fetched { partition, offset, record, .. } = &fetched;
        let (time, key) = (or_dash(time.as_ref()), or_dash(record.key.as_deref().map(one_line)));
        text.extend(format!("-- {partition} offset {offset}, at {time}, key {key}\n").bytes());
    }
    let message = message_of(viewer, fetched, deliveries, settings).map_err(Error::Failed)?;
    text.extend(line(&message, style, [("timestamp", time.into())])?);
    Ok(text)
}

/// The message that a receiver would get. A record that cannot be converted is shown as stored.
fn message_of(
    viewer: &Subscription,
    mut fetched: Fetched,
    delivery_count: u32,
    Settings { policies, schema_registry, .. }: &Settings,
) -> Result<Bytes, String> {
    // A dead letter is stored in the format of the topic that it came from.
    let origin = dead_letter::place_of_origin(&fetched);
    let policy = policies.of(&origin.as_ref().map_or(&fetched.partition, |(it, _)| it).topic);
    if let Some(registry) = schema_registry {
        fetched.schemas = registry.for_reading(&fetched.record, policy);
        registry.wait_for(&fetched.schemas)?;
    }
    // Convert as of the record's timestamp, so that the message shows its full time to live.
    let attempt =
        Attempt { unix_ms: fetched.timestamp.unwrap_or(0), delivery_count, annotations: &[] };
    let message = |policy: &TopicPolicy, fetched: &Fetched| {
        viewer.message(&mut BytesMut::new(), policy, fetched, attempt).map_err(|it| it.description)
    };
    message(policy, &fetched).or_else(|why| {
        warn(&format!("{} offset {} is shown as stored: {why}", fetched.partition, fetched.offset));
        message(&TopicPolicy::default(), &Fetched { schemas: Default::default(), ..fetched })
    })
}
