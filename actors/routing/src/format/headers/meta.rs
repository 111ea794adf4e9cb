//! The `amqp.meta` header: what an exact round trip needs beyond the readable headers.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use foldhash::HashMap;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use router_protocol::encoding::Kind;

use crate::format::text::READABLE_KINDS;

const VERSION: &str = "1";
const TYPICAL_BYTES: usize = 128;
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b';').add(b'=');

/// How to turn a record's value back into a body.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) enum BodyForm {
    /// One data section, or a null value for a null record value.
    #[default]
    Plain,
    None,
    String,
    Binary,
    /// Data sections of these lengths.
    Parts(Vec<usize>),
    /// The encoded body sections. The record's value is their JSON text.
    Encoded(Vec<u8>),
}

/// How to turn a header back into a value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum ValueForm {
    Parsed(Kind),
    /// The encoded value. The header holds its text.
    Encoded(Vec<u8>),
}

/// Builds the header's text.
#[derive(Debug, Default)]
pub(super) struct MetaWriter(String);

impl MetaWriter {
    pub(super) fn body(&mut self, form: &BodyForm) {
        match form {
            BodyForm::Plain => {}
            BodyForm::None => self.field("b", "", "none"),
            BodyForm::String => self.field("b", "", "string"),
            BodyForm::Binary => self.field("b", "", "binary"),
            BodyForm::Parts(lengths) => {
                let lengths: Vec<_> = lengths.iter().map(usize::to_string).collect();
                self.field("d", "", &lengths.join(","));
            }
            BodyForm::Encoded(sections) => self.field("x", "", &BASE64.encode(sections)),
        }
    }

    pub(super) fn value(&mut self, header: &str, form: &ValueForm) {
        match form {
            ValueForm::Parsed(kind) => self.field("t.", header, kind.name()),
            ValueForm::Encoded(value) => self.field("x.", header, &BASE64.encode(value)),
        }
    }

    pub(super) fn property_name(&mut self, header: &str, property: &str) {
        self.field("n.", header, &utf8_percent_encode(property, ESCAPED).to_string());
    }

    pub(super) fn annotations(&mut self, map: &[u8]) {
        self.field("a", "", &BASE64.encode(map));
    }

    pub(super) fn footer(&mut self, map: &[u8]) {
        self.field("f", "", &BASE64.encode(map));
    }

    /// The header's text, or `None` if the record needs no `amqp.meta`.
    pub(super) fn finish(self) -> Option<String> {
        (!self.0.is_empty()).then_some(self.0)
    }

    fn field(&mut self, key: &str, header: &str, value: &str) {
        if self.0.is_empty() {
            self.0.reserve(TYPICAL_BYTES);
            self.0.push_str(VERSION);
        }
        self.0.extend([";", key]);
        self.0.extend(utf8_percent_encode(header, ESCAPED));
        self.0.extend(["=", value]);
    }
}

/// The header, parsed. Encoded values in it have not been scanned yet.
#[derive(Debug, Default)]
pub(super) struct Meta<'a> {
    pub(super) body: BodyForm,
    values: HashMap<Cow<'a, str>, ValueForm>,
    property_names: HashMap<Cow<'a, str>, Cow<'a, str>>,
    pub(super) annotations: Vec<u8>,
    pub(super) footer: Vec<u8>,
}

impl<'a> Meta<'a> {
    /// `None` for another version. A field that is not understood is passed over, so that a later
    /// release can add some.
    pub(super) fn parse(header: &'a [u8]) -> Option<Self> {
        let mut fields = str::from_utf8(header).ok()?.split(';');
        fields.next().filter(|&version| version == VERSION)?;
        let mut meta = Self::default();
        fields.for_each(|field| _ = meta.add(field));
        Some(meta)
    }

    /// How to restore a header's value. Call it for the headers from last to first.
    ///
    /// An encoded value is returned only once. If every header of that name got it, a record of one
    /// megabyte could expand to a message of many gigabytes.
    pub(super) fn take_value(&mut self, header: &str) -> Option<ValueForm> {
        match self.values.get(header)? {
            &ValueForm::Parsed(kind) => Some(ValueForm::Parsed(kind)),
            ValueForm::Encoded(_) => self.values.remove(header),
        }
    }

    /// The name of the application property for `header`. It is also returned only once.
    pub(super) fn take_property_name(&mut self, header: &str) -> Option<Cow<'a, str>> {
        (!self.property_names.is_empty()).then(|| self.property_names.remove(header))?
    }

    fn add(&mut self, field: &'a str) -> Option<()> {
        let unescaped = |text: &'a str| percent_decode_str(text).decode_utf8().ok();
        let (key, value) = field.split_once('=')?;
        match (key, key.split_once('.'), value) {
            ("b", _, "none") => self.body = BodyForm::None,
            ("b", _, "string") => self.body = BodyForm::String,
            ("b", _, "binary") => self.body = BodyForm::Binary,
            ("d", ..) => {
                let lengths = value.split(',').map(|length| length.parse().ok());
                self.body = BodyForm::Parts(lengths.collect::<Option<_>>()?);
            }
            ("x", ..) => self.body = BodyForm::Encoded(BASE64.decode(value).ok()?),
            ("a", ..) => self.annotations = BASE64.decode(value).ok()?,
            ("f", ..) => self.footer = BASE64.decode(value).ok()?,
            (_, Some(("x", header)), _) => {
                let form = ValueForm::Encoded(BASE64.decode(value).ok()?);
                self.values.insert(unescaped(header)?, form);
            }
            (_, Some(("t", header)), _) => {
                let kind = READABLE_KINDS.into_iter().find(|kind| kind.name() == value)?;
                self.values.insert(unescaped(header)?, ValueForm::Parsed(kind));
            }
            (_, Some(("n", header)), _) => {
                self.property_names.insert(unescaped(header)?, unescaped(value)?);
            }
            _ => {}
        }
        Some(())
    }
}
