//! Reads ranges of a topic's offsets, in no group.

use std::{ops::Range, sync::Arc, time::Instant};

use router_routing::{Fetched, Topic};

use super::{Operator, TIMEOUT};
use crate::kafka::client::{GrouplessConsumer, Polled};

const POLL_MS: i32 = 100;

/// Only records that are known to exist are fetched, and an open fetch delays the next.
const FETCH_WAIT_MS: &str = "5";

pub struct LogReader {
    topic: Topic,
    consumer: GrouplessConsumer,
    /// The partition that is being read, and the offsets that are still to be read.
    run: (i32, Range<i64>),
}

impl Operator {
    pub fn reader(&self, topic: &Topic) -> Result<LogReader, String> {
        let mut properties = self.settings.groupless();
        properties.set("fetch.wait.max.ms", FETCH_WAIT_MS);
        let consumer = GrouplessConsumer::new(properties, topic.clone(), Arc::new(|| {}));
        let consumer = consumer.map_err(|reason| reason.description)?;
        Ok(LogReader { topic: topic.clone(), consumer, run: (0, 0..0) })
    }
}

impl LogReader {
    /// From now on [`Self::read`] gives the records at these offsets.
    pub fn seek(&mut self, partition: i32, offsets: Range<i64>) -> Result<(), String> {
        self.consumer.stop(self.run.0);
        if !offsets.is_empty() {
            self.consumer.read_from(partition, offsets.start).map_err(|it| it.description)?;
        }
        self.run = (partition, offsets);
        Ok(())
    }

    /// The next record, or `None` at the end of the range. Offsets that hold no record are skipped.
    pub fn read(&mut self) -> Result<Option<Fetched>, String> {
        let ((index, left), mut deadline) = (&mut self.run, None);
        let failed = |why: &str| format!("cannot read {}: {why}", self.topic.at(*index));
        while !left.is_empty() {
            match self.consumer.poll(POLL_MS).map_err(|reason| failed(&reason.description))? {
                Some(Polled::Record(fetched)) if fetched.partition.index == *index => {
                    let is_wanted = left.contains(&fetched.offset);
                    left.start = left.start.max(fetched.offset + 1);
                    if is_wanted {
                        return Ok(Some(fetched));
                    }
                }
                Some(Polled::End(partition, _)) if partition.index == *index => break,
                Some(_) => {}
                None if Instant::now() < *deadline.get_or_insert(Instant::now() + TIMEOUT) => {
                    self.consumer.serve_log();
                }
                None => return Err(failed(&format!("Kafka has sent nothing for {TIMEOUT:?}"))),
            }
        }
        left.start = left.end;
        Ok(None)
    }
}
