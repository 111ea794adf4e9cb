//! Reads a shared-access signature: `SharedAccessSignature sr=URI&sig=SIG&se=EXPIRY&skn=NAME`.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::path_of;
use crate::address::decode;

const PREFIX: &str = "SharedAccessSignature ";

/// The longest path in a signature. Each connection keeps the paths of its tokens in memory.
const MAX_PATH_BYTES: usize = 1024;

/// A parsed signature that is not yet verified. It has no `Debug`, because it is a secret.
pub struct Signature {
    pub key_name: String,
    /// The path that the signature gives access to.
    pub path: String,
    pub expires_unix_ms: i64,
    /// The text whose HMAC-SHA256, under the key, must be `hmac`.
    pub signed: String,
    pub hmac: Vec<u8>,
}

impl Signature {
    pub fn is_meant(token: &str) -> bool {
        token.starts_with(PREFIX)
    }

    pub fn parse(token: &str) -> Option<Self> {
        let pairs =
            token.strip_prefix(PREFIX)?.trim().split('&').filter_map(|it| it.split_once('='));
        let field = |name| pairs.clone().find_map(|(key, value)| (key == name).then_some(value));
        let (resource, expiry) = (field("sr")?, field("se")?);
        // Azure's own samples also sign `host/path`, with no scheme. A name with no `/` is refused,
        // because it could be a host or a path.
        let uri = decode(resource)
            .ok()
            .filter(|it| it.contains('/'))
            .map(|it| if it.contains("://") { it } else { format!("sb://{it}") })?;
        Some(Self {
            key_name: decode(field("skn")?).ok()?,
            path: Some(path_of(&uri)).filter(|it| it.len() <= MAX_PATH_BYTES)?.to_owned(),
            expires_unix_ms: expiry.parse::<i64>().ok()?.saturating_mul(1000),
            signed: format!("{resource}\n{expiry}"),
            hmac: BASE64_STANDARD.decode(decode(field("sig")?).ok()?).ok()?,
        })
    }
}
