//! Rewrites the TLS values that Java takes and OpenSSL does not.

/// Each suite of TLS 1.3 that Java has, and the suites of TLS 1.2 that use the same cipher.
const TLS_13_SUITES: [(&str, &str); 3] = [
    ("TLS_AES_128_GCM_SHA256", "ECDHE+AES128+AESGCM"),
    ("TLS_AES_256_GCM_SHA384", "ECDHE+AES256+AESGCM"),
    ("TLS_CHACHA20_POLY1305_SHA256", "ECDHE+CHACHA20"),
];

const PEM_DASHES: &str = "-----";
const PEM_LINE_LENGTH: usize = 64;

/// Restores the line breaks of PEM text, which a `\` at the end of each properties line removes.
pub(super) fn pem_with_line_breaks(text: &str) -> String {
    let mut pem = String::new();
    let mut is_in_block = false;
    for part in text.split(PEM_DASHES).map(str::trim).filter(|part| !part.is_empty()) {
        if part.starts_with("BEGIN ") || part.starts_with("END ") {
            is_in_block = part.starts_with("BEGIN ");
            pem.extend([PEM_DASHES, part, PEM_DASHES, "\n"]);
        } else if is_in_block && part.contains(':') {
            // The headers of an encrypted key. Java needs their line breaks too, so they are there.
            pem.extend([part, "\n"]);
        } else if is_in_block {
            let base64 = Vec::from_iter(part.chars().filter(|it| !it.is_whitespace()));
            pem.extend(base64.chunks(PEM_LINE_LENGTH).flat_map(|line| line.iter().chain(&['\n'])));
        }
    }
    // librdkafka says what is wrong with text that is no PEM.
    if pem.is_empty() { text.to_owned() } else { pem }
}

pub(super) fn names_tls_13_suite(suites: &str) -> bool {
    TLS_13_SUITES.iter().any(|(name, _)| suites.contains(name))
}

/// Translates `ssl.cipher.suites`. OpenSSL knows Java's names, but its list covers only TLS 1.2 and
/// must leave that a suite. So a list of only TLS 1.3 suites becomes their TLS 1.2 counterparts.
pub(super) fn cipher_list(suites: &str) -> String {
    let counterpart = |name: &str| Some(TLS_13_SUITES.iter().find(|it| it.0 == name.trim())?.1);
    let names = suites.split(',').filter(|name| !name.trim().is_empty());
    let counterparts: Option<Vec<_>> = names.map(counterpart).collect();
    counterparts.map_or(suites.to_owned(), |all| all.join(":"))
}
