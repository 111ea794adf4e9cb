//! The tag of a delivery.

/// A sender's name for a delivery. The bytes are copied, because a slice would keep the whole read
/// buffer in memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DeliveryTag {
    length: u8,
    bytes: [u8; 32],
}

impl DeliveryTag {
    /// Copies a tag. `None` if `given` is longer than 32 bytes (2.8.7).
    pub(crate) fn new(given: &[u8]) -> Option<Self> {
        let mut bytes = [0; 32];
        bytes.get_mut(..given.len())?.copy_from_slice(given);
        Some(Self { length: given.len() as u8, bytes })
    }

    pub(crate) fn as_slice(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }
}
