//! The receiving end of a link: credit and reassembly.

use bytes::Bytes;

use crate::{
    Answer, CloseReason, Condition, DeliveryTag, Limit, LinkFlow, LinkOutput, TransactionId,
    Transfer,
    types::{definitions::ReceiverSettleMode, performatives::Attach},
};

/// How much of a discarded message is kept: enough to find its message-id.
const HEAD_BYTES: usize = 4096;

/// The message format in which Event Hubs clients send several messages as one delivery.
const BATCH_FORMAT: u32 = 0x8001_3700;

/// A whole delivery.
#[derive(Debug, PartialEq, Eq)]
pub struct Delivery {
    pub id: u32,
    pub tag: Option<DeliveryTag>,
    pub settled: bool,
    pub transaction: Option<TransactionId>,
    /// Whether each data section is a whole message. Requires [`Receiver::taking_batches`].
    pub is_batch: bool,
    /// The encoded message.
    pub message: Result<Bytes, Box<Discarded>>,
}

/// A message that was not kept.
#[derive(Debug, PartialEq, Eq)]
pub struct Discarded {
    pub reason: CloseReason,
    pub size: u64,
    /// The first bytes of the message.
    pub head: Vec<u8>,
}

#[derive(Debug)]
struct Partial {
    id: u32,
    tag: Option<DeliveryTag>,
    /// Whether it resumes a delivery of an earlier link. We keep no such deliveries, so it must be
    /// ignored (2.7.5).
    is_resumed: bool,
    format: u32,
    settled: bool,
    transaction: Option<TransactionId>,
    size: u64,
    /// The payload so far. Cut to `HEAD_BYTES` once the delivery is being discarded.
    bytes: Vec<u8>,
    discarded_for: Option<Limit>,
}

impl Partial {
    fn discard(&mut self, limit: Limit) {
        if self.discarded_for.replace(limit).is_none() {
            self.bytes = self.bytes[..self.bytes.len().min(HEAD_BYTES)].to_vec();
        }
    }

    /// Appends `part`, growing the buffer by a quarter. Doubling would reserve far more memory than
    /// the budget is charged for.
    fn append(&mut self, part: &[u8]) {
        if self.bytes.capacity() - self.bytes.len() < part.len() {
            self.bytes.reserve_exact(part.len().max(self.bytes.len() / 4));
        }
        self.bytes.extend_from_slice(part);
    }
}

#[derive(Debug)]
pub struct Receiver {
    delivery_count: u32,
    credit: u32,
    /// How many more deliveries we accept. It exceeds `credit` after we lower the credit, because
    /// deliveries sent under the old credit may be on the wire.
    tolerated: u32,
    max_message_size: u64,
    settles_first: bool,
    takes_batches: bool,
    partial: Option<Partial>,
}

impl Receiver {
    pub fn new(ours: &Attach, theirs: &Attach, max_message_size: u64) -> Self {
        Self {
            delivery_count: theirs.initial_delivery_count.unwrap_or(0),
            credit: 0,
            tolerated: 0,
            max_message_size,
            settles_first: ours.rcv_settle_mode == ReceiverSettleMode::First,
            takes_batches: false,
            partial: None,
        }
    }

    #[must_use]
    pub fn taking_batches(self, takes_batches: bool) -> Self {
        Self { takes_batches, ..self }
    }

    pub fn credit(&self) -> u32 {
        self.credit
    }

    /// The id of the delivery whose last transfer has not arrived yet.
    pub fn partial_id(&self) -> Option<u32> {
        self.partial.as_ref().map(|partial| partial.id)
    }

    /// How many bytes of the incomplete delivery are buffered.
    pub fn buffered(&self) -> usize {
        self.partial.as_ref().map_or(0, |partial| partial.bytes.len())
    }

    /// Stops buffering the incomplete delivery, because the memory that `limit` allows is used up.
    pub fn discard_partial(&mut self, limit: Limit) {
        self.partial.iter_mut().for_each(|partial| partial.discard(limit));
    }

    /// Sets the sender's credit, up or down.
    pub fn grant(&mut self, credit: u32) -> LinkOutput {
        self.credit = credit;
        self.tolerated = self.tolerated.max(credit);
        self.flow()
    }

