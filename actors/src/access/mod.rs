//! Authentication and admission: who may connect, and how. The settings can be reloaded.

mod admission;
mod certificates;
mod issuer_keys;
mod login;
mod oauth;
mod password;
mod password_checker;
mod scram;
mod scram_client;
mod shared_key;
mod tokens;

use std::{collections::BTreeMap, fmt, net::SocketAddr, sync::Arc};

use globset::GlobSet;
use ring::digest;
use router_routing::{Permissions, Principal};
use subtle::ConstantTimeEq;

use self::oauth::Bearer;
pub(crate) use self::{
    admission::{Admission, Admitted, HandshakePermit},
    certificates::follow_certificates,
    issuer_keys::IssuerKeys,
    login::Login,
    password_checker::PasswordChecker,
    scram_client::ScramClient,
    tokens::{check_jwt, check_signature},
};
pub use self::{
    oauth::OAuth,
    password::{Password, PasswordHash},
    shared_key::SharedKey,
};
use crate::runtime::ServerTls;

/// A listener's address, and how clients connect to it.
#[derive(Debug, Clone)]
pub struct ListenerConfig {
    pub address: SocketAddr,
    pub tls: Option<Arc<ServerTls>>,
    pub websocket: bool,
    /// The origins of the web pages that may open a WebSocket here. `None` allows all.
    pub origins: Option<Arc<GlobSet>>,
    /// Whether each connection begins with a load balancer's PROXY header.
    pub proxy_protocol: bool,
    /// False refuses anonymous clients on this listener, even if other listeners admit them.
    pub anonymous: bool,
}

impl ListenerConfig {
    pub fn plain(address: SocketAddr) -> Self {
        Self {
            address,
            tls: None,
            websocket: false,
            origins: None,
            proxy_protocol: false,
            anonymous: true,
        }
    }
}

/// Limits on all connections with one login name together. `None` means no limit.
#[derive(Debug, Clone, Copy, Default)]
pub struct UserLimits {
    pub connections: Option<usize>,
    pub links: Option<usize>,
    /// In bytes a second.
    pub send_rate: Option<usize>,
}

impl UserLimits {
    /// The higher value of each limit. A role that leaves a limit unset does not lift another's.
    fn highest(self, other: Self) -> Self {
        Self {
            connections: self.connections.max(other.connections),
            links: self.links.max(other.links),
            send_rate: self.send_rate.max(other.send_rate),
        }
    }
}

/// A role's permissions and limits, for clients whose OAuth token names that role.
#[derive(Debug, Clone)]
pub struct TokenRole {
    pub permissions: Arc<Permissions>,
    pub limits: UserLimits,
}

#[derive(Debug, Clone)]
pub struct User {
    pub principal: Arc<Principal>,
    /// A user with neither a password nor a key can log in only with a client certificate.
    pub password: Option<Arc<Password>>,
    pub key: Option<Arc<SharedKey>>,
    pub limits: UserLimits,
}

#[derive(Debug, Clone)]
pub struct Security {
    /// One for each listener, in order.
    pub listeners: Vec<ListenerConfig>,
    pub users: BTreeMap<String, User>,
    pub oauth: Option<Arc<OAuth>>,
    pub roles: BTreeMap<String, TokenRole>,
    /// Whether a reload closes the connections whose logins would now fail.
    pub disconnect_on_reload: bool,
    /// `None` if every client must log in.
    pub anonymous: Option<Arc<Principal>>,
    pub http_token: Option<Token>,
    /// Whether the page and the API may detach links and dead-letter records. Needs `http_token`.
    pub http_actions: bool,
    pub http_tls: Option<Arc<ServerTls>>,
}

/// By default there are no users, and anonymous clients may do anything.
impl Default for Security {
    fn default() -> Self {
        let (listeners, users, oauth, roles, http_token, http_tls) = Default::default();
        let anonymous = Some(Arc::default());
        Self {
            listeners,
            users,
            oauth,
            roles,
            disconnect_on_reload: false,
            anonymous,
            http_token,
            http_actions: false,
            http_tls,
        }
    }
}

