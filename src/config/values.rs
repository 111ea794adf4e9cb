//! Parses the text of single settings. An error is a sentence for the user.

use std::{
    fmt::Display,
    fs::File,
    io::Read,
    net::{SocketAddr, ToSocketAddrs},
    ops::RangeInclusive,
    path::Path,
    str::FromStr,
    time::Duration,
};

use bytesize::ByteSize;
use globset::Glob;
use router_actors::KafkaClient;
use router_protocol::quoted;
use tracing::Level;
use url::{Host, Url};

/// Longer than any real time-out, and short enough to add to an `Instant` without overflow.
const MAX_DURATION: Duration = Duration::from_secs(30 * 24 * 3600);

/// Far above any real file, and it keeps a mistaken path from filling the memory.
const MAX_FILE_BYTES: u64 = 4 * 1024 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

pub(super) fn file_bytes(path: &Path) -> Result<Vec<u8>, String> {
    read_all(File::open(path).map_err(|error| format!("cannot be read: {error}"))?)
}

pub(crate) fn read_all(input: impl Read) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let read = input.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes);
    match read.map_err(|error| format!("cannot be read: {error}"))? as u64 {
        0..=MAX_FILE_BYTES => Ok(bytes),
        _ => Err(format!("it is larger than {MAX_FILE_BYTES} bytes")),
    }
}

/// The one line of a file that holds a secret.
pub(crate) fn secret_line(bytes: &[u8]) -> Result<String, String> {
    secret(file_text(bytes)?.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']))
}

pub(crate) fn secret(text: &str) -> Result<String, String> {
    match text {
        "" => Err("it is empty".to_owned()),
        _ if text.contains(['\0', '\r', '\n']) => Err("it must be one line of text".to_owned()),
        _ => Ok(text.to_owned()),
    }
}

/// The text of a file in UTF-8, or in UTF-16 with a byte-order mark as Windows tools write it.
pub(super) fn file_text(bytes: &[u8]) -> Result<String, String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks();
        let text = String::from_utf16(&Vec::from_iter(pairs.iter().copied().map(unit))).ok();
        text.filter(|_| rest.is_empty()).ok_or_else(|| "it is not valid UTF-16".to_owned())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => str::from_utf8(bytes).map(str::to_owned).map_err(|error| {
            let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
            format!("line {line} is not UTF-8; save the file as UTF-8")
        }),
    }
}

/// Replaces each `${NAME}` with that environment variable, and `$${` with `${`.
pub(crate) fn expand(text: &str) -> Result<String, String> {
    // The text may be a password, so it is not repeated unless it looks like a name.
    let unknown = "`${` must begin `${NAME}`; write `$${` for the characters themselves";
    expand_with(text, unknown, |name| is_variable_name(name).then(|| variable(name)))
}

/// Replaces each `${...}` with what `resolve` makes of the text between the braces, and `$${` with
/// `${`. If `resolve` gives `None`, the error is `unknown`.
pub(super) fn expand_with(
    mut text: &str,
    unknown: &str,
    resolve: impl Fn(&str) -> Option<Result<String, String>>,
) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            text = after;
            continue;
        }
        let (placeholder, rest) = after.split_once('}').ok_or(unknown)?;
        expanded.extend([before, &resolve(placeholder).ok_or(unknown)??]);
        text = rest;
    }
    Ok(expanded + text)
}

pub(super) fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

pub(super) fn variable(name: &str) -> Result<String, String> {
    std::env::var(name).map_err(|error| match error {
        std::env::VarError::NotPresent => format!("the environment variable {name} is not set"),
        _ => format!("the environment variable {name} is not UTF-8"),
    })
}

pub(crate) fn socket_address(text: &str) -> Result<SocketAddr, String> {
    let found = text.trim().to_socket_addrs().map_err(|error| {
        format!("{} is not an address such as \"127.0.0.1:5672\": {error}", quoted(text))
    })?;
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| format!("{} has no address", quoted(text)))
}

