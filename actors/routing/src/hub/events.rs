//! Turns an event, or a batch of them, into records for one partition.

use bytes::Bytes;
use router_protocol::{
    CloseReason,
    encoding::{Body, Malformed, Sections},
};

use crate::{
    Placement, Record, SendRules, Topic,
    avro::Schemas,
    format::{Format, plain_bytes},
    hub_reader::PARTITION_KEY,
    key::value_named,
};

/// Azure allows 128 characters. A batch's key is copied into each of its records.
const MAX_BATCH_KEY_BYTES: usize = 512;

/// The event hub, and optionally the partition, that an Event Hubs SDK sends to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HubTarget {
    /// The path that the sender's token must cover.
    pub path: String,
    pub topic: Topic,
    pub partition: Option<i128>,
}

impl HubTarget {
    /// The records of one delivery, in order, and their common placement. There is at least one
    /// record.
    pub fn records(
        &self,
        message: &Bytes,
        is_batch: bool,
        format: Format,
        schemas: &Schemas,
        rules: &SendRules,
    ) -> Result<(Placement, Vec<Record>), CloseReason> {
        rules.principal.may_send(&self.topic)?;
        let malformed = |why: Malformed| why.in_a(if is_batch { "batch" } else { "message" });
        let invalid = |why: &str| malformed(Malformed::Invalid(why.to_owned()));
        let scan = |bytes| Sections::scan_within(bytes, rules.bounds).map_err(malformed);
        let key_in = |sections: &Sections<'_>| {
            value_named(sections.annotations, PARTITION_KEY)
                .map_or(Ok(None), |it| plain_bytes(message, it))
                .map_err(malformed)
        };
        let envelope = scan(message)?;
        let events = match &envelope.body {
            _ if !is_batch => vec![&message[..]],
            Body::Data(first, further) => [&[*first][..], further].concat(),
            _ => return Err(invalid("its body is not a row of data sections")),
        };
        // The batch's key is ignored if the link names a partition: a buffered producer then mixes
        // keys in one batch, and the envelope repeats only the first.
        let key = key_in(&envelope)?.filter(|_| is_batch && self.partition.is_none());
        if key.as_ref().is_some_and(|it| it.len() > MAX_BATCH_KEY_BYTES) {
            return Err(invalid(&format!(
                "its partition key has more than {MAX_BATCH_KEY_BYTES} bytes"
            )));
        }
        let record = |event| {
            let sections = scan(event)?;
            // An empty event would become an unintended tombstone.
            if event.is_empty() {
                return Err(invalid("it holds an event with no bytes"));
            }
            rules.principal.may_claim(sections.properties.fields::<2>()[1].content())?;
            let record =
                format.store(&message.slice_ref(event), &sections, schemas).map_err(malformed)?;
            Record { key: key_in(&sections)?.or_else(|| key.clone()), ..record }.encoded(schemas)
        };
        let records: Vec<_> = events.into_iter().map(record).collect::<Result<_, _>>()?;
        let by_key = || Placement::by_key(records[0].key.as_deref());
        Ok((self.partition.map_or_else(by_key, Placement::Partition), records))
    }
}
