//! Drives a connection's state machine from its socket and its timer.

use std::{
    cell::RefCell,
    collections::VecDeque,
    io::ErrorKind,
    pin::Pin,
    task::{self, Poll},
    time::{Duration, Instant},
};

use actix::{Actor, ActorContext, ActorFuture, Context};
use actix_rt::Arbiter;
use router_protocol::{CloseReason, Condition, Limit};
use tokio::{
    io::{AsyncWriteExt, ReadBuf},
    time::{Sleep, sleep_until, timeout},
};

use super::Connection;
use crate::{
    amqp::transport::{Socket, TooLarge},
    messages::Written,
    runtime::{Exit, Reply, Stop, fault, lock},
};

/// The size of one read, and so of the largest batch. Larger reads delay other connections and cost
/// memory: a read's frames are all decoded at once, and tiny frames grow many times over.
const READ_BYTES: usize = 256 * 1024;

/// Reading pauses while more than this many bytes of replies to the peer's frames are unwritten.
const MAX_ANSWER_BACKLOG: usize = 1024 * 1024;

/// How long a connection that panicked may take to send its close frame.
const LAST_WORDS_TIMEOUT: Duration = Duration::from_secs(2);

thread_local! {
    /// The read buffer. An arbiter's connections share it, so that an idle one needs none.
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; READ_BYTES].into());
}

/// A future that calls `poll` whenever its actor wakes. It runs after the mailbox has been handled,
/// so everything that those messages queued goes out in one write.
pub(crate) fn drive<A: Actor>(poll: Poller<A>) -> impl ActorFuture<A, Output = ()> {
    Driver(poll)
}

