//! Builds clients, and keeps each supplied with its login's latest password or token.

use std::{
    ffi::{CString, c_char, c_int, c_void},
    os::fd::IntoRawFd,
    ptr,
    sync::Mutex,
};

use rdkafka::{
    ClientConfig, ClientContext,
    admin::AdminClient,
    bindings as rd,
    config::{FromClientConfigAndContext, RDKafkaLogLevel},
    consumer::{BaseConsumer, Consumer, ConsumerContext},
    producer::{BaseProducer, Producer, ProducerContext, ThreadedProducer},
    types::RDKafkaRespErr,
};
use socket2::Socket;

use super::{Log, Properties, certificates, describe};
use crate::{
    kafka::login::{Mechanism, Token, Values, is_own_property},
    runtime::lock,
};

/// A client's context, which has a [`Log`].
pub(super) trait Logged: ClientContext {
    fn own_log(&self) -> &Log;
}

/// A client of any kind.
pub(super) trait Native {
    fn native(&self) -> *mut rd::rd_kafka_t;
}

impl<C: ConsumerContext> Native for BaseConsumer<C> {
    fn native(&self) -> *mut rd::rd_kafka_t {
        self.client().native_ptr()
    }
}

impl<C: ProducerContext> Native for BaseProducer<C> {
    fn native(&self) -> *mut rd::rd_kafka_t {
        self.client().native_ptr()
    }
}

impl<C: ProducerContext + 'static> Native for ThreadedProducer<C> {
    fn native(&self) -> *mut rd::rd_kafka_t {
        self.client().native_ptr()
    }
}

impl<C: ClientContext> Native for AdminClient<C> {
    fn native(&self) -> *mut rd::rd_kafka_t {
        self.inner().native_ptr()
    }
}

/// What the login callbacks need: a client's handle and its properties. The client's context keeps
/// it.
pub(super) struct LoginHandle {
    client: *mut rd::rd_kafka_t,
    properties: Properties,
}

// SAFETY: librdkafka's clients may be used from any thread.
unsafe impl Send for LoginHandle {}
// SAFETY: as above.
unsafe impl Sync for LoginHandle {}

/// The librdkafka configuration for these properties.
pub(super) fn config(values: &Values) -> ClientConfig {
    let mut config: ClientConfig =
        values.clone().into_iter().filter(|(name, _)| !is_own_property(name)).collect();
    if matches!(Mechanism::of(values), Mechanism::OAuth | Mechanism::MskIam) {
        config.set("sasl.mechanism", "OAUTHBEARER").set("enable_sasl_queue", "true");
    }
    let level = if values.contains_key("debug") {
        RDKafkaLogLevel::Debug
    } else {
        RDKafkaLogLevel::Warning
    };
    config.set_log_level(level);
    config
}

/// Like [`config`], for a client that contacts no broker and runs no `kinit`. Building such a
/// client makes librdkafka read the certificates, and check the properties against each other.
pub(super) fn offline(values: &Values) -> ClientConfig {
    let mut config = config(values);
    config.remove("bootstrap.servers").set(KINIT_INTERVAL, "0");
    config
}

const KINIT_INTERVAL: &str = "sasl.kerberos.min.time.before.relogin";

pub(super) const PRINCIPAL: &str = "sasl.kerberos.principal";

/// Starts the only client in the process that runs `kinit`. If every client ran it, they would
/// overwrite each other's Kerberos ticket.
fn keep_ticket(values: &Values) -> Result<(), String> {
    static KEEPER: Mutex<Option<ThreadedProducer<Log>>> = Mutex::new(None);
    let mut keeper = lock(&KEEPER);
    if keeper.is_none() {
        let mut own = values.clone();
        own.retain(|name, _| name.starts_with("sasl.kerberos.") || name == "debug");
        let built = config(&own)
            .set("security.protocol", "sasl_plaintext")
            .create_with_context(Log::default());
        *keeper = Some(built.map_err(describe)?);
    }
    Ok(())
}

