//! Splits a byte stream into frames, and writes them (2.3).

use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::Serialize;

use crate::{CloseReason, Condition, Limit, encoding::write};

pub(crate) const HEADER_BYTES: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layer {
    Amqp = 0,
    Sasl = 1,
}

/// Takes the next whole frame from `input`, and returns its channel and body.
pub(crate) fn split(
    input: &mut BytesMut,
    layer: Layer,
    max_size: u32,
) -> Result<Option<(u16, Bytes)>, CloseReason> {
    let Some(mut header) = input.get(..HEADER_BYTES) else { return Ok(None) };
    let size = header.get_u32() as usize;
    let body_at = usize::from(header.get_u8()) * 4;
    let frame_type = header.get_u8();
    let channel = header.get_u16();
    let problem = if size > max_size as usize {
        let problem =
            format!("a frame of {size} bytes is larger than the max-frame-size of {max_size}");
        return Err(match layer {
            Layer::Amqp => Limit::FrameSize.exceeded(problem),
            Layer::Sasl => Limit::FrameSize.exceeded_fixed(problem),
        });
    } else if body_at < HEADER_BYTES || body_at > size {
        format!("a frame of {size} bytes cannot have its body at byte {body_at}")
    } else if frame_type != layer as u8 {
        format!("a frame of type {frame_type} arrived where one of type {} belongs", layer as u8)
    } else if input.len() < size {
        return Ok(None);
    } else {
        input.advance(body_at);
        return Ok(Some((channel, input.split_to(size - body_at).freeze())));
    };
    Err(Condition::FRAMING_ERROR.because(problem))
}

/// Writes a frame around whatever `body` writes.
pub(crate) fn write_with(
    out: &mut BytesMut,
    layer: Layer,
    channel: u16,
    body: impl FnOnce(&mut BytesMut),
) {
    let start = out.len();
    out.put_slice(&[0, 0, 0, 0, 2, layer as u8]);
    out.put_u16(channel);
    body(out);
    let size = (out.len() - start) as u32;
    (&mut out[start..]).put_u32(size);
}

pub(crate) fn write(out: &mut BytesMut, layer: Layer, channel: u16, body: &impl Serialize) {
    write_with(out, layer, channel, |out| match layer {
        Layer::Amqp => write_performative(out, body),
        Layer::Sasl => write::value(out, body),
    });
}

/// Writes a performative with all of its fields. The standard lets trailing nulls be omitted, but
/// the Event Hubs SDK for Python reads fields by position.
pub(crate) fn write_performative(out: &mut BytesMut, performative: &impl Serialize) {
    const OPEN: u8 = 0x10;
    /// The number of fields in each performative, in descriptor order from open to close.
    const FIELDS: [u8; 9] = [10, 8, 14, 11, 11, 6, 3, 1, 1];
    let list = out.len() + 3;
    write::value(out, performative);
    let (wanted, first_field) = (
        FIELDS[usize::from(out[list - 1] - OPEN)],
        match out[list] {
            0x45 => list + 1,
            0xc0 => list + 3,
            _ => list + 9,
        },
    );
    // The count is below 256, so it is the byte just before the first field.
    let count = if first_field == list + 1 { 0 } else { out[first_field - 1] };
    let mut fields = out[first_field..].to_vec();
    (count..wanted).for_each(|_| fields.push(0x40));
    out.truncate(list);
    match u8::try_from(fields.len() + 1) {
        Ok(size) => out.put_slice(&[0xc0, size, wanted]),
        Err(_) => {
            out.put_u8(0xd0);
            out.put_u32(fields.len() as u32 + 4);
            out.put_u32(wanted.into());
        }
    }
    out.put_slice(&fields);
}
