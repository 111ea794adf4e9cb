//! Fuzzes the reader of TOML configuration files. The input is the file.
//!
//! The reader resolves hosts, opens files and builds Kafka clients. So it is only given files that
//! are [`is_harmless`]. The target `properties` has the Kafka clients' settings.

use std::net::SocketAddr;

use amqp_kafka_router::{Config, Error};
use toml::de::{DeTable, DeValue};

use crate::support::check_problem;

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let hash = format!("scram1:4096:AAAA:{}", "A".repeat(256));
    let access = format!(
        r#"user = [{{ name = "a", password_hash = "{hash}", limits.send_rate = "1MiB" }}]
        anonymous = {{ send = ["a.{{b,c}}*"], receive = [], groups = ["g?"] }}"#
    );
    let tokens = r#"oauth = { issuer = "https://a.example", audience = "b", roles_claim = "c.d" }
        role = [{ name = "r", send = ["*"], limits = { connections = 1, links = 2 } }]"#;
    let shipped = [
        include_str!("../../config/router.toml"),
        include_str!("../../config/bridges.toml"),
        include_str!("../../config/payments.toml"),
    ];
    let without_kafka = shipped.map(|text| {
        let mut tables: toml::Table = text.parse().unwrap();
        tables.remove("kafka");
        tables.to_string()
    });
    without_kafka.into_iter().chain([access, tokens.into()]).map(Vec::from).collect()
}

pub(crate) fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    if !is_harmless(&text) {
        return false;
    }
    let problems = match Config::from_toml(&text) {
        Ok(_) => return true,
        Err(Error::Config(problems)) => problems,
        Err(other) => panic!("{other:?}"),
    };
    for problem in problems.split('\n') {
        check_problem(problem, "configuration", 1 + text.matches('\n').count());
    }
    false
}

/// The reader goes no further than the syntax if that is wrong.
fn is_harmless(text: &str) -> bool {
    let (root, errors) = DeTable::parse_recoverable(text.strip_prefix('\u{feff}').unwrap_or(text));
    !errors.is_empty() || stays_here("", &DeValue::Table(root.into_inner()))
}

/// Whether a value names no host to resolve, no variable, and no file outside the current folder.
fn stays_here(key: &str, value: &DeValue<'_>) -> bool {
    match value {
        _ if key.starts_with("kafka") => false,
        DeValue::Table(all) => all.iter().all(|(key, it)| stays_here(key.get_ref(), it.get_ref())),
        DeValue::Array(all) => all.iter().all(|it| stays_here(key, it.get_ref())),
        DeValue::String(text) if key.ends_with("address") => text.parse::<SocketAddr>().is_ok(),
        DeValue::String(text) => {
            !text.trim().starts_with('/') && !text.contains("..") && !text.contains("${")
        }
        _ => true,
    }
}

#[test]
fn a_file_that_could_reach_outside_is_never_read() {
    for line in [
        "http.address = 'localhost:1'",
        "[[listener]]\n\"addr\\u0065ss\" = 'localhost:1'",
        "http.token_file = '/no-such-file'",
        "user = [{ password_file = '../no-such-file' }]",
        "log.level = '${HOME}'",
        "\u{feff}kafka.plugin.library.paths = 'no-such-file'",
    ] {
        assert!(!is_harmless(line), "{line}");
    }
}
