//! The `receive` command.

use std::io::ErrorKind;

use clap::Args;
use router_actors::client::{self, Receiving};
use router_protocol::{
    quoted,
    types::{
        messaging::{FilterSet, Source},
        primitives::Value,
    },
};
use router_routing::{
    Policies, Subscription,
    names::{OFFSET_FILTER, PARTITION_FILTER},
};
use tokio::io::AsyncWriteExt;

use super::{
    message_text::{Style, line},
    peer::{PeerOption, failed},
    signals::StopSignals,
    warn,
};
use crate::Error;

#[derive(Debug, Args)]
pub(super) struct Receive {
    /// queue://NAME, topic://NAME or TOPIC/group.id/GROUP
    address: String,
    #[command(flatten)]
    peer: PeerOption,
    /// Read only this partition
    #[arg(long, allow_negative_numbers = true)]
    partition: Option<i32>,
    /// Start at this offset of the partition
    #[arg(long, allow_negative_numbers = true)]
    offset: Option<i64>,
    /// Stop after this many messages
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Print one JSON object for each message, with its place and all of its fields
    #[arg(long)]
    json: bool,
}

impl Receive {
    pub(super) async fn run(self) -> Result<(), Error> {
        let filters = [
            self.partition.map(|it| (PARTITION_FILTER.into(), Value::Int(it))),
            self.offset.map(|it| (OFFSET_FILTER.into(), Value::Long(it))),
        ];
        let filter = Some(FilterSet::from_iter(filters.into_iter().flatten()));
        let filter = filter.filter(|filter| !filter.is_empty());
        let source = Source { address: Some(self.address.clone()), filter, ..Source::default() };
        warn_of_moved_commit(source.clone());
        let mut link =
            client::receive(&self.peer.peer()?, source, self.count).await.map_err(failed)?;

        let mut signals = StopSignals::catch()?;
        let printed = tokio::select! {
            printed = self.print_all(&mut link) => printed,
            () = signals.next() => Ok(()),
        };
        printed.and(link.close().await.map_err(failed))
    }

    /// A message is accepted only once it has been written.
    async fn print_all(&self, link: &mut Receiving) -> Result<(), Error> {
        let (mut stdout, style) = (tokio::io::stdout(), Style::of_stdout(self.json));
        while let Some(batch) = link.next().await.map_err(failed)? {
            let mut text = Vec::new();
            for message in &batch.messages {
                text.extend(line(message, style, [])?);
            }
            match stdout.write_all(&text).await.and(stdout.flush().await) {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
                Err(error) => return Err(Error::Failed(format!("cannot print: {error}"))),
            }
            batch.accept();
        }
        Ok(())
    }
}

/// Warns if a partition or offset filter will move the group's commit: such users
/// mostly want to look.
fn warn_of_moved_commit(mut source: Source) {
    if let Ok(Subscription { seek: Some(_), commits: true, group, topics, .. }) =
        Subscription::read(&mut source, &Policies::default())
    {
        warn(&format!(
            "this moves the commit of group {}. To look without that, use: amqp-kafka-router peek {}",
            quoted(&group),
            topics[0]
        ));
    }
}
