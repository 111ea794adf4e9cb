//! Fuzzes what Event Hubs clients send: requests to `$cbs` and `$management`, their tokens, and batches.
//!
//! The input is one message, which is read as each of these.

use bytes::{Bytes, BytesMut};
use router_protocol::encoding::{
    Section, Sections,
    write::{self, Compound},
};
use router_routing::{
    Scopes, SendRules, Topic,
    format::Format,
    hub::{Answer, HubTarget, Operation, Request, RequestNode, Signature},
};

fn request(properties: &[&str], body: &str) -> Vec<u8> {
    let mut out = BytesMut::new();
    write::string(Compound::list(Section::Properties.start(&mut out)).item(), "id");
    let mut map = Compound::map(Section::ApplicationProperties.start(&mut out));
    properties.iter().for_each(|it| write::string(map.item(), it));
    drop(map);
    write::string(Section::Value.start(&mut out), body);
    out.to_vec()
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let token =
        "SharedAccessSignature sr=sb%3A%2F%2Fh%2Fhub&sig=AAAA%2B%2F8%3D&se=9999999999&skn=app";
    let read = [
        "operation",
        "READ",
        "type",
        "com.microsoft:partition",
        "name",
        "hub",
        "partition",
        "0",
        "security_token",
        token,
    ];
    let mut batch = BytesMut::new();
    (0..2).for_each(|_| {
        write::binary(Section::Data.start(&mut batch), &request(&["a", "b"], "event"))
    });
    vec![
        request(&["operation", "put-token", "name", "sb://h/hub"], token),
        request(&read, ""),
        batch.to_vec(),
    ]
}

fn is_request(node: RequestNode, input: &[u8]) -> bool {
    let Ok((request, ask)) = Request::read(node, input) else { return false };
    let token = match &ask {
        Ok(Operation::PutToken { token, .. } | Operation::Describe { token: Some(token), .. }) => {
            Signature::parse(token)
        }
        _ => None,
    };
    if let Some(Signature { path, .. }) = &token {
        let mut scopes = Scopes::default();
        scopes.add(path, 1, 0).unwrap();
        assert!(scopes.cover(&format!("{path}/below"), 0) && !scopes.cover(path, 1));
        assert_eq!(scopes.cover(&format!("{path}x"), 0), path.is_empty());
    }
    let reply = request.reply(ask.map(|_| Answer::TokenTaken));
    assert!(reply.len() < input.len() + 600);
    Sections::scan(&reply).unwrap();
    token.is_some()
}

pub(crate) fn check(input: &[u8]) -> bool {
    let target =
        HubTarget { path: "hub".into(), topic: Topic::new("hub").unwrap(), partition: None };
    let batch = target.records(
        &Bytes::copy_from_slice(input),
        true,
        Format::Amqp,
        &Default::default(),
        &SendRules::default(),
    );
    if let Ok((_, records)) = &batch {
        let stored: usize = records.iter().map(|it| it.value.as_ref().unwrap().len()).sum();
        assert!(!records.is_empty() && stored < input.len());
    }
    is_request(RequestNode::Tokens, input)
        | is_request(RequestNode::Management, input)
        | batch.is_ok()
}
