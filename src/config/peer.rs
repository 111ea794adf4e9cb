//! Reads the URL of an AMQP server.

use percent_encoding::percent_decode_str;
use router_actors::{ClientTls, Peer};
use router_protocol::Credentials;
use url::{Host, Url};

use super::AMQP_PORT;

const AMQPS_PORT: u16 = 5671;

/// Parses `amqp[s]://[USER[:PASSWORD]@]HOST[:PORT]`. An error never repeats the URL, which may
/// contain a password.
pub(crate) fn peer(text: &str, tls: Option<&ClientTls>) -> Result<Peer, String> {
    let scheme = if text.contains("://") { "" } else { "amqp://" };
    let url = Url::parse(&format!("{scheme}{}", text.trim())).map_err(|it| it.to_string())?;
    let (tls, port) = match (url.scheme(), tls) {
        ("amqp", None) => (None, AMQP_PORT),
        ("amqp", Some(_)) => return Err("it must begin with amqps://, since TLS is set up".into()),
        ("amqps", tls) => (Some(tls.cloned().unwrap_or_default()), AMQPS_PORT),
        _ => return Err("it must begin with amqp:// or amqps://".into()),
    };
    if !matches!(url.path(), "" | "/") || url.query().is_some() || url.fragment().is_some() {
        return Err(
            "it must end after the port; an address or a virtual host is given apart".into()
        );
    }
    let host = host_of(&url)?;
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let credentials = (!url.username().is_empty()).then(|| Credentials {
        username: decoded(url.username()),
        password: decoded(url.password().unwrap_or_default()),
        mechanism: None,
    });
    Ok(Peer { host, port: url.port().unwrap_or(port), credentials, tls, ..Peer::default() })
}

/// The URL's host, without the brackets of an IPv6 address.
pub(super) fn host_of(url: &Url) -> Result<String, String> {
    Ok(match url.host().ok_or("it has no host")? {
        Host::Ipv6(address) => address.to_string(),
        host => host.to_string(),
    })
}
