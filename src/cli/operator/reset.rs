//! The `groups reset` command.

use clap::Args;
use router_actors::operator::Operator;
use router_protocol::quoted;
use router_routing::{CommitNote, OwnTopic, Start, StoredCommit, StoredCommits, Topic};

use super::{GroupName, check_offset, extents, or_dash, print_table, topic};
use crate::{
    cli::{say, warn},
    terminal::counted,
};

#[derive(Debug, Args)]
pub(super) struct Reset {
    #[arg(value_parser = GroupName::new())]
    group: String,
    #[arg(long, value_parser = topic)]
    topic: Topic,
    /// Move only this partition's commit
    #[arg(long, value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// earliest, latest, an offset, or a time such as 2030-01-31T09:30:00Z
    #[arg(long, value_name = "PLACE", value_parser = Destination::parse)]
    to: Destination,
    /// Do it. Without this, it prints what it would do
    #[arg(long)]
    execute: bool,
}

#[derive(Debug, Clone, Copy)]
enum Destination {
    Offset(i64),
    Start(Start),
}

impl Destination {
    fn parse(text: &str) -> Result<Self, String> {
        let start =
            |_| text.parse().map(Self::Start).map_err(|why| format!("{why}, nor an offset"));
        text.parse().map(Self::Offset).or_else(start)
    }
}

impl Reset {
    pub(super) fn run(&self, kafka: &Operator) -> Result<(), String> {
        if OwnTopic::of(&self.topic).is_some() {
            return Err(format!(
                "{} is the router's own, and a reset could lose messages",
                self.topic
            ));
        }
        if let Destination::Start(Start::Time(time)) = self.to
            && time > jiff::Timestamp::now().as_millisecond()
        {
            warn("that time is in the future, so this reset skips everything written so far");
        }
        let logs = extents(kafka, &self.topic, self.partition)?;
        let offsets = match self.to {
            Destination::Start(start) => kafka.offsets_at(&logs, start)?,
            Destination::Offset(offset) => {
                check_offset(offset, &logs)?;
                logs.keys().map(|it| (it.clone(), offset)).collect()
            }
        };
        match self.objection(kafka)? {
            Some(why) if self.execute => return Err(why),
            Some(why) => warn(&why),
            None => {}
        }
        let old = kafka.commits(&self.group, &logs)?;
        if old.is_empty() {
            warn(&format!("group {} has no commit here yet", quoted(&self.group)));
        }
        // The new commit has no ack map, so every record from its offset on is delivered, and
        // delivery counts start again.
        let note = CommitNote { topic_id: kafka.topic_id(&self.topic)?, ..CommitNote::default() };
        let new = StoredCommits::from_iter(
            offsets
                .into_iter()
                .map(|(at, offset)| (at, StoredCommit { offset, note: note.clone() })),
        );
        let rows = Vec::from_iter(new.iter().filter_map(|(partition, new)| {
            let (log, old) = (logs.get(partition)?, old.get(partition));
            let open_in = |range| old.map(|it| it.count_unfinished(&range));
            let repeated =
                open_in(new.offset..log.end).map(|open| (log.end - new.offset).max(0) - open);
            Some([
                partition.to_string(),
                or_dash(old.map(|it| it.offset)),
                new.offset.to_string(),
                or_dash(open_in(log.start..new.offset)),
                or_dash(repeated),
            ])
        }));
        let commits = counted(new.len() as u64, "commit");
        if self.execute {
            kafka.commit(&self.group, new)?;
        }
        print_table(["PARTITION", "COMMIT", "NEW COMMIT", "SKIPS", "REPEATS"], rows)?;
        say(&match self.execute {
            true => format!("Moved {commits}."),
            false => format!("Nothing has changed. Add --execute to move {commits}."),
        });
        Ok(())
    }

    /// Why Kafka would refuse the reset: the group has members, which would commit over it.
    fn objection(&self, kafka: &Operator) -> Result<Option<String>, String> {
        let count = kafka.describe(&self.group)?.members.len() as u64;
        Ok((count > 0).then(|| {
            format!(
                "group {} has {}: stop its receivers, and wait for the router to leave it, which \
                 takes limits.member_linger (30 s)",
                quoted(&self.group),
                counted(count, "member")
            )
        }))
    }
}
