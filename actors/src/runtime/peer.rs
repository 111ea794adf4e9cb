//! A server to connect to.

use std::{
    fmt, io,
    net::{SocketAddr, TcpStream},
    time::Duration,
};

use router_protocol::{CloseReason, Condition, Credentials, Side};
use tokio::time::timeout;

use super::ClientTls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Peer {
    pub host: String,
    pub port: u16,
    pub credentials: Option<Credentials>,
    pub tls: Option<ClientTls>,
    /// The hostname for the open frame, if it differs from `host`.
    pub hostname: Option<String>,
    /// The container id for the open frame. `None` uses the router's own.
    pub container_id: Option<String>,
    /// Set for an IBM MQ queue manager that is reached by its own protocol, and not over AMQP.
    pub queue_manager: Option<Box<QueueManager>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct QueueManager {
    /// Empty to accept whichever queue manager answers.
    pub name: String,
    pub channel: String,
    pub tls: Option<MqTls>,
}

/// `docs/ibm-mq.md` explains each setting.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct MqTls {
    pub cipher: String,
    pub key_repository: String,
    pub certificate_label: String,
    pub peer_name: String,
}

impl Peer {
    /// The host is looked up afresh each time.
    pub(crate) async fn connect(&self) -> Result<(TcpStream, SocketAddr), CloseReason> {
        let connect = async {
            let connect = tokio::net::TcpStream::connect((&*self.host, self.port));
            let socket = timeout(CONNECT_TIMEOUT, connect).await??;
            let address = socket.peer_addr()?;
            io::Result::Ok((socket.into_std()?, address))
        };
        connect.await.map_err(|cause| {
            Condition::FRAMING_ERROR.because(format!("cannot connect to {self}: {cause}"))
        })
    }

    pub(crate) fn side(&self) -> Side {
        Side::Client {
            hostname: self.hostname.as_ref().unwrap_or(&self.host).clone(),
            credentials: self.credentials.clone(),
            has_certificate: self.tls.as_ref().is_some_and(|tls| tls.pair.is_some()),
        }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}
