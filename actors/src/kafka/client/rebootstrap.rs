//! Gives a client its bootstrap servers again, when it has forgotten every broker.
//!
//! A broker that is stopping, or was stalled, can answer that no broker is live. librdkafka then
//! drops every broker that it knows, and does not start over while anything refers to one, as a
//! fetched record does.

use std::{
    ptr,
    sync::Mutex,
    time::{Duration, Instant},
};

use rdkafka::{ClientContext, bindings as rd, client::Client};

use crate::runtime::lock;

/// The time between attempts. Another response without brokers can make the client drop them again.
const PAUSE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Rebootstrap {
    last_given: Mutex<Option<Instant>>,
}

impl Rebootstrap {
    /// To be called every second or so, for any client that lives long.
    pub(super) fn check(&self, client: &Client<impl ClientContext>) {
        let mut last_given = lock(&self.last_given);
        // The only sign of a response without brokers is that the client knows no controller.
        // SAFETY: the client is alive.
        let has_controller = unsafe { rd::rd_kafka_controllerid(client.native_ptr(), 0) } >= 0;
        if has_controller || last_given.is_some_and(|it| it.elapsed() < PAUSE) {
            return;
        }
        // Without a cluster id, the client has had no response yet, or its brokers are too old to
        // name a controller or a cluster id.
        if client.fetch_cluster_id(Duration::ZERO).is_some() {
            add_first_brokers(client);
            *last_given = Some(Instant::now());
        }
    }
}

fn add_first_brokers(client: &Client<impl ClientContext>) {
    let (client, name) = (client.native_ptr(), c"bootstrap.servers".as_ptr());
    let mut size = 0;
    // SAFETY: the client, and so its settings, are alive. The first call measures the value with
    // its NUL, and the buffer is a C string even if there is no value.
    unsafe {
        let settings = rd::rd_kafka_conf(client);
        rd::rd_kafka_conf_get(settings, name, ptr::null_mut(), &mut size);
        let mut servers = vec![0; size + 1];
        rd::rd_kafka_conf_get(settings, name, servers.as_mut_ptr(), &mut size);
        rd::rd_kafka_brokers_add(client, servers.as_ptr());
    }
}
