//! Makes Kafka clients trust the system's certificate authorities, unless the user names others.

use std::{env, fs, path::Path};

use super::Properties;

/// The only place where the OpenSSL that is built into the program looks by itself. Distributions
/// keep their authorities elsewhere.
const OPENSSL_FOLDER: &str = "/usr/local/ssl";

/// Defaults `ssl.ca.location` to `probe`, which makes librdkafka try the distributions' usual
/// paths, and look nowhere else.
pub(super) fn trust_system_by_default(properties: &mut Properties) {
    let protocol = properties.get("security.protocol");
    let has_tls = protocol.is_some_and(|it| it.to_ascii_lowercase().contains("ssl"));
    let is_named = ["ssl.ca.location", "ssl.ca.pem"].iter().any(|it| properties.contains_key(*it));
    if has_tls && !is_named && !openssl_has_authorities() {
        properties.insert("ssl.ca.location".to_owned(), "probe".to_owned());
    }
}

/// Whether the user has given authorities to OpenSSL directly.
fn openssl_has_authorities() -> bool {
    let is_set = |variable| env::var_os(variable).is_some_and(|value| !value.is_empty());
    let folder = Path::new(OPENSSL_FOLDER);
    is_set("SSL_CERT_FILE")
        || is_set("SSL_CERT_DIR")
        || folder.join("cert.pem").exists()
        || fs::read_dir(folder.join("certs")).is_ok_and(|mut files| files.next().is_some())
}
