//! Checks a client's token: a JWT that a trusted issuer has signed.

use std::{path::PathBuf, sync::Arc, time::Duration};

use jsonwebtoken::{
    Algorithm, AlgorithmFamily, DecodingKey, Validation, decode, decode_header, errors::ErrorKind,
};
use router_protocol::quoted;
use serde_json::Value;

use crate::runtime::unix_ms;

/// How far the issuer's clock may be ahead. This never extends a token's expiry.
const CLOCK_SKEW_SECONDS: u64 = 5;

/// The settings under `[oauth]`.
#[derive(Debug, PartialEq, Eq)]
pub struct OAuth {
    pub issuer: String,
    pub audience: String,
    /// A file with the issuer's keys. Without it, the keys are fetched from the issuer.
    pub jwks_file: Option<PathBuf>,
    /// The CA certificates that verify the issuer's TLS certificate. `None` uses the system's.
    pub ca: Option<PathBuf>,
    pub name_claim: String,
    pub roles_claim: String,
}

/// What a verified token says about its client.
#[derive(Debug)]
pub(crate) struct Bearer {
    pub(crate) name: String,
    pub(super) roles: Vec<String>,
    expires_unix_ms: i64,
    checked_by: Arc<OAuth>,
}

impl Bearer {
    pub(crate) fn time_left(&self) -> Duration {
        Duration::from_millis(self.expires_unix_ms.saturating_sub(unix_ms()).max(0) as u64)
    }
}

/// A token that has not been verified. It has no `Debug`, and no error quotes any of it.
pub(super) struct Unchecked {
    text: String,
    pub(super) algorithm: Algorithm,
    pub(super) key_id: Option<String>,
}

impl Unchecked {
    /// Whether a password has the form of a JWT, which begins with `{"` in base64.
    pub(super) fn is_meant(password: &str) -> bool {
        password.starts_with("eyJ") && password.matches('.').count() == 2
    }

    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim().to_owned();
        let header = decode_header(&text).map_err(|_| "the token is no signed JWT")?;
        // With HMAC, anyone could forge a token by using a public key as the secret.
        if header.alg.family() == AlgorithmFamily::Hmac {
            return Err(format!(
                "the token is signed by {:?}, and only public keys are taken",
                header.alg
            ));
        }
        Ok(Self { text, algorithm: header.alg, key_id: header.kid })
    }

    /// Verifies the token's signature and claims. Takes up to a millisecond for each key.
    pub(super) fn check(self, keys: &[DecodingKey], oauth: Arc<OAuth>) -> Result<Bearer, String> {
        let mut rules = Validation::new(self.algorithm);
        rules.set_issuer(&[&oauth.issuer]);
        rules.set_audience(&[&oauth.audience]);
        rules.set_required_spec_claims(&["exp", "iss", "aud"]);
        (rules.validate_nbf, rules.leeway) = (true, CLOCK_SKEW_SECONDS);
        let results = keys
            .iter()
            .map(|key| decode::<Value>(&self.text, key, &rules).map_err(|it| it.into_kind()));
        let mut signed = results.filter(|it| !matches!(it, Err(ErrorKind::InvalidSignature)));
        let claims = signed
            .next()
            .unwrap_or(Err(ErrorKind::InvalidSignature))
            .map_err(|it| oauth.explain(it))?
            .claims;
        let name =
            claim(&claims, &oauth.name_claim).and_then(Value::as_str).filter(|it| !it.is_empty());
        let name = name.ok_or_else(|| {
            format!("the token has no name in its claim {}", quoted(&oauth.name_claim))
        })?;
        let roles = match claim(&claims, &oauth.roles_claim) {
            Some(Value::String(words)) => words.split_whitespace().map(str::to_owned).collect(),
            Some(Value::Array(all)) => {
                all.iter().filter_map(Value::as_str).map(str::to_owned).collect()
            }
            _ => Vec::new(),
        };
        let expires_unix_ms = (claims["exp"].as_f64().unwrap_or(0.0) * 1000.0) as i64;
        if expires_unix_ms <= unix_ms() {
            return Err(oauth.explain(ErrorKind::ExpiredSignature));
        }
        Ok(Bearer { name: name.to_owned(), roles, expires_unix_ms, checked_by: oauth })
    }
}

impl OAuth {
    pub(super) fn would_take(&self, bearer: &Bearer) -> bool {
        self.issuer == bearer.checked_by.issuer && self.audience == bearer.checked_by.audience
    }

    fn explain(&self, error: ErrorKind) -> String {
        match error {
            ErrorKind::InvalidSignature => "the token's signature is wrong".to_owned(),
            ErrorKind::InvalidIssuer => format!("the token's issuer is not {}", self.issuer),
            ErrorKind::InvalidAudience => format!("the token's audience is not {}", self.audience),
            ErrorKind::ExpiredSignature => "the token has expired".to_owned(),
            ErrorKind::ImmatureSignature => "the token is not valid yet".to_owned(),
            ErrorKind::MissingRequiredClaim(name) => format!("the token has no claim {name}"),
            _ => "the token is malformed, or does not fit its key".to_owned(),
        }
    }
}

/// `path` is a dotted path, or a claim's whole name, which may be a URL with dots of its own.
fn claim<'a>(claims: &'a Value, path: &str) -> Option<&'a Value> {
    claims.get(path).or_else(|| path.split('.').try_fold(claims, |value, key| value.get(key)))
}
