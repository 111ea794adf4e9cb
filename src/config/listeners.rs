//! The keys of the listeners, and the warnings about insecure listeners.

use std::sync::Arc;

use globset::GlobSet;
use router_actors::{ClientTls, KeyPair, ListenerConfig, Security, ServerTls};

use super::{
    reader::{Entry, set},
    values::{self, flag, socket_address},
};

/// `security` must have its users already.
pub(super) fn read_listeners(entry: &Entry<'_>, security: &Security) -> Vec<ListenerConfig> {
    let tables = entry.elements();
    if tables.is_empty() {
        entry.complain("there must be at least one");
    }
    let mut all: Vec<ListenerConfig> = Vec::new();
    for table in tables {
        let [address, tls, websocket, origins, proxy_protocol, anonymous] =
            table.table(["address", "tls", "websocket", "origins", "proxy_protocol", "anonymous"]);
        let address = table.needs("address", address).and_then(|address| {
            address.parse(|text| match socket_address(text)? {
                twice if twice.port() != 0 && all.iter().any(|it| it.address == twice) => {
                    Err(format!("another listener has {twice}"))
                }
                address => Ok(address),
            })
        });
        let mut listener = ListenerConfig::plain(address.unwrap_or(([0, 0, 0, 0], 0).into()));
        listener.tls = tls.and_then(|tls| read_server_tls(&tls));
        set(&mut listener.websocket, websocket, flag);
        if let Some(origins) = origins.as_ref().filter(|_| !listener.websocket) {
            origins.complain("it needs `websocket = true`");
        }
        listener.origins = origins.and_then(|it| read_origins(&it));
        set(&mut listener.proxy_protocol, proxy_protocol, flag);
        set(&mut listener.anonymous, anonymous, |text| match flag(text)? {
            true if security.anonymous.is_none() => {
                Err("there are users, so say in an [anonymous] table what others may do".into())
            }
            false if security.users.is_empty() && security.oauth.is_none() => {
                Err("there is no [[user]] to log in, and no [oauth]".into())
            }
            allowed => Ok(allowed),
        });
        all.push(listener);
    }
    all
}

fn read_origins(entry: &Entry<'_>) -> Option<Arc<GlobSet>> {
    let origin = |text: &str| {
        let text = text.trim().trim_end_matches('/').to_ascii_lowercase();
        match text.split_once("://") {
            Some((_, host)) if !host.contains('/') => values::glob(&text),
            _ => Err("it must be like \"https://shop.example.com\", with no path".to_owned()),
        }
    };
    let globs = entry.elements().into_iter().filter_map(|it| it.parse(origin));
    GlobSet::new(globs).map(Arc::new).map_err(|error| entry.complain(error)).ok()
}

pub(super) fn read_http_tls(table: &Entry<'_>) -> Option<Arc<ServerTls>> {
    let [cert, key] = table.table(["cert", "key"]);
    ServerTls::load(read_key_pair(table, cert, key)?, None)
        .map(Arc::new)
        .map_err(|why| table.complain(why))
        .ok()
}

fn read_server_tls(table: &Entry<'_>) -> Option<Arc<ServerTls>> {
    let [cert, key, client_ca] = table.table(["cert", "key", "client_ca"]);
    let pair = read_key_pair(table, cert, key);
    let client_ca = client_ca.map_or(Some(None), |entry| entry.file().map(Some));
    ServerTls::load(pair?, client_ca?).map(Arc::new).map_err(|why| table.complain(why)).ok()
}

pub(super) fn read_key_pair<'a>(
    table: &Entry<'a>,
    cert: Option<Entry<'a>>,
    key: Option<Entry<'a>>,
) -> Option<KeyPair> {
    let [cert, key] =
        [("cert", cert), ("key", key)].map(|(name, it)| table.needs(name, it)?.file());
    Some(KeyPair { cert: cert?, key: key? })
}

/// Warnings about what the network can reach without a login or without TLS.
pub(crate) fn exposures(security: &Security) -> Vec<String> {
    let mut found = Vec::new();
    for listener in
        security.listeners.iter().filter(|it| !it.address.ip().to_canonical().is_loopback())
    {
        let (address, tls) = (listener.address, listener.tls.as_ref());
        if security.admits_anonymous(listener) && !tls.is_some_and(|tls| tls.verifies_clients()) {
            found.push(format!(
                "anonymous access is on at {address}: whoever can reach it needs no login"
            ));
        }
        if security.has_passwords() && tls.is_none() {
            found.push(format!(
                "{address} has no TLS: SASL PLAIN sends passwords there in the clear"
            ));
        }
        if security.takes_tokens() && tls.is_none() {
            found.push(format!("{address} has no TLS: tokens are sent there in the clear"));
        }
    }
    found.extend(security.oauth.as_deref().and_then(super::oauth::exposure));
    found
}

pub(super) fn read_client_tls(table: &Entry<'_>) -> ClientTls {
    let [ca, cert, key] = table.table(["ca", "cert", "key"]);
    let has_pair = cert.is_some() || key.is_some();
    let pair = has_pair.then(|| read_key_pair(table, cert, key)).flatten();
    let tls = ClientTls { ca: ca.and_then(|ca| ca.file()), pair };
    if let Err(why) = tls.check() {
        table.complain(why);
    }
    tls
}
