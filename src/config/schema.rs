//! The keys of the configuration file.

use std::{collections::HashSet, path::Path, sync::Arc, time::Duration};

use router_actors::{Collector, KafkaSettings, Monitoring, PropertyProblem, is_renewable};
use toml::de::{DeTable, DeValue};

use super::{
    Config, FixedSettings, access, bridges, limits, listeners, oauth,
    reader::{Entry, Problems, set, unknown_key},
    schema_registry, topics,
    values::{self, count, duration, socket_address},
};
use crate::Error;

/// Kafka properties that can also be read from a file, by adding `_file` to the name.
const SECRETS: [&str; 4] = [
    "sasl.password",
    "sasl.oauthbearer.client.secret",
    "ssl.key.password",
    "ssl.keystore.password",
];

pub(super) fn read(file: &str, folder: &Path, text: &str) -> Result<Config, Error> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let problems = Problems::new(file, folder, text);
    let (document, errors) = DeTable::parse_recoverable(text);
    let mut lines_in_error = HashSet::new();
    for error in errors {
        let at = error.span().map_or(0, |span| span.start);
        // One mistake gives several errors on its line, and the first is the most useful.
        if lines_in_error.insert(text[..text.floor_char_boundary(at)].rfind('\n')) {
            problems.add(at, format!("this is not TOML: {}", error.message()));
        }
    }
    let document = DeValue::Table(document.into_inner());
    let mut config = Config::default();
    // What was recovered from broken syntax is a guess, and might put a secret in a message.
    if problems.is_empty() {
        read_document(&Entry::root(&document, &problems), &mut config);
    }
    problems.finish().map(|notices| Config { notices, ..config })
}

fn read_document(root: &Entry<'_>, config: &mut Config) {
    let [
        listeners,
        http,
        kafka,
        topics,
        schema_registry,
        users,
        oauth,
        roles,
        anonymous,
        reload,
        bridges,
        limits,
        metrics,
        tracing,
        log,
    ] = root.table([
        "listener",
        "http",
        "kafka",
        "topic",
        "schema_registry",
        "user",
        "oauth",
        "role",
        "anonymous",
        "reload",
        "bridge",
        "limits",
        "metrics",
        "tracing",
        "log",
    ]);
    for section in
        [&topics, &schema_registry, &limits, &metrics, &tracing, &log].into_iter().flatten()
    {
        section.note_in(&mut config.fixed, "");
    }
    match (&oauth, &roles) {
        (Some(oauth), None) => oauth.complain("it needs a [[role]], or no token could do anything"),
        (None, Some(roles)) => roles.complain("roles come with tokens, so it needs [oauth]"),
        _ => {}
    }
    if let Some(table) = oauth {
        (config.security.oauth, config.security.anonymous) = (oauth::read(&table), None);
    }
    if let Some(roles) = roles {
        access::read_roles(&roles, &mut config.security, &mut config.needs);
    }
    if let Some(reload) = reload {
        let [disconnect] = reload.table(["disconnect"]);
        set(&mut config.security.disconnect_on_reload, disconnect, values::flag);
    }
    let without_password =
        access::read_users(users, anonymous, &mut config.security, &mut config.needs);
    let before = root.count_problems();
    config.listeners = listeners.map(|it| listeners::read_listeners(&it, &config.security));
    let mut tls = config.listeners.iter().flatten().filter_map(|listener| listener.tls.as_ref());
    // A listener that could not be read may be the one with the `client_ca`.
    if root.count_problems() == before && !tls.any(|tls| tls.verifies_clients()) {
        for user in without_password {
            user.complain("it needs a password, since no listener has a `tls.client_ca`");
        }
    }
    if let Some(http) = http {
        let [address, token, token_file, actions, tls, connections] =
            http.table(["address", "token", "token_file", "actions", "tls", "connections"]);
        address.iter().chain(&connections).for_each(|it| it.note_in(&mut config.fixed, ""));
        set(&mut config.http_connections, connections, |text| count(text, 1..=100_000));
        config.security.http_tls = tls.and_then(|it| listeners::read_http_tls(&it));
        set(&mut config.http, address, |text| socket_address(text).map(Some));
        let has_token = token.is_some() || token_file.is_some();
        set(&mut config.security.http_actions, actions, |text| match values::flag(text)? {
            true if !has_token => Err("it needs http.token or http.token_file".to_owned()),
            is_on => Ok(is_on),
        });
        config.security.http_token = access::read_token(token, token_file);
    }
    if let Some(bridges) = bridges {
        config.settings.bridges = bridges::read(&bridges);
    }
    if let Some(kafka) = kafka {
        config.settings.kafka = read_kafka(kafka, &mut config.fixed);
    }
    if let Some(topics) = topics {
        config.settings.policies = Arc::new(topics::read(&topics, schema_registry.is_some()));
    }
    config.settings.schema_registry = schema_registry.as_ref().and_then(schema_registry::read);
    if let Some(limits) = limits {
        limits::read(&limits, &mut config.settings.limits);
    }
    if let Some(metrics) = metrics {
        read_metrics(&metrics, &mut config.monitoring);
    }
    config.collector = tracing.as_ref().and_then(read_tracing);
    if let Some(log) = log {
        let [format, level] = log.table(["format", "level"]);
        set(&mut config.log_format, format, values::log_format);
        set(&mut config.log_level, level, values::log_level);
    }
}

