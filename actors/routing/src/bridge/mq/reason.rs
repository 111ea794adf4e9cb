//! What IBM MQ's reason codes mean for a bridge.

use std::fmt;

use router_protocol::{CloseReason, Condition};

use self::Remedy::{Reconnect, RefuseMessage, Wait};
use crate::bridge::{
    Obstacle::{
        self, AccessRefused, Other, QueueInUse, QueueMissing, QueueUnsuitable, Unreachable,
    },
    UNSUITABLE_QUEUE,
};

/// A call that has failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Failure {
    /// The name of the call, such as `MQOPEN`.
    pub call: &'static str,
    pub reason: i32,
}

/// What a bridge does after a failed put. After any other failed call it reconnects.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Remedy {
    Reconnect(Obstacle),
    /// A later put of the same message may succeed.
    Wait,
    /// The message itself is at fault.
    RefuseMessage,
}

/// Makes `explain`, which gives a code's name, its meaning and its remedy.
macro_rules! reasons {
    ($($remedy:expr => { $($name:ident: $words:literal,)+ })+) => {
        fn explain(reason: i32) -> Option<(&'static str, &'static str, Remedy)> {
            match reason {
                $($(libmqm_sys::$name => Some((stringify!($name), $words, $remedy)),)+)+
                _ => None,
            }
        }
    };
}

