//! Limits connections across all listeners: in total, per address, and those not yet logged in.

use std::{
    collections::{BTreeMap, HashMap},
    net::{IpAddr, Ipv6Addr},
    sync::{Arc, Mutex},
    task::{Context, Poll},
};

use futures_util::FutureExt;
use router_protocol::{CloseReason, Limit};
use tokio::sync::oneshot;

use crate::runtime::{Limits, lock};

/// How many refused clients may stay connected to be told why. Further ones are just dropped.
const MAX_REFUSALS: usize = 32;

/// File descriptors reserved for Kafka's clients, HTTP and refused clients. At most half of the
/// open-file limit is reserved.
const RESERVED_FILES: u64 = 256;

#[derive(Default)]
pub(crate) struct Admission(Arc<Mutex<Counts>>);

#[derive(Default)]
struct Counts {
    all: usize,
    by_network: HashMap<Option<IpAddr>, usize>,
    refusals: usize,
    /// Connections that have not logged in, oldest first, each with its weight. Dropping an entry's
    /// sender evicts that connection.
    handshakes: BTreeMap<u64, (usize, oneshot::Sender<()>)>,
    handshakes_weight: usize,
    last_handshake: u64,
}

/// Counts a connection toward `limits.handshakes`. It is dropped once the client has logged in and
/// sent its open frame.
pub(crate) struct HandshakePermit {
    counts: Arc<Mutex<Counts>>,
    number: u64,
    pushed_out: oneshot::Receiver<()>,
}

impl Counts {
    /// Evicts the oldest connections until the rest fit `limits.handshakes`. The newest stays.
    fn make_room(&mut self, limits: &Limits) {
        while self.handshakes_weight > limits.handshakes && self.handshakes.len() > 1 {
            self.handshakes_weight -=
                self.handshakes.pop_first().map_or(0, |(_, (weight, _))| weight);
        }
    }
}

impl HandshakePermit {
    /// Counts the connection as `weight` handshakes, since it may hold that many links
    /// and sessions.
    pub(crate) fn weigh(&self, weight: usize, limits: &Limits) {
        let mut counts = lock(&self.counts);
        if let Some((own, _)) = counts.handshakes.get_mut(&self.number) {
            counts.handshakes_weight += weight - std::mem::replace(own, weight);
            counts.make_room(limits);
        }
    }

    /// Resolves, only once, when this connection is evicted to make room for newer ones.
    pub(crate) fn poll_pushed_out(&mut self, cx: &mut Context<'_>) -> Poll<CloseReason> {
        let why = "too many connections have not logged in, and this was the oldest";
        self.pushed_out.poll_unpin(cx).map(|_| Limit::Handshakes.exceeded(why))
    }
}

impl Drop for HandshakePermit {
    fn drop(&mut self) {
        let mut counts = lock(&self.counts);
        counts.handshakes_weight -=
            counts.handshakes.remove(&self.number).map_or(0, |(weight, _)| weight);
    }
}

/// Counts a connection toward the connection limits, until this is dropped.
pub(crate) struct Admitted {
    counts: Arc<Mutex<Counts>>,
    network: Option<IpAddr>,
    /// If set, the client is let in only to be told this reason, and is then disconnected.
    pub(crate) refusal: Option<CloseReason>,
}

impl Admission {
    /// Counts a new handshake, and evicts the oldest if there are too many. Refusing the newest
    /// instead would let silent sockets keep everyone out.
    pub(crate) fn handshake_permit(&self, limits: &Limits) -> HandshakePermit {
        let (mut counts, (place, pushed_out)) = (lock(&self.0), oneshot::channel());
        counts.last_handshake += 1;
        let number = counts.last_handshake;
        counts.handshakes.insert(number, (1, place));
        counts.handshakes_weight += 1;
        counts.make_room(limits);
        HandshakePermit { counts: Arc::clone(&self.0), number, pushed_out }
    }

    /// `address` is `None` while the PROXY header with the client's address has not arrived.
    pub(crate) fn admit(
        &self,
        address: Option<IpAddr>,
        limits: &Limits,
    ) -> Result<Admitted, CloseReason> {
        let (mut counts, network) = (lock(&self.0), address.map(network_of));
        let (all, here) = (counts.all, counts.by_network.get(&network).copied().unwrap_or(0));
        let files = rlimit::Resource::NOFILE.get_soft().unwrap_or(u64::MAX);
        let refusal = if let Some(address) = address.filter(|_| here >= limits.address_connections)
        {
            Some(Limit::AddressConnections.exceeded(format!("{address} has {here} connections")))
        } else if all >= limits.connections {
            Some(Limit::Connections.exceeded(format!("the router has {all} connections")))
        } else {
            (all as u64 >= files - RESERVED_FILES.min(files / 2)).then(|| {
                Limit::OpenFiles.exceeded_fixed(format!(
                    "the router has {all} connections, and its {files} open files allow no more"
                ))
            })
        };
        match refusal {
            Some(reason) if counts.refusals == MAX_REFUSALS => return Err(reason),
            Some(_) => counts.refusals += 1,
            None => {
                counts.all += 1;
                counts.by_network.insert(network, here + 1);
            }
        }
        Ok(Admitted { counts: Arc::clone(&self.0), network, refusal })
    }
}

impl Drop for Admitted {
    fn drop(&mut self) {
        let mut counts = lock(&self.counts);
        if self.refusal.is_some() {
            counts.refusals -= 1;
            return;
        }
        counts.all -= 1;
        if let Some(others @ 1..) = counts.by_network.remove(&self.network).map(|count| count - 1) {
            counts.by_network.insert(self.network, others);
        }
    }
}

/// One host can have a whole /64 of IPv6, so that counts as one address.
pub(super) fn network_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & (u128::MAX << 64)).into(),
        v4 => v4,
    }
}
