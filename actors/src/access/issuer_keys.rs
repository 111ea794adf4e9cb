//! Keeps the OAuth issuer's public keys up to date.
//!
//! One task asks the issuer, so no number of logins can make it ask more often.

use std::{sync::Arc, time::Duration};

use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, jwk::Jwk};
use router_protocol::quoted;
use serde::Deserialize;
use serde_json::Value;
use tokio::{
    sync::{Notify, watch},
    task::spawn_blocking,
    time::{Instant, sleep},
};

use super::{OAuth, Security, oauth::Unchecked};
use crate::{
    runtime::{WebClient, read_file},
    telemetry::Telemetry,
};

/// A key that the issuer withdraws is trusted for up to this long.
const REFRESH_INTERVAL: Duration = Duration::from_secs(300);

const RETRY_INTERVAL: Duration = Duration::from_secs(30);

/// The least time between two requests. A login with a new key waits this out, so it is well
/// within the default `handshake_timeout`.
const MIN_PAUSE: Duration = Duration::from_secs(3);

struct Key {
    id: Option<String>,
    /// If the issuer names an algorithm for this key, tokens may use no other.
    algorithm: Option<Algorithm>,
    key: DecodingKey,
}

impl Key {
    /// `None` for a key that is not for signatures, is not public, or is of an unknown type.
    fn read(jwk: &Value) -> Option<Self> {
        let key = DecodingKey::from_jwk(&Jwk::deserialize(jwk).ok()?).ok()?;
        let algorithm = jwk["alg"].as_str().map(str::parse).transpose().ok()?;
        let signs = jwk["use"].as_str().is_none_or(|it| it == "sig")
            && key.family() != AlgorithmFamily::Hmac;
        signs.then(|| Self { id: jwk["kid"].as_str().map(str::to_owned), algorithm, key })
    }

    fn fits(&self, token: &Unchecked) -> bool {
        (token.key_id.is_none() || self.id.is_none() || token.key_id == self.id)
            && self.key.family() == token.algorithm.family()
            && self.algorithm.is_none_or(|it| it == token.algorithm)
    }
}

/// The keys from the last successful fetch, and the result of the latest fetch.
#[derive(Default)]
struct Known {
    source: Option<Arc<OAuth>>,
    keys: Vec<Key>,
    asked: Option<Instant>,
    failure: Option<String>,
}

impl Known {
    fn fitting(&self, token: &Unchecked, oauth: &OAuth) -> Vec<DecodingKey> {
        let is_current = self.source.as_ref().is_some_and(|it| it.has_keys_of(oauth));
        self.keys
            .iter()
            .filter(|it| is_current && it.fits(token))
            .map(|it| it.key.clone())
            .collect()
    }
}

#[derive(Default)]
pub(crate) struct IssuerKeys {
    known: watch::Sender<Known>,
    wanted: Notify,
}

impl IssuerKeys {
    /// The keys that may have signed `token`. If none is known, waits for the next fetch.
    pub(super) async fn for_token(
        &self,
        token: &Unchecked,
        oauth: &OAuth,
    ) -> Result<Vec<DecodingKey>, String> {
        let (now, mut news) = (Some(Instant::now()), self.known.subscribe());
        if news.borrow().fitting(token, oauth).is_empty() {
            self.wanted.notify_one();
        }
        let known =
            news.wait_for(|it| it.asked >= now || !it.fitting(token, oauth).is_empty()).await;
        let known = known.map_err(|error| error.to_string())?;
        match (known.fitting(token, oauth), &known.failure) {
            (keys, _) if !keys.is_empty() => Ok(keys),
            (_, Some(why)) => Err(format!("the token's key is not known, and {why}")),
            (_, None) => {
                Err("the issuer has no key with the token's key id and algorithm".to_owned())
            }
        }
    }

    /// Fetches the keys periodically, after a reload, and on demand, as long as the router runs.
    pub(crate) async fn follow(
        self: Arc<Self>,
        mut security: watch::Receiver<Arc<Security>>,
        telemetry: Arc<Telemetry>,
    ) {
        loop {
            let oauth = security.borrow_and_update().oauth.clone();
            if let Some(oauth) = oauth {
                self.refresh(oauth, &telemetry).await;
                sleep(MIN_PAUSE).await;
            }
            let has_failed = self.known.borrow().failure.is_some();
            tokio::select! {
                () = self.wanted.notified() => {}
                () = sleep(if has_failed { RETRY_INTERVAL } else { REFRESH_INTERVAL }) => {}
                Ok(()) = security.changed() => {}
            }
        }
    }

    async fn refresh(&self, oauth: Arc<OAuth>, telemetry: &Telemetry) {
        let (asked, source) = (Some(Instant::now()), Arc::clone(&oauth));
        let fetched = spawn_blocking(move || oauth.fetch_keys()).await;
        self.known.send_modify(|known| {
            let had_failed = known.failure.take().is_some();
            match fetched.unwrap_or_else(|panic| Err(panic.to_string())) {
                Ok(keys) => (known.source, known.keys) = (Some(source), keys),
                Err(why) => known.failure = Some(why),
            }
            known.asked = asked;
            telemetry.issuer_keys_fetched(known.failure.as_deref(), had_failed);
        });
    }
}

impl OAuth {
    /// Fetches the keys from the issuer or the file, and counts the usable ones. Blocks.
    pub fn count_keys(&self) -> Result<usize, String> {
        self.fetch_keys().map(|keys| keys.len())
    }

    fn has_keys_of(&self, other: &Self) -> bool {
        self.issuer == other.issuer && self.jwks_file == other.jwks_file
    }

    fn fetch_keys(&self) -> Result<Vec<Key>, String> {
        let (place, bytes) = match &self.jwks_file {
            Some(path) => (path.display().to_string(), read_file(path)?),
            None => {
                let web = WebClient::new(self.ca.as_deref())?;
                let url = self.discover(&web)?;
                (quoted(&url), web.get(&url)?)
            }
        };
        let set: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let keys =
            Vec::from_iter(set["keys"].as_array().into_iter().flatten().filter_map(Key::read));
        match keys.is_empty() {
            true => Err(format!("{place} is no JSON Web Key Set with a public key for signatures")),
            false => Ok(keys),
        }
    }

    /// The URL of the keys, by OpenID Connect Discovery.
    fn discover(&self, web: &WebClient) -> Result<String, String> {
        let url = format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/'));
        let document: Value = serde_json::from_slice(&web.get(&url)?).unwrap_or_default();
        match (document["issuer"].as_str(), document["jwks_uri"].as_str()) {
            (Some(issuer), _) if issuer != self.issuer => {
                Err(format!("{url} names another issuer, {}", quoted(issuer)))
            }
            (_, Some(keys)) if url.starts_with("https:") && !keys.starts_with("https:") => {
                Err(format!("{url} offers its keys without TLS"))
            }
            (_, Some(keys)) => Ok(keys.replace(char::is_control, "")),
            (_, None) => Err(format!("{url} has no jwks_uri")),
        }
    }
}
