//! The few requests of Confluent's schema registry API that reading and writing need.

use std::{collections::HashSet, fmt, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use router_protocol::quoted;
use router_routing::avro::Schema;
use serde::Deserialize;
use ureq::http::{Request, StatusCode, header};
use url::Url;

use crate::runtime::{ClientTls, WebClient};

/// How many other schemas a schema may refer to, directly or indirectly.
const MAX_REFERENCES: usize = 100;

/// The registry's own codes for a missing subject, version and schema. Any other 404 may be from
/// a proxy or a wrong URL, and must not make a record a dead letter.
const NOT_FOUND_CODES: [u32; 3] = [40401, 40402, 40403];

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Question {
    Id(u32),
    /// The latest version of this subject.
    Latest(String),
}

impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => write!(f, "schema {id}"),
            Self::Latest(subject) => write!(f, "subject {subject}"),
        }
    }
}

/// The registry's answer, and the size of its schema texts.
pub(super) struct Found {
    pub(super) schema: Result<Arc<Schema>, String>,
    pub(super) bytes: usize,
}

/// A schema registry's URL and login. It has no `Debug`, because of the password.
pub struct RegistryServer {
    url: Url,
    authorization: Option<String>,
    web: WebClient,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    id: Option<u32>,
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize, Clone, PartialEq, Eq, Hash)]
struct Reference {
    subject: String,
    version: i32,
}

#[derive(Deserialize)]
struct ErrorEntry {
    error_code: u32,
}

enum Failure {
    /// Another attempt may help.
    Unanswered(String),
    Refused(String),
}

impl RegistryServer {
    /// `login` is a name and its password.
    pub fn new(url: &str, login: Option<(&str, &str)>, tls: &ClientTls) -> Result<Self, String> {
        let url = Url::parse(url.trim()).ok().filter(|it| matches!(it.scheme(), "http" | "https"));
        let url = url.ok_or("the schema registry's URL must begin with http:// or https://")?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("the schema registry's login must be given apart from its URL".to_owned());
        }
        let basic = |(name, password)| BASE64_STANDARD.encode(format!("{name}:{password}"));
        let authorization = login.map(|it| format!("Basic {}", basic(it)));
        Ok(Self { url, authorization, web: WebClient::with_tls(tls)? })
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    pub fn has_login(&self) -> bool {
        self.authorization.is_some()
    }

    /// Blocks. Checks that the registry answers, and says why if it does not.
    pub fn probe(&self) -> Result<(), String> {
        self.find(&Question::Id(1), None).map(drop)
    }

    /// Blocks. Fetches a schema. An error means that the registry has not answered, and a retry may
    /// help. `known` is reused without parsing if it has the same id.
    pub(super) fn find(
        &self,
        question: &Question,
        known: Option<&(Arc<Schema>, usize)>,
    ) -> Result<Found, String> {
        let found = || {
            let (id, entry) = match question {
                Question::Id(id) => {
                    (*id, self.get(&["schemas", "ids", &id.to_string()], question)?)
                }
                Question::Latest(subject) => {
                    let entry = self.get(&["subjects", subject, "versions", "latest"], question)?;
                    (entry.id.ok_or_else(|| self.unanswered("gives a schema no id"))?, entry)
                }
            };
            if let Some((schema, bytes)) = known.filter(|(it, _)| it.id() == id) {
                return Ok(Found { schema: Ok(Arc::clone(schema)), bytes: *bytes });
            }
            let mut texts = Vec::new();
            self.gather(entry, question, &mut HashSet::new(), &mut texts)?;
            let bytes = texts.iter().map(String::len).sum();
            Ok(Found { schema: Schema::parse(id, &texts).map(Arc::new), bytes })
        };
        found().or_else(|failure| match failure {
            Failure::Unanswered(why) => Err(why),
            Failure::Refused(why) => Ok(Found { schema: Err(why), bytes: 0 }),
        })
    }

    /// Adds the texts of all that `entry` refers to, each once, and then its own.
    fn gather(
        &self,
        entry: Entry,
        question: &Question,
        seen: &mut HashSet<Reference>,
        texts: &mut Vec<String>,
    ) -> Result<(), Failure> {
        let other_kind = entry.schema_type.as_deref().and_then(|kind| match kind {
            "AVRO" => None,
            "PROTOBUF" => Some("Protobuf".to_owned()),
            "JSON" => Some("JSON Schema".to_owned()),
            other => Some(quoted(other).to_string()),
        });
        if let Some(kind) = other_kind {
            return Err(Failure::Refused(format!("{question} is {kind}, and only Avro is served")));
        }
        for reference in entry.references.into_iter().flatten() {
            if !seen.insert(reference.clone()) {
                continue;
            }
            if seen.len() > MAX_REFERENCES {
                let why = format!("{question} refers to more than {MAX_REFERENCES} others");
                return Err(Failure::Refused(why));
            }
            let (subject, version) = (&reference.subject, reference.version.to_string());
            let what = format!("version {version} of {}, which {question} needs", quoted(subject));
            let entry = self.get(&["subjects", subject, "versions", &version], &what)?;
            self.gather(entry, question, seen, texts)?;
        }
        texts.push(entry.schema);
        Ok(())
    }

    fn get(&self, path: &[&str], what: &dyn fmt::Display) -> Result<Entry, Failure> {
        let mut url = self.url.clone();
        url.path_segments_mut().into_iter().for_each(|mut all| _ = all.pop_if_empty().extend(path));
        // Old records still need a version that has been deleted since.
        url.set_query(
            path.last()
                .filter(|&&it| path[0] == "subjects" && it != "latest")
                .map(|_| "deleted=true"),
        );
        let mut request = Request::get(url.as_str())
            .header(header::ACCEPT, "application/vnd.schemaregistry.v1+json, application/json");
        if let Some(authorization) = &self.authorization {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        let answer = request.body(Vec::new()).map_err(ureq::Error::from);
        let answer = answer
            .and_then(|request| self.web.send(request))
            .map_err(|error| self.unanswered(format!("does not answer: {error}")))?;
        let is_missing = || {
            serde_json::from_slice(answer.body())
                .is_ok_and(|it: ErrorEntry| NOT_FOUND_CODES.contains(&it.error_code))
        };
        match answer.status() {
            StatusCode::OK => serde_json::from_slice(answer.body())
                .map_err(|_| self.unanswered("answers with something that is not a schema")),
            StatusCode::NOT_FOUND if is_missing() => {
                Err(Failure::Refused(format!("the schema registry has no {what}")))
            }
            status => Err(self.unanswered(format!("answers {status}"))),
        }
    }

    fn unanswered(&self, how: impl fmt::Display) -> Failure {
        Failure::Unanswered(format!("the schema registry at {} {how}", self.url))
    }
}
