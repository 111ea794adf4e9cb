//! A user's shared-access key, with which Event Hubs SDKs sign their tokens.

use std::fmt;

use ring::hmac;
use router_routing::hub::Signature;

/// The key itself, since a signature cannot be checked against a hash of it.
#[derive(PartialEq, Eq)]
pub struct SharedKey(pub String);

impl SharedKey {
    /// Whether `signature` was made with this key, compared in constant time.
    pub(super) fn has_made(&self, signature: &Signature) -> bool {
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.0.as_bytes());
        hmac::verify(&key, signature.signed.as_bytes(), &signature.hmac).is_ok()
    }
}

impl fmt::Debug for SharedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedKey").finish_non_exhaustive()
    }
}
