//! The transfer performative (2.7.5).
//!
//! It is read and written by hand because every message has one, and serde_amqp takes ten times
//! as long over it.

use bytes::{BufMut, Bytes, BytesMut};

use crate::{
    DeliveryTag, TransactionId,
    encoding::{Kind, Malformed, View},
    frame,
};

const CODE: u8 = 0x14;
const NAME: &str = "amqp:transfer:list";

const PERFORMATIVE_BYTES: usize = 6 + 5 + 5 + 10 + 3 + 5;

/// The bytes that a frame header and [`Transfer::write_performative`] add to a payload.
pub(crate) const OVERHEAD: usize = frame::HEADER_BYTES + PERFORMATIVE_BYTES;

/// One frame's part of a delivery.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Transfer {
    pub handle: u32,
    pub delivery_id: Option<u32>,
    pub tag: Option<DeliveryTag>,
    pub message_format: u32,
    pub settled: bool,
    pub more: bool,
    pub resume: bool,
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
        let [handle, id, tag, format, settled, more, _mode, state, resume, aborted] =
            performative.fields();
        Ok(Self {
            handle: number(handle, "handle")?.ok_or_else(|| wrong("handle"))?,
            delivery_id: number(id, "delivery-id")?,
            tag: Some(tag)
                .filter(|it| it.kind() == Kind::Binary)
                .and_then(|it| DeliveryTag::new(it.content())),
            message_format: number(format, "message-format")?.unwrap_or(0),
            settled: flag(settled, "settled")?,
            more: flag(more, "more")?,
            resume: flag(resume, "resume")?,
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
        const LIST: u8 = 0xc0;
        const UINT: u8 = 0x70;
        const BINARY: u8 = 0xa0;
        const ZERO: u8 = 0x43;
        const NULL: u8 = 0x40;
        let flag = |is: bool| 0x42 - u8::from(is);
        // Every field has a fixed width, so all are appended at once. The last five stay null.
        let mut bytes = [NULL; PERFORMATIVE_BYTES];
        let mut rest = &mut bytes[..];
        rest.put_slice(&[0x00, 0x53, CODE, LIST, PERFORMATIVE_BYTES as u8 - 5, 11, UINT]);
        rest.put_u32(handle);
        rest.put_u8(UINT);
        rest.put_u32(delivery_id);
        rest.put_slice(&[BINARY, 8]);
        rest.put_u64(tag);
        rest.put_slice(&[ZERO, flag(settled), flag(more)]);
        out.extend_from_slice(&bytes);
    }
}
