//! The temporary queues and topics of this copy of the router, and the connections that own them.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use actix::Recipient;
use actix_rt::Arbiter;
use ring::rand::{SystemRandom, generate};
use router_protocol::{CloseReason, Condition};
use router_routing::{DestinationKind, Ownership, TemporaryAddress};
use tokio::sync::oneshot;

use super::ConnectionContext;
use crate::{
    messages::{OpenTemporary, TemporaryEnded},
    runtime::{Reply, lock},
};

pub(crate) struct Temporaries {
    /// The random id of this copy of the router. Each address contains it, so an unknown address
    /// with this id is known to have been deleted.
    copy: u64,
    /// The number of the connection that created each address.
    owners: Mutex<HashMap<TemporaryAddress, u64>>,
}

impl Default for Temporaries {
    fn default() -> Self {
        Self { copy: fastrand::u64(..), owners: Mutex::default() }
    }
}

/// A temporary queue or topic lives until this is dropped.
pub(super) struct Temporary {
    pub(super) address: TemporaryAddress,
    connection: Arc<ConnectionContext>,
    _at_reader: Reply<TemporaryEnded>,
}

impl ConnectionContext {
    pub(super) fn ownership(&self, address: &TemporaryAddress) -> Ownership {
        let Temporaries { copy, owners } = &self.services.temporaries;
        match lock(owners).get(address) {
            Some(&owner) if owner == self.number => Ownership::Own,
            None if address.copy().is_none_or(|it| it == *copy) => Ownership::Gone,
            _ => Ownership::Foreign,
        }
    }
}

impl Temporary {
    /// Creates a temporary queue or topic, ready for messages. `owner` is told if its reader fails.
    pub(super) async fn open(
        kind: DestinationKind,
        connection: Arc<ConnectionContext>,
        owner: Recipient<TemporaryEnded>,
    ) -> Result<Self, CloseReason> {
        let failed = |what| {
            Condition::INTERNAL_ERROR.because(format!("the router's {what} failed; try again"))
        };
        let secret = generate(&SystemRandom::new())
            .map_err(|_| failed("source of random numbers"))?
            .expose();
        let services = &connection.services;
        let address = TemporaryAddress::new(kind, services.temporaries.copy, secret);
        let ((opened, answer), lost) =
            (oneshot::channel(), Reply::new(owner, TemporaryEnded(address.clone())));
        services.kafka.temporaries.request(OpenTemporary {
            address: address.clone(),
            opened,
            lost,
            arbiter: Arbiter::current(),
        });
        let _at_reader = answer.await.map_err(|_| failed("reader"))??;
        lock(&services.temporaries.owners).insert(address.clone(), connection.number);
        Ok(Self { address, connection, _at_reader })
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        lock(&self.connection.services.temporaries.owners).remove(&self.address);
    }
}
