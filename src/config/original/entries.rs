//! The settings of a `.properties` file and of the environment, under one set of names.

use std::{collections::BTreeMap, env};

use java_properties::{LineContent, PropertiesIter};

use super::placeholders::expand;
use crate::{Error, config::reader::unknown_key};

/// The three naming schemes that the original bridge used for its settings over the years.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Family {
    Rhiot,
    EnMasse,
    Strimzi,
}

/// For each setting: its Strimzi, Rhiot and EnMasse names, and its environment variables' suffix.
const NAMES: [[&str; 4]; 15] = [
    ["kafka.bootstrap.servers", "bootstrap.servers", "kafka.bootstrapServers", "BOOTSTRAP_SERVERS"],
    ["kafka.producer.acks", "acks", "", "PRODUCER_ACKS"],
    [
        "kafka.consumer.auto.offset.reset",
        "auto.offset.reset",
        "kafka.consumer.autoOffsetReset",
        "CONSUMER_AUTO_OFFSET_RESET",
    ],
    ["kafka.producer.key.serializer", "key.serializer", "kafka.producer.keySerializer", ""],
    ["kafka.producer.value.serializer", "value.serializer", "kafka.producer.valueSerializer", ""],
    ["kafka.consumer.key.deserializer", "key.deserializer", "kafka.consumer.keyDeserializer", ""],
    [
        "kafka.consumer.value.deserializer",
        "value.deserializer",
        "kafka.consumer.valueDeserializer",
        "",
    ],
    [
        "kafka.consumer.enable.auto.commit",
        "enable.auto.commit",
        "kafka.consumer.enableAutoCommit",
        "",
    ],
    ["amqp.flowCredit", "flow.credit", "amqp.flow-credit", "AMQP_FLOW_CREDIT"],
    ["amqp.host", "bind.host", "", "AMQP_HOST"],
    ["amqp.port", "bind.port", "", "AMQP_PORT"],
    [
        "amqp.messageConverter",
        "message.converter",
        "amqp.message-converter",
        "AMQP_MESSAGE_CONVERTER",
    ],
    ["amqp.mode", "", "", "AMQP_MODE"],
    ["amqp.certDir", "", "", "AMQP_CERT_DIR"],
    ["amqp.enabled", "", "", "AMQP_ENABLED"],
];

/// The variables that the start script of Strimzi's image read, besides those of `NAMES`.
const SCRIPT_VARIABLES: [(&str, &str); 5] = [
    ("KAFKA_BRIDGE_ID", "bridge.id"),
    ("KAFKA_BRIDGE_HTTP_ENABLED", "http.enabled"),
    ("KAFKA_BRIDGE_HTTP_HOST", "http.host"),
    ("KAFKA_BRIDGE_HTTP_PORT", "http.port"),
    ("EMBEDDED_HTTP_SERVER_PORT", "EMBEDDED_HTTP_SERVER_PORT"),
];

/// Variables from which that script set up TLS and logins, each with what to set instead. They are
/// refused, because ignoring them would silently turn the security off.
const SECURITY_VARIABLES: [(&str, &str); 5] = [
    ("KAFKA_BRIDGE_TRUSTED_CERTS", "kafka.ssl.ca.location"),
    ("KAFKA_BRIDGE_OAUTH_CONFIG", "the kafka.sasl.oauthbearer properties"),
    ("KAFKA_BRIDGE_TLS", "kafka.security.protocol and kafka.ssl.ca.location"),
    ("KAFKA_BRIDGE_TLS_AUTH_CERT", "kafka.ssl.certificate.location and kafka.ssl.key.location"),
    (
        "KAFKA_BRIDGE_SASL_MECHANISM",
        "kafka.sasl.mechanism, kafka.sasl.username and kafka.sasl.password",
    ),
];

pub(super) struct Entry {
    pub(super) value: String,
    /// Such as `bridge.properties:7: bind.port`, or a variable's name.
    pub(super) origin: String,
}

pub(super) struct Entries {
    pub(super) family: Family,
    file: String,
    unread: BTreeMap<String, Entry>,
    notices: Vec<String>,
    problems: Vec<String>,
}

