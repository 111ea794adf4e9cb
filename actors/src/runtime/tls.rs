//! The settings for TLS 1.2 and 1.3 through rustls, from PEM files.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use ring::digest;
use tokio_rustls::rustls::{
    self, ClientConfig, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier},
    sign::CertifiedKey,
};

use super::lock;

/// Far above a bundle of every public authority. The limit keeps a wrong path from filling memory.
const MAX_FILE_BYTES: u64 = 4 * 1024 * 1024;

/// The files of a certificate, with its chain, and of its private key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeyPair {
    pub cert: PathBuf,
    pub key: PathBuf,
}

type ChainAndKey = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

impl KeyPair {
    fn load(&self) -> Result<ChainAndKey, String> {
        // The parser's error text could repeat a line of the key.
        let key = PrivateKeyDer::from_pem_slice(&read_file(&self.key)?).map_err(|_| {
            format!("{} holds no private key in PEM, or an encrypted one", self.key.display())
        });
        Ok((certificates(&self.cert)?, key?))
    }

    fn refusal(&self, error: &rustls::Error) -> String {
        let (cert, key) = (self.cert.display(), self.key.display());
        match error {
            rustls::Error::InconsistentKeys(_) => format!("{key} is not the key of {cert}"),
            // rustls passes this cause on only as text.
            other if other.to_string().contains("UnsupportedCertVersion") => format!(
                "{cert} is not an X.509 version 3 certificate: make it again with an extension, \
                 such as basicConstraints"
            ),
            other => format!("{cert} and {key} cannot be used: {other}"),
        }
    }
}

/// A listener's TLS settings, which are reloaded when their files change.
#[derive(Debug)]
pub struct ServerTls {
    pair: KeyPair,
    /// If set, every client must show a certificate that this authority has signed.
    client_ca: Option<PathBuf>,
    loaded: Mutex<Loaded>,
}

struct Loaded {
    config: Arc<ServerConfig>,
    /// A hash of the files at the last attempt to load them, whether or not it succeeded.
    fingerprint: Vec<u8>,
}

impl std::fmt::Debug for Loaded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Loaded").finish_non_exhaustive()
    }
}

impl ServerTls {
    pub fn load(pair: KeyPair, client_ca: Option<PathBuf>) -> Result<Self, String> {
        let fingerprint = fingerprint(&pair, client_ca.as_deref());
        let config = server_config(&pair, client_ca.as_deref())?;
        Ok(Self { pair, client_ca, loaded: Mutex::new(Loaded { config, fingerprint }) })
    }

    pub fn verifies_clients(&self) -> bool {
        self.client_ca.is_some()
    }

    /// Blocks. Reloads the files, and returns the certificate's path or an error. `None` if they
    /// have not changed.
    pub(crate) fn refresh(&self) -> Option<Result<&Path, String>> {
        let fingerprint = fingerprint(&self.pair, self.client_ca.as_deref());
        if std::mem::replace(&mut lock(&self.loaded).fingerprint, fingerprint.clone())
            == fingerprint
        {
            return None;
        }
        Some(server_config(&self.pair, self.client_ca.as_deref()).map(|config| {
            lock(&self.loaded).config = config;
            &*self.pair.cert
        }))
    }

    pub(crate) fn config(&self) -> Arc<ServerConfig> {
        Arc::clone(&lock(&self.loaded).config)
    }

    /// A configuration for a server that takes its settings only once. Each handshake gets the
    /// certificate that `current` returns at that moment.
    pub fn following(
        current: impl Fn() -> Option<Arc<Self>> + Send + Sync + 'static,
    ) -> Result<ServerConfig, String> {
        let builder =
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| error.to_string())?.with_no_client_auth();
        Ok(builder.with_cert_resolver(Arc::new(Following(Box::new(current)))))
    }
}

struct Following(Box<dyn Fn() -> Option<Arc<ServerTls>> + Send + Sync>);

impl std::fmt::Debug for Following {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Following").finish_non_exhaustive()
    }
}

impl ResolvesServerCert for Following {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0()?.config().cert_resolver.resolve(hello)
    }
}

/// TLS toward a server. The files are read at each connection, so new ones need no reload.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ClientTls {
    /// The system's authorities are trusted if this is `None`.
    pub ca: Option<PathBuf>,
    pub pair: Option<KeyPair>,
}

impl ClientTls {
    /// Reads the files, as a connection would.
    pub fn check(&self) -> Result<(), String> {
        self.config().map(drop)
    }

    pub(crate) fn config(&self) -> Result<ClientConfig, String> {
        let roots = match &self.ca {
            Some(path) => authorities(path)?,
            None => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
                roots
            }
        };
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .with_root_certificates(roots);
        let Some(pair) = &self.pair else { return Ok(builder.with_no_client_auth()) };
        let (chain, key) = pair.load()?;
        builder.with_client_auth_cert(chain, key).map_err(|error| pair.refusal(&error))
    }
}

/// The crypto provider. It is passed explicitly, because the process's default belongs to whatever
/// program embeds the router.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
pub(super) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn server_config(pair: &KeyPair, client_ca: Option<&Path>) -> Result<Arc<ServerConfig>, String> {
    let verifier = match client_ca {
        Some(path) => {
            WebPkiClientVerifier::builder_with_provider(Arc::new(authorities(path)?), provider())
                .build()
                .map_err(|error| format!("{}: {error}", path.display()))?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let (chain, key) = pair.load()?;
    ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| {
            builder.with_client_cert_verifier(verifier).with_single_cert(chain, key)
        })
        .map(Arc::new)
        .map_err(|error| pair.refusal(&error))
}

/// Hashes the files' contents, since a file swapped through a symbolic link may keep its timestamp.
fn fingerprint(pair: &KeyPair, client_ca: Option<&Path>) -> Vec<u8> {
    let mut hash = digest::Context::new(&digest::SHA256);
    for path in [&*pair.cert, &*pair.key].into_iter().chain(client_ca) {
        hash.update(&read_file(path).unwrap_or_else(String::into_bytes));
    }
    hash.finish().as_ref().to_vec()
}

fn authorities(path: &Path) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path)? {
        roots.add(certificate).map_err(|error| format!("{}: {error}", path.display()))?;
    }
    Ok(roots)
}

pub(super) fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read_file(path)?).collect();
    let all = all.ok().filter(|all| !all.is_empty());
    all.ok_or_else(|| format!("{} holds no certificate in PEM, or a damaged one", path.display()))
}

/// Reads a file, without the byte-order mark that a Windows editor may have put at its start.
pub(crate) fn read_file(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes))
        .map_err(|error| format!("{} cannot be read: {error}", path.display()))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).map(Vec::from).unwrap_or(bytes))
}
