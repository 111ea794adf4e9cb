//! The router's configuration, and where it comes from.

mod access;
mod bridges;
mod limits;
mod listeners;
mod mq;
mod oauth;
mod original;
mod peer;
mod reader;
mod reload;
mod schema;
mod schema_registry;
mod topics;
mod values;

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::Path,
};

use router_actors::{Collector, ListenerConfig, Monitoring, Need, Security, Settings};
use tracing::Level;

pub(crate) use self::{
    bridges::losses,
    listeners::exposures,
    peer::peer,
    reader::unknown_key,
    reload::{FixedSettings, bridge_changes, next_bridges},
    schema_registry::exposure as registry_exposure,
    values::{
        LogFormat, brokers, count, duration, expand, flag, log_format, log_level, one_of, read_all,
        secret, secret_line, socket_address,
    },
};
use crate::Error;

const AMQP_PORT: u16 = 5672;
const HTTP_PORT: u16 = 8080;

/// Half of the file descriptors that the router keeps back from AMQP connections.
const HTTP_CONNECTIONS: usize = 128;

/// A checked configuration. The default is that of the program when it is given no argument.
#[derive(Debug, Clone)]
pub struct Config {
    pub(crate) listeners: Option<Vec<ListenerConfig>>,
    /// The security settings without the listeners, which [`Self::security`] adds.
    pub(crate) security: Security,
    /// The rights in Kafka that the users' permissions call for.
    pub(crate) needs: BTreeSet<Need>,
    pub(crate) http: Option<SocketAddr>,
    pub(crate) http_connections: usize,
    /// Where to listen if no address is given.
    pub(crate) default_host: IpAddr,
    pub(crate) monitoring: Monitoring,
    /// Where spans go, if messages are traced.
    pub(crate) collector: Option<Collector>,
    pub(crate) settings: Settings,
    pub(crate) fixed: FixedSettings,
    /// Warnings about how the file was read, such as settings that were ignored.
    pub(crate) notices: Vec<String>,
    pub(crate) embedded_kafka: bool,
    pub(crate) log_format: LogFormat,
    pub(crate) log_level: Level,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listeners: None,
            security: Security::default(),
            needs: BTreeSet::new(),
            http: None,
            http_connections: HTTP_CONNECTIONS,
            default_host: Ipv4Addr::LOCALHOST.into(),
            monitoring: Monitoring::default(),
            collector: None,
            settings: Settings::default(),
            fixed: FixedSettings::default(),
            notices: Vec::new(),
            embedded_kafka: false,
            log_format: LogFormat::Text,
            log_level: Level::INFO,
        }
    }
}

impl Config {
    /// Reads a TOML file or, if its name ends in `.properties`, a file of the original bridge. An
    /// error lists every problem in it.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let name = path.as_ref().display().to_string();
        let problem = |what: String| Error::Config(format!("{name}: {what}"));
        let bytes = values::file_bytes(path.as_ref()).map_err(problem)?;
        let text = values::file_text(&bytes);
        if name.to_ascii_lowercase().ends_with(".properties") {
            // Java's own encoding for these files is Latin-1.
            let latin1 = |_| bytes.iter().copied().map(char::from).collect();
            return original::read(&name, &text.unwrap_or_else(latin1));
        }
        let folder = path.as_ref().parent().unwrap_or(Path::new(""));
        schema::read(&name, folder, &text.map_err(problem)?)
    }

    /// Reads TOML text, as [`Self::from_file`] reads a file. Paths in it are relative to the
    /// current folder.
    pub fn from_toml(text: &str) -> Result<Self, Error> {
        schema::read("configuration", Path::new(""), text)
    }

    /// Uses a Kafka in this process's memory instead of the configured brokers. It is for trying
    /// things out: it keeps only the last few megabytes, and nothing across restarts.
    #[must_use]
    pub fn with_embedded_kafka(self) -> Self {
        Self { embedded_kafka: true, ..self }
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let mut all = self.notices.clone();
        all.extend(self.settings.kafka.warning().map(str::to_owned));
        all.extend(exposures(&self.security()));
        all.extend(self.settings.schema_registry.as_deref().and_then(schema_registry::exposure));
        let http = self.http();
        if self.security.http_token.is_none() && !http.ip().to_canonical().is_loopback() {
            all.push(format!(
                "the page and the metrics at {http} need no token: set http.token_file in a TOML \
                 file, or give --http a loopback address"
            ));
        }
        all.extend(losses(&self.settings));
        all
    }

    /// Replaces all listeners with one at `address`, which keeps the first listener's
    /// other settings.
    pub(crate) fn listen_at(&mut self, address: SocketAddr) {
        let first = self.listeners.take().and_then(|all| all.into_iter().next());
        self.listeners = Some(vec![ListenerConfig {
            address,
            ..first.unwrap_or(ListenerConfig::plain(address))
        }]);
    }

    pub(crate) fn security(&self) -> Security {
        let default = || vec![ListenerConfig::plain((self.default_host, AMQP_PORT).into())];
        Security {
            listeners: self.listeners.clone().unwrap_or_else(default),
            ..self.security.clone()
        }
    }

    pub(crate) fn http(&self) -> SocketAddr {
        self.http.unwrap_or((self.default_host, HTTP_PORT).into())
    }
}
