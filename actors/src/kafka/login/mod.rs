//! How a set of Kafka clients logs in, with secrets that can be renewed while those clients run.

mod aws;
mod oauth;

use std::{collections::BTreeMap, sync::Mutex};

pub(super) use self::oauth::is_own_property;
use crate::runtime::{lock, unix_ms};

pub(super) type Values = BTreeMap<String, String>;

/// The mechanism's name in Kafka's Java clients. On the wire it is OAUTHBEARER, with a signed URL
/// as the token.
pub(super) const MSK_IAM: &str = "AWS_MSK_IAM";

/// How long a failure to get a token is cached, since many clients ask at once.
const FAILURE_KEPT_MS: i64 = 2000;

/// Whether a reload applies this property.
pub fn is_renewable(name: &str) -> bool {
    let prefixes = ["ssl.ca.", "ssl.certificate.", "ssl.crl.", "ssl.key.", "ssl.keystore."];
    let name = super::property_rules::canonical(name);
    matches!(name, "sasl.username" | "sasl.password")
        || prefixes.iter().any(|it| name.starts_with(it))
        || (is_own_property(name) && name != oauth::METHOD)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mechanism {
    /// librdkafka needs nothing beside its properties.
    Other,
    Password,
    OAuth,
    MskIam,
    Kerberos,
}

impl Mechanism {
    pub(super) fn of(values: &Values) -> Self {
        let text = |name: &str| values.get(name).map(|it| it.trim().to_ascii_uppercase());
        if !text("security.protocol").is_some_and(|it| it.starts_with("SASL")) {
            return Self::Other;
        }
        let signs_its_own = text("enable.sasl.oauthbearer.unsecure.jwt").as_deref() == Some("TRUE");
        match text("sasl.mechanism").as_deref() {
            None | Some("GSSAPI") => Self::Kerberos,
            Some("OAUTHBEARER") if signs_its_own => Self::Other,
            Some("OAUTHBEARER") => Self::OAuth,
            Some(MSK_IAM) => Self::MskIam,
            Some(_) => Self::Password,
        }
    }
}

/// Finds what a login lacks, without reaching any server.
pub(super) fn check(values: &Values) -> Result<(), String> {
    let is_iam = values.get("sasl.mechanism").is_some_and(|it| it.eq_ignore_ascii_case(MSK_IAM));
    match Mechanism::of(values) {
        Mechanism::OAuth => oauth::Grant::of(values).map(drop),
        Mechanism::MskIam => aws::region(values).map(drop),
        Mechanism::Kerberos if !cfg!(feature = "kerberos") => {
            Err("sasl.mechanism is GSSAPI or not set, and this build has no Kerberos: \
                 build it with `--features kerberos`, or use the container image"
                .to_owned())
        }
        _ if is_iam => Err(format!("{MSK_IAM} needs security.protocol = \"sasl_ssl\"")),
        _ => Ok(()),
    }
}

#[derive(Clone)]
pub(super) struct Token {
    pub(super) value: String,
    pub(super) expires_unix_ms: i64,
    /// SASL extensions, as alternating keys and values. Some clusters want them beside the token.
    pub(super) extensions: Vec<String>,
}

struct LastAnswer {
    /// The renewable properties with which the token was requested.
    secrets: Values,
    serves_until_unix_ms: i64,
    token: Result<Token, String>,
}

fn secrets(values: &Values) -> Values {
    values.clone().into_iter().filter(|(name, _)| is_renewable(name)).collect()
}

/// Whether clients that were built from `old` can take the secrets of `new`. They cannot if the
/// secrets are meant for other brokers or another kind of login, or are missing, as in a
/// half-written file.
pub(super) fn can_renew(old: &Values, new: &Values) -> bool {
    let fixed = ["bootstrap.servers", "security.protocol", "sasl.mechanism"];
    let needed: [&[&str]; 3] = [
        &["sasl.password"],
        &["sasl.oauthbearer.client.secret"],
        &["ssl.certificate.", "ssl.keystore."],
    ];
    let has = |values: &Values, kind: &[&str]| {
        values.keys().any(|name| kind.iter().any(|it| name.starts_with(it)))
    };
    secrets(old) == secrets(new)
        || (fixed.iter().all(|&name| old.get(name) == new.get(name))
            && needed.iter().all(|kind| has(new, kind) || !has(old, kind)))
}

/// The secrets and the token shared by clients that log in as the same user.
#[derive(Default)]
pub(super) struct Login {
    /// The renewable properties from the last reload.
    renewed: Mutex<Option<Values>>,
    /// The last token, or the failure to get one. The lock is held while a new token is requested.
    token: Mutex<Option<LastAnswer>>,
    pub(super) certificates: Mutex<super::client::LatestCertificates>,
}

impl Login {
    /// Stores the renewable properties among `values`, for all clients of this login.
    pub(super) fn renew(&self, values: &Values) {
        *lock(&self.renewed) = Some(secrets(values));
    }

    /// Brings the renewable properties among `values` up to date.
    pub(super) fn update(&self, values: &mut Values) {
        if let Some(renewed) = &*lock(&self.renewed) {
            values.retain(|name, _| !is_renewable(name));
            values.extend(renewed.clone());
        }
    }

    /// Blocks. Returns a token, which all clients share for the first half of its life. librdkafka
    /// asks again after four fifths of the lifetime that was left.
    pub(super) fn token(&self, values: &Values) -> Result<Token, String> {
        let (mut last, secrets) = (lock(&self.token), secrets(values));
        if let Some(last) =
            last.as_ref().filter(|it| it.secrets == secrets && unix_ms() < it.serves_until_unix_ms)
        {
            return last.token.clone();
        }
        let answer = match Mechanism::of(values) {
            Mechanism::MskIam => aws::token(values),
            _ => oauth::Grant::of(values).and_then(|grant| grant.token()),
        };
        let now = unix_ms();
        let (serves_until_unix_ms, token) = match (answer, last.take().map(|it| it.token)) {
            (Ok(token), _) => (now + (token.expires_unix_ms - now) / 2, Ok(token)),
            (Err(why), Some(Ok(old))) if old.expires_unix_ms > now + 2 * FAILURE_KEPT_MS => {
                tracing::warn!(
                    "the token for Kafka cannot be renewed, and is used while it lasts: {why}"
                );
                (now + FAILURE_KEPT_MS, Ok(old))
            }
            (Err(why), _) => (now + FAILURE_KEPT_MS, Err(why)),
        };
        last.insert(LastAnswer { secrets, serves_until_unix_ms, token }).token.clone()
    }
}
