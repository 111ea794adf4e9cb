//! Corners of the `.properties` syntax. `test_original.py` has what the files mean.

use amqp_kafka_router::Config;

fn problem(name: &str, text: &str) -> String {
    let path = format!("{}/{name}.properties", env!("CARGO_TARGET_TMPDIR"));
    std::fs::write(&path, text).unwrap();
    Config::from_file(&path).unwrap_err().to_string().replace(&path, "FILE")
}

#[test]
fn a_bridge_id_that_kafka_cannot_take_is_reported_where_it_was_written() {
    let problem = problem("id", "amqp.enabled=true\nbridge.id=a\\u0000b\n");
    assert!(problem.starts_with("FILE:2: bridge.id: "), "{problem}");
}

#[test]
fn a_last_line_that_ends_in_a_backslash_is_not_lost() {
    let problem = problem("backslash", "kafka.producer.acks=0\\");
    assert!(problem.starts_with("FILE:1: kafka.producer.acks: with acks=0"), "{problem}");
}
