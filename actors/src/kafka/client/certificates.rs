//! Gives a running client new certificates for its next connection.
//!
//! librdkafka reads certificates once, into an OpenSSL context that it does not expose. Replacing
//! every client would rebalance every group. So OpenSSL callbacks tell us of each context that
//! librdkafka makes, and of each handshake under it. If the certificates have changed by then, the
//! handshake is moved to a context that librdkafka has built from the new ones.

use std::{
    cell::RefCell,
    ffi::{c_int, c_long, c_void},
    fs,
    ptr::{self, NonNull},
    sync::OnceLock,
    time::{Duration, Instant, SystemTime},
};

use openssl_sys::{self as ssl, CRYPTO_EX_DATA, SSL, SSL_CTX};
use rdkafka::producer::BaseProducer;

use super::{Log, Properties, describe, login::offline};
use crate::runtime::lock;

const SSL_CB_HANDSHAKE_START: c_int = 0x10;

const RETRY_PAUSE: Duration = Duration::from_secs(2);

// openssl-sys links OpenSSL, but does not declare these two functions.
unsafe extern "C" {
    fn SSL_CTX_set_info_callback(
        context: *mut SSL_CTX,
        callback: Option<unsafe extern "C" fn(*const SSL, c_int, c_int)>,
    );
    fn SSL_CTX_set_cert_cb(
        context: *mut SSL_CTX,
        callback: Option<unsafe extern "C" fn(*mut SSL, *mut c_void) -> c_int>,
        argument: *mut c_void,
    );
}

/// Detects new certificates: the `ssl.*` properties, and the size and time of each file they name.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Stamp(Vec<(String, String)>, Vec<Option<(u64, SystemTime)>>);

impl Stamp {
    /// Brings `properties` up to date, and returns their stamp.
    pub(super) fn after_update(properties: &mut Properties) -> Self {
        properties.update();
        let tls = Vec::from_iter(
            properties.values.clone().into_iter().filter(|(name, _)| name.starts_with("ssl.")),
        );
        let paths =
            tls.iter().filter(|(name, _)| name.ends_with(".location")).map(|(_, path)| path);
        let look = |path| fs::metadata(path).and_then(|it| Ok((it.len(), it.modified()?))).ok();
        let files = paths.map(look).collect();
        Self(tls, files)
    }
}

/// A counted reference to an OpenSSL context.
struct Context(NonNull<SSL_CTX>);

// SAFETY: OpenSSL's contexts may be used from any thread, and this one is no longer changed.
unsafe impl Send for Context {}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: `self` holds one reference count.
        unsafe { ssl::SSL_CTX_free(self.0.as_ptr()) };
    }
}

/// The last certificates that could be loaded, and the stamp of the last that were tried.
#[derive(Default)]
pub(in crate::kafka) struct LatestCertificates {
    tried: Option<Stamp>,
    /// When to retry a failed load. The cause may go away without a new stamp, as when a file gets
    /// its right owner.
    retry_at: Option<Instant>,
    context: Option<Context>,
}

/// Stored in a client's OpenSSL context: the client's properties, and their stamp when it was
/// built.
struct Origin(Properties, Stamp);

/// What to do with the next OpenSSL context that this thread makes.
enum Order {
    Follow(Box<Origin>),
    Keep(Option<Context>),
}

thread_local! {
    static ORDER: RefCell<Option<Order>> = const { RefCell::new(None) };
}

/// The index of the ex-data slot in which each OpenSSL context keeps its [`Origin`].
fn slot() -> c_int {
    static SLOT: OnceLock<c_int> = OnceLock::new();
    // SAFETY: the callbacks have the types that OpenSSL expects.
    *SLOT.get_or_init(|| unsafe {
        ssl::SSL_CTX_get_ex_new_index(0, ptr::null_mut(), Some(made), None, Some(freed))
    })
}

fn under<T>(order: Order, build: impl FnOnce() -> T) -> (T, Option<Order>) {
    slot();
    ORDER.set(Some(order));
    (build(), ORDER.take())
}

