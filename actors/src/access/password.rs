//! Passwords, kept as SCRAM's keys (RFC 5802), which serve to check PLAIN too.

use std::{borrow::Cow, fmt, num::NonZeroU32, ops::RangeInclusive, str::FromStr, sync::OnceLock};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD as BASE64};
use ring::{
    digest, hmac, pbkdf2,
    rand::{SecureRandom, SystemRandom},
};
use subtle::ConstantTimeEq;

/// The prefix that names a hash's format. A released format must never change its meaning.
const FORM: &str = "scram1";

pub(super) const SALT_BYTES: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Sha {
    Sha256,
    Sha512,
}

impl Sha {
    fn algorithms(self) -> (hmac::Algorithm, pbkdf2::Algorithm) {
        match self {
            Self::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
            Self::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
        }
    }

    fn bytes(self) -> usize {
        self.algorithms().0.digest_algorithm().output_len()
    }

    pub(super) fn hash(self, data: &[u8]) -> digest::Digest {
        digest::digest(self.algorithms().0.digest_algorithm(), data)
    }

    pub(super) fn sign(self, key: &[u8], data: &[u8]) -> hmac::Tag {
        hmac::sign(&hmac::Key::new(self.algorithms().0, key), data)
    }

    /// Derives SCRAM's client key and server key. Takes milliseconds.
    pub(super) fn keys(
        self,
        password: &str,
        salt: &[u8],
        iterations: NonZeroU32,
    ) -> (hmac::Tag, hmac::Tag) {
        // Both sides of SCRAM normalise the password like this before they hash it.
        let password = stringprep::saslprep(password).unwrap_or(Cow::Borrowed(password));
        let mut salted = vec![0; self.bytes()];
        pbkdf2::derive(self.algorithms().1, iterations, salt, password.as_bytes(), &mut salted);
        (self.sign(&salted, b"Client Key"), self.sign(&salted, b"Server Key"))
    }

    /// Derives SCRAM's stored key and server key, concatenated in that order.
    fn derive(self, password: &str, salt: &[u8], iterations: NonZeroU32) -> Vec<u8> {
        let (client_key, server_key) = self.keys(password, salt, iterations);
        [self.hash(client_key.as_ref()).as_ref(), server_key.as_ref()].concat()
    }
}

pub(super) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the system has random numbers");
    bytes
}

/// Written `scram1:ITERATIONS:SALT:KEYS`, with the keys for SHA-256 and then for SHA-512.
pub struct PasswordHash {
    iterations: NonZeroU32,
    salt: Vec<u8>,
    keys: Vec<u8>,
}

impl PasswordHash {
    /// Every login computes these iterations: the router with PLAIN, and the client with SCRAM. The
    /// number is four times RFC 7677's minimum, and lets 10,000 clients reconnect in a minute.
    pub const DEFAULT_ITERATIONS: NonZeroU32 = NonZeroU32::new(16_384).expect("it is not zero");
    pub const ITERATIONS: RangeInclusive<u32> = 4096..=2_000_000;

    pub fn new(password: &str, iterations: NonZeroU32) -> Self {
        Self::salted(password, &random::<SALT_BYTES>(), iterations)
    }

    fn salted(password: &str, salt: &[u8], iterations: NonZeroU32) -> Self {
        let keys = [Sha::Sha256, Sha::Sha512].map(|sha| sha.derive(password, salt, iterations));
        Self { iterations, salt: salt.to_vec(), keys: keys.concat() }
    }
}

impl fmt::Display for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (salt, keys) = (BASE64.encode(&self.salt), BASE64.encode(&self.keys));
        write!(f, "{FORM}:{}:{salt}:{keys}", self.iterations)
    }
}

impl FromStr for PasswordHash {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let [FORM, iterations, salt, keys] = Vec::from_iter(text.trim().split(':'))[..] else {
                return None;
            };
            let iterations = iterations.parse().ok().filter(|it| Self::ITERATIONS.contains(it))?;
            let key_bytes = 2 * (Sha::Sha256.bytes() + Sha::Sha512.bytes());
            Some(Self {
                iterations: NonZeroU32::new(iterations)?,
                salt: BASE64.decode(salt).ok().filter(|salt| !salt.is_empty())?,
                keys: BASE64.decode(keys).ok().filter(|keys| keys.len() == key_bytes)?,
            })
        };
        parse().ok_or_else(|| "it is not a whole line from `hash-password`".to_owned())
    }
}

/// What a user's logins are checked against.
pub struct Password {
    pub(super) salt: Vec<u8>,
    pub(super) iterations: NonZeroU32,
    /// The clear-text password, if one was configured. It is hashed at the first login, so that a
    /// file with many users loads quickly.
    clear: String,
    keys: OnceLock<Vec<u8>>,
}

impl Password {
    pub fn clear(text: String) -> Self {
        let (salt, iterations) = (random::<SALT_BYTES>().into(), PasswordHash::DEFAULT_ITERATIONS);
        Self { salt, iterations, clear: text, keys: OnceLock::new() }
    }

    /// Stands in for a user that does not exist, and costs as much to check. Nothing matches it.
    pub(super) fn decoy(salt: &[u8], iterations: NonZeroU32) -> Self {
        PasswordHash { iterations, salt: salt.to_vec(), keys: random::<192>().into() }.into()
    }

    /// SCRAM's stored key and server key. The first call may take milliseconds.
    pub(super) fn keys(&self, sha: Sha) -> (&[u8], &[u8]) {
        let derive = || PasswordHash::salted(&self.clear, &self.salt, self.iterations).keys;
        let (short, long) = self.keys.get_or_init(derive).split_at(2 * Sha::Sha256.bytes());
        (if sha == Sha::Sha256 { short } else { long }).split_at(sha.bytes())
    }

    /// Whether a reload left the password unchanged. Clear-text passwords are compared as text,
    /// because each load gives them a new salt.
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        self.clear == other.clear && (!self.clear.is_empty() || self.keys == other.keys)
    }

    /// Whether `guess` is the password. Hashing takes milliseconds; the comparison is
    /// constant-time.
    pub(super) fn is(&self, guess: &str) -> bool {
        let (stored, _) = self.keys(Sha::Sha256);
        Sha::Sha256.derive(guess, &self.salt, self.iterations)[..stored.len()].ct_eq(stored).into()
    }
}

impl From<PasswordHash> for Password {
    fn from(PasswordHash { iterations, salt, keys }: PasswordHash) -> Self {
        Self { salt, iterations, clear: String::new(), keys: keys.into() }
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Password").finish_non_exhaustive()
    }
}
