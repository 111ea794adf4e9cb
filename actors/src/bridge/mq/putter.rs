//! Puts the link's messages on a queue in batches, and accepts them once MQ has committed.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use router_protocol::{CloseReason, LinkFlow, LinkInput, LinkOutput, Outcome, attach};
use router_routing::bridge::mq::{Failure, MqMessage, Remedy};

use super::{
    LinkEnd,
    client::{Access, Connection, Queue},
};
use crate::telemetry::BridgeStatus;

/// The most messages in one batch. MQ allows 10,000 by default.
const CREDIT: u32 = 500;

/// How long a message waits for room on the queue before it is tried again.
const RETRY_DELAY: Duration = Duration::from_millis(250);

pub(super) struct Putter {
    connection: Connection,
    queue: Queue,
    /// The messages that are not put yet, each with its delivery tag, in delivery order.
    waiting: VecDeque<(u64, Bytes)>,
    /// How many deliveries have had an outcome.
    settled: u32,
}

impl Putter {
    pub(super) fn open(connection: Connection, name: &str) -> Result<Self, CloseReason> {
        let queue = connection.open(name, Access::Put)?;
        Ok(Self { connection, queue, waiting: VecDeque::new(), settled: 0 })
    }

    /// Runs until the link ends. Messages that are not put by then stay unfinished in Kafka.
    pub(super) fn run(mut self, link: LinkEnd, status: &BridgeStatus) -> Result<(), CloseReason> {
        let mut patience = RETRY_DELAY;
        while let Some(outputs) = link.receive(patience) {
            for output in outputs {
                match output {
                    LinkOutput::Attach(theirs) => {
                        link.send(vec![
                            LinkInput::Attached(Box::new(attach::answer(&theirs))),
                            self.flow(),
                        ]);
                    }
                    LinkOutput::Deliver { tag, payload, .. } => {
                        self.waiting.push_back((tag, payload))
                    }
                    _ => {}
                }
            }
            let settled = self.settled;
            let obstacle = self.put_batch(&link)?;
            let has_moved = self.settled != settled;
            match obstacle {
                _ if has_moved => status.unblocked(),
                Some(failure) => status.put_delayed(failure),
                None => {}
            }
            // After a commit the queue manager may take more at once.
            patience = if has_moved { Duration::ZERO } else { RETRY_DELAY };
        }
        Ok(())
    }

    /// Puts and commits the waiting messages. Returns the failure that makes the rest wait, if any.
    fn put_batch(&mut self, link: &LinkEnd) -> Result<Option<Failure>, Failure> {
        let (mut inputs, mut bytes, mut obstacle) = (Vec::new(), 0, None);
        while let Some((tag, payload)) = self.waiting.front() {
            let put = MqMessage::from_amqp(payload).map(|it| self.connection.put(self.queue, &it));
            let outcome = match put {
                Ok(Ok(())) => Outcome::Accepted,
                Ok(Err(failure)) => match failure.remedy() {
                    Remedy::RefuseMessage => Outcome::rejected(failure.into()),
                    Remedy::Reconnect(_) => return Err(failure),
                    Remedy::Wait => {
                        obstacle = Some(failure);
                        break;
                    }
                },
                Err(malformed) => Outcome::rejected(malformed.in_a("stored message")),
            };
            inputs.push(LinkInput::Settled { tag: *tag, outcome: Some(outcome) });
            bytes += payload.len();
            self.waiting.pop_front();
        }
        if !inputs.is_empty() {
            self.connection.commit()?;
            self.settled = self.settled.wrapping_add(inputs.len() as u32);
            inputs.push(self.flow());
            link.send(inputs);
            link.written(bytes);
        }
        Ok(obstacle)
    }

    fn flow(&self) -> LinkInput {
        let (delivery_count, link_credit) = (Some(self.settled), Some(CREDIT));
        LinkInput::Flow(LinkFlow { delivery_count, link_credit, ..LinkFlow::default() })
    }
}