/// Runs `build`, which builds a client from `properties`. That client's later handshakes use the
/// latest certificates.
pub(super) fn renewable<T>(properties: &Properties, stamp: Stamp, build: impl FnOnce() -> T) -> T {
    under(Order::Follow(Box::new(Origin(properties.clone(), stamp))), build).0
}

/// OpenSSL calls this within `SSL_CTX_new`, before any other thread can know of the context.
unsafe extern "C" fn made(
    context: *mut c_void,
    _: *mut c_void,
    _: *mut CRYPTO_EX_DATA,
    slot: c_int,
    _: c_long,
    _: *mut c_void,
) {
    let context = context.cast::<SSL_CTX>();
    // SAFETY: the context is alive. `freed` takes the box back, and `Context` gives its count back.
    unsafe {
        match ORDER.take() {
            Some(Order::Follow(origin)) => {
                ssl::SSL_CTX_set_ex_data(context, slot, Box::into_raw(origin).cast());
                SSL_CTX_set_info_callback(context, Some(handshake_event));
            }
            Some(Order::Keep(_)) => {
                ssl::SSL_CTX_up_ref(context);
                ORDER.set(Some(Order::Keep(NonNull::new(context).map(Context))));
            }
            None => {}
        }
    }
}

unsafe extern "C" fn freed(
    _: *mut c_void,
    origin: *mut c_void,
    _: *mut CRYPTO_EX_DATA,
    _: c_int,
    _: c_long,
    _: *mut c_void,
) {
    if !origin.is_null() {
        // SAFETY: `made` has put this box there, and OpenSSL calls this once.
        drop(unsafe { Box::from_raw(origin.cast::<Origin>()) });
    }
}

/// Switches a starting handshake to the latest certificates. OpenSSL calls this on one of the
/// client's own threads, which may block.
unsafe extern "C" fn handshake_event(connection: *const SSL, event: c_int, _: c_int) {
    // SAFETY: the connection keeps its context alive, and the slot is empty or holds an origin.
    let origin = unsafe {
        ssl::SSL_CTX_get_ex_data(ssl::SSL_get_SSL_CTX(connection), slot()).cast::<Origin>().as_ref()
    };
    let Some(Origin(properties, own)) = origin.filter(|_| event == SSL_CB_HANDSHAKE_START) else {
        return;
    };
    let mut properties = properties.clone();
    let stamp = Stamp::after_update(&mut properties);
    if stamp == *own {
        return;
    }
    let mut latest = lock(&properties.login.certificates);
    let is_new = latest.tried.replace(stamp.clone()) != Some(stamp);
    if is_new || latest.retry_at.is_some_and(|it| it <= Instant::now()) {
        match load(&properties) {
            Ok(context) => (latest.context, latest.retry_at) = (Some(context), None),
            Err(why) => {
                latest.retry_at = Some(Instant::now() + RETRY_PAUSE);
                if is_new {
                    tracing::warn!(
                        "the certificates for Kafka have changed, and the last good ones stay in use: {why}"
                    );
                }
            }
        }
    }
    if let Some(Context(context)) = &latest.context {
        // SAFETY: nothing has been sent yet, and the connection takes its own reference count.
        unsafe { ssl::SSL_set_SSL_CTX(connection.cast_mut(), context.as_ptr()) };
    }
}

/// Loads the certificates into a new OpenSSL context, by building a throwaway librdkafka client.
fn load(properties: &Properties) -> Result<Context, String> {
    let mut config = offline(properties);
    config.remove("transactional.id");
    let (client, order) = under(Order::Keep(None), || config.create_with_context(Log::default()));
    let _client: BaseProducer<Log> = client.map_err(describe)?;
    let Some(Order::Keep(Some(context))) = order else {
        return Err("librdkafka made no TLS context".to_owned());
    };
    // SAFETY: no connection uses the context yet. The callback is cleared because it points to the
    // client, which is about to be dropped.
    unsafe { SSL_CTX_set_cert_cb(context.0.as_ptr(), None, ptr::null_mut()) };
    Ok(context)
}
