//! A socket that reads only a little until its client has logged in.
//!
//! WebSocket messages are held whole before AMQP sees a byte of them, and may be large.

use std::{
    io,
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Socket;
use crate::access::Identity;

/// How much a client may send before its login: an HTTP request with cookies, and a few
/// SASL frames.
const RATION_BYTES: usize = 64 * 1024;

pub(super) struct Rationed {
    socket: Socket,
    identity: Arc<OnceLock<Identity>>,
    read: usize,
}

impl Rationed {
    pub(super) fn new(socket: Socket, identity: Arc<OnceLock<Identity>>) -> Self {
        Self { socket, identity, read: 0 }
    }
}

impl AsyncRead for Rationed {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.read > RATION_BYTES && self.identity.get().is_none() {
            let why = format!("the client sent more than {RATION_BYTES} bytes before its login");
            return Poll::Ready(Err(io::Error::other(why)));
        }
        let before = buffer.filled().len();
        ready!(self.socket.as_mut().poll_read(cx, buffer))?;
        self.read = self.read.saturating_add(buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Rationed {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.socket.as_mut().poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.as_mut().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.as_mut().poll_shutdown(cx)
    }
}
