//! The links that recently ended or were refused. One client's flood of errors cannot
//! evict the rest.

use std::{
    cmp::Reverse,
    collections::{HashMap, VecDeque},
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use serde::Serialize;

use super::Role;

const KEPT: usize = 100;

/// A link that ended, or was refused. Where an error was repeated, this is the latest such link.
#[derive(Debug, Clone, Serialize)]
pub struct Detach {
    pub unix_seconds: u64,
    pub link_id: u64,
    pub name: Arc<str>,
    pub address: Arc<str>,
    pub role: Role,
    pub peer: SocketAddr,
    pub container: String,
    pub user: Option<String>,
    /// `None` for a link that ended without an error.
    pub condition: Option<Arc<str>>,
    pub description: Option<String>,
    /// Whether the router turned down its attach.
    pub refused: bool,
    /// How many links this stands for, and when the first of them ended.
    pub count: u64,
    pub first_unix_seconds: u64,
}

/// A client's host and login, and the kind of error that its links met.
type Source<'a> = (IpAddr, Option<&'a str>, bool, Option<&'a str>);

impl Detach {
    fn source(&self) -> Source<'_> {
        (self.peer.ip(), self.user.as_deref(), self.refused, self.condition.as_deref())
    }

    /// Whether this repeats the error of `earlier`. A crashed client's links share a container id.
    /// A client that retries may take a new id each time, but asks for the same address.
    fn repeats(&self, earlier: &Self) -> bool {
        self.condition.is_some()
            && (self.source(), &self.description) == (earlier.source(), &earlier.description)
            && (self.container == earlier.container || self.address == earlier.address)
    }
}

/// The recent detaches, oldest first.
#[derive(Debug, Default)]
pub(super) struct Detaches(VecDeque<Detach>);

impl Detaches {
    pub(super) fn add(&mut self, mut detach: Detach) {
        let repeated = self.0.iter().rposition(|earlier| detach.repeats(earlier));
        if let Some(earlier) = repeated.and_then(|at| self.0.remove(at)) {
            detach.count += earlier.count;
            detach.first_unix_seconds = earlier.first_unix_seconds;
        }
        self.0.push_back(detach);
        if self.0.len() > KEPT {
            self.0.remove(self.least_needed());
        }
    }

    /// The index to evict: the oldest detach without an error or, if all are errors, the oldest
    /// from the `Source` that has the most.
    fn least_needed(&self) -> usize {
        self.0.iter().position(|it| it.condition.is_none()).unwrap_or_else(|| {
            let mut counts: HashMap<Source<'_>, usize> = HashMap::new();
            self.0.iter().for_each(|it| *counts.entry(it.source()).or_default() += 1);
            (0..self.0.len()).min_by_key(|&at| Reverse(counts[&self.0[at].source()])).unwrap_or(0)
        })
    }

    pub(super) fn newest_first(&self) -> Vec<Detach> {
        self.0.iter().rev().cloned().collect()
    }
}
