//! Reads the requests to the nodes `$cbs` and `$management`, and writes their replies.

use std::ops::Range;

use bytes::{Bytes, BytesMut};
use router_protocol::{
    CloseReason, Condition,
    encoding::{
        Body, Bounds, Kind, Section, Sections, View,
        write::{self, Compound},
    },
    quoted,
    types::primitives::Array,
};

use super::{OUT_OF_RANGE, SERVER_BUSY, partition, path_of, translated};
use crate::{LastEvent, Topic, key::value_named};

/// Twice the longest token that SASL takes.
pub const MAX_REQUEST_BYTES: usize = 32 * 1024;

/// The longest message-id of a request. The id stays in memory until the reply repeats it.
const MAX_ID_BYTES: usize = 128;

const BOUNDS: Bounds = Bounds { depth: 8, elements: 256 };

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RequestNode {
    /// Claims-based security, where a client logs in by a token.
    Tokens,
    Management,
}

impl RequestNode {
    pub(crate) fn named(path: &str) -> Option<Self> {
        match path {
            "$cbs" => Some(Self::Tokens),
            "$management" => Some(Self::Management),
            _ => None,
        }
    }
}

/// The operation that a request asks for. It has no `Debug`, because it holds a token.
pub enum Operation {
    /// `path` is what the client means to use the token for.
    PutToken { token: String, path: String },
    /// Asks for the properties of a hub, or of one of its partitions.
    Describe { token: Option<String>, hub: Topic, partition: Option<i128> },
}

pub enum Answer {
    TokenTaken,
    Hub { name: Topic, partitions: i32 },
    Partition { name: Topic, index: i32, offsets: Range<i64>, last: Option<LastEvent> },
}

/// What is kept of a request until its reply.
pub struct Request {
    /// The request's message-id, still encoded so that it keeps its type.
    id: Vec<u8>,
    pub reply_to: Option<String>,
}

/// The text of a string, symbol or binary value. The SDK for Python sends some text as binary.
fn text_of(value: View<'_>) -> Option<&str> {
    value
        .text()
        .or_else(|| str::from_utf8(value.content()).ok().filter(|_| value.kind() == Kind::Binary))
}

impl Request {
    /// Parses a request. The outer error means that no reply is possible; the inner one goes in the
    /// reply.
    pub fn read(
        node: RequestNode,
        message: &[u8],
    ) -> Result<(Self, Result<Operation, CloseReason>), CloseReason> {
        let sections = Sections::scan_within(message, BOUNDS).map_err(|why| why.in_a("request"))?;
        let [message_id, _, _, _, reply_to] = sections.properties.fields();
        if message_id.content().len() > MAX_ID_BYTES || message_id.is_described() {
            return Err(Condition::INVALID_FIELD.because(format!(
                "a request's message-id is a plain value of up to {MAX_ID_BYTES} bytes"
            )));
        }
        let mut id = Vec::new();
        message_id.write_to(&mut id);
        Ok((Self { id, reply_to: text_of(reply_to).map(str::to_owned) }, ask(node, &sections)))
    }

    pub fn reply(&self, answer: Result<Answer, CloseReason>) -> Bytes {
        let (answer, mut out) = (answer.map_err(|it| translated(it, SERVER_BUSY)), BytesMut::new());
        let mut fields = Compound::list(Section::Properties.start(&mut out));
        (0..5).for_each(|_| write::null(fields.item()));
        fields.item().extend_from_slice(&self.id);
        drop(fields);

        let mut map = Compound::map(Section::ApplicationProperties.start(&mut out));
        write::string(map.item(), "status-code");
        write::int(map.item(), answer.as_ref().map_or_else(status_code, |_| 200));
        write::string(map.item(), "status-description");
        write::string(
            map.item(),
            answer.as_ref().map_or_else(|it| it.description.as_str(), |_| "OK"),
        );
        if let Err(reason) = &answer {
            // Azure's Python SDK looks for a `$management` error's text under this name only.
            write::string(map.item(), "statusDescription");
            write::string(map.item(), &reason.description);
            write::string(map.item(), "error-condition");
            write::symbol(map.item(), reason.condition.as_str());
        }
        drop(map);
        write_body(Section::Value.start(&mut out), answer.ok());
        out.freeze()
    }
}

fn ask(node: RequestNode, sections: &Sections<'_>) -> Result<Operation, CloseReason> {
    let optional = |name| value_named(sections.application_properties, name).and_then(text_of);
    let lacks = |what: &str| Condition::INVALID_FIELD.because(format!("the request has no {what}"));
    let needed = |name| optional(name).ok_or_else(|| lacks(name));
    let describe = |partition| {
        let token = optional("security_token").map(str::to_owned);
        Ok(Operation::Describe { token, hub: Topic::new(needed("name")?)?, partition })
    };
    match (node, needed("operation")?, optional("type").unwrap_or_default()) {
        (RequestNode::Tokens, "put-token", _) => {
            let token = if let Body::Value(value) = sections.body { text_of(value) } else { None };
            let token = token.ok_or_else(|| lacks("token as its body"))?.to_owned();
            Ok(Operation::PutToken { token, path: path_of(needed("name")?).to_owned() })
        }
        (RequestNode::Management, "READ", "com.microsoft:eventhub") => describe(None),
        (RequestNode::Management, "READ", "com.microsoft:partition") => {
            describe(Some(partition(needed("partition")?)?))
        }
        (_, operation, kind) => Err(Condition::NOT_IMPLEMENTED.because(format!(
            "the operation {} on {} is not offered",
            quoted(operation),
            quoted(kind)
        ))),
    }
}

/// The HTTP status code for an error.
fn status_code(reason: &CloseReason) -> i32 {
    let codes = [
        (Condition::INVALID_FIELD, 400),
        (OUT_OF_RANGE, 400),
        (Condition::UNAUTHORIZED_ACCESS, 401),
        (Condition::RESOURCE_LIMIT_EXCEEDED, 403),
        (Condition::NOT_FOUND, 404),
        (Condition::NOT_IMPLEMENTED, 501),
    ];
    codes
        .into_iter()
        .find_map(|(condition, code)| (condition == reason.condition).then_some(code))
        .unwrap_or(503)
}

fn write_body(out: &mut BytesMut, answer: Option<Answer>) {
    fn entry<'a>(map: &'a mut Compound<'_>, name: &str) -> &'a mut BytesMut {
        write::string(map.item(), name);
        map.item()
    }
    let map = &mut Compound::map(out);
    match answer {
        None | Some(Answer::TokenTaken) => {}
        Some(Answer::Hub { name, partitions }) => {
            write::string(entry(map, "name"), name.as_str());
            // Kafka does not say when a topic was made.
            write::timestamp(entry(map, "created_at"), 0);
            write::int(entry(map, "partition_count"), partitions);
            write::value(
                entry(map, "partition_ids"),
                &Array((0..partitions).map(|it| it.to_string()).collect()),
            );
            write::int(entry(map, "georeplication_factor"), 1);
        }
        Some(Answer::Partition { name, index, offsets, last }) => {
            write::string(entry(map, "name"), name.as_str());
            write::string(entry(map, "partition"), &index.to_string());
            write::long(entry(map, "begin_sequence_number"), offsets.start);
            write::boolean(entry(map, "is_partition_empty"), last.is_none());
            last.unwrap_or(LastEvent { offset: offsets.end - 1, unix_ms: 0 })
                .write_to(map, write::string);
        }
    }
}
