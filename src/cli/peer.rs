//! The options that say where the commands that are AMQP clients connect.

use std::{env, path::PathBuf};

use clap::Args;
use router_actors::{ClientTls, KeyPair, Peer};
use router_protocol::CloseReason;

use super::warn;
use crate::{Error, config};

#[derive(Debug, Args)]
pub(super) struct PeerOption {
    /// The router, or another AMQP 1.0 server: amqp[s]://[USER[:PASSWORD]@]HOST[:PORT]. The
    /// password may be in ROUTER_PASSWORD instead
    #[arg(long, default_value = "amqp://127.0.0.1:5672")]
    url: String,
    /// For amqps: the authorities to trust, instead of the system's
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// For amqps: a client certificate
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl PeerOption {
    /// Parses `--url` and the TLS options. clap does not parse the URL: its error would
    /// show the password.
    pub(super) fn peer(&self) -> Result<Peer, Error> {
        let pair = self.tls_cert.clone().zip(self.tls_key.clone());
        let tls = ClientTls {
            ca: self.tls_ca.clone(),
            pair: pair.map(|(cert, key)| KeyPair { cert, key }),
        };
        let tls = Some(tls).filter(|tls| tls.ca.is_some() || tls.pair.is_some());
        tls.iter().try_for_each(ClientTls::check).map_err(Error::Config)?;
        let peer = config::peer(&self.url, tls.as_ref());
        let mut peer = peer.map_err(|why| Error::Config(format!("--url: {why}")))?;
        if let Some(user) = peer.credentials.as_mut().filter(|user| user.password.is_empty()) {
            user.password = env::var("ROUTER_PASSWORD").unwrap_or_else(|_| {
                warn("--url has a user and no password, and ROUTER_PASSWORD is not set");
                String::new()
            });
        }
        Ok(peer)
    }
}

pub(super) fn failed(reason: CloseReason) -> Error {
    Error::Failed(reason.summary())
}
