//! The calls to IBM's client library. Every structure has a version that MQ 8.0 knows.
#![expect(unsafe_code, reason = "the library has only a C interface")]

use std::{marker::PhantomData, sync::OnceLock, time::Duration};

use libmqm_default as default;
use libmqm_sys::{
    self as mq, MQHCONN, MQHOBJ, MQLONG, MQMD2,
    dlopen2::{LoadMqmExt, MqmContainer},
};
use router_protocol::{CloseReason, Condition};
use router_routing::bridge::{
    Obstacle, UNSUITABLE_QUEUE,
    mq::{Failure, MqMessage, Remedy, UTF_8, padded, trimmed},
};

use crate::runtime::Peer;

/// The largest message that MQ allows. The channel's own limit applies if it is lower.
const MAX_MESSAGE_BYTES: MQLONG = 100 * 1024 * 1024;

/// How soon a silent connection is noticed. The channel's own interval applies if it is longer.
const HEARTBEAT_SECONDS: MQLONG = 15;

/// Loads IBM's library on first use. It is never unloaded, because it runs threads of its own.
/// After a failed load, the next call tries again.
fn library() -> Result<&'static MqmContainer, CloseReason> {
    static LIBRARY: OnceLock<MqmContainer> = OnceLock::new();
    if let Some(library) = LIBRARY.get() {
        return Ok(library);
    }
    // SAFETY: a library of this name is IBM's, whose functions have the types of these bindings.
    let loaded = unsafe { MqmContainer::load_mqm_default() }.map_err(|error| {
        Condition::PRECONDITION_FAILED.because(format!(
            "IBM's client library cannot be loaded. Get its redistributable client from \
             https://public.dhe.ibm.com/ibmdl/export/pub/software/websphere/messaging/mqdev/redist/ \
             and put the folder lib64 in LD_LIBRARY_PATH. {error}"
        ))
    })?;
    Ok(LIBRARY.get_or_init(|| loaded))
}

/// Makes an MQI call. Returns the reason code of its warning, or `MQRC_NONE` if there was none.
fn checked(
    call: &'static str,
    make: impl FnOnce(&mut MQLONG, &mut MQLONG),
) -> Result<MQLONG, Failure> {
    let (mut completion, mut reason) = (mq::MQCC_FAILED, mq::MQRC_UNEXPECTED_ERROR);
    make(&mut completion, &mut reason);
    match completion {
        mq::MQCC_OK => Ok(mq::MQRC_NONE),
        mq::MQCC_WARNING => Ok(reason),
        _ => Err(Failure { call, reason }),
    }
}

/// Like `checked`, but a warning is a failure too, for calls where it means the work was not done.
fn strictly(
    call: &'static str,
    make: impl FnOnce(&mut MQLONG, &mut MQLONG),
) -> Result<(), Failure> {
    match checked(call, make)? {
        mq::MQRC_NONE => Ok(()),
        reason => Err(Failure { call, reason }),
    }
}

/// An open queue. It is closed with its connection.
#[derive(Debug, Clone, Copy)]
pub(super) struct Queue(MQHOBJ);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Get,
    /// Get, and also inquire about the queue's attributes, which needs the authority `inq`.
    GetAndInquire,
    Put,
}

/// The descriptor, length and warning of a message that `MQGET` returned.
pub(super) struct Got {
    pub(super) descriptor: MQMD2,
    /// The full length of the message, which can be more than the buffer holds.
    pub(super) length: usize,
    /// `MQRC_NONE`, or why the message is cut short or not converted.
    pub(super) warning: MQLONG,
}

/// A connection to a queue manager. Dropping it backs out the uncommitted work.
pub(super) struct Connection {
    library: &'static MqmContainer,
    handle: MQHCONN,
    /// A handle is good only on the thread that has connected.
    _not_send: PhantomData<*const ()>,
}

