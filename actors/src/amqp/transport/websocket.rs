//! AMQP over WebSocket: binary messages that together are the stream of bytes.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use futures_util::{SinkExt, StreamExt};
use globset::GlobSet;
use router_protocol::quoted;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::{
    WebSocketStream, accept_hdr_async_with_config,
    tungstenite::{
        Error, Message,
        error::ProtocolError,
        handshake::server::{Callback, ErrorResponse, Request, Response},
        http::{
            HeaderValue, StatusCode,
            header::{ORIGIN, SEC_WEBSOCKET_PROTOCOL},
        },
        protocol::WebSocketConfig,
    },
};

use super::{Rationed, Socket};

/// The standard's name, the one from its draft, and the one that older Qpid clients ask for.
const SUBPROTOCOLS: [&str; 3] = ["amqp", "AMQPWSB10", "binary"];

/// The largest incoming message, which is buffered whole. Qpid JMS puts up to 1 MiB of
/// frames in one.
const MAX_INCOMING_BYTES: usize = 1024 * 1024 + 64 * 1024;

/// The largest outgoing message. Netty's clients refuse longer ones by default.
const MAX_OUTGOING_BYTES: usize = 32 * 1024;

/// Each connection keeps this much even when it is idle.
const READ_BUFFER_BYTES: usize = 8 * 1024;

pub(super) async fn accept(socket: Rationed, origins: Option<Arc<GlobSet>>) -> io::Result<Socket> {
    let config = WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER_BYTES)
        .write_buffer_size(0)
        .max_write_buffer_size(4 * MAX_OUTGOING_BYTES)
        .max_frame_size(Some(MAX_INCOMING_BYTES))
        .max_message_size(Some(MAX_INCOMING_BYTES));
    match accept_hdr_async_with_config(socket, CheckRequest { origins }, Some(config)).await {
        Ok(messages) => Ok(Box::pin(WebSocket { messages, unread: Bytes::new() })),
        Err(Error::Http(refusal)) => {
            let why = String::from_utf8_lossy(refusal.body().as_deref().unwrap_or_default());
            Err(io::Error::other(format!("the WebSocket handshake failed: {}", why.trim())))
        }
        Err(error) => Err(io::Error::other(format!("the WebSocket handshake failed: {error}"))),
    }
}

struct CheckRequest {
    origins: Option<Arc<GlobSet>>,
}

fn refusal(status: StatusCode, why: &str) -> ErrorResponse {
    let mut refusal = ErrorResponse::new(Some(format!("{why}\n")));
    *refusal.status_mut() = status;
    refusal
}

impl Callback for CheckRequest {
    fn on_request(
        self,
        request: &Request,
        mut answer: Response,
    ) -> Result<Response, ErrorResponse> {
        // Only a browser's `Origin` is reliable, and a browser always sends it. Other clients could
        // send any value, so a request without one is allowed.
        if let Some((origin, allowed)) = request.headers().get(ORIGIN).zip(self.origins) {
            let origin = String::from_utf8_lossy(origin.as_bytes()).to_ascii_lowercase();
            if !allowed.is_match(&origin) {
                let why = format!("{} is not among the listener's origins", quoted(&origin));
                return Err(refusal(StatusCode::FORBIDDEN, &why));
            }
        }
        let lines = request.headers().get_all(SEC_WEBSOCKET_PROTOCOL).iter();
        let asked: Vec<_> = lines
            .flat_map(HeaderValue::to_str)
            .flat_map(|it| it.split(','))
            .map(str::trim)
            .collect();
        match SUBPROTOCOLS.into_iter().find(|name| asked.contains(name)) {
            Some(name) => {
                answer.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(name));
            }
            None if asked.is_empty() => {}
            None => return Err(refusal(StatusCode::BAD_REQUEST, "ask for the subprotocol amqp")),
        }
        Ok(answer)
    }
}

/// Nothing more can be read after this error, but the peer can still be told.
#[derive(Debug, thiserror::Error)]
#[error("a WebSocket message has more than {MAX_INCOMING_BYTES} bytes")]
pub(crate) struct TooLarge;

/// The general adapters, such as tokio-util's `SinkWriter`, make one message of a whole write. This
/// one cuts writes to [`MAX_OUTGOING_BYTES`], which also shows the write time-out any progress.
struct WebSocket {
    messages: WebSocketStream<Rationed>,
    unread: Bytes,
}

impl AsyncRead for WebSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            self.unread = match ready!(self.messages.poll_next_unpin(cx)) {
                Some(Ok(Message::Binary(bytes))) if !bytes.is_empty() => bytes,
                Some(Ok(Message::Text(_))) => {
                    return Poll::Ready(Err(io::Error::other("a WebSocket message was text")));
                }
                None
                | Some(
                    Ok(Message::Close(_))
                    | Err(Error::Protocol(ProtocolError::ResetWithoutClosingHandshake)),
                ) => return Poll::Ready(Ok(())),
                Some(Err(Error::Capacity(_))) => {
                    return Poll::Ready(Err(io::Error::other(TooLarge)));
                }
                Some(Err(error)) => return Poll::Ready(Err(io::Error::other(error))),
                // Yield, so that an endless stream of pings cannot monopolise the thread.
                Some(Ok(_)) => {
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
            };
        }
        let count = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread[..count]);
        self.unread.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for WebSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.messages.poll_ready_unpin(cx)).map_err(io::Error::other)?;
        let part = &bytes[..bytes.len().min(MAX_OUTGOING_BYTES)];
        let sent = self.messages.start_send_unpin(Message::Binary(Bytes::copy_from_slice(part)));
        Poll::Ready(sent.map(|()| part.len()).map_err(io::Error::other))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.messages.poll_flush_unpin(cx).map_err(io::Error::other)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.messages.poll_close_unpin(cx).map_err(io::Error::other)
    }
}