impl Entries {
    pub(super) fn read(file: &str, text: &str) -> Self {
        let (unread, notices, problems) = Default::default();
        let mut entries =
            Self { family: Family::EnMasse, file: file.into(), unread, notices, problems };
        let keys = entries.add_lines(file, "", text);
        let has = |column: usize| keys.iter().any(|key| NAMES.iter().any(|it| it[column] == key));
        let is_strimzi = |key: &String| {
            let prefixes = ["kafka.bootstrap.servers", "amqp.enabled", "bridge.", "http."];
            prefixes.iter().any(|prefix| key.starts_with(prefix))
        };
        let converter = entries.unread.get("amqp.messageConverter");
        if keys.iter().any(is_strimzi)
            || converter
                .is_some_and(|it| expand(&it.value).is_ok_and(|it| it.starts_with("io.strimzi.")))
        {
            entries.family = Family::Strimzi;
        } else if has(1) && !has(2) {
            entries.family = Family::Rhiot;
        }
        entries.add_environment();
        entries
    }

    /// The keys and values that have not been taken yet.
    pub(super) fn unread(&self) -> impl Iterator<Item = (String, String)> {
        self.unread.iter().map(|(key, entry)| (key.clone(), entry.value.clone()))
    }

    /// Parses and removes a setting.
    pub(super) fn take<T>(
        &mut self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        let Entry { value, origin } = self.unread.remove(key)?;
        let parsed = expand(&value).and_then(|value| parse(&value));
        parsed.map_err(|problem| self.complain(&origin, &problem)).ok()
    }

    /// Removes settings, and gives those whose placeholders can be expanded.
    pub(super) fn take_all(&mut self, is_wanted: impl Fn(&str) -> bool) -> BTreeMap<String, Entry> {
        let taken = Vec::from_iter(self.unread.extract_if(.., |key, _| is_wanted(key)));
        let expanded = |(key, Entry { value, origin }): (String, Entry)| {
            let value = expand(&value).map_err(|problem| self.complain(&origin, &problem)).ok()?;
            Some((key, Entry { value, origin }))
        };
        taken.into_iter().filter_map(expanded).collect()
    }

    /// Removes settings with a notice. Their values are not expanded, so any
    /// placeholder is allowed.
    pub(super) fn ignore(&mut self, is_ignored: impl Fn(&str) -> bool, why: &str) {
        for (_, entry) in Vec::from_iter(self.unread.extract_if(.., |key, _| is_ignored(key))) {
            self.notice_of(&entry.origin, &format!("is ignored: {why}"));
        }
    }

    /// Adds a notice about a setting. `text` continues a sentence that begins with `origin`.
    pub(super) fn notice_of(&mut self, origin: &str, text: &str) {
        self.notices.push(format!("{origin} {text}"));
    }

    pub(super) fn notice(&mut self, text: &str) {
        self.notices.push(format!("{}: {text}", self.file));
    }

    pub(super) fn complain(&mut self, origin: &str, problem: &str) {
        self.problems
            .push(format!("{origin}: {problem}").replace(router_protocol::is_unsafe_to_show, " "));
    }

    pub(super) fn complain_of_all(&mut self, problem: &str) {
        self.complain(&self.file.clone(), problem);
    }

    /// Returns the notices. A key that nobody took is a problem.
    pub(super) fn finish(mut self) -> Result<Vec<String>, Error> {
        for (key, Entry { origin, value }) in std::mem::take(&mut self.unread) {
            // The key may be the second line of a password or a private key, so it is not repeated.
            if let Some(line) = origin
                .strip_suffix(&format!(": {key}"))
                .filter(|_| !key.contains('.') || value.is_empty())
            {
                self.complain(line, "this is no known setting; does the line before lack a `\\`?");
                continue;
            }
            let known =
                NAMES.iter().flat_map(|names| &names[..3]).copied().filter(|it| !it.is_empty());
            self.complain(&origin, &unknown_key(&key, known));
        }
        if self.problems.is_empty() {
            Ok(self.notices)
        } else {
            Err(Error::Config(self.problems.join("\n")))
        }
    }