pub(super) fn create<T, C>(mut properties: Properties, context: C) -> Result<T, String>
where
    T: FromClientConfigAndContext<C> + Native,
    C: Logged,
{
    let mechanism = Mechanism::of(&properties);
    let stamp = certificates::Stamp::after_update(&mut properties);
    let mut config = config(&properties);
    if mechanism == Mechanism::Kerberos {
        keep_ticket(&properties)?;
        config.set(KINIT_INTERVAL, "0");
    }
    let built = certificates::renewable(&properties, stamp, || config.create_with_context(context));
    let client: T = built.map_err(describe)?;
    let native = client.native();
    // SAFETY: the client is alive. It owns its settings, and rdkafka makes its context the opaque
    // pointer. Each setter stores one pointer, after all that its callback needs is in place.
    unsafe {
        let context = &*rd::rd_kafka_opaque(native).cast::<C>();
        context.own_log().login.get_or_init(|| LoginHandle { client: native, properties });
        let settings = rd::rd_kafka_conf(native).cast_mut();
        match mechanism {
            Mechanism::Password => {
                rd::rd_kafka_conf_set_socket_cb(settings, Some(before_connecting::<C>))
            }
            Mechanism::OAuth | Mechanism::MskIam => {
                rd::rd_kafka_conf_set_oauthbearer_token_refresh_cb(
                    settings,
                    Some(supply_token::<C>),
                );
                // librdkafka's first token request is queued until now. On the background thread, a
                // client that is not polled gets its token too, and no arbiter waits for a token.
                let error = rd::rd_kafka_sasl_background_callbacks_enable(native);
                if !error.is_null() {
                    rd::rd_kafka_error_destroy(error);
                    return Err("librdkafka cannot start a thread for its token".to_owned());
                }
            }
            Mechanism::Kerberos | Mechanism::Other => {}
        }
    }
    Ok(client)
}

/// The client's [`LoginHandle`], and its properties with the latest secrets.
///
/// # Safety
/// `context` must be that of a live client that [`create`] has built.
unsafe fn current<'a, C: Logged + 'a>(context: *mut c_void) -> Option<(&'a LoginHandle, Values)> {
    // SAFETY: the caller promises it.
    let handle = unsafe { &*context.cast::<C>() }.own_log().login.get()?;
    let mut values = Values::clone(&handle.properties);
    handle.properties.login.update(&mut values);
    Some((handle, values))
}

fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "")).unwrap_or_default()
}

/// librdkafka asks for a socket before each connection, which is the time to give it the password.
unsafe extern "C" fn before_connecting<C: Logged>(
    domain: c_int,
    kind: c_int,
    protocol: c_int,
    context: *mut c_void,
) -> c_int {
    // SAFETY: this runs on a thread of the client, which is therefore alive.
    if let Some((handle, values)) = unsafe { current::<C>(context) }
        && let (Some(name), Some(password)) =
            (values.get("sasl.username"), values.get("sasl.password"))
    {
        // SAFETY: the client is alive, and copies the strings. It can only fail for a null one.
        unsafe {
            rd::rd_kafka_sasl_set_credentials(
                handle.client,
                c_text(name).as_ptr(),
                c_text(password).as_ptr(),
            )
        };
    }
    Socket::new(domain.into(), kind.into(), Some(protocol.into())).map_or(-1, Socket::into_raw_fd)
}

unsafe extern "C" fn supply_token<C: Logged>(
    client: *mut rd::rd_kafka_t,
    _: *const c_char,
    context: *mut c_void,
) {
    // SAFETY: this runs on a thread of the client, which is therefore alive.
    let Some((handle, values)) = (unsafe { current::<C>(context) }) else { return };
    let given = handle.properties.login.token(&values).and_then(|token| {
        let Token { value, expires_unix_ms, extensions } = token;
        let extensions = Vec::from_iter(extensions.iter().map(|it| c_text(it)));
        let mut pointers = Vec::from_iter(extensions.iter().map(|it| it.as_ptr()));
        // SAFETY: the client copies the strings. It gets no error buffer, because its error text
        // would repeat the token.
        let code = unsafe {
            rd::rd_kafka_oauthbearer_set_token(
                client,
                c_text(&value).as_ptr(),
                expires_unix_ms,
                c"router".as_ptr(),
                pointers.as_mut_ptr(),
                pointers.len(),
                ptr::null_mut(),
                0,
            )
        };
        match code {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(()),
            _ => Err(
                "it has expired, or it or an extension has a character that SASL does not allow"
                    .to_owned(),
            ),
        }
    });
    if let Err(why) = given {
        // SAFETY: the client copies the string.
        unsafe { rd::rd_kafka_oauthbearer_set_token_failure(client, c_text(&why).as_ptr()) };
    }
}
