//! The receiving side, with no I/O: what one Kafka consumer holds, and which link gets what.
//!
//! | Part | Decides |
//! |---|---|
//! | [`Membership`] | Which partitions the consumer has, and how it gives them up |
//! | `PartitionState` | Which offsets are open, their delivery counts, the commit and the ack map |
//! | [`Dispatcher`] | Which link gets which record: by lending partitions, or one by one |
//! | [`Fanout`] | Without a group: what each plain subscriber and temporary queue gets |

mod dispatcher;
mod fanout;
mod membership;
mod partition;

pub use self::{
    dispatcher::{
        Allowed, Blockage, BlockageCause, Departure, Dispatcher, Disposal, EndedBy, FetchChange,
        FirstRecord, FirstRecords, LinkKey, LinkLimits, LinkReport, LinkSettlements, Memory, Offer,
        OldestRecord, Preparation, Verdict,
    },
    fanout::{Fanout, Reading},
    membership::{CommitState, Effect, Membership, Pending, Protocol},
    partition::{Commit, Guarantee, OffsetGap, Progress, StartOrigin, StartPosition},
};