impl Connection {
    pub(super) fn connect(peer: &Peer) -> Result<Self, CloseReason> {
        let library = library()?;
        let manager = peer.queue_manager.as_deref().expect("an MQ bridge has only mq:// URLs");
        let mut channel = mq::MQCD {
            Version: mq::MQCD_VERSION_11,
            StrucLength: mq::MQCD_LENGTH_11 as MQLONG,
            ChannelName: padded(&manager.channel),
            ConnectionName: padded(&format!("{}({})", peer.host, peer.port)),
            TransportType: mq::MQXPT_TCP,
            MaxMsgLength: MAX_MESSAGE_BYTES,
            HeartbeatInterval: HEARTBEAT_SECONDS,
            // Bridges that shared a socket would hold each other up.
            SharingConversations: 1,
            ..default::MQCD_CLIENT_CONN_DEFAULT
        };
        // The library must not reconnect by itself: a batch would go on without its first part.
        let mut options = mq::MQCNO {
            Version: mq::MQCNO_VERSION_5,
            Options: mq::MQCNO_CLIENT_BINDING | mq::MQCNO_RECONNECT_DISABLED,
            ..default::MQCNO_DEFAULT
        };
        let mut keys = mq::MQSCO { Version: mq::MQSCO_VERSION_5, ..default::MQSCO_DEFAULT };
        if let Some(tls) = &manager.tls {
            channel.SSLCipherSpec = padded(&tls.cipher);
            channel.CertificateLabel = padded(&tls.certificate_label);
            if !tls.peer_name.is_empty() {
                channel.SSLPeerNamePtr = tls.peer_name.as_ptr().cast_mut().cast();
                channel.SSLPeerNameLength = tls.peer_name.len() as MQLONG;
            }
            keys.KeyRepository = padded(&tls.key_repository);
            options.SSLConfigPtr = &raw mut keys;
        }
        let mut login = mq::MQCSP { Version: mq::MQCSP_VERSION_1, ..default::MQCSP_DEFAULT };
        if let Some(credentials) = &peer.credentials {
            login.AuthenticationType = mq::MQCSP_AUTH_USER_ID_AND_PWD;
            login.CSPUserIdPtr = credentials.username.as_ptr().cast_mut().cast();
            login.CSPUserIdLength = credentials.username.len() as MQLONG;
            login.CSPPasswordPtr = credentials.password.as_ptr().cast_mut().cast();
            login.CSPPasswordLength = credentials.password.len() as MQLONG;
            options.SecurityParmsPtr = &raw mut login;
        }
        options.ClientConnPtr = (&raw mut channel).cast();

        let (name, mut handle) = (padded(&manager.name), mq::MQHC_UNUSABLE_HCONN);
        // SAFETY: all that `options` points to outlives the call, which only reads the strings.
        checked("MQCONNX", |completion, reason| unsafe {
            library.MQCONNX(&name, &mut options, &mut handle, completion, reason);
        })?;
        Ok(Self { library, handle, _not_send: PhantomData })
    }

    pub(super) fn open(&self, name: &str, access: Access) -> Result<Queue, CloseReason> {
        // Read-ahead is off: messages that the library has read ahead are lost with the connection.
        let input = mq::MQOO_INPUT_EXCLUSIVE | mq::MQOO_NO_READ_AHEAD;
        let options = mq::MQOO_FAIL_IF_QUIESCING
            | match access {
                Access::Get => input,
                Access::GetAndInquire => input | mq::MQOO_INQUIRE,
                // A cluster would otherwise spread the messages over its queues, and lose their order.
                Access::Put => mq::MQOO_OUTPUT | mq::MQOO_BIND_ON_OPEN,
            };
        let mut object = mq::MQOD {
            Version: mq::MQOD_VERSION_4,
            ObjectType: mq::MQOT_Q,
            ObjectName: padded(name),
            // With a name here, opening a model queue would make a new queue that nobody knows.
            DynamicQName: padded(""),
            ..default::MQOD_DEFAULT
        };
        let mut queue = mq::MQHO_UNUSABLE_HOBJ;
        // SAFETY: `object` holds no pointer.
        checked("MQOPEN", |completion, reason| unsafe {
            self.library.MQOPEN(self.handle, &mut object, options, &mut queue, completion, reason);
        })?;
        match object.ResolvedType {
            mq::MQOT_TOPIC => Err(UNSUITABLE_QUEUE
                .because("it is an alias of a topic, which drops what nobody has subscribed to")),
            _ => Ok(Queue(queue)),
        }
    }

    /// The queue's `BOQNAME`, which may be empty.
    pub(super) fn backout_queue(&self, queue: Queue) -> Result<String, Failure> {
        let (mut selector, mut no_numbers) = (mq::MQCA_BACKOUT_REQ_Q_NAME, 0);
        let mut name: mq::MQCHAR48 = padded("");
        let (length, text) = (name.len() as MQLONG, name.as_mut_ptr());
        // SAFETY: there is one selector, and `text` has room for `length` characters.
        strictly("MQINQ", |completion, reason| unsafe {
            let (handle, selectors, numbers) =
                (self.handle, &raw mut selector, &raw mut no_numbers);
            self.library
                .MQINQ(handle, queue.0, 1, selectors, 0, numbers, length, text, completion, reason);
        })?;
        Ok(trimmed(&name))
    }

