//! The client's side of SCRAM (RFC 5802), without channel binding.

use std::num::NonZeroU32;

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use router_protocol::{CloseReason, Condition, Credentials, PasswordMechanism, ScramStep, quoted};
use subtle::ConstantTimeEq;

use super::password::{PasswordHash, Sha, random};

/// The GS2 header: no channel binding, and no separate authorization identity.
const HEADER: &str = "n,,";

pub(crate) struct ScramClient {
    credentials: Credentials,
    nonce: String,
    progress: Progress,
}

enum Progress {
    Idle,
    /// The client has sent the header and then `greeting`.
    Greeted {
        sha: Sha,
        greeting: String,
    },
    /// The client has sent its proof. A server that knows the password answers with this signature.
    Proved {
        signature: Vec<u8>,
    },
    Verified,
}

impl ScramClient {
    pub(crate) fn new(credentials: Credentials) -> Self {
        Self { credentials, nonce: BASE64.encode(random::<18>()), progress: Progress::Idle }
    }

    /// The next message to send. This hashes the password, so it must not run on an arbiter.
    pub(crate) fn answer(&mut self, step: ScramStep) -> Result<Vec<u8>, CloseReason> {
        let answer = match (std::mem::replace(&mut self.progress, Progress::Idle), step) {
            (Progress::Idle, ScramStep::Begin(mechanism)) => Ok(self.greet(mechanism)),
            (Progress::Greeted { sha, greeting }, ScramStep::Respond(challenge)) => {
                self.prove(sha, &greeting, &String::from_utf8_lossy(&challenge))
            }
            // Some servers send their signature in a second challenge, and others in the outcome.
            (
                Progress::Proved { signature },
                ScramStep::Respond(last) | ScramStep::Verify(Some(last)),
            ) => self.verify(&signature, &String::from_utf8_lossy(&last)),
            (Progress::Verified, ScramStep::Verify(_)) => Ok(String::new()),
            _ => Err("the peer did not prove that it knows the password".to_owned()),
        };
        answer.map(String::into_bytes).map_err(|why| {
            Condition::UNAUTHORIZED_ACCESS.because(format!("the login by SCRAM failed: {why}"))
        })
    }

    fn greet(&mut self, mechanism: PasswordMechanism) -> String {
        let is_long = mechanism == PasswordMechanism::ScramSha512;
        let sha = if is_long { Sha::Sha512 } else { Sha::Sha256 };
        let name = self.credentials.username.replace('=', "=3D").replace(',', "=2C");
        let greeting = format!("n={name},r={}", self.nonce);
        let message = format!("{HEADER}{greeting}");
        self.progress = Progress::Greeted { sha, greeting };
        message
    }

    fn prove(&mut self, sha: Sha, greeting: &str, challenge: &str) -> Result<String, String> {
        let (nonce, salt, iterations) = parse_challenge(challenge)
            .ok_or_else(|| format!("the peer's challenge {} is malformed", quoted(challenge)))?;
        if nonce.strip_prefix(&self.nonce).is_none_or(str::is_empty) {
            return Err("the peer's nonce does not extend ours".to_owned());
        }
        // Too few iterations make the password cheap to guess from the proof. Too many
        // would tie up a thread.
        if !PasswordHash::ITERATIONS.contains(&iterations.get()) {
            let (least, most) = PasswordHash::ITERATIONS.into_inner();
            return Err(format!(
                "the peer asks for {iterations} iterations, and {least} to {most} are allowed"
            ));
        }
        let (client_key, server_key) = sha.keys(&self.credentials.password, &salt, iterations);
        let signed = format!("c={},r={nonce}", BASE64.encode(HEADER));
        let transcript = format!("{greeting},{challenge},{signed}");
        let mask = sha.sign(sha.hash(client_key.as_ref()).as_ref(), transcript.as_bytes());
        let proof: Vec<_> =
            client_key.as_ref().iter().zip(mask.as_ref()).map(|(a, b)| a ^ b).collect();
        let signature = sha.sign(server_key.as_ref(), transcript.as_bytes()).as_ref().to_vec();
        self.progress = Progress::Proved { signature };
        Ok(format!("{signed},p={}", BASE64.encode(proof)))
    }

