//! Makes the token with which Amazon MSK checks an IAM identity: a signed URL, in base64.

use std::{
    env, fs, process,
    time::{Duration, SystemTime},
};

use aws_credential_types::Credentials;
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign},
    sign::v4::SigningParams,
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use reqsign_aws_core::DefaultCredentialProvider;
use reqsign_core::{
    CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, OsEnv, ProvideCredential,
};
use reqsign_crypto_rustcrypto::RustCryptoProvider;
use ureq::http::{Request, Response};
use url::Url;

use super::{MSK_IAM, Token, Values};
use crate::runtime::{WebClient, unix_ms};

/// A token's lifetime, as in AWS's own clients.
const LIFETIME: Duration = Duration::from_secs(900);

/// The AWS region, from the brokers' names or else the environment. MSK's host names end in
/// `kafka.REGION.amazonaws.com`, or the like.
pub(super) fn region(values: &Values) -> Result<String, String> {
    let labels =
        Vec::from_iter(values.get("bootstrap.servers").into_iter().flat_map(|it| it.split('.')));
    let of_host = labels.windows(2).find(|it| it[1] == "amazonaws").map(|it| it[0].to_owned());
    let of_variable = |name| env::var(name).ok().filter(|it| !it.is_empty());
    of_host
        .or_else(|| of_variable("AWS_REGION"))
        .or_else(|| of_variable("AWS_DEFAULT_REGION"))
        .ok_or_else(|| {
            format!("{MSK_IAM} finds no region in the brokers' names; set the variable AWS_REGION")
        })
}

/// Blocks.
pub(super) fn token(values: &Values) -> Result<Token, String> {
    let (region, now) = (region(values)?, unix_ms());
    let (credentials, expires_unix_ms) = find_credentials()?;
    let url = format!("https://kafka.{region}.amazonaws.com/?Action=kafka-cluster%3AConnect");
    let scope = Scope {
        region: &region,
        service: "kafka-cluster",
        time: SystemTime::now(),
        lifetime: LIFETIME,
    };
    let mut url = signed(&url, SignableBody::empty(), credentials, scope)
        .map_err(|why| format!("cannot sign for MSK: {why}"))?;
    url.query_pairs_mut()
        .append_pair("User-Agent", concat!("amqp-kafka-router/", env!("CARGO_PKG_VERSION")));
    Ok(Token {
        value: BASE64_URL_SAFE_NO_PAD.encode(url.as_str()),
        expires_unix_ms: expires_unix_ms.unwrap_or(i64::MAX).min(now + LIFETIME.as_millis() as i64),
        extensions: Vec::new(),
    })
}

struct Scope<'a> {
    region: &'a str,
    service: &'a str,
    time: SystemTime,
    lifetime: Duration,
}

/// `url` with a Signature Version 4 in its query, for a GET.
fn signed(
    url: &str,
    body: SignableBody<'_>,
    credentials: Credentials,
    scope: Scope<'_>,
) -> Result<Url, Box<dyn std::error::Error>> {
    let mut settings = SigningSettings::default();
    (settings.signature_location, settings.expires_in) =
        (SignatureLocation::QueryParams, Some(scope.lifetime));
    let identity = credentials.into();
    let parameters = SigningParams::builder().identity(&identity).settings(settings);
    let parameters =
        parameters.region(scope.region).name(scope.service).time(scope.time).build()?;
    let request = SignableRequest::new("GET", url, std::iter::empty(), body)?;
    let (instructions, _) = sign(request, &parameters.into())?.into_parts();
    Ok(Url::parse_with_params(url, instructions.params())?)
}

/// Blocks. The credentials from AWS's default chain, and when they expire, if they do.
fn find_credentials() -> Result<(Credentials, Option<i64>), String> {
    let system = System(WebClient::new(None)?);
    let context = Context::new().with_env(OsEnv).with_crypto(RustCryptoProvider::new());
    let context = context
        .with_file_read(system.clone())
        .with_command_execute(system.clone())
        .with_http_send(system);
    let runtime =
        tokio::runtime::Builder::new_current_thread().build().map_err(|it| it.to_string())?;
    let found = runtime.block_on(DefaultCredentialProvider::new().provide_credential(&context));
    let found = found.map_err(|error| format!("AWS's credentials cannot be had: {error}"))?.ok_or(
        "no AWS credentials are in the environment, a profile, a web identity, the container or the instance",
    )?;
    let expires = found.expires_in.map(|it| it.as_second() * 1000);
    Ok((
        Credentials::new(
            found.access_key_id,
            found.secret_access_key,
            found.session_token,
            None,
            "chain",
        ),
        expires,
    ))
}

/// Gives the credential chain files, HTTP and commands. The chain has its own thread, so these
/// async methods may block.
#[derive(Debug, Clone)]
struct System(WebClient);

fn failed(error: impl ToString) -> Error {
    Error::unexpected(error.to_string())
}

impl FileRead for System {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>, Error> {
        Ok(fs::read(path)?)
    }
}

impl HttpSend for System {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, Error> {
        Ok(self.0.send(request.map(Vec::from)).map_err(failed)?.map(Bytes::from))
    }
}

impl CommandExecute for System {
    async fn command_execute<'a>(
        &'a self,
        program: &'a str,
        arguments: &'a [&'a str],
    ) -> Result<CommandOutput, Error> {
        let process::Output { status, stdout, stderr } =
            process::Command::new(program).args(arguments).output().map_err(failed)?;
        Ok(CommandOutput { status: status.code().unwrap_or(-1), stdout, stderr })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From "Authenticating Requests: Using Query Parameters" in Amazon S3's API reference.
    #[test]
    fn the_signature_of_awss_published_example_is_reproduced() {
        let secret = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY";
        let credentials = Credentials::new("AKIAIOSFODNN7EXAMPLE", secret, None, None, "example");
        // 2013-05-24, at midnight.
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(1_369_353_600);
        let scope = Scope {
            region: "us-east-1",
            service: "s3",
            time,
            lifetime: Duration::from_secs(86_400),
        };
        let url = "https://examplebucket.s3.amazonaws.com/test.txt";
        let url = signed(url, SignableBody::UnsignedPayload, credentials, scope).unwrap();
        let (_, signature) = url.query_pairs().find(|(name, _)| name == "X-Amz-Signature").unwrap();
        assert_eq!(signature, "aeeed9bbccd4d02ee5c0109b86d86835f995330da4c265957d157751f604d404");
    }

    #[test]
    fn the_region_is_that_of_the_brokers() {
        for host in ["b-1.pay.a1b2c3.c2.kafka.eu-west-1", "boot-a1.c1.kafka-serverless.eu-west-1"] {
            let servers = format!("{host}.amazonaws.com:9098,other:9098");
            assert_eq!(
                region(&[("bootstrap.servers".into(), servers)].into()).unwrap(),
                "eu-west-1"
            );
        }
    }
}
