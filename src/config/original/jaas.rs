//! Translates the JAAS line and the callback handlers with which Kafka's Java clients log in.
//!
//! An error never repeats a value, which may be a secret.

type Translated = Result<Vec<(&'static str, String)>, String>;

/// The handler with which AWS's library logs in by OAUTHBEARER.
pub(super) const IAM_OVER_OAUTH: &str = ".IAMOAuthBearerLoginCallbackHandler";

/// Suffixes of the names of the Java classes whose work the router does itself.
const HANDLERS: [&str; 6] = [
    ".OAuthBearerLoginCallbackHandler",
    ".JaasClientOauthLoginCallbackHandler",
    ".IAMClientCallbackHandler",
    IAM_OVER_OAUTH,
    ".DefaultJwtRetriever",
    ".ClientCredentialsJwtRetriever",
];

/// A login module's options, each with its librdkafka property, or "" if the option has no effect.
type Options = &'static [(&'static str, &'static str)];

const PASSWORD: Options = &[("username", "sasl.username"), ("password", "sasl.password")];

/// The OAuth options, under Kafka's names and under Strimzi's.
const OAUTH: Options = &[
    ("clientId", "sasl.oauthbearer.client.id"),
    ("clientSecret", "sasl.oauthbearer.client.secret"),
    ("scope", "sasl.oauthbearer.scope"),
    ("oauth.client.id", "sasl.oauthbearer.client.id"),
    ("oauth.client.secret", "sasl.oauthbearer.client.secret"),
    ("oauth.scope", "sasl.oauthbearer.scope"),
    ("oauth.token.endpoint.uri", "sasl.oauthbearer.token.endpoint.url"),
];

const KERBEROS: Options = &[
    ("keyTab", "sasl.kerberos.keytab"),
    ("principal", "sasl.kerberos.principal"),
    ("serviceName", "sasl.kerberos.service.name"),
    ("debug", ""),
    ("doNotPrompt", ""),
    ("refreshKrb5Config", ""),
    ("renewTGT", ""),
    ("storeKey", ""),
    ("useKeyTab", ""),
    ("useTicketCache", ""),
];

const MODULES: [(&str, Options, &str); 5] = [
    ("PlainLoginModule", PASSWORD, "kafka.sasl.username and kafka.sasl.password"),
    ("ScramLoginModule", PASSWORD, "kafka.sasl.username and kafka.sasl.password"),
    (
        "OAuthBearerLoginModule",
        OAUTH,
        "the kafka.sasl.oauthbearer properties, or kafka.https.ca.location",
    ),
    ("Krb5LoginModule", KERBEROS, "the kafka.sasl.kerberos properties"),
    ("IAMLoginModule", &[("awsDebugCreds", "")], "AWS's variables, such as AWS_PROFILE"),
];

pub(super) fn translate_handler(class: &str) -> Translated {
    match HANDLERS.iter().any(|it| class.ends_with(it)) {
        true => Ok(Vec::new()),
        false => {
            Err("only Kafka's, Strimzi's and AWS's own handlers are known; no Java class is run"
                .into())
        }
    }
}

/// The properties for a line such as `CLASS required name="value";`.
pub(super) fn translate(line: &str) -> Translated {
    let (class, rest) = line.trim().split_once(char::is_whitespace).unwrap_or_default();
    let module = MODULES.iter().find(|(name, ..)| class.ends_with(name));
    let &(module, known, instead) = module.ok_or(
        "only a PLAIN, SCRAM, OAuth, Kerberos or MSK IAM login can be read; set kafka.sasl.username \
         and kafka.sasl.password, or the like",
    )?;
    let (_flag, rest) = rest.trim_start().split_once([' ', '\t', '\n', ';']).unwrap_or_default();
    let options = options(rest).ok_or_else(|| {
        format!("only options like name=\"value\", with no escapes, can be read; set {instead}")
    })?;
    let (mut properties, mut extensions) = (Vec::new(), Vec::new());
    for (name, value) in options {
        match (known.iter().find(|it| it.0 == name), name.strip_prefix("extension_")) {
            (Some((_, "")), _) => {}
            (Some(&(_, property)), _) => properties.push((property, value.to_owned())),
            (None, Some(key)) if known == OAUTH => extensions.push(format!("{key}={value}")),
            // The PLAIN and SCRAM modules' other options do not affect the login.
            _ if known == PASSWORD => {}
            _ => {
                return Err(format!(
                    "{module} has an option that cannot be translated; set {instead}"
                ));
            }
        }
    }
    if !extensions.is_empty() {
        properties.push(("sasl.oauthbearer.extensions", extensions.join(",")));
    }
    if known == KERBEROS && !properties.iter().any(|(name, _)| name.ends_with("keytab")) {
        // Something else keeps the ticket cache filled, so `kinit` must not be run.
        properties.push(("sasl.kerberos.min.time.before.relogin", "0".to_owned()));
    }
    Ok(properties)
}

fn options(mut text: &str) -> Option<Vec<(&str, &str)>> {
    let mut all = Vec::new();
    while !matches!(text.trim(), "" | ";") {
        let (name, rest) = text.split_once('=')?;
        let rest = rest.trim_start();
        let value;
        (value, text) = match rest.chars().next()? {
            quote @ ('"' | '\'') => rest[1..].split_once(quote)?,
            _ => rest.split_once([' ', '\t', '\n', ';']).unwrap_or((rest, "")),
        };
        // Escapes are refused: they need Java's rules, and a misread password is hard to diagnose.
        all.push((name.trim(), Some(value).filter(|it| !it.contains('\\'))?));
    }
    Some(all)
}
