//! JSON to Avro and back, at the edges. `tests/kafka/test_avro.py` has Confluent's serializers judge.

use bytes::Bytes;
use router_routing::avro::{Schema, SchemaSlot, Schemas};

const MONEY: &str = r#"{"type":"bytes","logicalType":"decimal","precision":30,"scale":2}"#;
const MILLIS: &str = r#"{"type":"long","logicalType":"timestamp-millis"}"#;
const CHAIN: &str = r#"{"type":"record","name":"C","fields":[{"name":"c","type":["null","C"]}]}"#;

fn schemas(schema: &str) -> Schemas {
    let schema = Schema::parse(7, &[schema.to_owned()]).unwrap();
    Schemas { key: None, value: Some(SchemaSlot::filled(Ok(schema))) }
}

fn decoded(schema: &str, datum: &[u8]) -> Result<String, String> {
    let json = schemas(schema).decode_value(&[b"\0\0\0\0\x07", datum].concat().into());
    json.map(|it| String::from_utf8(it.into()).unwrap()).map_err(|it| it.description)
}

fn round_trip(schema: &str, json: &str) -> Result<String, String> {
    let framed = schemas(schema).encode_value(Bytes::from(json.to_owned()));
    decoded(schema, &framed.map_err(|it| it.description)?[5..])
}

fn refusal(schema: &str, json: impl Into<Bytes>) -> String {
    schemas(schema).encode_value(json.into()).unwrap_err().description
}

