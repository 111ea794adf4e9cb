//! What lies between a TCP socket and AMQP: TLS, WebSocket, both or nothing.

pub(super) mod proxy_header;
mod rationed;
mod tls;
mod websocket;

use std::{
    io,
    pin::Pin,
    sync::{Arc, OnceLock},
};

use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};

use self::rationed::Rationed;
pub(crate) use self::websocket::TooLarge;
use crate::{
    access::{Identity, ListenerConfig},
    runtime::Peer,
};

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Duplex for T {}

pub(crate) type Socket = Pin<Box<dyn Duplex>>;

pub(crate) struct Opened {
    pub(crate) socket: Socket,
    /// The common name in the client's verified certificate.
    pub(crate) certified: Option<String>,
}

/// Runs the handshakes of a socket that came in through `listener`. `identity` is set once the
/// client has logged in.
pub(crate) async fn accept(
    socket: std::net::TcpStream,
    listener: ListenerConfig,
    identity: Arc<OnceLock<Identity>>,
) -> io::Result<Opened> {
    let socket = tuned(socket)?;
    // Boxed, so that a plain connection does not pay for the state of the other two.
    let mut opened = match &listener.tls {
        Some(tls) => Box::pin(tls::accept(tls, socket)).await?,
        None => Opened { socket: Box::pin(socket), certified: None },
    };
    if listener.websocket {
        opened.socket =
            Box::pin(websocket::accept(Rationed::new(opened.socket, identity), listener.origins))
                .await?;
    }
    Ok(opened)
}

/// Runs the handshake of a socket that is connected to `peer`.
pub(crate) async fn connect(socket: std::net::TcpStream, peer: Peer) -> io::Result<Opened> {
    let socket = tuned(socket)?;
    let socket = match peer.tls {
        Some(tls) => tls::connect(tls, socket, peer.host).await?,
        None => Box::pin(socket),
    };
    Ok(Opened { socket, certified: None })
}

/// Sets the socket's options, and registers it with the current arbiter's runtime.
fn tuned(socket: std::net::TcpStream) -> io::Result<TcpStream> {
    socket.set_nodelay(true)?;
    // Otherwise Linux buffers megabytes, and reports the socket writable only when a third of them
    // has been sent. A slow reader would then look like one that has stopped.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&socket).set_tcp_notsent_lowat(128 * 1024)?;
    TcpStream::from_std(socket)
}