fn read_kafka(table: Entry<'_>, fixed: &mut FixedSettings) -> KafkaSettings {
    let mut kafka = KafkaSettings::default();
    let (whole, before) = (table.clone(), table.count_problems());
    for entry in table.leaves() {
        let Some(path) = entry.path.strip_prefix("kafka.") else {
            entry.complain("it must be a table, written [kafka]");
            continue;
        };
        let (client, name) = values::kafka_client(path);
        let secret_in_file = name.strip_suffix("_file").filter(|it| SECRETS.contains(it));
        let name = secret_in_file.unwrap_or(name);
        let value = match secret_in_file {
            Some(_) => access::read_secret(None, Some(entry.clone())),
            None => entry.parse_list(|text| match name {
                "bootstrap.servers" | "metadata.broker.list" => values::brokers(text),
                _ => Ok(text.to_owned()),
            }),
        };
        if name == "sasl.kerberos.keytab"
            && value.as_deref().map(Path::new).is_some_and(|it| it.is_absolute() && !it.exists())
        {
            entry.warn("there is no such file");
        }
        if !is_renewable(name) {
            entry.note_in(fixed, "");
        }
        match value.map(|value| kafka.set(client, name, &value)) {
            Some(Err(PropertyProblem::Unknown)) => {
                entry.complain(unknown_key(name, KafkaSettings::well_known_names()));
            }
            Some(Err(PropertyProblem::Refused(why))) => entry.complain(why),
            Some(Ok(())) | None => {}
        }
    }
    // Otherwise the check would call a property missing that only could not be read.
    if whole.count_problems() == before
        && let Err(why) = kafka.check()
    {
        whole.complain(why);
    }
    kafka
}

fn read_metrics(table: &Entry<'_>, monitoring: &mut Monitoring) {
    let [stall_after, max_links, max_groups, group_retention] =
        table.table(["stall_after", "max_links", "max_groups", "group_retention"]);
    let cap = |text: &str| count(text, 0..=1_000_000);
    set(&mut monitoring.stall_after, stall_after, |it| duration(it, Duration::from_secs(1)));
    set(&mut monitoring.max_links, max_links, cap);
    set(&mut monitoring.max_groups, max_groups, cap);
    set(&mut monitoring.group_retention, group_retention, |it| {
        duration(it, Duration::from_secs(5))
    });
}

fn read_tracing(table: &Entry<'_>) -> Option<Collector> {
    let [endpoint, tls] = table.table(["otlp_endpoint", "tls"]);
    let tls = tls.map(|it| listeners::read_client_tls(&it)).filter(|it| it.check().is_ok());
    table.needs("otlp_endpoint", endpoint)?.parse(|it| Collector::new(it, &tls.unwrap_or_default()))
}
