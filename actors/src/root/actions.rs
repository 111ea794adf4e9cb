//! What an operator can have a running router do. Each request is logged, and so is its result.

use std::{sync::Arc, time::Duration};

use router_protocol::quoted;
use router_routing::{Topic, TopicPartition};
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use crate::{
    kafka::KafkaServices,
    messages::{DeadLetterProgress, DeadLetterRecord, FindConsumers},
    telemetry::{DetachLink, Telemetry},
};

/// How long to wait for a dead letter: time to read the record again and to create the dead-letter
/// topic. The status page's request waits longer.
const DEAD_LETTER_PATIENCE: Duration = Duration::from_secs(10);

/// The result of an action, with a sentence for the operator.
#[derive(Debug)]
pub enum ActionResult {
    Done(String),
    /// The action is not done yet, and the router keeps trying.
    Pending(String),
    /// Nothing has changed.
    Refused(String),
}

pub struct Actions {
    pub(super) kafka: Arc<KafkaServices>,
    pub(super) telemetry: Arc<Telemetry>,
}

impl Actions {
    /// Detaches a link. Link ids begin again at a restart, and each copy of the router has its own,
    /// so the link's `name` must match too.
    pub async fn detach(&self, operator: &str, link_id: u64, name: &str) -> ActionResult {
        let link = format!("link #{link_id} {}", quoted(name));
        logged(operator, &format!("detach {link}"), async {
            let (found, is_found) = oneshot::channel();
            if let Some(supervisor) = self.telemetry.supervisor_of(link_id, name) {
                supervisor.do_send(DetachLink { link_id, found });
                if is_found.await.is_ok() {
                    return ActionResult::Done(format!("{link} is detached"));
                }
            }
            ActionResult::Refused(format!("{link} is not attached to this copy of the router"))
        })
        .await
    }

    /// Dead-letters a record. The group's commit passes the record only once Kafka has its dead
    /// letter.
    pub async fn dead_letter(
        &self,
        operator: &str,
        group: &str,
        partition: TopicPartition,
        offset: i64,
    ) -> ActionResult {
        let record = format!("{partition} offset {offset} of group {}", quoted(group));
        logged(operator, &format!("dead-letter {record}"), async {
            let (topic, mut news) = match self.begin_dead_letter(group, partition, offset).await {
                Ok(begun) => begun,
                Err(why) => {
                    return ActionResult::Refused(format!("{record} is left as it is: {why}"));
                }
            };
            let why = match timeout(DEAD_LETTER_PATIENCE, news.recv()).await {
                Ok(Some(DeadLetterProgress::Written)) => {
                    return ActionResult::Done(format!("{record} is dead-lettered to {topic}"));
                }
                Ok(Some(DeadLetterProgress::Failed(why))) => why,
                _ => "Kafka has not acknowledged it".to_owned(),
            };
            ActionResult::Pending(format!(
                "the dead letter for {record} is not in {topic} yet: {why}. The record holds its \
                 commit, and the router keeps trying while it has the partition"
            ))
        })
        .await
    }

    /// Asks the group's consumers in turn, so that at most one writes the dead letter. Returns the
    /// dead-letter topic and that consumer's progress channel, or why no consumer has begun.
    async fn begin_dead_letter(
        &self,
        group: &str,
        partition: TopicPartition,
        offset: i64,
    ) -> Result<(Topic, mpsc::UnboundedReceiver<DeadLetterProgress>), String> {
        let (found, consumers) = oneshot::channel();
        self.kafka.group_consumers.request(FindConsumers { group: group.to_owned(), found });
        let mut refusal = "no receiver or bridge of that group reads and commits the partition on \
                           this copy of the router"
            .to_owned();
        for consumer in consumers.await.unwrap_or_default() {
            let (progress, mut news) = mpsc::unbounded_channel();
            consumer.do_send(DeadLetterRecord { partition: partition.clone(), offset, progress });
            match news.recv().await {
                Some(DeadLetterProgress::Begun(topic)) => return Ok((topic, news)),
                Some(DeadLetterProgress::Refused(why)) => refusal = why,
                _ => {}
            }
        }
        Err(refusal)
    }
}

/// Logs the request, runs the action, and logs the result. The request has its own line, because an
/// operator who disconnects leaves no result to log.
async fn logged(
    operator: &str,
    request: &str,
    action: impl Future<Output = ActionResult>,
) -> ActionResult {
    tracing::warn!(operator, "an operator asks to {request}");
    let result = action.await;
    let (ActionResult::Done(text) | ActionResult::Pending(text) | ActionResult::Refused(text)) =
        &result;
    tracing::warn!(operator, "{text}");
    result
}
