//! The keys under `[oauth]`.

use std::sync::Arc;

use router_actors::{OAuth, WebClient};
use url::Url;

use super::{reader::Entry, values};

pub(super) fn read(table: &Entry<'_>) -> Option<Arc<OAuth>> {
    let [issuer, audience, jwks_file, ca, name_claim, roles_claim] =
        table.table(["issuer", "audience", "jwks_file", "ca", "name_claim", "roles_claim"]);
    let issuer = table.needs("issuer", issuer).and_then(|entry| {
        entry.parse(|text| {
            let is_url = Url::parse(text).is_ok_and(|it| matches!(it.scheme(), "http" | "https"));
            match is_url || jwks_file.is_some() {
                true => values::secret(text),
                false => {
                    Err("without a `jwks_file`, it must be the issuer's https:// URL".to_owned())
                }
            }
        })
    });
    let audience = table.needs("audience", audience).and_then(|it| it.parse(values::secret));
    let claim = |entry: Option<Entry<'_>>, default: &str| {
        entry.and_then(|it| it.parse(values::secret)).unwrap_or_else(|| default.to_owned())
    };
    let (name_claim, roles_claim) = (claim(name_claim, "sub"), claim(roles_claim, "scope"));
    let ca = ca.and_then(|entry| {
        entry
            .file()
            .filter(|path| WebClient::new(Some(path)).map_err(|why| entry.complain(why)).is_ok())
    });
    let path = jwks_file.as_ref().and_then(Entry::file);
    let oauth = OAuth {
        issuer: issuer?,
        audience: audience?,
        jwks_file: path,
        ca,
        name_claim,
        roles_claim,
    };
    if let Some(entry) = jwks_file.filter(|_| oauth.jwks_file.is_some())
        && let Err(why) = oauth.count_keys()
    {
        entry.complain(why);
    }
    Some(Arc::new(oauth))
}

/// A warning if the issuer's signing keys are fetched over the network without TLS.
pub(super) fn exposure(oauth: &OAuth) -> Option<String> {
    let url = Url::parse(&oauth.issuer).ok().filter(|_| oauth.jwks_file.is_none())?;
    values::is_exposed(&url)
        .then(|| format!("{url} has no TLS: whoever can change its answers can log in"))
}
