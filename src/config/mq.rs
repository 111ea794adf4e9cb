//! The settings of a bridge that uses IBM's client library.

use std::{
    path::{self, Path},
    sync::Arc,
};

use percent_encoding::percent_decode_str;
use router_actors::{Bridge, MqTls, Peer, QueueManager};
use router_routing::bridge::mq::is_name;
use url::Url;

use super::{peer::host_of, reader::Entry, values::secret};

const PORT: u16 = 1414;

/// The sizes of MQ's fields.
const NAME_CHARS: usize = 48;
const CHANNEL_CHARS: usize = 20;
const HOST_CHARS: usize = 255;
const CIPHER_CHARS: usize = 32;
const REPOSITORY_CHARS: usize = 256;
const LABEL_CHARS: usize = 64;
const PEER_NAME_CHARS: usize = 1024;

const FORM: &str = "write mq://HOST:PORT/QMGR?channel=NAME";

pub(super) fn is_url(text: &str) -> bool {
    text.trim().get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case("mq://"))
}

/// Parses an `mq://` URL. An error never repeats the URL, which may contain a password.
pub(super) fn peer(text: &str, tls: Option<&MqTls>) -> Result<Peer, String> {
    if !is_url(text) {
        return Err("it must begin with mq://, as the first does".to_owned());
    }
    let url = Url::parse(text.trim()).map_err(|why| format!("{why}; {FORM}"))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("set `username` and `password` instead".to_owned());
    }
    if url.host_str().is_some_and(|it| it.contains('(')) {
        return Err(format!("the port goes after a colon, not in brackets: {FORM}"));
    }
    let channel = match (&Vec::from_iter(url.query_pairs())[..], url.fragment()) {
        ([(key, channel)], None) if key == "channel" => checked("channel", channel, CHANNEL_CHARS)?,
        _ => return Err(format!("it must name the channel, and nothing else: {FORM}")),
    };
    let name = percent_decode_str(url.path().strip_prefix('/').unwrap_or_default());
    let name = match &*name.decode_utf8_lossy() {
        "" => String::new(),
        name => checked("queue manager", name, NAME_CHARS)?,
    };
    Ok(Peer {
        host: at_most(&host_of(&url)?, HOST_CHARS)?,
        port: url.port().unwrap_or(PORT),
        queue_manager: Some(Box::new(QueueManager { name, channel, tls: tls.cloned() })),
        ..Peer::default()
    })
}

pub(super) fn queue_name(text: &str) -> Result<String, String> {
    checked("queue", text, NAME_CHARS)
}

fn checked(kind: &str, name: &str, max_chars: usize) -> Result<String, String> {
    is_name(name, max_chars).then(|| name.to_owned()).ok_or_else(|| {
        format!("an MQ {kind}'s name has 1 to {max_chars} letters, digits, '.', '/', '_' or '%'")
    })
}

fn at_most(text: &str, max_bytes: usize) -> Result<String, String> {
    match text.len() > max_bytes {
        true => Err(format!("MQ allows {max_bytes} characters here")),
        false => secret(text),
    }
}

/// `earlier` are the bridges before this one.
pub(super) fn read_tls(table: &Entry<'_>, earlier: &[Arc<Bridge>]) -> MqTls {
    let [cipher, repository, label, peer_name] =
        table.table(["cipher", "key_repository", "certificate_label", "peer_name"]);
    let text = |entry: Option<Entry<'_>>, max| {
        entry.and_then(|it| it.parse(|text| at_most(text, max))).unwrap_or_default()
    };
    let other = earlier.iter().find_map(|bridge| bridge.key_repository());
    let key_repository = table.needs("key_repository", repository).and_then(|entry| {
        let path = path::absolute(entry.file()?).ok()?.display().to_string();
        // Every version of MQ accepts the path without `.kdb`, and only the latest accept it with.
        entry.parse(|_| {
            match at_most(path.strip_suffix(".kdb").unwrap_or(&path), REPOSITORY_CHARS)? {
                path if other.is_some_and(|it| it != path) => {
                    Err("IBM's library has one key repository for all bridges".to_owned())
                }
                path => {
                    if ![&path, &format!("{path}.kdb")].iter().any(|it| Path::new(it).exists()) {
                        entry.warn(format!("there is no file {path}.kdb"));
                    }
                    Ok(path)
                }
            }
        })
    });
    MqTls {
        cipher: text(table.needs("cipher", cipher), CIPHER_CHARS),
        key_repository: key_repository.unwrap_or_default(),
        certificate_label: text(label, LABEL_CHARS),
        peer_name: text(peer_name, PEER_NAME_CHARS),
    }
}
