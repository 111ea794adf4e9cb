//! Reads the original bridge's `.properties` file, with its environment variables.
//!
//! `docs/moving-over.md` lists the keys, and what is deliberately different.

mod entries;
mod jaas;
mod kafka;
mod placeholders;
mod tls;

use std::{net::Ipv4Addr, path::Path, sync::Arc};

use globset::Glob;
use router_actors::{ClientTls, KeyPair, ListenerConfig, Peer, ServerTls};
use router_protocol::quoted;
use router_routing::{Policies, TopicPolicy, format::Format, names::ErrorPrefix};

use self::entries::{Entries, Family};
use super::{
    AMQP_PORT, Config, HTTP_PORT,
    values::{self, flag},
};
use crate::Error;

const DEFAULT_CREDIT: usize = 1024;

/// Keys that only meant something to the original's Java frameworks, or to its HTTP bridge.
const IGNORED_PREFIXES: [&str; 7] =
    ["http.", "bridge.tracing", "kafka.admin.", "logging.", "spring.", "log4j.", "server."];

pub(super) fn read(file: &str, text: &str) -> Result<Config, Error> {
    let mut entries = Entries::read(file, text);
    let mut config = Config { default_host: Ipv4Addr::UNSPECIFIED.into(), ..Config::default() };
    let written = Vec::from_iter(entries.unread());
    read_amqp(&mut entries, &mut config);
    let is_fixed = |(key, value): &(String, String)| match key.strip_prefix("kafka.") {
        Some(path) => !kafka::is_renewed(values::kafka_client(path).1, value),
        // A reload applies a listener's new certificates.
        None => key != "amqp.certDir" || config.settings.dial.is_some(),
    };
    written.into_iter().filter(is_fixed).for_each(|(key, value)| config.fixed.add(key, value));
    read_http(&mut entries, &mut config);
    entries.ignore(
        |key| IGNORED_PREFIXES.iter().any(|it| key.starts_with(it)),
        "it has no meaning here",
    );
    config.settings.kafka = kafka::read(&mut entries);
    config.notices = entries.finish()?;
    Ok(config)
}

fn read_amqp(entries: &mut Entries, config: &mut Config) {
    let enabled = entries.take("amqp.enabled", |text| match flag(text)? {
        true => Ok(()),
        false => Err("AMQP is turned off, and it is all that the router serves".to_owned()),
    });
    if enabled.is_none() && entries.family == Family::Strimzi {
        entries.notice("AMQP is served, though the original needed amqp.enabled=true for that");
    }
    let modes = [("SERVER", false), ("CLIENT", true)];
    let is_client = entries.take("amqp.mode", |text| values::one_of(text, &modes));
    let least_port = u16::from(is_client == Some(true));
    let port = entries.take("amqp.port", |text| values::count(text, least_port..=u16::MAX));
    let port = port.unwrap_or(AMQP_PORT);
    let settings = &mut config.settings;
    if is_client == Some(true) {
        // The original's default, 0.0.0.0, reaches this machine.
        let host = entries.take("amqp.host", |host| match host {
            "" => Err("it must name the AMQP router to dial".to_owned()),
            "0.0.0.0" => Ok("localhost".to_owned()),
            host => Ok(host.to_owned()),
        });
        // An AMQP router's link routes find the bridge by this name.
        let prefix = if entries.family == Family::Strimzi { "" } else { "amqp-" };
        settings.dial = Some(Peer {
            host: host.unwrap_or("localhost".into()),
            port,
            tls: take_tls(entries, |folder, pair| {
                let tls = ClientTls { ca: Some(folder.join("ca.crt")), pair: Some(pair) };
                tls.check().map(|()| tls)
            }),
            container_id: Some(format!("{prefix}kafka-bridge-service")),
            ..Peer::default()
        });
        config.listeners = Some(Vec::new());
    } else {
        let address = entries.take("amqp.host", |host| address(host, port));
        let plain = ListenerConfig::plain(address.unwrap_or((config.default_host, port).into()));
        let tls = take_tls(entries, |_, pair| ServerTls::load(pair, None).map(Arc::new));
        config.listeners = Some(vec![ListenerConfig { tls, ..plain }]);
    }

    let credit = entries.take("amqp.flowCredit", |text| values::count(text, 1..=1_000_000));
    settings.limits.link_credit = credit.unwrap_or(DEFAULT_CREDIT);
    if entries.family == Family::Strimzi {
        settings.error_prefix = ErrorPrefix::Strimzi;
    }
    let format = entries.take("amqp.messageConverter", format_of).unwrap_or(Format::Body);
    let mut policies = Policies::default();
    let every_topic = Glob::new("*").expect("it is a valid glob");
    policies.push(&every_topic, TopicPolicy { format, ..TopicPolicy::default() });
    settings.policies = Arc::new(policies);
}

/// Calls `load` with the `amqp.certDir` folder and its key pair, if that setting is given.
fn take_tls<T>(entries: &mut Entries, load: fn(&Path, KeyPair) -> Result<T, String>) -> Option<T> {
    entries.take("amqp.certDir", |text| {
        let folder = Path::new(text);
        let pair = KeyPair { cert: folder.join("tls.crt"), key: folder.join("tls.key") };
        (!text.is_empty()).then(|| load(folder, pair)).transpose()
    })?
}

/// Serves health and metrics on the port where the original bridge served them.
fn read_http(entries: &mut Entries, config: &mut Config) {
    let is_bridge = entries.take("http.enabled", flag).unwrap_or(entries.family == Family::Strimzi);
    let spare_port = entries.take("EMBEDDED_HTTP_SERVER_PORT", port);
    let (port, address) = if is_bridge {
        entries.notice("the HTTP bridge is not offered: its port serves health and metrics");
        let port = entries.take("http.port", port).unwrap_or(HTTP_PORT);
        (port, entries.take("http.host", |host| address(host, port)))
    } else {
        (spare_port.unwrap_or(HTTP_PORT), None)
    };
    config.http = Some(address.unwrap_or((config.default_host, port).into()));
}

/// The format for a message converter class. Its package changed over the years, so it is ignored.
fn format_of(class: &str) -> Result<Format, String> {
    let formats = [("Default", Format::Body), ("Json", Format::Json), ("Raw", Format::Amqp)];
    let name = class.rsplit('.').next().unwrap_or(class);
    let name = name.trim_start_matches("Amqp").strip_suffix("MessageConverter");
    match formats.into_iter().find(|&(known, _)| Some(known) == name) {
        Some((_, format)) => Ok(format),
        None if class.is_empty() => Ok(Format::Body),
        None => Err(format!("{} is not the Default, Json or Raw converter", quoted(class))),
    }
}

fn port(text: &str) -> Result<u16, String> {
    values::count(text, 0..=u16::MAX)
}

fn address(host: &str, port: u16) -> Result<std::net::SocketAddr, String> {
    match host.contains(':') && !host.starts_with('[') {
        true => values::socket_address(&format!("[{host}]:{port}")),
        false => values::socket_address(&format!("{host}:{port}")),
    }
}