fn record(fields: &str) -> String {
    format!(r#"{{"type":"record","name":"R","fields":[{fields}]}}"#)
}

#[test]
fn each_spelling_of_a_value_comes_back_in_one_form() {
    let logical = |base: &str, name: &str| format!(r#"{{"type":"{base}","logicalType":"{name}"}}"#);
    let duration = r#"{"type":"fixed","name":"D","size":12,"logicalType":"duration"}"#;
    let span = r#"{"months":1,"days":2,"milliseconds":3}"#;
    let cases = [
        (MONEY, "1234567890123456789012345678.9", r#""1234567890123456789012345678.90""#),
        (MONEY, r#""-0.05""#, r#""-0.05""#),
        (MONEY, "15e-1", r#""1.50""#),
        (MONEY, "0", r#""0.00""#),
        (MILLIS, r#""1970-01-01T01:00:00.0019+01:00""#, r#""1970-01-01T00:00:00.001Z""#),
        (MILLIS, "-1", r#""1969-12-31T23:59:59.999Z""#),
        (MILLIS, "9223372036854775807", "9223372036854775807"),
        (&logical("int", "date"), r#""1969-12-31""#, r#""1969-12-31""#),
        (&logical("int", "time-millis"), r#""09:30""#, r#""09:30:00""#),
        (&logical("long", "local-timestamp-nanos"), "1", r#""1970-01-01T00:00:00.000000001""#),
        (&logical("bytes", "big-decimal"), "1.250", r#""1.250""#),
        (&logical("string", "uuid"), r#""not one""#, r#""not one""#),
        (&logical("int", "date"), r#""9999-12-31""#, r#""9999-12-31""#),
        (MILLIS, r#""9999-12-31T23:59:59Z""#, r#""9999-12-31T23:59:59Z""#),
        (MILLIS, r#""0001-01-01T00:00:00Z""#, r#""0001-01-01T00:00:00Z""#),
        (r#""long""#, "1.0e3", "1000"),
        (duration, span, span),
        (r#""double""#, r#""-inf""#, r#""-Infinity""#),
        (r#""float""#, "0.1", "0.1"),
        (r#"["float","double","long"]"#, "9007199254740993", "9007199254740993"),
        (r#"["float","double"]"#, "0.123456789012", "0.123456789012"),
        (r#""long""#, "\u{feff} 5\r\n", "5"),
    ];
    for (schema, json, wanted) in cases {
        assert_eq!(round_trip(schema, json).as_deref(), Ok(wanted), "{schema}");
    }
}

#[test]
fn a_field_that_is_left_out_has_its_default_or_is_null() {
    let schema = record(&format!(
        r#"{{"name":"a","type":{MONEY},"default":"\u00ff"}},{{"name":"b","type":["int","null"]}},
           {{"name":"c","type":"int","default":"wrong"}}"#
    ));
    assert_eq!(round_trip(&schema, r#"{"c":1}"#).unwrap(), r#"{"a":"-0.01","b":null,"c":1}"#);
    assert!(round_trip(&schema, "{}").unwrap_err().ends_with("$.c is missing"));
}

#[test]
fn a_schema_that_only_lenient_writers_take_is_read_too() {
    let schema = r#"{"type":"error","name":"R","namespace":"my-server.3m","doc":null,"aliases":["a-b"],
        "fields":[{"name":"größe","aliases":["first-name"],"type":{"type":"int","logicalType":null}},
        {"name":"first-name","type":{"type":"enum","name":"E","symbols":["GRÜN"],"default":null}},
        {"name":"again","type":"E"}, {"name":"id","type":{"type":"bytes","logicalType":"uuid"}}]}"#;
    let json = r#"{"größe":1,"first-name":"GRÜN","again":"GRÜN","id":"AQ=="}"#;
    assert_eq!(decoded(schema, b"\x02\0\0\x02\x01").as_deref(), Ok(json));
    assert_eq!(round_trip(schema, json).as_deref(), Ok(json));
}

#[test]
fn a_word_is_not_taken_for_base64_where_it_may_be_a_string() {
    let framed = schemas(r#"["bytes","string"]"#).encode_value(r#""John""#.into());
    assert_eq!(framed.unwrap()[5..], *b"\x02\x08John");
}

#[test]
fn a_misfit_names_its_path_and_never_its_value() {
    let schema = record(&format!(
        r#"{{"name":"lines","type":["null",{{"type":"array","items":{{"type":"map","values":{MONEY}}}}}]}}"#
    ));
    let cases = [
        (r#"{"lines":[{},{"a b":4111.111}]}"#, r#"$.lines[1]["a b"] must be a decimal of at most"#),
        (r#"{"lines":[{"a":"4111e999999999"}]}"#, "$.lines[0].a must be a decimal"),
        (r#"{"lines":4111}"#, "$.lines must be null or an array, not this number"),
        (r#"{"line":4111}"#, "$.line is not a field of R"),
        ("[4111]", "$ must be an object, not an array"),
        ("card 4111", "it is not JSON"),
    ];
    for (json, wanted) in cases {
        let error = round_trip(&schema, json).unwrap_err();
        assert!(error.contains(wanted) && !error.contains("4111"), "{error}");
    }
    for (schema, json) in [(r#""int""#, "2147483648"), (r#""float""#, "1e39"), (r#""long""#, "1.5")]
    {
        assert!(round_trip(schema, json).is_err(), "{json}");
    }
}

#[test]
fn whatever_depth_a_sender_may_write_a_receiver_can_read() {
    let nested = |depth| format!("{}null{}", r#"{"c":"#.repeat(depth), "}".repeat(depth));
    assert_eq!(round_trip(CHAIN, &nested(33)), Ok(nested(33)));
    for depth in [34, 10_000] {
        assert!(round_trip(CHAIN, &nested(depth)).unwrap_err().contains("nests more than 100"));
    }
    assert!(decoded(CHAIN, &vec![2; 100_000]).unwrap_err().ends_with("nests more than 100 deep"));
}

#[test]
fn a_sender_may_write_no_decimal_that_is_too_long_for_a_receiver() {
    let wide = |scale| {
        format!(r#"{{"type":"bytes","logicalType":"decimal","precision":2000,"scale":{scale}}}"#)
    };
    assert_eq!(round_trip(&wide(500), "1e499").unwrap(), format!(r#""1{:0499}.{:0500}""#, 0, 0));
    assert!(refusal(&wide(500), "1e600").contains("must be a decimal of at most 1000 digits"));
    for (of, default) in [(MONEY, "a".repeat(500)), (&wide(1001), "a".into())] {
        let schema = record(&format!(r#"{{"name":"d","type":{of},"default":"{default}"}}"#));
        assert!(refusal(&schema, "{}").ends_with("$.d is missing"));
    }
}

#[test]
fn a_sender_may_write_nothing_that_is_too_large_or_deep_for_a_receiver() {
    let wordy = record(&format!(r#"{{"name":"{}","type":"int","default":0}}"#, "n".repeat(1000)));
    let many = format!("[{}]", ["{}"].repeat(17_000).join(","));
    let why = refusal(&format!(r#"{{"type":"array","items":{wordy}}}"#), many);
    assert!(why.ends_with("read it: as JSON it has more than 16777216 bytes"), "{why}");

    let sums = format!(r#"{{"name":"d","type":["null",{{"type":"array","items":{MONEY}}}]}}"#);
    let chain = record(&format!(r#"{{"name":"c","type":["null","R"]}},{sums}"#));
    let deep = format!(r#"{}{{"d":["1"]}}{}"#, r#"{"c":"#.repeat(32), "}".repeat(32));
    let why = refusal(&chain, deep);
    assert!(why.ends_with("read it: it nests more than 100 deep"), "{why}");
}

#[test]
fn a_few_bytes_cannot_claim_unbounded_memory_or_time() {
    let huge = b"\xfe\xff\xff\xff\x0f";
    assert!(decoded(r#"{"type":"array","items":"null"}"#, huge).is_err());
    assert!(decoded(r#""string""#, huge).is_err());
    assert!(
        decoded(MONEY, &[&b"\x80\x80\x08"[..], &[1; 65536]].concat())
            .unwrap_err()
            .contains("digits")
    );
    assert!(decoded(r#""int""#, b"\x02\x02").unwrap_err().contains("1 bytes are left"));

    // Both branches fit at every level, until the last.
    let twins = r#"{"type":"record","name":"A","fields":[{"name":"c","type":["A",
        {"type":"record","name":"B","fields":[{"name":"c","type":["A","B"]}]}]}]}"#;
    let json = format!("{}0{}", r#"{"c":"#.repeat(30), "}".repeat(30));
    assert!(round_trip(twins, &json).unwrap_err().contains("beyond the limit"));
}

#[test]
fn a_refusal_escapes_what_it_repeats_of_a_schema() {
    let schema = Schema::parse(1, &["\"lo\u{7f}ng\"".into()]);
    let schemas = Schemas { key: None, value: Some(SchemaSlot::filled(schema)) };
    let refusal = schemas.encode_value("1".into()).unwrap_err();
    assert!(refusal.description.ends_with("type: lo\\u{7f}ng"), "{refusal}");
}
