//! Turns Avro values into JSON, by the schemas in a registry.

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use router_actors::{ClientTls, KeyPair, RegistryServer, SchemaRegistry};
use router_routing::avro::Schemas;

use super::{Halt, Stop, schema::Row};
use crate::{Error, terminal::harmless};

/// How many skipped records of a batch get their own warning. A whole topic may be in another
/// format, and a warning for each record would flood the log.
const NAMED_IN_A_BATCH: u64 = 10;

/// The options `schemaRegistry.*`. It has no `Debug`, because of the password.
#[derive(Default, PartialEq, Eq)]
pub(super) struct RegistryOptions {
    pub(super) url: Option<String>,
    pub(super) username: Option<String>,
    pub(super) password: Option<String>,
    pub(super) ca: Option<PathBuf>,
    pub(super) cert: Option<PathBuf>,
    pub(super) key: Option<PathBuf>,
}

impl RegistryOptions {
    /// Checks the options and builds a client, without contacting the registry.
    pub(super) fn client(&self) -> Result<Arc<SchemaRegistry>, String> {
        let url =
            self.url.as_deref().ok_or("it needs schemaRegistry.url (or --schema-registry)")?;
        if self.username.is_some() != self.password.is_some() {
            return Err("a login needs both schemaRegistry.username and .password".to_owned());
        }
        if self.cert.is_some() != self.key.is_some() {
            return Err("a certificate needs both schemaRegistry.tls.cert and .tls.key".to_owned());
        }
        let pair = self.cert.clone().zip(self.key.clone()).map(|(cert, key)| KeyPair { cert, key });
        let login = self.username.as_deref().zip(self.password.as_deref());
        let tls = ClientTls { ca: self.ca.clone(), pair };
        tls.check()?;
        RegistryServer::new(url, login, &tls).map(SchemaRegistry::new)
    }
}

/// Decodes the Avro values during one read of a batch.
pub(super) struct Decoder<'a> {
    registry: &'a Arc<SchemaRegistry>,
    /// How long to wait for an unreachable registry.
    patience: Duration,
    fails_on_error: bool,
    stop: &'a Stop,
    left_out: u64,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(
        registry: &'a Arc<SchemaRegistry>,
        patience: Duration,
        fails_on_error: bool,
        stop: &'a Stop,
    ) -> Self {
        Self { registry, patience, fails_on_error, stop, left_out: 0 }
    }

    /// Passes the row to `write` with JSON as its value. A tombstone is passed on unchanged.
    pub(super) fn pass(
        &mut self,
        row: &Row<'_>,
        write: &mut impl FnMut(&Row<'_>) -> Result<(), Halt>,
    ) -> Result<(), Halt> {
        let Some(framed) = row.value else { return write(row) };
        let schemas = Schemas { key: None, value: Some(self.registry.of(framed)) };
        self.wait_for(&schemas)?;
        match schemas.decode_value(&Bytes::copy_from_slice(framed)) {
            Ok(json) => write(&Row { value: Some(&json), ..*row }),
            Err(reason) => self.leave_out(row, &reason.description),
        }
    }

    /// Waits for the schemas, and fails after `patience`. An outage never makes a
    /// record count as bad.
    fn wait_for(&self, schemas: &Schemas) -> Result<(), Halt> {
        let (since, patience) = (Instant::now(), self.patience);
        while let Err(why) = self.registry.wait_for(schemas) {
            self.stop.check()?;
            if since.elapsed() >= patience {
                return Err(Error::Failed(format!("gave up after {patience:?}: {why}")).into());
            }
        }
        Ok(())
    }

    fn leave_out(&mut self, row: &Row<'_>, why: &str) -> Result<(), Halt> {
        let problem =
            || format!("offset {} of {}: {}", row.offset, row.partition, harmless(why.as_bytes()));
        if self.fails_on_error {
            let advice = "to leave such records out, set the option failOnDecodeError=false";
            return Err(Error::Failed(format!("cannot decode {}\n{advice}", problem())).into());
        }
        self.left_out += 1;
        if self.left_out <= NAMED_IN_A_BATCH {
            tracing::warn!("leaving out {}", problem());
        }
        Ok(())
    }

    /// Reports the records that were left out without a warning of their own.
    pub(super) fn finish(self) {
        if self.left_out > NAMED_IN_A_BATCH {
            tracing::warn!("left out {} records of this batch in all", self.left_out);
        }
    }
}
