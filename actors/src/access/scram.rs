//! The server's side of SCRAM (RFC 5802), without channel binding.

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use subtle::ConstantTimeEq;

use super::password::{Password, Sha};

/// The client's first message.
pub(super) struct Greeting {
    pub(super) name: String,
    header: String,
    bare: String,
    nonce: String,
}

impl Greeting {
    /// `None` if the message is malformed, asks for channel binding, or acts as another user.
    pub(super) fn parse(message: &[u8]) -> Option<Self> {
        let message = str::from_utf8(message).ok()?;
        let mut parts = message.splitn(3, ',');
        let (binding, acts_as, bare) = (parts.next()?, parts.next()?, parts.next()?);
        let mut attributes = bare.split(',');
        let name = attributes.next()?.strip_prefix("n=")?;
        let nonce = attributes.next()?.strip_prefix("r=")?;
        let is_itself = acts_as.is_empty() || acts_as.strip_prefix("a=") == Some(name);
        (matches!(binding, "n" | "y") && is_itself).then(|| Self {
            name: name.replace("=2C", ",").replace("=3D", "="),
            header: format!("{binding},{acts_as},"),
            bare: bare.to_owned(),
            nonce: nonce.to_owned(),
        })
    }

    /// `our_nonce` must be unpredictable, and have no comma.
    pub(super) fn challenge(mut self, sha: Sha, password: &Password, our_nonce: &str) -> Exchange {
        self.nonce.push_str(our_nonce);
        let salt = BASE64.encode(&password.salt);
        let challenge = format!("r={},s={salt},i={}", self.nonce, password.iterations);
        Exchange { sha, greeting: self, challenge }
    }
}

pub(super) struct Exchange {
    sha: Sha,
    pub(super) greeting: Greeting,
    pub(super) challenge: String,
}

impl Exchange {
    /// The server-final message, if the client-final `message` proves knowledge of the password.
    pub(super) fn finish(&self, message: &[u8], password: &Password) -> Option<Vec<u8>> {
        let Self { sha, greeting, challenge } = self;
        let (signed, proof) = str::from_utf8(message).ok()?.rsplit_once(",p=")?;
        let mut attributes = signed.split(',');
        let header = BASE64.decode(attributes.next()?.strip_prefix("c=")?).ok()?;
        let nonce = attributes.next()?.strip_prefix("r=")?;
        let (proof, (stored_key, server_key)) = (BASE64.decode(proof).ok()?, password.keys(*sha));
        if header != greeting.header.as_bytes()
            || nonce != greeting.nonce
            || proof.len() != stored_key.len()
        {
            return None;
        }
        let transcript = format!("{},{challenge},{signed}", greeting.bare);
        let signature = sha.sign(stored_key, transcript.as_bytes());
        let client_key: Vec<_> = proof.iter().zip(signature.as_ref()).map(|(a, b)| a ^ b).collect();
        bool::from(sha.hash(&client_key).as_ref().ct_eq(stored_key)).then(|| {
            format!("v={}", BASE64.encode(sha.sign(server_key, transcript.as_bytes()))).into_bytes()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The example exchange of RFC 7677.
    #[test]
    fn the_standards_example_is_answered_as_it_says_and_a_changed_one_is_not() {
        let mut password = Password::clear("pencil".into());
        password.salt = BASE64.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap();
        password.iterations = 4096.try_into().unwrap();
        let greeting = Greeting::parse(b"n,,n=user,r=rOprNGfwEbeRWgbNEkqO").unwrap();
        let exchange = greeting.challenge(Sha::Sha256, &password, "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0");
        let last = "c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,\
                    p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";
        let answer = exchange.finish(last.as_bytes(), &password).unwrap();
        assert_eq!(answer, b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
        for (from, to) in [("dHzb", "dHzc"), ("k0,", "k1,"), ("biws", "eSws")] {
            assert_eq!(exchange.finish(last.replace(from, to).as_bytes(), &password), None);
        }
    }

    #[test]
    fn a_greeting_names_its_user_and_may_not_ask_for_more() {
        let name = |text: &str| Greeting::parse(text.as_bytes()).map(|greeting| greeting.name);
        assert_eq!(name("y,a=a=2Cb=3D,n=a=2Cb=3D,r=x").as_deref(), Some("a,b="));
        for refused in ["n,a=admin,n=user,r=x", "p=tls-unique,,n=user,r=x", "n,,m=x,n=user,r=x"] {
            assert_eq!(name(refused), None);
        }
    }
}
