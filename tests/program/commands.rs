//! `send`, `receive` and `check`, against a router that is embedded in the test.

use std::{
    io::Write,
    net::{TcpListener, TcpStream},
    process::{Command, Stdio},
};

use amqp_kafka_router::{Config, Router};

fn router() -> Router {
    let ports = "listener = [{ address = '127.0.0.1:0' }]\nhttp.address = '127.0.0.1:0'";
    Router::start(Config::from_toml(ports).unwrap().with_embedded_kafka()).unwrap()
}

/// The exit code, and what was written to stdout and to stderr.
fn run(arguments: &str, input: &[u8]) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_amqp-kafka-router"));
    command
        .args(arguments.split(' '))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    (output.status.code().unwrap(), text(&output.stdout), text(&output.stderr))
}

fn client(router: &Router, arguments: &str, input: &[u8]) -> (i32, String, String) {
    run(&format!("{arguments} --url amqp://{}", router.amqp_addresses()[0]), input)
}

#[test]
fn a_message_is_sent_and_received_with_its_key_and_properties() {
    let router = router();
    let sent = client(&router, "send a/b hello --key k --partition 2 --property colour=red", b"");
    assert_eq!(sent, (0, "1 message accepted\n".into(), String::new()));
    let (code, line, _) = client(&router, "receive a/b/group.id/g --count 1 --json", b"");
    let wanted = r#"{"topic":"a.b","partition":2,"offset":0,"key":"k","to":"a/b/group.id/g","properties":{"colour":"red"},"body":"hello"}"#;
    assert_eq!((code, line.trim()), (0, wanted));
    router.stop().unwrap();
}

#[test]
fn each_run_of_receive_takes_only_its_count_and_the_next_goes_on_from_there() {
    let router = router();
    let lines = "\u{feff}one\r\n\r\nthree\nfour".as_bytes();
    assert_eq!(client(&router, "send t --partition 0", lines).1, "4 messages accepted\n");
    assert_eq!(client(&router, "receive t/group.id/g --count 2", b"").1, "one\n\n");
    assert_eq!(client(&router, "receive t/group.id/g?until=end", b"").1, "three\nfour\n");
    assert_eq!(
        client(&router, "receive t/group.id/h --partition 0 --offset 3 --count 1", b"").1,
        "four\n"
    );
}

#[test]
fn more_messages_than_any_credit_go_through() {
    let router = router();
    assert_eq!(client(&router, "send t x --count 20000", b"").1, "20000 messages accepted\n");
    assert_eq!(client(&router, "receive t/group.id/g --count 20000", b"").1, "x\n".repeat(20_000));
}

#[test]
fn bytes_that_are_not_text_are_marked_in_json() {
    let router = router();
    assert_eq!(client(&router, "send t", b"\xfe\x00\n").0, 0);
    assert!(
        client(&router, "receive t/group.id/g --count 1 --json", b"")
            .1
            .contains(r#""body_base64":"/gA=""#)
    );
}

#[test]
fn a_refusal_or_a_rejection_is_printed_and_fails_the_command() {
    let router = router();
    for (arguments, words) in [
        ("receive t/group.id/g --offset 1", "enmasse:no-partition-filter"),
        ("receive t/group.id/g --partition -1", "enmasse:wrong-filter"),
        ("send t* x", "not a legal Kafka topic name"),
        ("send t x --partition 99", "message 1 was rejected with enmasse:partition-not-exists"),
    ] {
        let (code, _, errors) = client(&router, arguments, b"");
        assert!(code == 1 && errors.contains(words), "{arguments}: {code} {errors}");
    }
}

#[test]
fn stopping_an_embedded_router_frees_its_ports() {
    let router = router();
    let addresses = [router.amqp_addresses()[0], router.http_address()];
    assert!(addresses.iter().all(|address| TcpStream::connect(address).is_ok()));
    router.stop().unwrap();
    assert!(addresses.iter().all(|address| TcpListener::bind(address).is_ok()));
}

#[test]
fn the_embedded_kafka_is_reached_without_the_login_of_the_real_one() {
    let text = "listener = [{ address = '127.0.0.1:0' }]
        http.address = '127.0.0.1:0'
        kafka.security.protocol = 'sasl_ssl'
        kafka.sasl = { mechanism = 'PLAIN', username = 'u', password = 'p' }";
    let router = Router::start(Config::from_toml(text).unwrap().with_embedded_kafka()).unwrap();
    assert_eq!(client(&router, "send t x", b"").0, 0);
}

#[test]
fn a_port_in_use_is_named_and_exits_with_1() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let (code, _, errors) = run(&format!("--embedded --listen {address} --http 127.0.0.1:0"), b"");
    assert_eq!(code, 1);
    let cause = format!("cannot listen for AMQP on {address}: Address already in use");
    assert!(errors.contains(&cause) && errors.contains("with --listen"), "{errors}");
}

#[test]
fn check_says_how_a_bridge_can_lose_a_message() {
    let example = include_str!("../../config/bridges.toml");
    assert!(!run("check config/bridges.toml", b"").2.contains("lost"));
    let risky = example.replace("oversize = \"stop\"", "oversize = \"discard\"");
    let file = concat!(env!("CARGO_TARGET_TMPDIR"), "/discarding.toml");
    std::fs::write(file, risky).unwrap();
    let (code, _, errors) = run(&format!("check {file}"), b"");
    let warning = "bridge orders-in: a message too large for a Kafka record of 1000000 bytes is";
    assert!(code == 0 && errors.contains(&format!("{warning} discarded, and so lost")), "{errors}");
}

#[test]
fn bad_usage_and_bad_configuration_exit_with_2() {
    for (arguments, words) in [
        ("check no-such.toml", "no-such.toml: cannot be read"),
        ("check Cargo.toml", "Cargo.toml:1: package: unknown key"),
        ("recieve queue://t --count 1", "did you mean `receive`?"),
        ("chek", "did you mean `check`?"),
        ("--listen 5672", "not an address"),
        ("--embedded --kafka 127.0.0.1:1", "cannot be used with"),
        ("send t x --rate 0", "at least 0.001"),
        ("send t x --url http://user:s3cret@127.0.0.1:1", "must begin with amqp://"),
    ] {
        let (code, _, errors) = run(arguments, b"");
        assert!(
            code == 2 && errors.contains(words) && !errors.contains("s3cret"),
            "{arguments}: {errors}"
        );
    }
    assert_eq!(
        run("check config/router.toml", b""),
        (0, "config/router.toml is valid\n".into(), String::new())
    );
}
