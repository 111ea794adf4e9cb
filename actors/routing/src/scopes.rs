//! Which paths the shared-access signatures of a connection cover.

use std::collections::BTreeMap;

use router_protocol::{CloseReason, Limit};

/// The most paths for one connection. An SDK puts a token for each partition that it reads.
const MAX_SCOPES: usize = 4096;

/// The paths that signatures were made for, each with its expiry in Unix milliseconds.
#[derive(Debug, Clone, Default)]
pub struct Scopes(BTreeMap<String, i64>);

impl Scopes {
    pub fn add(&mut self, path: &str, expires_ms: i64, now_ms: i64) -> Result<(), CloseReason> {
        let path = path.to_ascii_lowercase();
        if self.0.len() >= MAX_SCOPES {
            self.0.retain(|_, expires| *expires > now_ms);
        }
        if self.0.len() >= MAX_SCOPES && !self.0.contains_key(&path) {
            return Err(Limit::ConnectionLinks
                .exceeded_fixed(format!("a connection can have tokens for {MAX_SCOPES} paths")));
        }
        let known = self.0.entry(path).or_default();
        *known = expires_ms.max(*known);
        Ok(())
    }

    /// A scope covers its own path and all below it, by whole segments and in any letter case.
    pub fn cover(&self, path: &str, now_ms: i64) -> bool {
        let path = path.to_ascii_lowercase();
        let ends = path.match_indices('/').map(|(at, _)| at).chain([0, path.len()]);
        ends.filter_map(|end| self.0.get(&path[..end])).any(|&expires| expires > now_ms)
    }

    /// The expiry times of the scopes that have not expired yet.
    pub fn expiries(&self, now_ms: i64) -> impl Iterator<Item = i64> {
        self.0.values().copied().filter(move |&expires| expires > now_ms)
    }
}
