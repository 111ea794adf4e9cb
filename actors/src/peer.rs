//! An AMQP server to connect to.

use std::{fmt, io, time::Duration};

use router_protocol::{Credentials, Side};
use tokio::{net::TcpStream, time::timeout};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
pub struct Peer {
    pub host: String,
    pub port: u16,
    pub credentials: Option<Credentials>,
}

impl Peer {
    /// The host is looked up afresh each time.
    pub(crate) async fn connect(&self) -> io::Result<TcpStream> {
        timeout(CONNECT_TIMEOUT, TcpStream::connect((&*self.host, self.port))).await?
    }

    pub(crate) fn side(&self) -> Side {
        Side::Client { hostname: self.host.clone(), credentials: self.credentials.clone() }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}
