//! The keys for access control: users and roles, their permissions and limits, and secrets.

use std::{collections::BTreeSet, sync::Arc};

use bytesize::ByteSize;
use globset::{Glob, GlobSet};
use router_actors::{
    Need, Password, PasswordHash, Security, SharedKey, Token, TokenRole, User, UserLimits,
};
use router_protocol::quoted;
use router_routing::{Permissions, Principal, Topic};

use super::{
    reader::{Entry, set},
    topics, values,
};

/// Attempts at the HTTP token or a shared-access key are not rate-limited, so both must be long.
const MIN_TOKEN_CHARS: usize = 16;

/// Returns the tables of the users who can log in only with a certificate. Adds to `needs` the
/// Kafka rights for the topics and groups that permissions name without a wildcard.
pub(super) fn read_users<'a>(
    users: Option<Entry<'a>>,
    anonymous: Option<Entry<'a>>,
    security: &mut Security,
    needs: &mut BTreeSet<Need>,
) -> Vec<Entry<'a>> {
    let mut without_password = Vec::new();
    // Even an empty list of users turns anonymous access off.
    security.anonymous.take_if(|_| users.is_some());
    for table in users.iter().flat_map(Entry::elements) {
        let [name, clear, file, hash, key, key_file, send, receive, groups, limits] =
            table.table([
                "name",
                "password",
                "password_file",
                "password_hash",
                "shared_access_key",
                "shared_access_key_file",
                "send",
                "receive",
                "groups",
                "limits",
            ]);
        let name = table.needs("name", name).and_then(|name| {
            name.parse(|text| match values::secret(text)? {
                name if security.users.contains_key(&name) => {
                    Err(format!("another user is named {}", quoted(&name)))
                }
                name => Ok(name),
            })
        });
        let password = match (hash, clear.is_some() || file.is_some()) {
            (Some(hash), true) => hash.parse(|_| Err("the user has another password".to_owned())),
            (Some(hash), false) => hash.parse(str::parse::<PasswordHash>).map(Password::from),
            (None, true) => read_secret(clear, file).map(Password::clear),
            (None, false) => {
                without_password.extend((key.is_none() && key_file.is_none()).then_some(table));
                None
            }
        };
        let key = read_long_secret(key, key_file).map(|it| Arc::new(SharedKey(it)));
        let (permissions, limits) =
            (Some(vec![read_permissions(send, receive, groups, needs)]), read_limits(limits));
        if let Some(name) = name {
            let principal =
                Arc::new(Principal { name: Some(name.clone()), permissions, scopes: None });
            security
                .users
                .insert(name, User { principal, password: password.map(Arc::new), key, limits });
        }
    }
    if let Some(table) = anonymous {
        let [send, receive, groups] = table.table(["send", "receive", "groups"]);
        let permissions = Some(vec![read_permissions(send, receive, groups, needs)]);
        security.anonymous = Some(Arc::new(Principal { name: None, permissions, scopes: None }));
    }
    without_password
}

pub(super) fn read_roles(roles: &Entry<'_>, security: &mut Security, needs: &mut BTreeSet<Need>) {
    for table in roles.elements() {
        let [name, send, receive, groups, limits] =
            table.table(["name", "send", "receive", "groups", "limits"]);
        let name = table.needs("name", name).and_then(|name| {
            name.parse(|text| match values::secret(text)? {
                name if security.roles.contains_key(&name) => {
                    Err(format!("another role is named {}", quoted(&name)))
                }
                name => Ok(name),
            })
        });
        let role = TokenRole {
            permissions: read_permissions(send, receive, groups, needs),
            limits: read_limits(limits),
        };
        security.roles.extend(name.map(|name| (name, role)));
    }
}

fn read_limits(table: Option<Entry<'_>>) -> UserLimits {
    let mut limits = UserLimits::default();
    if let Some(table) = table {
        let [connections, links, send_rate] = table.table(["connections", "links", "send_rate"]);
        let many = |text: &str| values::count(text, 1..=10_000_000).map(Some);
        set(&mut limits.connections, connections, many);
        set(&mut limits.links, links, many);
        set(&mut limits.send_rate, send_rate, |text| {
            values::size(text.trim().trim_end_matches("/s"), ByteSize::kib(1)..=ByteSize::tib(1))
                .map(Some)
        });
    }
    limits
}

fn read_permissions(
    send: Option<Entry<'_>>,
    receive: Option<Entry<'_>>,
    groups: Option<Entry<'_>>,
    needs: &mut BTreeSet<Need>,
) -> Arc<Permissions> {
    type ReadGlob = fn(&Entry<'_>) -> Option<Glob>;
    let mut patterns =
        |entry: Option<Entry<'_>>, glob: ReadGlob, need: fn(&str) -> Option<Need>| {
            let all = entry.as_ref().and_then(|entry| {
                let globs = Vec::from_iter(entry.elements().iter().filter_map(glob));
                let names = globs.iter().map(Glob::glob).filter(|it| values::is_literal(it));
                needs.extend(names.filter_map(need));
                GlobSet::new(globs).map_err(|error| entry.complain(error)).ok()
            });
            all.unwrap_or_default()
        };
    Arc::new(Permissions {
        send: patterns(send, topics::read_pattern, |it| Topic::new(it).ok().map(Need::Write)),
        receive: patterns(receive, topics::read_pattern, |it| Topic::new(it).ok().map(Need::Read)),
        groups: patterns(
            groups,
            |it| it.parse(values::glob),
            |it| Some(Need::Group(it.to_owned())),
        ),
    })
}

pub(super) fn read_token(clear: Option<Entry<'_>>, file: Option<Entry<'_>>) -> Option<Token> {
    read_long_secret(clear, file).map(|it| Token::new(it.as_bytes()))
}

fn read_long_secret(clear: Option<Entry<'_>>, file: Option<Entry<'_>>) -> Option<String> {
    let entry = clear.clone().or(file.clone())?;
    let token = read_secret(clear, file)?;
    if token.chars().count() < MIN_TOKEN_CHARS {
        entry.complain(format!("it must have at least {MIN_TOKEN_CHARS} characters"));
    }
    Some(token)
}

/// A secret that is written out, or that is in a file.
pub(super) fn read_secret(clear: Option<Entry<'_>>, file: Option<Entry<'_>>) -> Option<String> {
    match (clear, file) {
        (Some(clear), Some(file)) => file.parse(|_| Err(format!("{} is set too", clear.path))),
        (Some(clear), None) => clear.parse(values::secret),
        (None, file) => {
            let (path, file) = (file.as_ref()?.file()?, file?);
            let secret = values::file_bytes(&path).and_then(|bytes| values::secret_line(&bytes));
            secret.map_err(|why| file.complain(format!("{}: {why}", path.display()))).ok()
        }
    }
}