    fn verify(&mut self, signature: &[u8], last: &str) -> Result<String, String> {
        if let Some(error) = last.strip_prefix("e=") {
            return Err(format!("the peer refused the login with {}", quoted(error)));
        }
        let theirs = last.split(',').next().and_then(|it| it.strip_prefix("v="));
        match theirs.and_then(|it| BASE64.decode(it).ok()) {
            Some(theirs) if theirs.ct_eq(signature).into() => {
                self.progress = Progress::Verified;
                Ok(String::new())
            }
            _ => Err("the peer's signature is wrong, so it does not know the password".to_owned()),
        }
    }
}

/// The nonce, the salt and the iterations.
fn parse_challenge(challenge: &str) -> Option<(&str, Vec<u8>, NonZeroU32)> {
    let mut attributes = challenge.split(',');
    let mut next = |name| attributes.next()?.strip_prefix(name);
    Some((next("r=")?, BASE64.decode(next("s=")?).ok()?, next("i=")?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From the example exchange of RFC 7677.
    const CHALLENGE: &str = "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,\
                             s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096";
    const SIGNATURE: &str = "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";

    /// What the client says to the last of these steps, which follow its greeting.
    fn last_answer(steps: Vec<ScramStep>) -> Result<String, String> {
        let (username, password) = ("user".into(), "pencil".into());
        let mut client = ScramClient::new(Credentials { username, password, mechanism: None });
        client.nonce = "rOprNGfwEbeRWgbNEkqO".into();
        let greeting = client.answer(ScramStep::Begin(PasswordMechanism::ScramSha256));
        let last =
            greeting.and_then(|it| steps.into_iter().try_fold(it, |_, it| client.answer(it)));
        last.map(|it| String::from_utf8(it).unwrap()).map_err(|it| it.description)
    }

    fn respond(to: &str) -> ScramStep {
        ScramStep::Respond(to.into())
    }

    fn verify(last: &str) -> ScramStep {
        ScramStep::Verify(Some(last.into()))
    }

    #[test]
    fn the_standards_example_is_followed_wherever_the_server_signs() {
        assert_eq!(last_answer(vec![]).unwrap(), "n,,n=user,r=rOprNGfwEbeRWgbNEkqO");
        assert_eq!(
            last_answer(vec![respond(CHALLENGE)]).unwrap(),
            "c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,\
             p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="
        );
        assert_eq!(last_answer(vec![respond(CHALLENGE), verify(SIGNATURE)]).unwrap(), "");
        let steps = vec![respond(CHALLENGE), respond(SIGNATURE), ScramStep::Verify(None)];
        assert_eq!(last_answer(steps).unwrap(), "");
    }

    #[test]
    fn a_server_that_does_not_keep_to_the_exchange_is_refused() {
        let changed = |from, to| respond(&CHALLENGE.replace(from, to));
        let cases = [
            (vec![ScramStep::Verify(None)], "did not prove"),
            (vec![verify(SIGNATURE)], "did not prove"),
            (vec![respond(CHALLENGE), ScramStep::Verify(None)], "did not prove"),
            (vec![respond(CHALLENGE), verify(&SIGNATURE.replace('6', "7"))], "signature is wrong"),
            (vec![respond(CHALLENGE), verify("v=")], "signature is wrong"),
            (vec![respond(CHALLENGE), respond("e=invalid-proof")], "invalid-proof"),
            (vec![changed("rOpr", "xxxx")], "nonce"),
            (vec![changed("4096", "1")], "1 iterations"),
            (vec![changed("4096", "4000000000")], "4000000000 iterations"),
            (vec![changed("r=", "m=x,r=")], "malformed"),
        ];
        for (steps, words) in cases {
            let why = last_answer(steps).unwrap_err();
            assert!(why.contains(words), "{why}");
        }
    }
}