    /// Adds lines in Java's properties syntax, with `prefix` before each key. Returns the keys
    /// before they are translated by `NAMES`.
    fn add_lines(&mut self, source: &str, prefix: &str, text: &str) -> Vec<String> {
        // The parser would drop a last line that ends in a backslash, which Java keeps.
        let text = format!("{}\n", text.strip_prefix('\u{feff}').unwrap_or(text));
        let mut keys = Vec::new();
        for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
            let line = match line {
                Ok(line) => line,
                Err(error) => {
                    let origin = format!("{source}:{}", error.line_number().unwrap_or(1));
                    self.complain(&origin, "it has a malformed \\u escape");
                    break;
                }
            };
            let number = line.line_number();
            if let LineContent::KVPair(key, value) = line.consume_content() {
                let key = format!("{prefix}{}", key.trim());
                let names =
                    NAMES.iter().find(|names| !key.is_empty() && names[1..3].contains(&&*key));
                let entry = Entry {
                    value: value.trim().to_owned(),
                    origin: format!("{source}:{number}: {key}"),
                };
                self.unread.insert(names.map_or(key.clone(), |names| names[0].to_owned()), entry);
                keys.push(key);
            }
        }
        keys
    }

    /// Adds the settings from the environment. A variable that is read later overrides
    /// an earlier one.
    fn add_environment(&mut self) {
        self.add_enmasse_image_variables();
        for [key, _, _, ending] in NAMES.into_iter().filter(|names| !names[3].is_empty()) {
            let kafka = if key.starts_with("kafka.") { "KAFKA_" } else { "" };
            self.add_variable(&format!("{kafka}{ending}"), key);
            self.add_variable(&format!("KAFKA_BRIDGE_{ending}"), key);
        }
        SCRIPT_VARIABLES.into_iter().for_each(|(name, key)| self.add_variable(name, key));
        for (name, prefix) in [
            ("KAFKA_BRIDGE_PRODUCER_CONFIG", "kafka.producer."),
            ("KAFKA_BRIDGE_CONSUMER_CONFIG", "kafka.consumer."),
            ("KAFKA_BRIDGE_ADMIN_CLIENT_CONFIG", "kafka.admin."),
        ] {
            self.add_lines(name, prefix, &variable(name).unwrap_or_default());
        }
        for (name, instead) in SECURITY_VARIABLES {
            if variable(name).is_some_and(|value| value != "false") {
                self.complain(name, &format!("it is not read; set {instead} in the file"));
            }
        }
        let is_key = |name: &String| {
            ["kafka.", "amqp.", "http.", "bridge."].iter().any(|it| name.starts_with(it))
        };
        let dotted = env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(is_key);
        dotted.for_each(|name| self.add_variable(&name, &name));
    }

    /// The start script of EnMasse's image dialled the messaging service, and found both it and
    /// Kafka through Kubernetes's service variables.
    fn add_enmasse_image_variables(&mut self) {
        const HOST: &str = "MESSAGING_SERVICE_HOST";
        if self.family != Family::EnMasse || variable(HOST).is_none() {
            return;
        }
        self.unread
            .insert("amqp.mode".into(), Entry { value: "CLIENT".into(), origin: HOST.into() });
        self.add_variable(HOST, "amqp.host");
        self.add_variable("MESSAGING_SERVICE_PORT_AMQPS_BROKER", "amqp.port");
        self.add_variable("MESSAGING_SERVICE_PORT_INTERNAL", "amqp.port");
        if let Some((host, port)) =
            variable("KAFKA_SERVICE_HOST").zip(variable("KAFKA_SERVICE_PORT"))
        {
            let entry =
                Entry { value: format!("{host}:{port}"), origin: "KAFKA_SERVICE_HOST".into() };
            self.unread.insert("kafka.bootstrap.servers".into(), entry);
        }
    }

    fn add_variable(&mut self, name: &str, key: &str) {
        if let Some(value) = variable(name) {
            self.unread.insert(key.to_owned(), Entry { value, origin: name.to_owned() });
        }
    }
}

/// A variable's value, unless it is empty or a `tcp://` URL. Kubernetes sets `AMQP_PORT=tcp://...`
/// for any service named `amqp`, and that is not a setting.
fn variable(name: &str) -> Option<String> {
    let value = env::var(name).ok()?.trim().to_owned();
    (!value.is_empty() && !value.starts_with("tcp://")).then_some(value)
}