type Poller<A> = fn(&mut A, &mut <A as Actor>::Context, &mut task::Context<'_>);

struct Driver<A: Actor>(Poller<A>);

impl<A: Actor> ActorFuture<A> for Driver<A> {
    type Output = ();

    fn poll(
        self: Pin<&mut Self>,
        actor: &mut A,
        ctx: &mut A::Context,
        cx: &mut task::Context<'_>,
    ) -> Poll<()> {
        (self.0)(actor, ctx, cx);
        Poll::Pending
    }
}

/// Messages in the write buffer, and the receipts that tell their links when they are written.
struct Awaited {
    written_at: u64,
    message_bytes: usize,
    _receipts: Vec<Reply<Written>>,
}

pub(super) struct Transport {
    /// `None` until the TLS and WebSocket handshakes are done, and after the connection
    /// has finished.
    socket: Option<Socket>,
    input_ended: bool,
    is_over_budget: bool,
    /// Bytes that TLS or WebSocket has buffered. They count as written once they are
    /// flushed to TCP.
    unflushed: usize,
    hung_up: bool,
    timer: Pin<Box<Sleep>>,
    written: u64,
    awaited: VecDeque<Awaited>,
    awaited_bytes: usize,
}

impl Transport {
    pub(super) fn new() -> Self {
        Self {
            socket: None,
            input_ended: false,
            is_over_budget: false,
            unflushed: 0,
            hung_up: false,
            timer: Box::pin(sleep_until(Instant::now().into())),
            written: 0,
            awaited: VecDeque::new(),
            awaited_bytes: 0,
        }
    }

    pub(super) fn open(&mut self, socket: Socket) {
        self.socket = Some(socket);
    }

    /// Holds `receipts` until `backlog` more bytes have been written.
    pub(super) fn expect(
        &mut self,
        backlog: usize,
        message_bytes: usize,
        receipts: Vec<Reply<Written>>,
    ) {
        if !receipts.is_empty() {
            let written_at = self.written + backlog as u64;
            self.awaited.push_back(Awaited { written_at, message_bytes, _receipts: receipts });
            self.awaited_bytes += message_bytes;
        }
    }

    fn wrote(&mut self, count: usize) {
        self.written += count as u64;
        while let Some(done) = self.awaited.pop_front_if(|next| next.written_at <= self.written) {
            self.awaited_bytes -= done.message_bytes;
        }
    }
}

impl Connection {
    pub(super) fn poll_io(&mut self, ctx: &mut Context<Self>, cx: &mut task::Context<'_>) {
        let now = Instant::now();
        self.poll_opening(cx, now);
        self.poll_read(cx, now);
        *lock(&self.context.last_heard) = self.machine.last_heard();
        self.dispatch(ctx);
        self.poll_login(ctx, cx);
        self.poll_write(cx, now);
        self.status.set_blocked(self.machine.blocked_since());
        self.poll_timer(cx, now);
        self.dispatch(ctx);
        if self.machine.is_finished() {
            if let Some(mut socket) = self.transport.socket.take() {
                // Send TLS's or WebSocket's own close, if that can be done without waiting.
                drop(socket.as_mut().poll_shutdown(cx));
            }
            if self.sessions.is_empty() {
                self.guard.set_exit(self.closing.take().unwrap_or(Exit::Clean));
                ctx.stop();
            }
        }
    }

    /// Reads once. The next read comes after the sessions and links have had their turn.
    fn poll_read(&mut self, cx: &mut task::Context<'_>, now: Instant) {
        let transport = &mut self.transport;
        let Some(socket) = transport.socket.as_mut().filter(|_| !transport.input_ended) else {
            return;
        };
        let answers = self.machine.output().len().saturating_sub(transport.awaited_bytes);
        let is_over_budget = self.context.budget.poll_room(cx).is_pending();
        if !std::mem::replace(&mut transport.is_over_budget, is_over_budget) && is_over_budget {
            let limit = self.context.budget.used_up(Limit::ConnectionMemory);
            self.context.services.telemetry.limit_met(limit);
            limit.into_iter().for_each(|limit| self.context.held_back(limit, now));
        }
        let is_paused =
            answers > MAX_ANSWER_BACKLOG || is_over_budget || self.machine.awaits_login_answer();
        let turn = self.throttle.as_mut().map_or(Poll::Ready(READ_BYTES), |it| it.poll_turn(cx));
        let (Poll::Ready(allowed), false) = (turn, is_paused) else {
            return self.machine.handle_input_paused(now);
        };
        let read = SCRATCH.with_borrow_mut(|scratch| {
            let mut buffer = ReadBuf::new(&mut scratch[..allowed.min(READ_BYTES)]);
            // AMQP has its own close frame, so a missing TLS `close_notify` is no error.
            let read = socket.as_mut().poll_read(cx, &mut buffer).map(|read| {
                read.or_else(
                    |it| if it.kind() == ErrorKind::UnexpectedEof { Ok(()) } else { Err(it) },
                )
            });
            match read {
                Poll::Pending => {}
                Poll::Ready(Ok(())) if buffer.filled().is_empty() => {
                    transport.input_ended = true;
                    self.machine.handle_input_ended(now);
                }
                Poll::Ready(Ok(())) => {
                    fault::panic_if_wanted("connection", buffer.filled());
                    fault::arm_if_wanted(buffer.filled());
                    self.machine.handle_input(buffer.filled(), now);
                    cx.waker().wake_by_ref();
                }
                Poll::Ready(Err(error)) => return Err(error),
            }
            Ok(())
        });
        match read.map_err(std::io::Error::downcast::<TooLarge>) {
            Ok(()) => {}
            Err(Ok(too_large)) => {
                self.transport.input_ended = true;
                let reason = Condition::FRAMING_ERROR.because(too_large.to_string());
                let reason = CloseReason { limit: Some(Limit::FrameSize), ..reason };
                self.close(Stop::Now, Exit::Failed(reason));
            }
            Err(Err(error)) => self.machine.handle_transport_error(&error.to_string(), now),
        }
    }

    fn poll_write(&mut self, cx: &mut task::Context<'_>, now: Instant) {
        while let Some(socket) = &mut self.transport.socket {
            if self.machine.output().is_empty() {
                if self.machine.has_hung_up() && !self.transport.hung_up {
                    self.transport.hung_up = socket.as_mut().poll_shutdown(cx).is_ready();
                }
                return;
            }
            let was_paused = self.machine.output().len() > MAX_ANSWER_BACKLOG;
            match poll_send(socket, &mut self.transport.unflushed, self.machine.output(), cx) {
                Poll::Pending => return self.machine.handle_write_blocked(now),
                Poll::Ready(Ok(count)) => {
                    self.machine.handle_written(count, now);
                    self.transport.wrote(count);
                    if was_paused {
                        cx.waker().wake_by_ref();
                    }
                }
                Poll::Ready(Err(error)) => {
                    return self.machine.handle_transport_error(&error.to_string(), now);
                }
            }
        }
    }

    /// Most deadlines only move later, so the timer is left to fire early and is then set again.
    fn poll_timer(&mut self, cx: &mut task::Context<'_>, now: Instant) {
        let Some(due) = self.machine.poll_timeout() else { return };
        if due <= now {
            self.machine.handle_timeout(now);
            return cx.waker().wake_by_ref();
        }
        let timer = &mut self.transport.timer;
        if timer.is_elapsed() || due < timer.deadline().into_std() {
            timer.as_mut().reset(due.into());
        }
        if timer.as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
    }
}

/// Resolves to how much of `output` has left the process.
fn poll_send(
    socket: &mut Socket,
    unflushed: &mut usize,
    output: &[u8],
    cx: &mut task::Context<'_>,
) -> Poll<std::io::Result<usize>> {
    if *unflushed == 0 {
        *unflushed = task::ready!(socket.as_mut().poll_write(cx, output))?;
    }
    socket.as_mut().poll_flush(cx).map_ok(|()| std::mem::take(unflushed))
}

/// The socket is still open here only after a panic. The peer then gets a close frame
/// with an error.
impl Drop for Connection {
    fn drop(&mut self) {
        let (Some(mut socket), Some(arbiter)) =
            (self.transport.socket.take(), Arbiter::try_current())
        else {
            return;
        };
        self.machine.close(Exit::Panicked.error_for_peer("connection").as_ref(), Instant::now());
        let last_words =
            self.machine.output().get(self.transport.unflushed..).unwrap_or_default().to_vec();
        arbiter.spawn(async move {
            let farewell = async {
                socket.write_all(&last_words).await?;
                socket.flush().await?;
                tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
            };
            // The socket is dropped whether or not the close frame was sent.
            drop(timeout(LAST_WORDS_TIMEOUT, farewell).await);
        });
    }
}