reasons! {
    Reconnect(Unreachable) => {
        MQRC_CONNECTION_BROKEN: "the connection broke",
        MQRC_MAX_CONNS_LIMIT_REACHED: "the queue manager takes no more connections",
        MQRC_Q_MGR_NAME_ERROR: "the queue manager there has another name than the URL gives",
        MQRC_Q_MGR_NOT_AVAILABLE: "the queue manager is not running",
        MQRC_Q_MGR_NOT_ACTIVE: "the queue manager is not running",
        MQRC_Q_MGR_QUIESCING: "the queue manager is shutting down",
        MQRC_Q_MGR_STOPPING: "the queue manager is shutting down",
        MQRC_CONNECTION_QUIESCING: "the channel is being stopped",
        MQRC_CONNECTION_STOPPING: "the channel is being stopped",
        MQRC_CHANNEL_NOT_AVAILABLE: "the channel is stopped, or has no instance left",
        MQRC_HOST_NOT_AVAILABLE: "nothing answers at that host and port",
        MQRC_CHANNEL_CONFIG_ERROR: "the channel is no SVRCONN channel, or its settings do not fit",
        MQRC_UNKNOWN_CHANNEL_NAME: "the queue manager has no such channel",
        MQRC_STANDBY_Q_MGR: "this instance of the queue manager stands by",
        MQRC_KEY_REPOSITORY_ERROR: "the key repository cannot be opened",
        MQRC_SSL_INITIALIZATION_ERROR: "TLS failed; check the cipher and the certificates",
        MQRC_SSL_PEER_NAME_MISMATCH: "the certificate does not have the peer_name",
        MQRC_SSL_PEER_NAME_ERROR: "the peer_name is not valid",
        MQRC_SSL_CERTIFICATE_REVOKED: "a certificate is revoked",
    }
    Reconnect(AccessRefused) => {
        MQRC_NOT_AUTHORIZED: "the password is wrong, a channel rule blocks the user, or it lacks the authority",
        MQRC_SECURITY_ERROR: "the queue manager could not check the user",
        MQRC_PASSWORD_PROTECTION_ERROR: "the password may only be sent over TLS",
    }
    Reconnect(QueueMissing) => {
        MQRC_UNKNOWN_OBJECT_NAME: "there is no such queue; names are case-sensitive",
        MQRC_UNKNOWN_ALIAS_BASE_Q: "it is an alias of a queue that does not exist",
        MQRC_UNKNOWN_REMOTE_Q_MGR: "it is on a queue manager to which there is no route",
        MQRC_Q_DELETED: "the queue was deleted",
    }
    Reconnect(QueueInUse) => {
        MQRC_OBJECT_IN_USE: "another application has it open for input",
    }
    Reconnect(QueueUnsuitable) => {
        MQRC_DYNAMIC_Q_NAME_ERROR: "it is a model queue",
        MQRC_OPTION_NOT_VALID_FOR_TYPE: "it is not a local queue",
        MQRC_PERSISTENT_NOT_ALLOWED: "it keeps no persistent messages",
        MQRC_SELECTOR_NOT_FOR_TYPE: "it is not a local queue, and so has no backout queue",
    }
    Reconnect(Other) => {
        MQRC_BACKED_OUT: "the queue manager undid the batch, which will come again",
        MQRC_GET_INHIBITED: "the queue has GET(DISABLED)",
        MQRC_OBJECT_CHANGED: "the queue was redefined",
    }
    Wait => {
        MQRC_Q_FULL: "the queue is full",
        MQRC_PUT_INHIBITED: "the queue has PUT(DISABLED)",
        MQRC_Q_SPACE_NOT_AVAILABLE: "there is no space left for the queue",
        MQRC_STORAGE_MEDIUM_FULL: "there is no space left for the queue",
        MQRC_SYNCPOINT_LIMIT_REACHED: "the batch has reached MAXUMSGS",
    }
    RefuseMessage => {
        MQRC_DATA_LENGTH_ERROR: "the message is larger than the channel's MAXMSGL",
        MQRC_MSG_TOO_BIG_FOR_CHANNEL: "the message is larger than the channel's MAXMSGL",
        MQRC_MSG_TOO_BIG_FOR_Q: "the message is larger than the queue's MAXMSGL",
        MQRC_MSG_TOO_BIG_FOR_Q_MGR: "the message is larger than the queue manager's MAXMSGL",
        MQRC_PROPERTIES_TOO_BIG: "the properties are larger than MAXPROPL",
        MQRC_MISSING_REPLY_TO_Q: "the message is a request, and has no reply queue",
        MQRC_MSG_TYPE_ERROR: "its MsgType is not valid",
        MQRC_FEEDBACK_ERROR: "its Feedback is not valid",
        MQRC_MSG_FLAGS_ERROR: "its MsgFlags are not valid",
        MQRC_MSG_SEQ_NUMBER_ERROR: "its group sequence is not valid",
        MQRC_OFFSET_ERROR: "its Offset is not valid",
        MQRC_GROUP_ID_ERROR: "its group id is not valid",
        MQRC_ORIGINAL_LENGTH_ERROR: "it is a report on a segment",
        MQRC_SEGMENTS_NOT_SUPPORTED: "it is a segment, and the queue takes none",
        MQRC_SEGMENTATION_NOT_ALLOWED: "it may not be split into segments",
        MQRC_SEGMENT_LENGTH_ZERO: "it is an empty segment",
        MQRC_SOURCE_CCSID_ERROR: "its CodedCharSetId is not valid",
        MQRC_HEADER_ERROR: "its data is not of its Format",
        MQRC_DLH_ERROR: "its data is not of its Format",
        MQRC_MDE_ERROR: "its data is not of its Format",
        MQRC_XQH_ERROR: "its data is not of its Format",
        MQRC_CFH_ERROR: "its data is not of its Format",
        MQRC_PCF_ERROR: "its data is not of its Format",
        MQRC_CFIL_ERROR: "its data is not of its Format",
        MQRC_CFIN_ERROR: "its data is not of its Format",
        MQRC_CFIF_ERROR: "its data is not of its Format",
        MQRC_CFSL_ERROR: "its data is not of its Format",
        MQRC_CFST_ERROR: "its data is not of its Format",
        MQRC_CFSF_ERROR: "its data is not of its Format",
        MQRC_CFBS_ERROR: "its data is not of its Format",
        MQRC_CFBF_ERROR: "its data is not of its Format",
        MQRC_CFGR_ERROR: "its data is not of its Format",
        MQRC_DH_ERROR: "its data is not of its Format",
        MQRC_WIH_ERROR: "its data is not of its Format",
        MQRC_TM_ERROR: "its data is not of its Format",
        MQRC_RMH_ERROR: "its data is not of its Format",
        MQRC_EPH_ERROR: "its data is not of its Format",
        MQRC_RFH_RESTRICTED_FORMAT_ERR: "its MQRFH2 header is not valid",
        MQRC_RFH_ERROR: "its MQRFH2 header is not valid",
        MQRC_RFH_STRING_ERROR: "its MQRFH2 header is not valid",
        MQRC_RFH_FORMAT_ERROR: "its MQRFH2 header is not valid",
        MQRC_PROP_NUMBER_FORMAT_ERROR: "a property is no number",
        MQRC_PROPERTY_TYPE_ERROR: "a property has a type that is not allowed",
        MQRC_MIXED_CONTENT_NOT_ALLOWED: "a property is also a group of properties",
        MQRC_PROPERTY_NAME_LENGTH_ERR: "a property's name is too long",
        MQRC_PROPERTY_NAME_ERROR: "a property's name is not allowed",
    }
}

impl Failure {
    pub fn remedy(self) -> Remedy {
        explain(self.reason).map_or(Reconnect(Other), |(.., remedy)| remedy)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { call, reason } = self;
        match explain(*reason) {
            Some((name, words, _)) => write!(f, "{words} ({call} gave {reason}, {name})"),
            None => write!(f, "{call} gave reason {reason}; IBM's `mqrc {reason}` explains it"),
        }
    }
}

/// Uses the condition that an AMQP broker would give, so that the bridge reaches the same state.
impl From<Failure> for CloseReason {
    fn from(failure: Failure) -> Self {
        let condition = match failure.remedy() {
            Reconnect(Unreachable) => Condition::CONNECTION_FORCED,
            Reconnect(AccessRefused) => Condition::UNAUTHORIZED_ACCESS,
            Reconnect(QueueMissing) => Condition::NOT_FOUND,
            Reconnect(QueueUnsuitable) => UNSUITABLE_QUEUE,
            Reconnect(QueueInUse) => Condition::RESOURCE_LOCKED,
            Reconnect(Other) | Wait | RefuseMessage => Condition::PRECONDITION_FAILED,
        };
        condition.because(failure.to_string())
    }
}