    /// Gets the next message into `buffer`, under syncpoint and with its text in UTF-8. A
    /// message that is too long stays on the queue, unless it `may_be_cut`. `None` if no
    /// message comes within `wait`.
    pub(super) fn get(
        &self,
        queue: Queue,
        buffer: &mut [u8],
        wait: Duration,
        may_be_cut: bool,
    ) -> Result<Option<Got>, Failure> {
        let mut descriptor =
            MQMD2 { CodedCharSetId: UTF_8, Encoding: mq::MQENC_NATIVE, ..default::MQMD2_DEFAULT };
        let mut options = mq::MQGMO {
            Version: mq::MQGMO_VERSION_2,
            Options: mq::MQGMO_SYNCPOINT
                | mq::MQGMO_CONVERT
                | mq::MQGMO_PROPERTIES_FORCE_MQRFH2
                | mq::MQGMO_FAIL_IF_QUIESCING
                | if wait.is_zero() { mq::MQGMO_NO_WAIT } else { mq::MQGMO_WAIT }
                | if may_be_cut { mq::MQGMO_ACCEPT_TRUNCATED_MSG } else { 0 },
            WaitInterval: wait.as_millis() as MQLONG,
            MatchOptions: mq::MQMO_NONE,
            ..default::MQGMO_DEFAULT
        };
        let (room, mut length) = (buffer.len().try_into().unwrap_or(MQLONG::MAX), 0);
        // SAFETY: the descriptor is of the version that it states, and the buffer has `room` bytes.
        let result = checked("MQGET", |completion, reason| unsafe {
            let (descriptor, data) = ((&raw mut descriptor).cast(), buffer.as_mut_ptr().cast());
            self.library.MQGET(
                self.handle,
                queue.0,
                descriptor,
                &mut options,
                room,
                data,
                &mut length,
                completion,
                reason,
            );
        });
        match result {
            Ok(warning) => Ok(Some(Got { descriptor, length: length.max(0) as usize, warning })),
            Err(Failure { reason: mq::MQRC_NO_MSG_AVAILABLE, .. }) => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    /// Puts a message under syncpoint. MQ gives it an id if it has none.
    pub(super) fn put(&self, queue: Queue, message: &MqMessage) -> Result<(), Failure> {
        let mut descriptor = message.descriptor;
        let mut options = mq::MQPMO {
            Version: mq::MQPMO_VERSION_1,
            // A queue can default to asynchronous put responses, which would hide a failed put.
            Options: mq::MQPMO_SYNCPOINT | mq::MQPMO_SYNC_RESPONSE | mq::MQPMO_FAIL_IF_QUIESCING,
            ..default::MQPMO_DEFAULT
        };
        let length = message.data.len().try_into().unwrap_or(MQLONG::MAX);
        // SAFETY: the descriptor is of version 1 or 2, and the call only reads `length` bytes of data.
        checked("MQPUT", |completion, reason| unsafe {
            let (descriptor, data) =
                ((&raw mut descriptor).cast(), message.data.as_ptr().cast_mut().cast());
            self.library.MQPUT(
                self.handle,
                queue.0,
                descriptor,
                &mut options,
                length,
                data,
                completion,
                reason,
            );
        })
        .map(drop)
    }

    /// Commits. If MQ backs out instead, it reports only a warning, so a warning is a failure here.
    pub(super) fn commit(&self) -> Result<(), Failure> {
        // SAFETY: the handle is connected, on this thread.
        strictly("MQCMIT", |completion, reason| unsafe {
            self.library.MQCMIT(self.handle, completion, reason);
        })
    }

    pub(super) fn back_out(&self) -> Result<(), Failure> {
        // SAFETY: the handle is connected, on this thread.
        strictly("MQBACK", |completion, reason| unsafe {
            self.library.MQBACK(self.handle, completion, reason);
        })
    }
}

impl Drop for Connection {
    /// `MQDISC` commits, so it is called only after a backout, or when the connection is
    /// already broken.
    fn drop(&mut self) {
        if let Err(failure) = self.back_out()
            && failure.reason != mq::MQRC_HCONN_ERROR
            && failure.remedy() != Remedy::Reconnect(Obstacle::Unreachable)
        {
            return tracing::error!("an MQ connection stays open until the router ends: {failure}");
        }
        // SAFETY: the handle is this thread's, and is not used again.
        _ = checked("MQDISC", |completion, reason| unsafe {
            self.library.MQDISC(&mut self.handle, completion, reason);
        });
    }
}
