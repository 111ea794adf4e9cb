//! The transfer performative (2.7.5).
//!
//! It is read and written by hand because every message has one, and serde_amqp takes ten times
//! as long over it.

use bytes::{Bytes, BytesMut};

use crate::{
    TransactionId,
    encoding::{
        Kind, Malformed, View,
        write::{self, Compound},
    },
};

const CODE: u8 = 0x14;
const NAME: &str = "amqp:transfer:list";

/// The most that [`Transfer::write_performative`] and a frame header take.
pub(crate) const OVERHEAD: usize = 8 + 12 + 5 + 5 + 10 + 5 + 1 + 1;

/// One frame's part of a delivery.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Transfer {
    pub handle: u32,
    pub delivery_id: Option<u32>,
    pub message_format: u32,
    pub settled: bool,
    pub more: bool,
    pub aborted: bool,
    pub transaction: Option<TransactionId>,
    pub payload: Bytes,
}

impl Transfer {
    pub(crate) fn describes(performative: View<'_>) -> bool {
        performative.is_a(CODE, NAME)
    }

    pub(crate) fn read(performative: View<'_>, payload: Bytes) -> Result<Self, Malformed> {
        let wrong = |field| Malformed::Invalid(format!("a transfer's {field} has the wrong type"));
        let number = |value: View<'_>, field| match value.kind() {
            Kind::Null => Ok(None),
            Kind::Uint => Ok(value.integer().map(|number| number as u32)),
            _ => Err(wrong(field)),
        };
        let flag = |value: View<'_>, field| match value.kind() {
            Kind::Null => Ok(false),
            _ => value.boolean().ok_or_else(|| wrong(field)),
        };
        let [handle, id, _tag, format, settled, more, _mode, state, _resume, aborted] =
            performative.fields();
        Ok(Self {
            handle: number(handle, "handle")?.ok_or_else(|| wrong("handle"))?,
            delivery_id: number(id, "delivery-id")?,
            message_format: number(format, "message-format")?.unwrap_or(0),
            settled: flag(settled, "settled")?,
            more: flag(more, "more")?,
            aborted: flag(aborted, "aborted")?,
            transaction: TransactionId::in_state(state),
            payload,
        })
    }

    pub(crate) fn write_performative(
        out: &mut BytesMut,
        handle: u32,
        delivery_id: u32,
        tag: u64,
        settled: bool,
        more: bool,
    ) {
        write::descriptor(out, CODE);
        let mut fields = Compound::list(out);
        write::uint(fields.item(), handle);
        write::uint(fields.item(), delivery_id);
        write::binary(fields.item(), &tag.to_be_bytes());
        write::uint(fields.item(), 0);
        write::boolean(fields.item(), settled);
        write::boolean(fields.item(), more);
    }
}
