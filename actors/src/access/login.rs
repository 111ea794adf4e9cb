//! One client's SASL login: the mechanisms offered to it, and the checks of its responses.

use std::{net::IpAddr, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use router_protocol::{Condition, LoginAnswer, LoginStep, quoted};
use tokio::sync::watch;

use super::{
    Identity, IssuerKeys, Password, PasswordChecker, Security, check_jwt,
    oauth::Unchecked,
    password::{Sha, random},
    scram::{Exchange, Greeting},
};
use crate::telemetry::Telemetry;

const EXTERNAL: &str = "EXTERNAL";
const SCRAM_SHA_512: &str = "SCRAM-SHA-512";
const SCRAM_SHA_256: &str = "SCRAM-SHA-256";
const PLAIN: &str = "PLAIN";
const OAUTHBEARER: &str = "OAUTHBEARER";
const XOAUTH2: &str = "XOAUTH2";
const ANONYMOUS: &str = "ANONYMOUS";

pub(crate) struct Login {
    security: watch::Receiver<Arc<Security>>,
    passwords: Arc<PasswordChecker>,
    keys: Arc<IssuerKeys>,
    telemetry: Arc<Telemetry>,
    listener: usize,
    address: IpAddr,
    /// The common name in the client's verified certificate.
    pub(crate) certified: Option<String>,
    /// What the client's next SASL response must contain.
    expected: Option<Expected>,
    /// Set when the login is granted.
    pub(crate) identity: Option<Identity>,
}

enum Expected {
    FirstResponse(String),
    Proof(Exchange, Arc<Password>),
}

/// The error text goes only to the log. The client learns only that its login failed.
type Answer = Result<LoginAnswer, String>;

impl Login {
    pub(crate) fn new(
        security: watch::Receiver<Arc<Security>>,
        passwords: Arc<PasswordChecker>,
        keys: Arc<IssuerKeys>,
        telemetry: Arc<Telemetry>,
        listener: usize,
        address: IpAddr,
    ) -> Self {
        Self {
            security,
            passwords,
            keys,
            telemetry,
            listener,
            address,
            certified: None,
            expected: None,
            identity: None,
        }
    }

    /// The mechanisms to offer, best first. EXTERNAL is left out where it would fail, because
    /// clients prefer it.
    pub(crate) fn mechanisms(&self) -> Vec<&'static str> {
        let security = self.security();
        // A certificate cannot log in as a user that has a password or key. Otherwise whoever
        // issues device certificates could impersonate that user.
        let certified = self.certified.as_ref().and_then(|name| security.users.get(name));
        let is_user = certified.is_some_and(|user| user.password.is_none() && user.key.is_none());
        let is_open = security.admits_anonymous(&security.listeners[self.listener]);
        let has_oauth = security.oauth.is_some();
        // The list may not be empty, so a client that has no way in is still asked for a password.
        let asks_password = security.has_passwords() || !(is_user || is_open || has_oauth);
        let all = [
            (EXTERNAL, is_user),
            (SCRAM_SHA_512, asks_password),
            (SCRAM_SHA_256, asks_password),
            (PLAIN, asks_password || has_oauth),
            (OAUTHBEARER, has_oauth),
            (XOAUTH2, has_oauth),
            // Event Hubs SDKs connect with ANONYMOUS, and then log in on `$cbs`.
            (ANONYMOUS, is_open || security.takes_tokens()),
        ];
        all.into_iter().filter_map(|(name, is_offered)| is_offered.then_some(name)).collect()
    }

    pub(crate) async fn answer(mut self: Box<Self>, step: LoginStep) -> (Box<Self>, LoginAnswer) {
        let answer = match (step, self.expected.take()) {
            (LoginStep::Skipped, _) if self.mechanisms().contains(&ANONYMOUS) => {
                self.start(ANONYMOUS.to_owned(), None).await
            }
            (LoginStep::Skipped, _) => Err("the client began without SASL, and must log in".into()),
            (LoginStep::Started { mechanism, response }, _) => {
                self.start(mechanism, response).await
            }
            (LoginStep::Continued(words), Some(Expected::FirstResponse(mechanism))) => {
                self.start(mechanism, Some(words)).await
            }
            (LoginStep::Continued(words), Some(Expected::Proof(exchange, password))) => {
                let name = exchange.greeting.name.clone();
                self.check(name, password, move |it| exchange.finish(&words, it).map(Some)).await
            }
            (LoginStep::Continued(_), None) => Err("a SASL response arrived out of turn".into()),
        };
        let answer = answer.unwrap_or_else(|why| {
            let why = format!("login failed: {why}{}", self.remark_on_certificate());
            LoginAnswer::Denied(Condition::UNAUTHORIZED_ACCESS.because(why))
        });
        self.telemetry.login_answered(&answer, self.identity.as_ref().and_then(Identity::user));
        (self, answer)
    }

    /// The end of a log line about a client that has not logged in. It is empty unless the client's
    /// certificate is valid and no way to log in.
    pub(crate) fn remark_on_certificate(&self) -> String {
        let unknown = self.certified.as_ref().filter(|_| !self.mechanisms().contains(&EXTERNAL));
        let remark =
            |it| format!("; its certificate's {} is no user without a password", quoted(it));
        unknown.map(String::as_str).map(remark).unwrap_or_default()
    }

    async fn start(&mut self, mechanism: String, response: Option<Vec<u8>>) -> Answer {
        if !self.mechanisms().contains(&&*mechanism) {
            return Err(format!("SASL mechanism {} is not offered", quoted(&mechanism)));
        }
        let malformed = || format!("a {mechanism} message is malformed, or names a second user");
        match (&*mechanism, response) {
            (ANONYMOUS, _) => Ok(self.grant(Identity::Anonymous { listener: self.listener }, None)),
            (EXTERNAL, wanted) => {
                let wanted = wanted.unwrap_or_default();
                let name = self.certified.clone();
                let name = name.filter(|name| wanted.is_empty() || wanted == name.as_bytes());
                Ok(self.grant(
                    Identity::User { name: name.ok_or_else(malformed)?, password: None },
                    None,
                ))
            }
            (_, None) => {
                self.expected = Some(Expected::FirstResponse(mechanism));
                Ok(LoginAnswer::Challenge(Vec::new()))
            }
            (OAUTHBEARER | XOAUTH2, Some(message)) => {
                self.check_token(bearer_token(&message).ok_or_else(malformed)?).await
            }
            (PLAIN, Some(message)) => {
                let (name, guess) = plain(&message).ok_or_else(malformed)?;
                if self.security().oauth.is_some() && Unchecked::is_meant(&guess) {
                    return self.check_token(&guess).await;
                }
                let password = self.passwords.password_of(&name, &self.security());
                self.check(name, password, move |it| it.is(&guess).then_some(None)).await
            }
            (scram, Some(message)) => {
                let sha = if scram == SCRAM_SHA_512 { Sha::Sha512 } else { Sha::Sha256 };
                let greeting = Greeting::parse(&message).ok_or_else(malformed)?;
                let password = self.passwords.password_of(&greeting.name, &self.security());
                let nonce = BASE64_STANDARD.encode(random::<18>());
                let exchange = greeting.challenge(sha, &password, &nonce);
                let challenge = exchange.challenge.clone().into_bytes();
                self.expected = Some(Expected::Proof(exchange, password));
                Ok(LoginAnswer::Challenge(challenge))
            }
        }
    }

    /// If the password is right, `check` returns `Some` with the SASL outcome's additional data.
    async fn check(
        &mut self,
        name: String,
        password: Arc<Password>,
        check: impl FnOnce(&Password) -> Option<Option<Vec<u8>>> + Send + 'static,
    ) -> Answer {
        let used = Some(Arc::clone(&password));
        match self.passwords.check(self.address, &name, move || check(&password)).await {
            Some(last_word) => Ok(self.grant(Identity::User { name, password: used }, last_word)),
            None if self.security().users.contains_key(&name) => {
                Err(format!("wrong password for user {}", quoted(&name)))
            }
            // The name is not logged, because people type passwords into the name field.
            None if self.security().oauth.is_some() => {
                Err("there is no user of that name, and the password is not a token".to_owned())
            }
            None => Err("there is no user of that name".to_owned()),
        }
    }

    async fn check_token(&mut self, token: &str) -> Answer {
        let identity = check_jwt(token, &self.security(), &self.keys, &self.passwords).await?;
        Ok(self.grant(identity, None))
    }

    fn grant(&mut self, identity: Identity, last_word: Option<Vec<u8>>) -> LoginAnswer {
        self.identity = Some(identity);
        LoginAnswer::Granted(last_word)
    }

    fn security(&self) -> Arc<Security> {
        Arc::clone(&self.security.borrow())
    }
}

/// The name and password of a PLAIN message (RFC 4616).
fn plain(message: &[u8]) -> Option<(String, String)> {
    let mut parts = str::from_utf8(message).ok()?.splitn(3, '\0');
    let (acts_as, name, password) = (parts.next()?, parts.next()?, parts.next()?);
    (acts_as.is_empty() || acts_as == name).then(|| (name.to_owned(), password.to_owned()))
}

/// The token in an OAUTHBEARER (RFC 7628) or XOAUTH2 message. The message's user name is ignored:
/// only the token says who the client is.
fn bearer_token(message: &[u8]) -> Option<&str> {
    let value =
        str::from_utf8(message).ok()?.split('\x01').find_map(|it| it.strip_prefix("auth="))?;
    let (scheme, token) = value.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}
