//! Gets a token for Kafka by OAuth's client credentials grant.
//!
//! The properties have librdkafka's names, but the router reads them itself: librdkafka would
//! request a token for each client, and the router makes many clients.

use std::{path::Path, time::Duration};

use oauth2::{
    ClientId, ClientSecret, RequestTokenError, Scope, TokenResponse, TokenUrl, basic::BasicClient,
};
use router_protocol::quoted;
use serde_json::{Map, Value};

use super::{Token, Values};
use crate::runtime::{WebClient, unix_ms};

pub(super) const METHOD: &str = "sasl.oauthbearer.method";
const GRANT_TYPE: &str = "sasl.oauthbearer.grant.type";
const ENDPOINT: &str = "sasl.oauthbearer.token.endpoint.url";
const CLIENT_ID: &str = "sasl.oauthbearer.client.id";
const CLIENT_SECRET: &str = "sasl.oauthbearer.client.secret";
const SCOPE: &str = "sasl.oauthbearer.scope";
const EXTENSIONS: &str = "sasl.oauthbearer.extensions";
const AUTHORITIES: &str = "https.ca.location";

/// For a token that does not say how long it lasts.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(300);

/// Whether the router reads this property, and librdkafka must not see it.
pub(in crate::kafka) fn is_own_property(name: &str) -> bool {
    [METHOD, GRANT_TYPE, ENDPOINT, CLIENT_ID, CLIENT_SECRET, SCOPE, EXTENSIONS, AUTHORITIES]
        .contains(&name)
}

pub(super) struct Grant {
    endpoint: TokenUrl,
    id: ClientId,
    secret: ClientSecret,
    scope: Option<Scope>,
    extensions: Vec<String>,
    web: WebClient,
}

impl Grant {
    pub(super) fn of(values: &Values) -> Result<Self, String> {
        let optional = |name: &str| values.get(name).filter(|it| !it.trim().is_empty());
        let required = |name: &str| {
            optional(name).cloned().ok_or_else(|| {
                format!("OAUTHBEARER needs {ENDPOINT}, {CLIENT_ID} and {CLIENT_SECRET}; {name} is missing")
            })
        };
        for (name, only) in [(METHOD, "oidc"), (GRANT_TYPE, "client_credentials")] {
            if optional(name).is_some_and(|it| !it.trim().eq_ignore_ascii_case(only)) {
                return Err(format!("{name} can only be {only}"));
            }
        }
        let endpoint = TokenUrl::new(required(ENDPOINT)?).ok();
        let endpoint = endpoint.filter(|it| {
            matches!(it.url().scheme(), "http" | "https") && it.url().password().is_none()
        });
        let pairs = optional(EXTENSIONS).into_iter().flat_map(|it| it.split(','));
        let pairs: Option<Vec<_>> = pairs.map(|it| it.split_once('=')).collect();
        let pairs =
            pairs.ok_or_else(|| format!("{EXTENSIONS} must be like key=value,key=value"))?;
        let authorities = optional(AUTHORITIES).filter(|&it| it != "probe").map(Path::new);
        Ok(Self {
            endpoint: endpoint
                .ok_or_else(|| format!("{ENDPOINT} must be an https:// or http:// URL"))?,
            id: ClientId::new(required(CLIENT_ID)?),
            secret: ClientSecret::new(required(CLIENT_SECRET)?),
            scope: optional(SCOPE).cloned().map(Scope::new),
            extensions: pairs
                .iter()
                .flat_map(|(key, it)| [key, it].map(|it| it.trim().to_owned()))
                .collect(),
            web: WebClient::new(authorities)?,
        })
    }

    /// Blocks. Requests a token. An error never quotes the response's body, which may hold a token.
    pub(super) fn token(self) -> Result<Token, String> {
        let (place, asked) = (self.endpoint.to_string(), unix_ms());
        let client =
            BasicClient::new(self.id).set_client_secret(self.secret).set_token_uri(self.endpoint);
        let request = client.exchange_client_credentials().add_scopes(self.scope);
        let answer = request
            .request(&|request| self.web.send(request).map(|it| it.map(standard_form)))
            .map_err(|error| match error {
                RequestTokenError::ServerResponse(refusal) => {
                    format!("{place} refuses the client: {}", quoted(&refusal.to_string()))
                }
                RequestTokenError::Request(error) => format!("{place} does not answer: {error}"),
                RequestTokenError::Parse(..) | RequestTokenError::Other(_) => {
                    format!("the answer of {place} is no OAuth token")
                }
            })?;
        let lifetime = answer.expires_in().unwrap_or(ASSUMED_LIFETIME).as_millis();
        Ok(Token {
            value: answer.access_token().secret().clone(),
            expires_unix_ms: asked.saturating_add(lifetime.min(u32::MAX.into()) as i64),
            extensions: self.extensions,
        })
    }
}

/// Rewrites a token response into OAuth's standard form. librdkafka needs only `access_token`, so
/// some servers leave out `token_type`, give `expires_in` as text, or leave the lifetime to the
/// token's own `exp`.
fn standard_form(body: Vec<u8>) -> Vec<u8> {
    let Ok(mut answer) = serde_json::from_slice::<Map<String, Value>>(&body) else { return body };
    let claims = answer
        .get("access_token")
        .and_then(Value::as_str)
        .map(jsonwebtoken::dangerous::insecure_decode_claims::<Value>);
    let own = claims
        .and_then(|it| it.ok()?["exp"].as_i64())
        .map(|exp| exp.saturating_sub(unix_ms() / 1000).max(0));
    let stated =
        answer.get("expires_in").and_then(|it| it.as_i64().or_else(|| it.as_str()?.parse().ok()));
    answer.insert("expires_in".to_owned(), stated.or(own).into());
    answer.entry("token_type").or_insert("Bearer".into());
    Value::Object(answer).to_string().into_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_with_its_lifetime_as_text_and_no_type_is_understood() {
        let body = standard_form(br#"{"access_token":"x","expires_in":"3599"}"#.to_vec());
        let answer: oauth2::basic::BasicTokenResponse = serde_json::from_slice(&body).unwrap();
        assert_eq!(answer.expires_in(), Some(Duration::from_secs(3599)));
    }
}
