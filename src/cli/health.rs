//! The `health` command, for a container that has no HTTP client.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream},
    time::Duration,
};

use crate::Error;

const TIMEOUT: Duration = Duration::from_secs(3);

/// Asks the router that serves HTTP at `address` for `/healthy`.
pub(super) fn check(mut address: SocketAddr) -> Result<(), Error> {
    if address.ip().is_unspecified() {
        let (v4, v6) = (Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into());
        address.set_ip(if address.is_ipv4() { v4 } else { v6 });
    }
    match status_line(address) {
        Ok(line) if line.split(' ').nth(1) == Some("200") => Ok(()),
        Ok(line) => Err(Error::Failed(format!("{address} answers {:?}", line.trim()))),
        Err(error) => Err(Error::Failed(format!("no router answers at {address}: {error}"))),
    }
}

fn status_line(address: SocketAddr) -> io::Result<String> {
    let mut socket = TcpStream::connect_timeout(&address, TIMEOUT)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.write_all(b"GET /healthy HTTP/1.0\r\n\r\n")?;
    let mut line = String::new();
    BufReader::new(io::Read::take(socket, 256)).read_line(&mut line)?;
    Ok(line)
}
