//! Finds the sections of a message (3.2).

use bytes::BytesMut;

use super::{Bounds, Kind, Malformed, Scanner, View, write};

/// The sections of a message, by descriptor code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Section {
    Header = 0x70,
    DeliveryAnnotations,
    MessageAnnotations,
    Properties,
    ApplicationProperties,
    Data,
    Sequence,
    Value,
    Footer,
}

const NAMES: [(Section, &str); 9] = [
    (Section::Header, "amqp:header:list"),
    (Section::DeliveryAnnotations, "amqp:delivery-annotations:map"),
    (Section::MessageAnnotations, "amqp:message-annotations:map"),
    (Section::Properties, "amqp:properties:list"),
    (Section::ApplicationProperties, "amqp:application-properties:map"),
    (Section::Data, "amqp:data:binary"),
    (Section::Sequence, "amqp:amqp-sequence:list"),
    (Section::Value, "amqp:amqp-value:*"),
    (Section::Footer, "amqp:footer:map"),
];

impl Section {
    /// Writes the section's descriptor, and returns the buffer for its value.
    #[inline]
    pub fn start(self, out: &mut BytesMut) -> &mut BytesMut {
        write::descriptor(out, self as u8);
        out
    }

    pub(super) fn named_by(descriptor: View<'_>) -> Option<Self> {
        let entry = match descriptor.integer() {
            Some(code) => NAMES.get(usize::try_from(code - Self::Header as i128).ok()?),
            None => NAMES.iter().find(|(_, name)| Some(*name) == descriptor.text()),
        };
        entry.map(|&(section, _)| section)
    }

    fn admits(self, value: View<'_>) -> bool {
        let kind = match self {
            Self::Value => return true,
            Self::Data => Kind::Binary,
            Self::Header | Self::Properties | Self::Sequence => Kind::List,
            _ => Kind::Map,
        };
        // JMS clients write a null where a section is empty.
        !value.is_described() && (value.kind() == kind || value.is_null())
    }
}

/// A message's body.
#[derive(Debug, Clone, Default)]
pub enum Body<'a> {
    #[default]
    None,
    Value(View<'a>),
    /// The first data section and any further ones.
    Data(&'a [u8], Vec<&'a [u8]>),
    Sequences(Vec<View<'a>>),
}

impl Body<'_> {
    pub fn write_to(&self, out: &mut BytesMut) {
        match self {
            Self::None => {}
            Self::Value(value) => value.write_to(Section::Value.start(out)),
            Self::Data(first, further) => {
                let parts = [first].into_iter().chain(further);
                parts.for_each(|part| write::binary(Section::Data.start(out), part));
            }
            Self::Sequences(all) => {
                all.iter().for_each(|it| it.write_to(Section::Sequence.start(out)))
            }
        }
    }
}

/// A scanned message. A section that is absent reads as null, which has no fields and no pairs.
#[derive(Debug, Clone, Default)]
pub struct Sections<'a> {
    pub header: View<'a>,
    pub annotations: View<'a>,
    pub properties: View<'a>,
    pub application_properties: View<'a>,
    pub body: Body<'a>,
    pub footer: View<'a>,
}

impl<'a> Sections<'a> {
    pub fn scan(message: &'a [u8]) -> Result<Self, Malformed> {
        Self::scan_within(message, Bounds::WIDEST)
    }

    pub fn scan_within(message: &'a [u8], bounds: Bounds) -> Result<Self, Malformed> {
        let mut sections = Self::default();
        sections.add_all(message, bounds).map(|()| sections)
    }

    /// Scans the complete sections at the start of a message that may be truncated.
    pub fn scan_head(head: &'a [u8]) -> Self {
        let mut sections = Self::default();
        // An error is expected where the message was truncated.
        drop(sections.add_all(head, Bounds::WIDEST));
        sections
    }

    fn add_all(&mut self, mut message: &'a [u8], bounds: Bounds) -> Result<(), Malformed> {
        let mut scanner = Scanner::new(bounds);
        let mut seen = [false; NAMES.len()];
        while !message.is_empty() {
            let item;
            (item, message) = scanner.scan(message)?;
            let (section, value) = item
                .described()
                .and_then(|(descriptor, value)| Some((Section::named_by(descriptor)?, value)))
                .ok_or_else(|| Malformed::Invalid("it holds a value that is no section".into()))?;
            if !section.admits(value) {
                let kind = value.kind().name();
                return Err(Malformed::Invalid(format!("its {section:?} section is a {kind}")));
            }
            let again =
                std::mem::replace(&mut seen[section as usize - Section::Header as usize], true);
            if again && !matches!(section, Section::Data | Section::Sequence) {
                return Err(Malformed::Invalid(format!("it has two {section:?} sections")));
            }
            self.add(section, value)?;
        }
        Ok(())
    }

    fn add(&mut self, section: Section, value: View<'a>) -> Result<(), Malformed> {
        match (section, &mut self.body) {
            (Section::Header, _) => self.header = value,
            (Section::DeliveryAnnotations, _) => {}
            (Section::MessageAnnotations, _) => self.annotations = value,
            (Section::Properties, _) => self.properties = value,
            (Section::ApplicationProperties, _) => self.application_properties = value,
            (Section::Footer, _) => self.footer = value,
            (Section::Value, Body::None) => self.body = Body::Value(value),
            (Section::Data, Body::None) => self.body = Body::Data(value.content(), Vec::new()),
            (Section::Data, Body::Data(_, further)) => further.push(value.content()),
            (Section::Sequence, Body::None) => self.body = Body::Sequences(vec![value]),
            (Section::Sequence, Body::Sequences(all)) => all.push(value),
            _ => return Err(Malformed::Invalid("it mixes kinds of body section".into())),
        }
        Ok(())
    }
}