    /// Returns our flow if the sender asked for an echo. The sender's delivery count is ignored:
    /// only a drain would move it past ours, and we never ask for a drain.
    pub fn handle_flow(&self, flow: LinkFlow) -> Option<LinkOutput> {
        flow.echo.then(|| self.flow())
    }

    /// Returns the delivery that `transfer` completes. An error ends the link.
    pub fn handle_transfer(&mut self, transfer: Transfer) -> Result<Option<Delivery>, CloseReason> {
        let mut partial = match self.partial.take() {
            None => self.begin_delivery(&transfer)?,
            Some(partial) if transfer.delivery_id.is_none_or(|id| id == partial.id) => partial,
            Some(Partial { id, .. }) => {
                return Err(Condition::ILLEGAL_STATE
                    .because(format!("a new delivery began before delivery {id} had ended")));
            }
        };
        if transfer.aborted {
            return Ok(None);
        }
        if partial.is_resumed {
            self.partial = transfer.more.then_some(partial);
            return Ok(None);
        }
        partial.settled |= transfer.settled;
        partial.transaction = partial.transaction.or(transfer.transaction);
        partial.size += transfer.payload.len() as u64;
        let (size, max) = (partial.size, self.max_message_size);
        let is_only_part = !transfer.more && size == transfer.payload.len() as u64;
        if partial.discarded_for.is_none() && (size > max || !is_only_part) {
            partial.append(&transfer.payload);
        }
        if size > max {
            partial.discard(Limit::MessageSize);
        }
        if transfer.more {
            self.partial = Some(partial);
            return Ok(None);
        }
        let discarded = |reason| Box::new(Discarded { reason, size, head: partial.bytes.clone() });
        let is_batch = self.takes_batches && partial.format == BATCH_FORMAT;
        let message = match (partial.discarded_for, if is_batch { 0 } else { partial.format }) {
            (Some(limit), _) => Err(discarded(limit.exceeded(match size > max {
                true => format!("the message has {size} bytes, and the limit is {max}"),
                false => {
                    "too many large messages were arriving at once; send this one again".into()
                }
            }))),
            (None, 0) if is_only_part => Ok(transfer.payload),
            (None, 0) => Ok(partial.bytes.into()),
            (None, format) => Err(discarded(
                Condition::NOT_IMPLEMENTED
                    .because(format!("message format {format:#x} is not supported")),
            )),
        };
        let Partial { id, tag, settled, transaction, .. } = partial;
        Ok(Some(Delivery { id, tag, settled, transaction, is_batch, message }))
    }

    /// States the outcome of a delivery. In mode `second` the sender then settles it.
    pub fn settle(&self, id: u32, answer: impl Into<Answer>) -> LinkOutput {
        LinkOutput::Settle { id, answer: answer.into(), settled: self.settles_first }
    }

    fn begin_delivery(&mut self, transfer: &Transfer) -> Result<Partial, CloseReason> {
        let id = transfer.delivery_id.ok_or_else(|| {
            Condition::INVALID_FIELD.because("the first transfer of a delivery has no delivery-id")
        })?;
        self.tolerated = self.tolerated.checked_sub(1).ok_or_else(|| {
            Limit::LinkCredit.exceeded(format!("delivery {id} was sent without credit"))
        })?;
        self.credit = self.credit.saturating_sub(1);
        self.delivery_count = self.delivery_count.wrapping_add(1);
        let format = transfer.message_format;
        Ok(Partial {
            id,
            tag: transfer.tag,
            is_resumed: transfer.resume,
            format,
            settled: false,
            transaction: None,
            size: 0,
            bytes: Vec::new(),
            discarded_for: None,
        })
    }

    /// A flow with our link state and `echo` set, which asks the sender for its own.
    pub fn ask_for_echo(&self) -> LinkOutput {
        LinkOutput::Flow(LinkFlow { echo: true, ..self.state() })
    }

    fn flow(&self) -> LinkOutput {
        LinkOutput::Flow(self.state())
    }

    fn state(&self) -> LinkFlow {
        LinkFlow {
            delivery_count: Some(self.delivery_count),
            link_credit: Some(self.credit),
            ..LinkFlow::default()
        }
    }
}
