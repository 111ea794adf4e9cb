//! Builds a delivery from an encoded message or a bare body, adding the fields that the router
//! sets.

use bytes::BytesMut;
use router_protocol::encoding::{
    Malformed, Section, Sections, View,
    write::{self, Compound},
};

use super::{expiry::ttl_in, origin::Origin};

/// The position of `to` among the properties.
const TO: usize = 2;

pub(super) fn load(
    out: &mut BytesMut,
    origin: &Origin<'_>,
    message: &[u8],
) -> Result<(), Malformed> {
    let sections = Sections::scan(message)?;
    write_head(out, origin, &sections);
    sections.body.write_to(out);
    if !sections.footer.is_null() {
        sections.footer.write_to(Section::Footer.start(out));
    }
    Ok(())
}

/// Writes a message whose body is one data section, or a null value for a tombstone.
pub(super) fn load_body(out: &mut BytesMut, origin: &Origin<'_>, value: Option<&[u8]>) {
    write_head(out, origin, &Sections::default());
    match value {
        Some(bytes) => write::binary(Section::Data.start(out), bytes),
        None => write::null(Section::Value.start(out)),
    }
}

/// Writes the sections that come before the body.
fn write_head(out: &mut BytesMut, origin: &Origin<'_>, stored: &Sections<'_>) {
    if !stored.header.is_null() || origin.attempt.delivery_count > 0 {
        let mut list = Compound::list(Section::Header.start(out));
        let [durable, priority, ttl, first_acquirer] = stored.header.fields();
        durable.write_to(list.item());
        priority.write_to(list.item());
        match ttl_in(ttl) {
            Some(ttl) => origin.write_ttl(list.item(), ttl),
            None => ttl.write_to(list.item()),
        }
        first_acquirer.write_to(list.item());
        write::uint(list.item(), origin.attempt.delivery_count);
    }
    origin.write_annotations(out, stored.annotations);

    let mut list = Compound::list(Section::Properties.start(out));
    for (index, field) in stored.properties.fields::<13>().iter().enumerate() {
        match index {
            TO => write::string(list.item(), origin.recipient.address),
            _ => field.write_to(list.item()),
        }
    }
    drop(list);

    let taken = origin.metadata_names();
    if !stored.application_properties.is_null() || !taken.is_empty() {
        let mut map = Compound::map(Section::ApplicationProperties.start(out));
        let is_free = |name: &View<'_>| name.text().is_none_or(|name| !taken.contains(&name));
        for (name, value) in stored.application_properties.pairs().filter(|(name, _)| is_free(name))
        {
            name.write_to(map.item());
            value.write_to(map.item());
        }
        origin.write_metadata(&mut map);
    }
}
