//! The router's configuration, and where it comes from.

mod original;
mod reader;
mod schema;
mod values;

use std::{
    fs::File,
    io::Read,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::Path,
};

use router_actors::{Monitoring, Settings};
use tracing::Level;

pub(crate) use self::values::{LogFormat, brokers, log_format, log_level, socket_address};
pub(crate) use self::{
    reader::unknown_key,
    values::{duration, expand, one_of},
};
use crate::Error;

pub(crate) const AMQP_PORT: u16 = 5672;
const HTTP_PORT: u16 = 8080;

/// Far above any real file, and it keeps a mistaken path from filling the memory.
const MAX_FILE_BYTES: u64 = 4 * 1024 * 1024;

/// A checked configuration. The default is that of the program when it is given no argument.
#[derive(Debug, Clone)]
pub struct Config {
    pub(crate) listeners: Option<Vec<SocketAddr>>,
    pub(crate) http: Option<SocketAddr>,
    /// Where to listen if no address is given.
    pub(crate) default_host: IpAddr,
    pub(crate) monitoring: Monitoring,
    pub(crate) settings: Settings,
    /// What the user should know about the way that the file was read.
    pub(crate) notices: Vec<String>,
    pub(crate) embedded_kafka: bool,
    pub(crate) log_format: LogFormat,
    pub(crate) log_level: Level,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listeners: None,
            http: None,
            default_host: Ipv4Addr::LOCALHOST.into(),
            monitoring: Monitoring::default(),
            settings: Settings::default(),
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
        let mut bytes = Vec::new();
        File::open(&path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| problem(format!("cannot be read: {error}")))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(problem(format!("it is larger than {MAX_FILE_BYTES} bytes")));
        }
        let text = values::file_text(&bytes);
        if name.to_ascii_lowercase().ends_with(".properties") {
            // Java's own encoding for these files is Latin-1.
            let latin1 = |_| bytes.iter().copied().map(char::from).collect();
            return original::read(&name, &text.unwrap_or_else(latin1));
        }
        schema::read(&name, &text.map_err(problem)?)
    }

    /// Reads TOML text, as [`Self::from_file`] reads a file.
    pub fn from_toml(text: &str) -> Result<Self, Error> {
        schema::read("configuration", text)
    }

    /// Uses a Kafka in this process's memory instead of the configured brokers. It is for trying
    /// things out: it keeps only the last few megabytes, and nothing across restarts.
    #[must_use]
    pub fn with_embedded_kafka(self) -> Self {
        Self { embedded_kafka: true, ..self }
    }

    pub(crate) fn warnings(&self) -> impl Iterator<Item = &str> {
        self.notices.iter().map(String::as_str).chain(self.settings.kafka.warning())
    }

    pub(crate) fn listeners(&self) -> Vec<SocketAddr> {
        self.listeners.clone().unwrap_or_else(|| vec![(self.default_host, AMQP_PORT).into()])
    }

    pub(crate) fn http(&self) -> SocketAddr {
        self.http.unwrap_or((self.default_host, HTTP_PORT).into())
    }
}
