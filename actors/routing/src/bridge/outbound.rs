//! Adapts a record's message to the broker whose queue it is sent to.

use bytes::{Bytes, BytesMut};
use router_protocol::encoding::{
    Body, Kind, Malformed, Section, Sections, View,
    write::{self, Compound},
};

use super::{
    Broker, Orders,
    steering::{self, Name},
};
use crate::{
    format::{body_bytes, text_of},
    names::JMS_KIND_ANNOTATION,
};

/// Positions among the properties.
const MESSAGE_ID: usize = 0;
const USER_ID: usize = 1;
const CORRELATION_ID: usize = 5;
const CONTENT_TYPE: usize = 6;

/// The kind of body that a queue's messages get.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BodyForm {
    AsSent,
    /// One data section, with what a Kafka consumer would read.
    Bytes,
    /// Like `Bytes`, but sent as a string if the bytes are UTF-8.
    Text,
}

/// What is done with a message that the broker rejects.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnRefusal {
    Retry,
    DeadLetter,
}

/// The settings of a bridge from a topic to a queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Outbound {
    pub broker: &'static Broker,
    pub on_refusal: OnRefusal,
    /// What a record may tell the broker to do.
    pub allowed_orders: Orders,
    pub body: BodyForm,
}

impl Outbound {
    /// Returns `message` made durable, and without the parts that the broker would refuse or treat
    /// as instructions.
    pub(crate) fn put(self, message: &Bytes) -> Result<Bytes, Malformed> {
        let (sections, is_plain) =
            (Sections::scan(message)?, self.broker.takes_only_plain_messages);
        let mut out = BytesMut::with_capacity(message.len() + 32);

        let [_, priority, ttl] = sections.header.fields();
        let mut header = Compound::list(Section::Header.start(&mut out));
        write::boolean(header.item(), true);
        [priority, ttl].iter().for_each(|field| field.write_to(header.item()));
        drop(header);

        if !is_plain {
            let mut map = Compound::map(Section::MessageAnnotations.start(&mut out));
            // Other keys are reserved (3.2.10), and a broker may end the session over one.
            for (key, value) in sections.annotations.pairs() {
                let name =
                    key.text().filter(|it| key.kind() == Kind::Symbol && it.starts_with("x-"));
                let is_outdated =
                    name == Some(JMS_KIND_ANNOTATION) && self.body != BodyForm::AsSent;
                if name.is_some_and(|name| self.may_pass(Name::Annotation(name))) && !is_outdated {
                    key.write_to(map.item());
                    value.write_to(map.item());
                }
            }
        }

        let mut properties = Compound::list(Section::Properties.start(&mut out));
        let content_type = self.content_type(&sections.body);
        let fields = sections.properties.items().chain(std::iter::repeat(View::NULL));
        let least = content_type.map_or(0, |_| CONTENT_TYPE + 1);
        for (index, field) in
            fields.take(sections.properties.items().count().max(least)).enumerate()
        {
            match (index, field.kind()) {
                (CONTENT_TYPE, Kind::Null) if let Some(name) = content_type => {
                    write::symbol(properties.item(), name);
                }
                (USER_ID, _) if self.broker.checks_user_id => write::null(properties.item()),
                (MESSAGE_ID | CORRELATION_ID, Kind::Uuid | Kind::Ulong) if is_plain => {
                    write::string(properties.item(), &text_of(field)?);
                }
                _ => field.write_to(properties.item()),
            }
        }
        drop(properties);

        if !sections.application_properties.is_null() {
            let mut map = Compound::map(Section::ApplicationProperties.start(&mut out));
            for (key, value) in sections.application_properties.pairs() {
                if key.text().is_none_or(|name| self.may_pass(Name::Property(name))) {
                    key.write_to(map.item());
                    value.write_to(map.item());
                }
            }
        }
        self.write_body(&mut out, message, &sections.body)?;
        if !sections.footer.is_null() && !is_plain {
            sections.footer.write_to(Section::Footer.start(&mut out));
        }
        Ok(out.freeze())
    }

    /// The content type for a typed body that is sent as bytes, which no longer show the type.
    fn content_type(self, body: &Body<'_>) -> Option<&'static str> {
        let kind = match body {
            Body::Value(value) if self.body == BodyForm::Bytes => value.kind(),
            Body::Sequences(_) if self.body == BodyForm::Bytes => Kind::List,
            _ => return None,
        };
        match kind {
            Kind::Null | Kind::Binary => None,
            Kind::String => Some("text/plain; charset=utf-8"),
            _ => Some("application/json"),
        }
    }

    fn write_body(
        self,
        out: &mut BytesMut,
        message: &Bytes,
        body: &Body<'_>,
    ) -> Result<(), Malformed> {
        if self.body == BodyForm::AsSent {
            match body {
                // Brokers refuse a message that has no body section.
                Body::None => write::null(Section::Value.start(out)),
                body => body.write_to(out),
            }
            return Ok(());
        }
        let bytes = body_bytes(message, body)?.unwrap_or_default();
        match str::from_utf8(&bytes).ok().filter(|_| self.body == BodyForm::Text) {
            Some(text) => write::string(Section::Value.start(out), text),
            None => write::binary(Section::Data.start(out), &bytes),
        }
        Ok(())
    }

    fn may_pass(self, name: Name<'_>) -> bool {
        steering::may_pass(self.broker.steering, name, self.allowed_orders)
    }
}
