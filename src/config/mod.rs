//! The router's configuration, and where it comes from.

mod reader;
mod schema;
mod values;

use std::{
    fs::File,
    io::Read,
    net::{Ipv4Addr, SocketAddr},
    path::Path,
};

use router_actors::Settings;
use tracing::Level;

pub(crate) use self::values::{LogFormat, brokers, log_format, log_level, socket_address};
use crate::Error;

/// Far above any real file, and it keeps a mistaken path from filling the memory.
const MAX_FILE_BYTES: u64 = 4 * 1024 * 1024;

/// A checked configuration. The default is that of the program when it is given no argument.
#[derive(Debug, Clone)]
pub struct Config {
    pub(crate) listeners: Vec<SocketAddr>,
    pub(crate) http: SocketAddr,
    pub(crate) settings: Settings,
    pub(crate) embedded_kafka: bool,
    pub(crate) log_format: LogFormat,
    pub(crate) log_level: Level,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listeners: vec![(Ipv4Addr::LOCALHOST, 5672).into()],
            http: (Ipv4Addr::LOCALHOST, 8080).into(),
            settings: Settings::default(),
            embedded_kafka: false,
            log_format: LogFormat::Text,
            log_level: Level::INFO,
        }
    }
}

impl Config {
    /// Reads a TOML file. An error lists every problem in it.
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
        schema::read(&name, &values::file_text(&bytes).map_err(problem)?)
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
}
