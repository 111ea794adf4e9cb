//! JMS selectors. `tests/applications` compares them with those of Artemis.

use bytes::BytesMut;
use router_protocol::encoding::{
    Section, Sections,
    write::{self, Compound},
};
use router_routing::Selector;

fn message() -> BytesMut {
    let mut out = BytesMut::new();
    let mut fields = Compound::list(Section::Properties.start(&mut out));
    write::string(fields.item(), "plain");
    (0..4).for_each(|_| write::null(fields.item()));
    write::binary(fields.item(), b"\x01\xab");
    drop(fields);
    let mut map = Compound::map(Section::ApplicationProperties.start(&mut out));
    for (name, value) in [("s", "it's 50%"), ("trace-id", "x")] {
        write::string(map.item(), name);
        write::string(map.item(), value);
    }
    write::string(map.item(), "n");
    write::int(map.item(), 7);
    drop(map);
    out
}

/// `None` is unknown.
fn truth(text: &str) -> Option<bool> {
    let selects =
        |text: &str| Selector::parse(text).unwrap().matches(&Sections::scan(&message()).unwrap());
    let (is_true, is_false) = (selects(text), selects(&format!("NOT ({text})")));
    (is_true != is_false).then_some(is_true)
}

#[test]
fn these_are_true() {
    for text in [
        "n = 7.0 and n between 07 and 0x7L AND -n < +.5e1",
        "1 + 2 * 3 = n AND n - 2 - 1 = 4 AND n / 2 = 3.5",
        "2147483647 + 1 < 0 AND 2147483647L + 1 > 0 AND -9223372036854775808 < 0",
        "s = 'it''s 50%' AND s IN ('b', 'it''s 50%', 'a') AND s NOT IN ('It''s 50%')",
        "s LIKE '_t%50!%' ESCAPE '!' AND s LIKE '%' AND s NOT LIKE '%5_'",
        "absent IS NULL AND N IS NULL AND n IS NOT NULL AND (absent = 1 OR TRUE)",
        "\"trace-id\" = 'x' AND JMSPriority = 4 AND JMSDeliveryMode = 'NON_PERSISTENT'",
        "JMSMessageID = 'ID:AMQP_NO_PREFIX:plain' AND JMSCorrelationID = 'ID:AMQP_BINARY:01AB'",
    ] {
        assert_eq!(truth(text), Some(true), "{text}");
    }
}

#[test]
fn unlike_types_are_false_and_what_is_missing_is_unknown() {
    for text in ["n = '7'", "s > 1", "n LIKE '7'", "n IN ('7')", "absent = 1 AND FALSE"] {
        assert_eq!(truth(text), Some(false), "{text}");
    }
    for text in
        ["absent", "absent = absent", "n <> absent", "absent + 1 > 0", "absent NOT LIKE 'a'"]
    {
        assert_eq!(truth(text), None, "{text}");
    }
}

#[test]
fn an_error_names_its_place() {
    let deep = format!("{}a{}", "(".repeat(65), ")".repeat(65));
    for (text, words) in [
        ("a = ", "at its end: a name or a value"),
        ("é = 'x", "character 5, \"'x\": this quote"),
        ("a = 1 b", "character 7"),
        ("a < 'x'", "character 5, \"'x'\": a number"),
        ("a + 1", "character 1, \"a + 1\": a condition"),
        ("a IN (1)", "character 7"),
        ("a LIKE 'x' ESCAPE 'ab'", "one character"),
        ("a = 9223372036854775808", "too large"),
        ("a != 1", "character 3"),
        ("a.b = 1", "a name with a dot must be in double quotes"),
        (&deep, "nested"),
    ] {
        let reason = Selector::parse(text).unwrap_err();
        assert_eq!(reason.condition.as_str(), "amqp:invalid-field");
        assert!(reason.description.contains(words), "{reason}");
    }
}

#[test]
fn long_selectors_work_up_to_their_limit() {
    assert_eq!(truth(&format!("0{} = 4000", "+1".repeat(4000))), Some(true));
    assert_eq!(truth(&format!("s LIKE '{}x'", "%_".repeat(4000))), Some(false));
    assert!(Selector::parse(&"a OR ".repeat(4000)).unwrap_err().description.contains("16384"));
}
