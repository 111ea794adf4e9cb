//! The `--url` option of the commands that are AMQP clients.

use clap::Args;
use percent_encoding::percent_decode_str;
use router_actors::{Peer, client::ClientError};
use router_protocol::Credentials;
use url::{Host, Url};

use crate::{Error, config::AMQP_PORT};

#[derive(Debug, Args)]
pub(super) struct PeerOption {
    /// The router, or another AMQP 1.0 server: amqp://[USER:PASSWORD@]HOST[:PORT]
    #[arg(long, default_value = "amqp://127.0.0.1:5672")]
    url: String,
}

impl PeerOption {
    /// Not left to clap, whose error would repeat the password.
    pub(super) fn peer(&self) -> Result<Peer, Error> {
        let wrong = |why: &str| Error::Config(format!("--url: {why}"));
        let scheme = if self.url.contains("://") { "" } else { "amqp://" };
        let url =
            Url::parse(&format!("{scheme}{}", self.url)).map_err(|it| wrong(&it.to_string()))?;
        if url.scheme() != "amqp" {
            return Err(wrong("it must begin with amqp://"));
        }
        if !matches!(url.path(), "" | "/") || url.query().is_some() {
            return Err(wrong("it must end after the port; the address is a separate argument"));
        }
        let host = match url.host().ok_or_else(|| wrong("it has no host"))? {
            Host::Ipv6(address) => address.to_string(),
            host => host.to_string(),
        };
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let credentials = (!url.username().is_empty()).then(|| Credentials {
            username: decoded(url.username()),
            password: decoded(url.password().unwrap_or_default()),
        });
        Ok(Peer { host, port: url.port().unwrap_or(AMQP_PORT), credentials })
    }
}

pub(super) fn failed(error: ClientError) -> Error {
    Error::Failed(error.to_string())
}
