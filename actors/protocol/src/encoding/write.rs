//! Encodes the AMQP values that every message needs directly into a buffer.

use bytes::{BufMut, BytesMut};
use serde::Serialize;

/// Writes any value or composite type, using serde_amqp.
pub fn value(out: &mut BytesMut, value: &impl Serialize) {
    value
        .serialize(&mut serde_amqp::ser::Serializer::new(out.writer()))
        .expect("values under 4 GiB always encode into a growing buffer");
}

#[inline]
pub fn null(out: &mut BytesMut) {
    out.put_u8(0x40);
}

#[inline]
pub fn boolean(out: &mut BytesMut, value: bool) {
    out.put_u8(if value { 0x41 } else { 0x42 });
}

#[inline]
pub fn uint(out: &mut BytesMut, value: u32) {
    out.put_u8(0x70);
    out.put_u32(value);
}

#[inline]
pub fn int(out: &mut BytesMut, value: i32) {
    out.put_u8(0x71);
    out.put_i32(value);
}

#[inline]
pub fn long(out: &mut BytesMut, value: i64) {
    out.put_u8(0x81);
    out.put_i64(value);
}

pub fn timestamp(out: &mut BytesMut, unix_ms: i64) {
    out.put_u8(0x83);
    out.put_i64(unix_ms);
}

#[inline]
pub fn binary(out: &mut BytesMut, bytes: &[u8]) {
    variable(out, 0xa0, bytes);
}

#[inline]
pub fn string(out: &mut BytesMut, text: &str) {
    variable(out, 0xa1, text.as_bytes());
}

#[inline]
pub fn symbol(out: &mut BytesMut, text: &str) {
    variable(out, 0xa3, text.as_bytes());
}

/// Writes a string if `bytes` are UTF-8, and binary otherwise.
pub fn string_or_binary(out: &mut BytesMut, bytes: &[u8]) {
    match str::from_utf8(bytes) {
        Ok(text) => string(out, text),
        Err(_) => binary(out, bytes),
    }
}

/// Writes the numeric descriptor of a type that the AMQP standard defines.
#[inline]
pub fn descriptor(out: &mut BytesMut, code: u8) {
    out.put_slice(&[0x00, 0x53, code]);
}

#[inline]
fn variable(out: &mut BytesMut, short_code: u8, bytes: &[u8]) {
    match u8::try_from(bytes.len()) {
        Ok(length) => out.put_slice(&[short_code, length]),
        Err(_) => {
            out.put_u8(short_code + 0x10);
            out.put_u32(bytes.len() as u32);
        }
    }
    out.put_slice(bytes);
}

/// A list or map that is being written. Dropping it fills in its size and count.
pub struct Compound<'a> {
    out: &'a mut BytesMut,
    size_at: usize,
    count: u32,
}

impl<'a> Compound<'a> {
    #[inline]
    pub fn list(out: &'a mut BytesMut) -> Self {
        Self::start(out, 0xd0)
    }

    #[inline]
    pub fn map(out: &'a mut BytesMut) -> Self {
        Self::start(out, 0xd1)
    }

    #[inline]
    fn start(out: &'a mut BytesMut, code: u8) -> Self {
        out.put_slice(&[code, 0, 0, 0, 0, 0, 0, 0, 0]);
        Self { size_at: out.len() - 8, out, count: 0 }
    }

    /// Counts one more element, and returns the buffer. The caller must write exactly one value.
    #[inline]
    pub fn item(&mut self) -> &mut BytesMut {
        self.count += 1;
        self.out
    }
}

impl Drop for Compound<'_> {
    #[inline]
    fn drop(&mut self) {
        let size = (self.out.len() - self.size_at - 4) as u32;
        let mut fields = &mut self.out[self.size_at..];
        fields.put_u32(size);
        fields.put_u32(self.count);
    }
}
