//! Hands a scanned value to serde_amqp.

use bytes::{BufMut, BytesMut};
use serde::de::DeserializeOwned;

use super::{Kind, Malformed, View, write::Compound};

impl View<'_> {
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, Malformed> {
        let mut bytes = BytesMut::with_capacity(self.content().len() + 32);
        self.write_for_decoder(&mut bytes);
        #[expect(clippy::disallowed_methods, reason = "a view has been scanned")]
        serde_amqp::from_slice(&bytes).map_err(|error| Malformed::Invalid(error.to_string()))
    }

    /// Encodes the value again in forms that serde_amqp decodes correctly.
    ///
    /// serde_amqp loses its position in an empty array that has a constructor, and in arrays of
    /// described or compound values. It would then parse bytes that the scanner treated as opaque
    /// content. It also refuses arrays of zero-width elements. All these arrays are rewritten.
    fn write_for_decoder(&self, out: &mut BytesMut) {
        let is_plain = |item: View<'_>| {
            let takes_bytes = item.code >> 4 != 0x4;
            takes_bytes && !item.is_described() && !item.kind().is_compound()
        };
        let start = match self.kind() {
            Kind::Map => Compound::map,
            Kind::List => Compound::list,
            Kind::Array => match self.items().next() {
                Some(first) if is_plain(first) => return self.write_to(out),
                Some(_) => Compound::list,
                None => {
                    out.put_slice(self.descriptors);
                    return out.put_slice(&[0xe0, 1, 0]);
                }
            },
            _ => return self.write_to(out),
        };
        out.put_slice(self.descriptors);
        let mut compound = start(out);
        for item in self.items() {
            // An array's shared descriptor, repeated for each element, would multiply the size.
            let shared = self.kind() == Kind::Array;
            let item = if shared { item.undescribed() } else { item };
            item.write_for_decoder(compound.item());
        }
    }

    fn undescribed(mut self) -> Self {
        self.descriptors = &[];
        self
    }
}
