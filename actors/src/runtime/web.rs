//! A blocking HTTP client, for the servers that give out tokens, keys and schemas.

use std::{path::Path, sync::Arc, time::Duration};

use tokio_rustls::rustls::pki_types::CertificateDer;
use ureq::{
    Agent, Proxy,
    http::{Request, Response},
    tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig},
};

use super::tls::{ClientTls, certificates, provider, read_file};

const TIMEOUT: Duration = Duration::from_secs(5);

/// Far above any key set or schema. The limit keeps a wrong URL from filling memory.
const MAX_ANSWER_BYTES: u64 = 4 * 1024 * 1024;

#[derive(Debug, Clone)]
pub struct WebClient(Agent);

impl WebClient {
    /// A client that trusts the authorities in `ca`, or else the system's.
    pub fn new(ca: Option<&Path>) -> Result<Self, String> {
        Self::with_tls(&ClientTls { ca: ca.map(Path::to_owned), pair: None })
    }

    pub fn with_tls(ClientTls { ca, pair }: &ClientTls) -> Result<Self, String> {
        let system = || Ok(rustls_native_certs::load_native_certs().certs);
        let load = |all: Vec<CertificateDer<'_>>| {
            Vec::from_iter(all.iter().map(|it| Certificate::from_der(it).to_owned()))
        };
        let trusted = load(ca.as_deref().map_or_else(system, certificates)?);
        let identity = pair.as_ref().map(|pair| {
            let key = PrivateKey::from_pem(&read_file(&pair.key)?)
                .map_err(|_| format!("{} holds no private key in PEM", pair.key.display()))?;
            Ok::<_, String>(ClientCert::new_with_certs(&load(certificates(&pair.cert)?), key))
        });
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::Specific(Arc::new(trusted)))
            .client_cert(identity.transpose()?);
        Ok(Self::with(tls, Proxy::try_from_env()))
    }

    /// A client that trusts any certificate and uses no proxy. Use it only for requests to this
    /// program itself.
    pub fn without_verification() -> Self {
        Self::with(TlsConfig::builder().disable_verification(true), None)
    }

    fn with(tls: ureq::tls::TlsConfigBuilder, proxy: Option<Proxy>) -> Self {
        let config = Agent::config_builder()
            .tls_config(tls.unversioned_rustls_crypto_provider(provider()).build())
            .proxy(proxy)
            .timeout_global(Some(TIMEOUT))
            .http_status_as_error(false)
            // A redirect could lead a secret to another host.
            .max_redirects(0);
        Self(config.build().into())
    }

    /// Blocks. An HTTP error status is returned as a response, not as an error.
    pub(crate) fn send(&self, request: Request<Vec<u8>>) -> Result<Response<Vec<u8>>, ureq::Error> {
        // Plain HTTP bypasses the proxy: a cloud's credentials are fetched that way, and the
        // request must come from this machine.
        let request = match request.uri().scheme_str() {
            Some("https") => request,
            _ => self.0.configure_request(request).proxy(None).build(),
        };
        let (head, mut body) = self.0.run(request)?.into_parts();
        Ok(Response::from_parts(head, body.with_config().limit(MAX_ANSWER_BYTES).read_to_vec()?))
    }

    /// Blocks. The body of a successful answer.
    pub fn get(&self, url: &str) -> Result<Vec<u8>, String> {
        let request = Request::get(url).body(Vec::new()).map_err(ureq::Error::from);
        match request.and_then(|it| self.send(it)) {
            Ok(answer) if answer.status().is_success() => Ok(answer.into_body()),
            Ok(answer) => Err(format!("{url} answers {}", answer.status())),
            Err(error) => Err(format!("{url} does not answer: {error}")),
        }
    }
}
