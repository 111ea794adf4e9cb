//! The `health` command, for a container that has no HTTP client.

use std::net::{Ipv4Addr, Ipv6Addr};

use router_actors::WebClient;

use crate::{Config, Error};

/// Asks the router that runs with `config` for `/healthy`.
pub(super) fn check(config: &Config) -> Result<(), Error> {
    let mut address = config.http();
    if address.ip().is_unspecified() {
        let (v4, v6) = (Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into());
        address.set_ip(if address.is_ipv4() { v4 } else { v6 });
    }
    let scheme = if config.security.http_tls.is_some() { "https" } else { "http" };
    let answer = WebClient::without_verification().get(&format!("{scheme}://{address}/healthy"));
    answer.map(drop).map_err(|why| Error::Failed(format!("no router answers at {address}: {why}")))
}