/// Whether a URL leads to another machine without TLS.
pub(super) fn is_exposed(url: &Url) -> bool {
    let is_loopback = url.host().is_none_or(|host| match host {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.to_canonical().is_loopback(),
    });
    url.scheme() == "http" && !is_loopback
}

/// Checks a list of Kafka brokers. librdkafka would accept any text, and then wait for ever.
pub(crate) fn brokers(text: &str) -> Result<String, String> {
    let all: Vec<_> = text.split([',', ' ']).map(str::trim).filter(|it| !it.is_empty()).collect();
    let is_broker = |broker: &str| {
        let address = broker.split_once("://").map_or(broker, |(_, address)| address);
        let (host, port) = match address.rsplit_once(':') {
            Some(parts) if !address.ends_with(']') => parts,
            _ => (address, "9092"),
        };
        let is_host = |c: char| c.is_ascii_alphanumeric() || ".-_:[]%".contains(c);
        !host.is_empty() && host.chars().all(is_host) && port.parse::<u16>().is_ok_and(|it| it > 0)
    };
    match all.iter().find(|broker| !is_broker(broker)) {
        Some(wrong) => Err(format!("{} is not a broker such as \"kafka:9092\"", quoted(wrong))),
        None if all.is_empty() => Err("it names no broker".to_owned()),
        None => Ok(all.join(",")),
    }
}

/// Splits what follows `kafka.` in a key into the client that it is for, and the property.
pub(super) fn kafka_client(path: &str) -> (KafkaClient, &str) {
    match path.split_once('.') {
        Some(("producer", name)) => (KafkaClient::Producer, name),
        Some(("consumer", name)) => (KafkaClient::Consumer, name),
        _ => (KafkaClient::Both, path),
    }
}

pub(crate) fn log_format(text: &str) -> Result<LogFormat, String> {
    one_of(text, &[("text", LogFormat::Text), ("json", LogFormat::Json)])
}

pub(crate) fn log_level(text: &str) -> Result<Level, String> {
    let levels = [
        ("error", Level::ERROR),
        ("warn", Level::WARN),
        ("info", Level::INFO),
        ("debug", Level::DEBUG),
    ];
    one_of(text, &levels)
}

pub(crate) fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
    chosen.map(|&(_, value)| value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        format!("{} is not one of: {}", quoted(text), names.join(", "))
    })
}

pub(crate) fn flag(text: &str) -> Result<bool, String> {
    one_of(text, &[("true", true), ("false", false)])
}

pub(super) fn glob(text: &str) -> Result<Glob, String> {
    Glob::new(text.trim()).map_err(|error| error.to_string())
}

/// Whether a glob has no wildcard, and so matches only its own text.
pub(super) fn is_literal(glob: &str) -> bool {
    globset::escape(glob) == glob
}

pub(crate) fn count<T>(text: &str, range: RangeInclusive<T>) -> Result<T, String>
where
    T: FromStr + PartialOrd + Display,
{
    text.trim().parse().ok().filter(|count| range.contains(count)).ok_or_else(|| {
        format!("{} is not a whole number from {} to {}", quoted(text), range.start(), range.end())
    })
}

pub(super) fn size(text: &str, range: RangeInclusive<ByteSize>) -> Result<usize, String> {
    let size = text.trim().parse().ok().filter(|size| range.contains(size));
    size.and_then(|size| usize::try_from(size.as_u64()).ok()).ok_or_else(|| {
        let (text, least, most) = (quoted(text), range.start(), range.end());
        format!("{text} is not a size from {least} to {most}, written like \"4MiB\"")
    })
}

pub(crate) fn duration(text: &str, least: Duration) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text.trim()).ok();
    duration.filter(|duration| (least..=MAX_DURATION).contains(duration)).ok_or_else(|| {
        format!(
            "{} is not a duration from {least:?} to 30 days, written like \"30s\"",
            quoted(text)
        )
    })
}
