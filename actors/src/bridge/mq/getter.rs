//! Gets a queue's messages in batches, and commits each batch once the link has settled all of it.

use std::time::Duration;

use bytes::Bytes;
use libmqm_sys::{
    MQRC_CONVERTED_MSG_TOO_BIG, MQRC_DATA_LENGTH_ERROR, MQRC_SYNCPOINT_LIMIT_REACHED,
    MQRC_TRUNCATED_MSG_ACCEPTED, MQRC_TRUNCATED_MSG_FAILED,
};
use router_protocol::{
    Answer, CloseReason, Condition, LinkInput, LinkOutput, Outcome, Sender, Transfer, attach,
};
use router_routing::bridge::{
    Oversize, UNSUITABLE_QUEUE,
    mq::{Failure, MqMessage},
};

use super::{
    LinkEnd,
    client::{Access, Connection, Got, Queue},
};

/// How long `MQGET` waits for a message. The thread notices the link's end only between waits.
const WAIT: Duration = Duration::from_millis(500);

/// A message larger than this gets a batch to itself, so that if it halts the bridge, no other
/// message is backed out with it and written twice. A smaller message fits a Kafka record of the
/// default size, even as JSON.
const SHARING_BYTES: usize = 128 * 1024;

/// The smallest buffer to try. A channel whose `MAXMSGL` is lower is of no use.
const MIN_ROOM: usize = 1024;

/// A batch ends at this many bytes, because it stays in memory until Kafka has stored it.
const BATCH_BYTES: usize = 4 * 1024 * 1024;

/// Zeros that are sent to the link in place of an oversize message's data, which it would discard.
static FILLER: [u8; 64 * 1024] = [0; 64 * 1024];

pub(super) struct Getter {
    connection: Connection,
    queue: Queue,
    /// Where rejected messages go, if the bridge rejects any.
    backout_queue: Option<Queue>,
    buffer: Vec<u8>,
    /// How many bytes of `buffer` a message may take if it shares its batch with others.
    shared_room: usize,
}

/// A message that was got under syncpoint, and is not yet committed or backed out.
struct Taken {
    message: MqMessage,
    /// The message's size, if it exceeds the link's maximum. The data may then be truncated.
    excessive_size: Option<usize>,
}

impl Getter {
    pub(super) fn open(
        connection: Connection,
        name: &str,
        oversize: Oversize,
    ) -> Result<Self, CloseReason> {
        let rejects = oversize == Oversize::Reject;
        let queue =
            connection.open(name, if rejects { Access::GetAndInquire } else { Access::Get })?;
        let backout_queue =
            rejects.then(|| open_backout_queue(&connection, queue, name)).transpose()?;
        Ok(Self {
            connection,
            queue,
            backout_queue,
            buffer: Vec::new(),
            shared_room: SHARING_BYTES,
        })
    }

    /// Runs until the link ends. What is not committed by then is backed out.
    pub(super) fn run(mut self, link: LinkEnd) -> Result<(), CloseReason> {
        let Some(mut sender) = answer_attach(&link) else { return Ok(()) };
        let (mut batch, mut unsettled) = (Vec::<Taken>::new(), 0);
        loop {
            let may_get = batch.is_empty() && sender.credit() > 0;
            let Some(outputs) = link.receive(if may_get { Duration::ZERO } else { WAIT }) else {
                return Ok(());
            };
            for output in outputs {
                match output {
                    LinkOutput::Flow(flow) => sender.handle_flow(flow),
                    LinkOutput::Settle { id, answer, .. } => {
                        self.settle(&batch[id as usize].message, answer)?;
                        unsettled -= 1;
                    }
                    _ => {}
                }
            }
            if unsettled == 0 && !batch.is_empty() {
                self.connection.commit()?;
                batch.clear();
            } else if batch.is_empty() && sender.credit() > 0 {
                batch = self.get_batch(sender.credit() as usize, link.max_message_size)?;
                unsettled = batch.len();
                send_batch(&batch, &mut sender, &link);
            }
        }
    }

    fn settle(&self, message: &MqMessage, answer: Answer) -> Result<(), CloseReason> {
        match (answer, self.backout_queue) {
            (Answer::Final(Outcome::Accepted), _) => Ok(()),
            (Answer::Final(Outcome::Rejected(_)), Some(queue)) => {
                self.connection.put(queue, message).map_err(|failure| {
                    let why = format!("a message cannot be moved to the backout queue: {failure}");
                    CloseReason::from(failure).condition.because(why)
                })
            }
            (other, _) => {
                Err(Condition::INTERNAL_ERROR.because(format!("MQ has no outcome {other:?}")))
            }
        }
    }

    fn get_batch(&mut self, max_count: usize, max_size: usize) -> Result<Vec<Taken>, Failure> {
        let first = self.get_first(max_size);
        self.buffer.truncate(max_size.max(SHARING_BYTES));
        self.buffer.shrink_to_fit();
        let Some(first) = first? else { return Ok(Vec::new()) };
        let mut bytes = first.message.data.len();
        let is_alone = bytes > SHARING_BYTES || first.excessive_size.is_some();
        let mut batch = vec![first];
        while !is_alone && batch.len() < max_count && bytes < BATCH_BYTES {
            let got = match self.get(self.shared_room, Duration::ZERO, false) {
                Err(Failure { reason: MQRC_SYNCPOINT_LIMIT_REACHED, .. }) => break,
                other => other?,
            };
            match got {
                None | Some(Got { warning: MQRC_TRUNCATED_MSG_FAILED, .. }) => break,
                // The message was got but is incomplete. Only backing out the whole
                // batch restores it.
                Some(got) if needs_more_room(&got, self.shared_room) => {
                    self.connection.back_out()?;
                    return self.get_batch(batch.len(), max_size);
                }
                Some(got) => {
                    bytes += got.length;
                    batch.push(self.take(&got, self.shared_room, None));
                }
            }
        }
        Ok(batch)
    }

