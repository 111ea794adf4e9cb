//! A connection's current login: from SASL, or from tokens that it has since put on `$cbs`.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use router_protocol::{CloseReason, Condition};
use router_routing::{Principal, Scopes, hub::Signature};

use crate::{
    access::{Identity, check_jwt, check_signature},
    amqp::link::ConnectionContext,
    runtime::{lock, messages, unix_ms},
};

/// Tells the connection actor that a token has been accepted.
pub(crate) struct LoginChanged;

messages!(LoginChanged);

/// The identity and scopes that a connection has from its accepted tokens.
#[derive(Default)]
pub(in crate::amqp) struct Tokens {
    /// `None` on a router without authentication, which accepts any token and ignores its content.
    identity: Option<Identity>,
    /// The paths that the shared-access signatures cover, and their expiries.
    scopes: Arc<Scopes>,
}

impl ConnectionContext {
    pub(crate) fn login(&self) -> Option<Identity> {
        let of_token = lock(&self.tokens).as_ref().and_then(|it| it.identity.clone());
        of_token.or_else(|| self.identity.get().cloned())
    }

    pub(in crate::amqp) fn has_put_token(&self) -> bool {
        lock(&self.tokens).is_some()
    }

    pub(in crate::amqp) fn has_sasl_login(&self) -> bool {
        self.identity.get().and_then(Identity::user).is_some()
    }

    /// Whether the client was admitted only to put a token on `$cbs`, and has not yet done so.
    pub(in crate::amqp) fn awaits_token(&self) -> bool {
        let security = self.services.security.borrow();
        matches!(self.login(), Some(Identity::Anonymous { listener }) if !security.admits_anonymous(&security.listeners[listener]))
    }

    /// What the peer may do now.
    pub(in crate::amqp) fn principal(&self) -> Arc<Principal> {
        let login = self.login();
        let principal = self.services.security.borrow().principal(login.as_ref());
        if !matches!(login, Some(Identity::Key { .. })) && !self.awaits_token() {
            return principal;
        }
        Arc::new(Principal {
            scopes: Some((self.scopes(), unix_ms())),
            ..Principal::clone(&principal)
        })
    }

    fn scopes(&self) -> Arc<Scopes> {
        lock(&self.tokens).as_ref().map(|it| Arc::clone(&it.scopes)).unwrap_or_default()
    }

    /// The time until the connection's last token expires. `None` for a login that never expires.
    pub(in crate::amqp) fn login_time_left(&self) -> Option<Duration> {
        match self.login()? {
            Identity::Token(bearer) => Some(bearer.time_left()),
            Identity::Key { .. } => {
                Some(self.signature_times_left().into_iter().max().unwrap_or_default())
            }
            _ => None,
        }
    }

    pub(in crate::amqp) fn signature_times_left(&self) -> Vec<Duration> {
        let now = unix_ms();
        self.scopes().expiries(now).map(|it| Duration::from_millis((it - now) as u64)).collect()
    }

    /// Verifies a token that the client means to use for `path`, and makes it the login.
    pub(super) async fn put_token(
        &self,
        token: &str,
        path: &str,
        peer: SocketAddr,
    ) -> Result<(), CloseReason> {
        let security = Arc::clone(&self.services.security.borrow());
        if security.is_open() {
            lock(&self.tokens).get_or_insert_default();
            return Ok(());
        }
        let _turn = self.token_turn.lock().await;
        let signature = Signature::parse(token);
        let checked = match &signature {
            Some(signature) => check_signature(signature, &security),
            None if Signature::is_meant(token) => {
                Err("the shared-access signature is malformed".to_owned())
            }
            None => {
                check_jwt(token, &security, &self.services.issuer_keys, &self.services.passwords)
                    .await
            }
        };
        let telemetry = &self.services.telemetry;
        // The client is told the exact cause only after it has proved that it has the secret.
        let identity = checked.map_err(|why| {
            telemetry.token_answered(peer, Some(&why));
            Condition::UNAUTHORIZED_ACCESS
                .because("the token is wrong or has expired; the router's log says which")
        })?;
        let taken =
            match self.login().and_then(|old| security.refuses_renewal(&old, &identity)) {
                Some(why) => Err(Condition::UNAUTHORIZED_ACCESS
                    .because(format!("the token cannot be used: {why}"))),
                None => self.take_login(identity, signature.as_ref(), path),
            };
        telemetry.token_answered(peer, taken.as_ref().err().map(|it| &*it.description));
        taken
    }

    fn take_login(
        &self,
        identity: Identity,
        signature: Option<&Signature>,
        path: &str,
    ) -> Result<(), CloseReason> {
        let (mut scopes, now) = (self.scopes(), unix_ms());
        if let Some(signature) = signature {
            let mut own = Scopes::default();
            own.add(&signature.path, signature.expires_unix_ms, now)?;
            let name = Some(signature.key_name.clone());
            Principal { name, permissions: None, scopes: Some((own.into(), now)) }
                .check_token_scope(path)?;
            Arc::make_mut(&mut scopes).add(&signature.path, signature.expires_unix_ms, now)?;
        }
        self.join_tenant(&identity)
            .inspect_err(|it| self.services.telemetry.limit_met(it.limit))?;
        *lock(&self.tokens) = Some(Box::new(Tokens { identity: Some(identity), scopes }));
        self.owner
            .get()
            .and_then(|it| it.upgrade())
            .into_iter()
            .for_each(|it| it.do_send(LoginChanged));
        Ok(())
    }
}
