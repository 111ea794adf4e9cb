//! Learns when Kafka slows a client down for going over a quota. rdkafka has no hook for that.

use std::{
    ffi::{c_char, c_int, c_void},
    time::Duration,
};

use rdkafka::{ClientContext, bindings as rd, client::Client};

/// A client context that is told when Kafka throttles the client.
pub(super) trait Throttled: ClientContext {
    /// Kafka reads no more from one of the client's connections for this long.
    fn throttled(&self, pause: Duration);
}

/// Installs the throttle callback. Call this as soon as the client is built.
pub(super) fn report_throttling<C: Throttled>(client: &Client<C>) {
    unsafe extern "C" fn call<C: Throttled>(
        _: *mut rd::rd_kafka_t,
        _broker_name: *const c_char,
        _broker_id: i32,
        milliseconds: c_int,
        context: *mut c_void,
    ) {
        if let Ok(milliseconds @ 1..) = u64::try_from(milliseconds) {
            // SAFETY: rdkafka makes the client's context its opaque pointer, and keeps it alive.
            unsafe { &*context.cast::<C>() }.throttled(Duration::from_millis(milliseconds));
        }
    }
    // SAFETY: the client is alive, and owns its settings. This stores one pointer in them, which is
    // read only for the answer to a write or a fetch, and none has been sent.
    unsafe {
        let settings = rd::rd_kafka_conf(client.native_ptr()).cast_mut();
        rd::rd_kafka_conf_set_throttle_cb(settings, Some(call::<C>));
    }
}
