//! A record's headers, in one buffer.

use std::fmt;

/// The size of a length field in the buffer.
const LENGTH_BYTES: usize = size_of::<u32>();

/// The length of a null value. Kafka's own lengths are signed, so no value is this long.
const NULL: u32 = u32::MAX;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header<'a> {
    pub name: &'a [u8],
    pub value: Option<&'a [u8]>,
}

/// A record's headers, in order. Several may have the same name.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Headers {
    /// For each header: the length of its name, that of its value, the name and the value.
    buffer: Vec<u8>,
    count: usize,
    wire_size: usize,
}

impl Headers {
    /// With room for `count` headers, whose names and values have `bytes` in all.
    pub fn with_capacity(count: usize, bytes: usize) -> Self {
        Self { buffer: Vec::with_capacity(count * 2 * LENGTH_BYTES + bytes), ..Self::default() }
    }

    pub fn add(&mut self, name: &str, value: impl AsRef<[u8]>) {
        self.push(Header { name: name.as_bytes(), value: Some(value.as_ref()) });
    }

    pub fn push(&mut self, Header { name, value }: Header<'_>) {
        let lengths = [name.len() as u32, value.map_or(NULL, |it| it.len() as u32)];
        self.buffer.extend_from_slice(lengths.map(u32::to_ne_bytes).as_flattened());
        for part in [name, value.unwrap_or_default()] {
            self.buffer.extend_from_slice(part);
            // In Kafka's format each part follows its length, as a zigzag varint.
            self.wire_size += part.len() + ((2 * part.len()).max(1).ilog2() / 7 + 1) as usize;
        }
        self.count += 1;
    }

    pub fn retain(&mut self, keep: impl FnMut(&Header<'_>) -> bool) {
        *self = self.iter().filter(keep).collect();
    }

    pub fn iter(&self) -> impl Iterator<Item = Header<'_>> {
        let mut rest = &self.buffer[..];
        std::iter::from_fn(move || {
            let mut length = || rest.split_off(..LENGTH_BYTES)?.try_into().ok();
            let [name, value] = [length()?, length()?].map(u32::from_ne_bytes);
            let name = rest.split_off(..name as usize)?;
            let value = if value == NULL { None } else { rest.split_off(..value as usize) };
            Some(Header { name, value })
        })
    }

    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The size of all names and values.
    pub(super) fn content_size(&self) -> usize {
        self.buffer.len() - self.count * 2 * LENGTH_BYTES
    }

    pub(super) fn wire_size(&self) -> usize {
        self.wire_size
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.buffer.shrink_to_fit();
    }
}

impl<'a> FromIterator<Header<'a>> for Headers {
    fn from_iter<I: IntoIterator<Item = Header<'a>>>(headers: I) -> Self {
        let mut all = Self::default();
        headers.into_iter().for_each(|header| all.push(header));
        all
    }
}

impl<V: AsRef<[u8]>, const N: usize> From<[(&str, V); N]> for Headers {
    fn from(pairs: [(&str, V); N]) -> Self {
        let mut all = Self::default();
        pairs.into_iter().for_each(|(name, value)| all.add(name, value));
        all
    }
}

impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = String::from_utf8_lossy;
        f.debug_map().entries(self.iter().map(|it| (text(it.name), it.value.map(text)))).finish()
    }
}