    /// Gets the first message of a batch. MQ refuses a buffer larger than the channel's
    /// `MAXMSGL`, and does not report that limit. So the buffer grows only as needed, and
    /// shrinks if it is refused.
    fn get_first(&mut self, max_size: usize) -> Result<Option<Taken>, Failure> {
        let mut room = self.shared_room.min(max_size);
        // Bounds on the buffer: the least that may fit the message, and the most to try for
        // text conversion.
        let (mut least, mut most) = (MIN_ROOM, max_size);
        loop {
            // A message that goes to the backout queue must be whole.
            let may_be_cut = room >= max_size && self.backout_queue.is_none();
            let got = match self.get(room, WAIT, may_be_cut) {
                Err(Failure { reason: MQRC_DATA_LENGTH_ERROR, .. }) if room > least => {
                    room = least + (room - least) / 2;
                    (most, self.shared_room) = (room, self.shared_room.min(room));
                    continue;
                }
                other => other?,
            };
            let Some(got) = got else { return Ok(None) };
            let is_cut = got.length > room || got.warning == MQRC_TRUNCATED_MSG_ACCEPTED;
            let is_taken = got.warning != MQRC_TRUNCATED_MSG_FAILED;
            let is_final =
                if is_cut { may_be_cut } else { room >= most || !needs_more_room(&got, room) };
            if is_taken && is_final {
                let is_excessive = is_cut || got.length > max_size;
                let size = is_excessive.then_some(got.length.max(max_size + 1));
                return Ok(Some(self.take(&got, room, size)));
            }
            if is_taken {
                self.connection.back_out()?;
            }
            if is_cut {
                least = if self.backout_queue.is_some() {
                    got.length
                } else {
                    got.length.min(max_size)
                };
                (room, most) = (least, max_size);
            } else {
                // Converting the message's text to UTF-8 made it too long for the buffer.
                (least, room) = (room, (2 * room).min(most));
            }
        }
    }

    fn get(
        &mut self,
        room: usize,
        wait: Duration,
        may_be_cut: bool,
    ) -> Result<Option<Got>, Failure> {
        self.buffer.resize(room.max(self.buffer.len()), 0);
        self.connection.get(self.queue, &mut self.buffer[..room], wait, may_be_cut)
    }

    fn take(&self, got: &Got, room: usize, excessive_size: Option<usize>) -> Taken {
        let data = self.buffer[..got.length.min(room)].to_vec();
        Taken { message: MqMessage { descriptor: got.descriptor, data }, excessive_size }
    }
}

fn needs_more_room(got: &Got, room: usize) -> bool {
    got.length > room || got.warning == MQRC_CONVERTED_MSG_TOO_BIG
}

fn open_backout_queue(
    connection: &Connection,
    queue: Queue,
    own_name: &str,
) -> Result<Queue, CloseReason> {
    let name = connection.backout_queue(queue)?;
    if name.is_empty() || name == own_name {
        return Err(UNSUITABLE_QUEUE
            .because("oversize = \"reject\" needs another queue to be set as its BOQNAME"));
    }
    connection.open(&name, Access::Put).map_err(|CloseReason { description, .. }| {
        UNSUITABLE_QUEUE
            .because(format!("its backout queue {name} cannot be opened: {description}"))
    })
}

/// Waits for the link's attach and answers it. `None` if the link ends first. The link sends
/// nothing else before it has the answer.
fn answer_attach(link: &LinkEnd) -> Option<Sender> {
    loop {
        if let Some(LinkOutput::Attach(theirs)) = link.receive(WAIT)?.pop() {
            let answer = attach::answer(&theirs);
            let sender = Sender::new(&answer);
            link.send(vec![LinkInput::Attached(Box::new(answer))]);
            return Some(sender);
        }
    }
}

/// Sends the batch to the link as transfers. A delivery's id is its index in the batch.
fn send_batch(batch: &[Taken], sender: &mut Sender, link: &LinkEnd) {
    let mut transfers = Vec::new();
    for (id, Taken { message, excessive_size }) in (0..).zip(batch) {
        let transfer = |payload, more| {
            LinkInput::Transfer(Transfer {
                delivery_id: Some(id),
                more,
                payload,
                ..Transfer::default()
            })
        };
        sender.send(id.into(), Bytes::new());
        let Some(size) = *excessive_size else {
            transfers.push(transfer(message.to_amqp(), false));
            continue;
        };
        // Of an oversize message, the link only reads the id and counts the bytes.
        let head = MqMessage { descriptor: message.descriptor, data: Vec::new() }.to_amqp();
        let mut left = size.saturating_sub(head.len());
        transfers.push(transfer(head, left > 0));
        while left > 0 {
            let part = &FILLER[..left.min(FILLER.len())];
            left -= part.len();
            transfers.push(transfer(Bytes::from_static(part), left > 0));
        }
    }
    if !transfers.is_empty() {
        link.send(transfers);
    }
}