/// Who the peer of a connection is.
#[derive(Debug, Clone)]
pub(crate) enum Identity {
    /// An AMQP router that we dialled, and whose links we serve.
    Dialled,
    /// A server that we dialled to attach one link. It may attach none of its own.
    Server,
    Anonymous {
        listener: usize,
    },
    User {
        name: String,
        /// The password that the user logged in with, or `None` for a certificate.
        password: Option<Arc<Password>>,
    },
    /// A user that logged in with a shared-access signature made with this key.
    Key {
        name: String,
        key: Arc<SharedKey>,
    },
    /// The bearer of an OAuth token. It is unrelated to a configured user of the same name.
    Token(Arc<Bearer>),
}

impl Identity {
    pub(crate) fn user(&self) -> Option<&str> {
        match self {
            Self::User { name, .. } | Self::Key { name, .. } => Some(name),
            Self::Token(bearer) => Some(&bearer.name),
            _ => None,
        }
    }
}

impl Security {
    pub fn admits_anonymous(&self, listener: &ListenerConfig) -> bool {
        self.anonymous.is_some() && listener.anonymous
    }

    /// Whether anyone could log in on `$cbs`.
    pub fn takes_tokens(&self) -> bool {
        self.oauth.is_some() || self.users.values().any(|user| user.key.is_some())
    }

    /// Whether anonymous clients are admitted with all permissions.
    pub(crate) fn is_open(&self) -> bool {
        self.anonymous.as_ref().is_some_and(|all| all.permissions.is_none())
    }

