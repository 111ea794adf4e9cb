//! The TLS handshakes of a listener and of a client.

use std::{io, sync::Arc};

use tokio::{net::TcpStream, task::spawn_blocking};
use tokio_rustls::{
    TlsAcceptor, TlsConnector,
    rustls::{
        self,
        CertificateError::{BadSignature, UnknownIssuer},
        InvalidMessage,
        pki_types::{CertificateDer, ServerName},
    },
};
use x509_cert::{Certificate, der::Decode};

use super::{Opened, Socket};
use crate::runtime::{ClientTls, ServerTls};

pub(super) async fn accept(tls: &ServerTls, socket: TcpStream) -> io::Result<Opened> {
    let socket = TlsAcceptor::from(tls.config()).accept(socket).await;
    let socket = socket.map_err(|it| handshake_failed(&it, "tls.client_ca"))?;
    let leaf = socket.get_ref().1.peer_certificates().and_then(<[_]>::first);
    Ok(Opened { certified: leaf.and_then(common_name), socket: Box::pin(socket) })
}

/// The server's certificate must be for `host`.
pub(super) async fn connect(tls: ClientTls, socket: TcpStream, host: String) -> io::Result<Socket> {
    let config = spawn_blocking(move || tls.config()).await?.map_err(io::Error::other)?;
    let name = ServerName::try_from(host).map_err(io::Error::other)?;
    let socket = TlsConnector::from(Arc::new(config)).connect(name, socket).await;
    Ok(Box::pin(socket.map_err(|it| handshake_failed(&it, "tls.ca or --tls-ca"))?))
}

fn common_name(certificate: &CertificateDer<'_>) -> Option<String> {
    let certificate = Certificate::from_der(certificate).ok()?;
    Some(certificate.tbs_certificate().subject().common_name().ok()??.value().into_owned())
}

fn handshake_failed(error: &io::Error, ca_setting: &str) -> io::Error {
    let cause = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidMessage(InvalidMessage::InvalidContentType)) => {
            "the peer does not speak TLS".to_owned()
        }
        Some(rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature)) => {
            format!("{error}; no trusted authority has signed it, and {ca_setting} names those")
        }
        _ => error.to_string(),
    };
    io::Error::other(format!("the TLS handshake failed: {cause}"))
}
