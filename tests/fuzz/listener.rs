//! Fuzzes what a stranger can send to a running router: a PROXY header, a WebSocket, an HTTP
//! request, a SASL login and a token.
//!
//! The input's first byte picks one of those. A WebSocket is its request and then its frames. A
//! login is a mechanism and then its responses. A token is its header and then its claims, as JSON.

use std::{
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpStream},
    path::Path,
    sync::LazyLock,
    time::Duration,
};

use amqp_kafka_router::{Config, Router};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::BytesMut;
use router_protocol::encoding::write;

use crate::support::{MARK, frame, head, parts, symbol};

const SECRET: &str = "s3cret";
const SASL_HEADER: &[u8] = b"AMQP\x03\x01\0\0";
const SASL_INIT: u8 = 0x41;
const SASL_CHALLENGE: u8 = 0x42;
const SASL_RESPONSE: u8 = 0x43;
const SASL_OUTCOME: u8 = 0x44;
/// An outcome with the code `ok`.
const GRANTED: &[u8] = b"\0\x53\x44\xc0\x03\x01\x50\0";

/// The router delays its answer to a failed login, and the fuzzer cannot wait for that.
const PATIENCE: Duration = Duration::from_millis(if cfg!(test) { 60_000 } else { 20 });

/// The three listeners and the HTTP port of a router that runs until the process ends.
static PORTS: LazyLock<[SocketAddr; 4]> = LazyLock::new(|| {
    let keys = Path::new(file!()).with_file_name("issuer.jwks");
    let config = format!(
        r#"listener = [
            {{ address = "127.0.0.1:0" }},
            {{ address = "127.0.0.1:0", proxy_protocol = true }},
            {{ address = "127.0.0.1:0", websocket = true }},
        ]
        http.address = "127.0.0.1:0"
        user = [{{ name = "ann", password = "{SECRET}" }}]
        oauth = {{ issuer = "https://a.example", audience = "b", jwks_file = {keys:?} }}
        role = [{{ name = "r" }}]"#
    );
    let router = Router::start(Config::from_toml(&config).unwrap().with_embedded_kafka());
    let router = Box::leak(Box::new(router.unwrap()));
    [router.amqp_addresses(), &[router.http_address()]].concat().try_into().unwrap()
});

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let upgrade = b"\x01GET / HTTP/1.1\r\nHost: h\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
        Sec-WebSocket-Version: 13\r\nSec-WebSocket-Protocol: amqp\r\n\
        Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
    vec![
        [b"\0PROXY TCP4 127.0.0.2 127.0.0.1 1 2\r\n", SASL_HEADER].concat(),
        [b"\0\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\x7f\0\0\x02\x7f\0\0\x01\0\x01\0\x02", SASL_HEADER]
            .concat(),
        [upgrade, MARK, b"\x82\x88\0\0\0\0", SASL_HEADER].concat(),
        b"\x02GET /api/actors?limit=5&q=a%20b HTTP/1.1\r\nHost: localhost\r\n\r\n".into(),
        [b"\x03PLAIN", MARK, b"\0ann\0", SECRET.as_bytes()].concat(),
        [b"\x03SCRAM-SHA-256", MARK, b"n,,n=ann,r=x", MARK, b"c=biws,r=x,p=AAAA"].concat(),
        [b"\x03XOAUTH2", MARK, b"user=ann\x01auth=Bearer eyJ.a.b\x01\x01"].concat(),
        [b"\x04", &br#"{"alg":"EdDSA","kid":"k"}"#[..], MARK, br#"{"exp":9999999999}"#].concat(),
    ]
}

/// Whether the router answered in the protocol that was meant. A panic in it ends the fuzzer.
pub(crate) fn check(input: &[u8]) -> bool {
    let ([choice], rest) = head(input);
    let [plain, proxied, websocket, http] = *PORTS;
    match choice % 5 {
        0 => answer(proxied, &[rest]).starts_with(SASL_HEADER),
        1 => contains(&answer(websocket, &Vec::from_iter(parts(rest).take(2))), SASL_HEADER),
        2 => answer(http, &[rest]).starts_with(b"HTTP/1.1 200"),
        3 => log_in(plain, &Vec::from_iter(parts(rest))),
        _ => {
            let token = Vec::from_iter(parts(rest).map(|it| BASE64_URL_SAFE_NO_PAD.encode(it)));
            let response = format!("n,,\x01auth=Bearer {}.AAAA\x01\x01", token.join("."));
            log_in(plain, &[b"OAUTHBEARER", response.as_bytes()])
        }
    }
}

/// Nobody logs in without the password, except as ANONYMOUS, which may then only put a token.
fn log_in(address: SocketAddr, steps: &[&[u8]]) -> bool {
    let mechanism = String::from_utf8_lossy(steps[0]);
    let mut responses = steps[1..].iter().map(|bytes| {
        let mut out = BytesMut::new();
        write::binary(&mut out, bytes);
        out.to_vec()
    });
    let init = [symbol(&mechanism), responses.next().unwrap_or_default()].concat();
    let mut request = [SASL_HEADER, &frame(0, SASL_INIT, 2, &init)[..]].concat();
    request.extend(responses.flat_map(|it| frame(0, SASL_RESPONSE, 1, &it)));

    let answer = answer(address, &[&request]);
    let is_granted = contains(&answer, GRANTED);
    // A password is normalised, so other text than ASCII may be the same one.
    let knows = |step: &&[u8]| step.ends_with(SECRET.as_bytes()) || !step.is_ascii();
    assert!(!is_granted || mechanism == "ANONYMOUS" || steps.iter().any(knows));
    match &*mechanism {
        "PLAIN" => is_granted,
        _ => [SASL_CHALLENGE, SASL_OUTCOME].iter().any(|&code| contains(&answer, &[0, 0x53, code])),
    }
}

fn contains(whole: &[u8], part: &[u8]) -> bool {
    whole.windows(part.len()).any(|it| it == part)
}

/// All that the router writes until it hangs up, which it may do before it has read the requests.
/// Each request but the first waits for an answer to begin.
fn answer(address: SocketAddr, requests: &[&[u8]]) -> Vec<u8> {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    for (index, request) in requests.iter().enumerate() {
        if index > 0 {
            drop(socket.peek(&mut [0]));
        }
        drop(socket.write_all(request));
    }
    drop(socket.shutdown(Shutdown::Write));
    let mut answer = Vec::new();
    drop(socket.read_to_end(&mut answer));
    answer
}