    /// Why a connection that logged in as `old` may not switch to `new`, if it may not. Its links
    /// would keep permissions that `new` does not have.
    pub(crate) fn refuses_renewal(&self, old: &Identity, new: &Identity) -> Option<&'static str> {
        match (old, new) {
            (Identity::Anonymous { .. }, _) => None,
            _ if old.user() != new.user() => {
                Some("the connection has logged in under another name")
            }
            (Identity::Token(old), Identity::Token(new)) => {
                let is_lost =
                    |role: &String| self.roles.contains_key(role) && !new.roles.contains(role);
                old.roles.iter().any(is_lost).then_some(
                    "it lacks a role of the connection's last token, so it needs a new connection",
                )
            }
            (Identity::Key { .. }, Identity::Key { .. }) => None,
            _ => Some("the connection has logged in by another kind of secret"),
        }
    }

    pub fn has_passwords(&self) -> bool {
        self.users.values().any(|user| user.password.is_some())
    }

    /// Why a reload may not replace these settings with `new`, if it may not. A half-written file
    /// can still be valid, and would otherwise remove all protection.
    pub fn refuses_successor(&self, new: &Self) -> Option<&'static str> {
        let guard = |it: &ListenerConfig| it.tls.as_ref().map(|tls| tls.verifies_clients());
        let addresses = |it: &Self| Vec::from_iter(it.listeners.iter().map(|it| it.address));
        let objections = [
            (addresses(self) != addresses(new), "the listeners' addresses have changed"),
            (new.is_open() && !self.is_open(), "with no user left, anyone could do anything"),
            (self.http_token.is_some() && new.http_token.is_none(), "the HTTP token is gone"),
            (self.http_tls.is_some() != new.http_tls.is_some(), "http.tls was added or removed"),
            (
                self.listeners.iter().zip(&new.listeners).any(|(old, new)| guard(new) < guard(old)),
                "a listener has lost its TLS or its client_ca",
            ),
        ];
        objections.into_iter().find_map(|(applies, why)| applies.then_some(why))
    }

    /// The name and permissions of `identity`. A user that a reload removed loses all permissions.
    pub(crate) fn principal(&self, identity: Option<&Identity>) -> Arc<Principal> {
        let (found, name) = match identity {
            Some(Identity::Dialled) => (Some(Arc::default()), None),
            Some(&Identity::Anonymous { listener }) => {
                let is_admitted = self.admits_anonymous(&self.listeners[listener]);
                (self.anonymous.clone().filter(|_| is_admitted), None)
            }
            Some(Identity::User { name, .. } | Identity::Key { name, .. }) => {
                (self.users.get(name).map(|user| Arc::clone(&user.principal)), Some(name))
            }
            Some(Identity::Token(bearer)) => (Some(self.principal_of_token(bearer)), None),
            Some(Identity::Server) | None => (None, None),
        };
        found.unwrap_or_else(|| {
            Arc::new(Principal { name: name.cloned(), permissions: Some(Vec::new()), scopes: None })
        })
    }

    fn principal_of_token(&self, bearer: &Bearer) -> Arc<Principal> {
        // Without the mark, the token's bearer could put that user's name in a message's `user-id`.
        let mark = if self.users.contains_key(&bearer.name) { " (by token)" } else { "" };
        let permissions = self.roles_of(bearer).map(|role| Arc::clone(&role.permissions)).collect();
        Arc::new(Principal {
            name: Some(format!("{}{mark}", bearer.name)),
            permissions: Some(permissions),
            scopes: None,
        })
    }

    /// The token's roles. It has none once a reload has changed the issuer or the audience.
    fn roles_of(&self, bearer: &Bearer) -> impl Iterator<Item = &TokenRole> {
        let is_trusted = self.oauth.as_ref().is_some_and(|it| it.would_take(bearer));
        bearer.roles.iter().filter(move |_| is_trusted).filter_map(|name| self.roles.get(name))
    }

    pub(crate) fn limits_of(&self, identity: &Identity) -> UserLimits {
        let found = match identity {
            Identity::User { name, .. } | Identity::Key { name, .. } => {
                self.users.get(name).map(|user| user.limits)
            }
            Identity::Token(bearer) => {
                self.roles_of(bearer).map(|role| role.limits).reduce(UserLimits::highest)
            }
            _ => None,
        };
        found.unwrap_or_default()
    }

    /// Why a login from before a reload would fail now.
    pub(crate) fn revokes(&self, identity: &Identity) -> Option<&'static str> {
        match identity {
            Identity::User { name, password } => {
                let Some(user) = self.users.get(name) else { return Some("removed this user") };
                let is_same = match (password, &user.password) {
                    (Some(old), Some(new)) => old.is_same_as(new),
                    // A certificate logs in only as a user that has no secret of its own.
                    (None, None) if user.key.is_some() => return Some("given this user a key"),
                    (old, new) => old.is_none() && new.is_none(),
                };
                (!is_same).then_some("changed this user's password")
            }
            Identity::Key { name, key } => {
                let is_same =
                    self.users.get(name).is_some_and(|user| user.key.as_ref() == Some(key));
                (!is_same).then_some("removed or changed this user's key")
            }
            Identity::Token(bearer) => {
                self.roles_of(bearer).next().is_none().then_some("left this token with no role")
            }
            &Identity::Anonymous { listener } => (!self
                .admits_anonymous(&self.listeners[listener]))
            .then_some("ended anonymous access"),
            Identity::Dialled | Identity::Server => None,
        }
    }
}

/// A secret that is only ever compared.
#[derive(Clone)]
pub struct Token(digest::Digest);

impl Token {
    pub fn new(secret: &[u8]) -> Self {
        Self(digest::digest(&digest::SHA256, secret))
    }

    /// Whether `guess` is the secret, compared in constant time.
    pub fn is(&self, guess: &[u8]) -> bool {
        self.0.as_ref().ct_eq(Self::new(guess).0.as_ref()).into()
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").finish_non_exhaustive()
    }
}
