//! Reads the PROXY header, version 1 or 2, in which a load balancer names its client.

use std::{io, net::SocketAddr};

use ppp::{v1, v2};
use tokio::{io::AsyncReadExt, net::TcpStream};

/// The PROXY protocol sets both sizes: the longest version 1 header, and version 2's fixed part.
const MAX_TEXT_BYTES: usize = 107;
const FIXED_BINARY_BYTES: usize = 16;

/// Enough to tell the two versions from each other, and from AMQP's header of eight bytes.
const FIRST_BYTES: usize = 6;

/// Returns the client's address, and reads no byte past the header. `None` if the header names no
/// client, as in a load balancer's health check.
pub(crate) async fn read(socket: &mut TcpStream) -> io::Result<Option<SocketAddr>> {
    let bad = |what: &str| io::Error::new(io::ErrorKind::InvalidData, what.to_owned());
    let mut header = Vec::new();
    extend(&mut header, FIRST_BYTES, socket).await?;
    if header == b"PROXY " {
        while !header.ends_with(b"\n") && header.len() < MAX_TEXT_BYTES {
            header.push(socket.read_u8().await?);
        }
        let header =
            v1::Header::try_from(&header[..]).map_err(|_| bad("its PROXY header is malformed"))?;
        return Ok(match header.addresses {
            v1::Addresses::Tcp4(it) => Some((it.source_address, it.source_port).into()),
            v1::Addresses::Tcp6(it) => Some((it.source_address, it.source_port).into()),
            v1::Addresses::Unknown => None,
        });
    }
    if !v2::PROTOCOL_PREFIX.starts_with(&header) {
        return Err(bad("it did not begin with a PROXY header, which this listener needs"));
    }
    extend(&mut header, FIXED_BINARY_BYTES - FIRST_BYTES, socket).await?;
    let rest = u16::from_be_bytes([header[FIXED_BINARY_BYTES - 2], header[FIXED_BINARY_BYTES - 1]]);
    extend(&mut header, rest.into(), socket).await?;
    let header =
        v2::Header::try_from(&header[..]).map_err(|_| bad("its PROXY header is malformed"))?;
    Ok(match (header.command, header.addresses) {
        (v2::Command::Proxy, v2::Addresses::IPv4(it)) => {
            Some((it.source_address, it.source_port).into())
        }
        (v2::Command::Proxy, v2::Addresses::IPv6(it)) => {
            Some((it.source_address, it.source_port).into())
        }
        _ => None,
    })
}

/// Reads `count` more bytes. Memory is allocated as they arrive, not for the announced length.
async fn extend(header: &mut Vec<u8>, count: usize, socket: &mut TcpStream) -> io::Result<()> {
    let read = socket.take(count as u64).read_to_end(header).await?;
    if read == count { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}
