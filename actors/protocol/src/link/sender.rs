//! The sending end of a link: credit, drain and settlement.

use bytes::Bytes;

use crate::{
    CloseReason, Condition, LinkFlow, LinkOutput, Outcome, attach,
    serial::remaining,
    types::{definitions::SenderSettleMode, performatives::Attach},
};

#[derive(Debug)]
pub struct Sender {
    first_delivery_count: u32,
    delivery_count: u32,
    credit: u32,
    drain: bool,
    presettled: bool,
    max_message_size: u64,
    default_outcome: Outcome,
}

impl Sender {
    /// `ours` is the attach that this end sends. In mode `mixed` nothing is sent settled.
    pub fn new(ours: &Attach) -> Self {
        let delivery_count = ours.initial_delivery_count.unwrap_or(0);
        Self {
            first_delivery_count: delivery_count,
            delivery_count,
            credit: 0,
            drain: false,
            presettled: ours.snd_settle_mode == SenderSettleMode::Settled,
            max_message_size: u64::MAX,
            default_outcome: attach::default_outcome(ours),
        }
    }

    /// Takes note of the receiver's attach.
    pub fn handle_attach(&mut self, theirs: &Attach) {
        self.max_message_size = theirs.max_message_size.filter(|&max| max > 0).unwrap_or(u64::MAX);
    }

    /// Fails if `size` exceeds the receiver's max-message-size.
    #[inline]
    pub fn check_size(&self, size: usize) -> Result<(), CloseReason> {
        let max = self.max_message_size;
        (size as u64 <= max).then_some(()).ok_or_else(|| {
            Condition::MESSAGE_SIZE_EXCEEDED
                .because(format!("the message has {size} bytes, and the receiver takes {max}"))
        })
    }

    pub fn credit(&self) -> u32 {
        self.credit
    }

    /// Whether the receiver waits for [`Self::finish_drain`].
    pub fn is_draining(&self) -> bool {
        self.drain
    }

    pub fn is_presettled(&self) -> bool {
        self.presettled
    }

    /// Applies the receiver's flow. If `echo` is set, the caller answers with [`Self::flow`].
    pub fn handle_flow(&mut self, flow: LinkFlow) {
        if let Some(credit) = flow.link_credit {
            let seen = flow.delivery_count.unwrap_or(self.first_delivery_count);
            self.credit = remaining(credit, seen, self.delivery_count);
        }
        self.drain = flow.drain;
    }

    /// Spends one credit on a message. `None` if there is none.
    #[inline]
    pub fn send(&mut self, tag: u64, payload: Bytes) -> Option<LinkOutput> {
        self.credit = self.credit.checked_sub(1)?;
        self.delivery_count = self.delivery_count.wrapping_add(1);
        Some(LinkOutput::Deliver { tag, settled: self.presettled, payload })
    }

    /// Uses up the remaining credit, and returns the flow that reports it (2.6.7). `None` unless
    /// the link is draining.
    pub fn finish_drain(&mut self) -> Option<LinkOutput> {
        self.drain.then(|| {
            self.delivery_count = self.delivery_count.wrapping_add(self.credit);
            self.credit = 0;
            let flow = self.flow();
            self.drain = false;
            flow
        })
    }

    /// `outcome`, or the source's default outcome if the receiver settled without one.
    #[inline]
    pub fn outcome(&self, outcome: Option<Outcome>) -> Outcome {
        outcome.unwrap_or_else(|| self.default_outcome.clone())
    }

    pub fn flow(&self) -> LinkOutput {
        LinkOutput::Flow(self.state())
    }

    /// A flow with our link state and `echo` set, which asks the receiver for its own.
    pub fn ask_for_echo(&self) -> LinkOutput {
        LinkOutput::Flow(LinkFlow { echo: true, ..self.state() })
    }

    fn state(&self) -> LinkFlow {
        LinkFlow {
            delivery_count: Some(self.delivery_count),
            link_credit: Some(self.credit),
            drain: self.drain,
            echo: false,
        }
    }
}
