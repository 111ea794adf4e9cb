//! Runs password checks off the arbiters, and slows down guessing.

use std::{
    collections::HashMap,
    net::IpAddr,
    num::NonZero,
    sync::{Arc, Mutex},
    thread::available_parallelism,
    time::Duration,
};

use tokio::{
    sync::Semaphore,
    task::spawn_blocking,
    time::{Instant, sleep_until},
};

use super::{
    Password, PasswordHash, Security,
    admission::network_of,
    password::{SALT_BYTES, Sha, random},
};
use crate::runtime::lock;

/// How long the answer to a failed check is delayed. Other checks for the same address and name
/// wait until then too.
const PENALTY: Duration = Duration::from_secs(1);

pub(crate) struct PasswordChecker {
    /// Limits concurrent checks to half of the cores, so that a flood of logins leaves the other
    /// half to connected clients.
    turns: Arc<Semaphore>,
    /// When each penalty ends, by address and name, so that a guesser cannot lock a user out from
    /// other addresses.
    barred_until: Arc<Mutex<HashMap<(IpAddr, String), Instant>>>,
    decoy_secret: [u8; 32],
}

impl PasswordChecker {
    pub(crate) fn new() -> Self {
        let turns = available_parallelism().map_or(1, NonZero::get).div_ceil(2);
        let turns = Arc::new(Semaphore::new(turns));
        Self { turns, barred_until: Arc::default(), decoy_secret: random() }
    }

    /// The user's password. A name without one gets a decoy, whose salt is the same each time, as a
    /// real password's would be.
    pub(super) fn password_of(&self, name: &str, security: &Security) -> Arc<Password> {
        security.users.get(name).and_then(|user| user.password.clone()).unwrap_or_else(|| {
            let any = security.users.values().find_map(|user| user.password.as_ref());
            let iterations = any.map_or(PasswordHash::DEFAULT_ITERATIONS, |it| it.iterations);
            let salt = Sha::Sha256.sign(&self.decoy_secret, name.as_bytes());
            Arc::new(Password::decoy(&salt.as_ref()[..SALT_BYTES], iterations))
        })
    }

    /// Runs a token's signature check on a blocking thread. A signature cannot be guessed, so a
    /// failure has no penalty.
    pub(super) async fn take_turn<T: Send + 'static>(
        &self,
        check: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let turn = Arc::clone(&self.turns).acquire_owned().await.ok()?;
        spawn_blocking(move || (check(), drop(turn)).0).await.ok()
    }

    /// Runs `check` on a blocking thread. `None` means failure, and incurs the [`PENALTY`].
    pub(super) async fn check<T: Send + 'static>(
        &self,
        address: IpAddr,
        name: &str,
        check: impl FnOnce() -> Option<T> + Send + 'static,
    ) -> Option<T> {
        let key = (network_of(address), name.to_owned());
        let turn = loop {
            let turn = Arc::clone(&self.turns).acquire_owned().await.ok()?;
            let barred = lock(&self.barred_until).get(&key).copied();
            let Some(until) = barred.filter(|&until| until > Instant::now()) else { break turn };
            drop(turn);
            sleep_until(until).await;
        };
        let (until, barred_until) = (Instant::now() + PENALTY, Arc::clone(&self.barred_until));
        // The blocking thread records the failure, so that it counts even if the client has left.
        let checked = spawn_blocking(move || {
            let passed = check();
            if passed.is_none() {
                let (mut barred, now) = (lock(&barred_until), Instant::now());
                if barred.len() == barred.capacity() {
                    barred.retain(|_, until| *until > now);
                }
                barred.insert(key, until);
            }
            drop(turn);
            passed
        });
        let passed = checked.await.ok().flatten();
        if passed.is_none() {
            sleep_until(until).await;
        }
        passed
    }
}
