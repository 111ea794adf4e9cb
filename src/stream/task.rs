//! Answers the Spark data source, `spark/pyspark_kafka_router.py`.
//!
//! Each request is a line of JSON on standard input, which keeps options out of the process list.
//! The first is a [`Hello`]. Each answer is a line of JSON on standard output, except that `read`
//! gets an Arrow stream and ends the exchange. A failure ends the process, with its cause on
//! standard error.

use std::{
    collections::BTreeMap,
    io::{Write, stdin, stdout},
    num::NonZeroU64,
};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Format, Halt, Options, Stop, Target, output::Output, plan::Batch, positions::Positions,
    schema::Schema, source::Source, topic_ids::Ids,
};
use crate::Error;

/// The protocol's version. The data source and this program are installed separately, so earlier
/// versions are still served: 2 knows only the default schema, and 1 has no topic ids either.
const VERSION: u32 = 3;

#[derive(Deserialize)]
struct Hello {
    version: u32,
    #[serde(default)]
    options: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Request {
    Start {},
    Ends {},
    Plan {
        after: Positions,
        target: Option<Positions>,
        limit: Option<NonZeroU64>,
        #[serde(default)]
        topic_ids: Ids,
    },
    Read {
        after: Positions,
        until: Positions,
        #[serde(default)]
        topic_ids: Ids,
    },
}

pub(crate) fn serve(stop: &Stop) -> Result<(), Halt> {
    let Some(Hello { version, options }) = next()? else { return Ok(()) };
    if !(1..=VERSION).contains(&version) {
        return Err(Error::Config(format!(
            "the data source speaks version {version}, and this program version {VERSION}: \
             install both from one release"
        ))
        .into());
    }
    let options = Options::parse(options)?;
    if let (..3, Some(option)) = (version, options.schema.options().first()) {
        let why = "needs a later data source: install it from the same release as this program";
        return Err(Error::Config(format!("option {option} {why}")).into());
    }
    let source = Source::new(&options, stop)?;
    let topics = Vec::from_iter(options.topics.iter().map(|topic| topic.as_str()));
    let schema = options.schema.for_spark();
    answer(&json!({ "topics": topics, "limit": options.max_offsets, "schema": schema }))?;
    let place = |(next, ids): (Positions, Ids)| match version {
        1 => json!(next),
        _ => json!({ "next": next, "topic_ids": ids }),
    };
    while let Some(request) = next()? {
        answer(&match request {
            Request::Start {} => place(source.start()?),
            Request::Ends {} => json!(source.ends()?),
            Request::Plan { after, target, limit, topic_ids } => {
                let batch = source.plan(&after, &topic_ids, target.as_ref(), limit)?;
                place((batch.until, batch.ids))
            }
            Request::Read { after, until, topic_ids } => {
                return read(
                    &source,
                    options.schema,
                    &Batch { from: after, until, ids: topic_ids },
                );
            }
        })?;
    }
    Ok(())
}

fn read(source: &Source<'_>, schema: Schema, batch: &Batch) -> Result<(), Halt> {
    let target = Target { format: Format::Arrow, folder: None, cell_width: None };
    target.check()?;
    let mut output = Output::stdout(&target, schema)?;
    output.write(0, |write| source.read(batch, write))?;
    output.close()
}

fn next<T: for<'a> Deserialize<'a>>() -> Result<Option<T>, Error> {
    let Some(line) = stdin().lines().next() else { return Ok(None) };
    let line = line.map_err(|error| Error::Failed(format!("cannot read a request: {error}")))?;
    // The parser's error message could quote a secret.
    serde_json::from_str(&line).map_err(|error| {
        Error::Config(format!("a request is not understood, at column {}", error.column()))
    })
}

fn answer(value: &Value) -> Result<(), Halt> {
    writeln!(stdout(), "{value}").map_err(|_| Halt::OutputClosed)
}
