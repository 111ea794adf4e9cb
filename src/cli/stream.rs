//! The `stream` command.

use std::{
    io::stdout, num::NonZeroUsize, os::fd::AsFd, path::PathBuf, sync::Arc, thread, time::Duration,
};

use clap::Args;
use tokio::{io::Interest, net::unix::pipe::Sender, sync::oneshot, time::timeout};
use tracing::Level;

use super::{logging, signals::StopSignals};
use crate::{
    Error,
    config::{LogFormat, duration},
    stream::{Format, Halt, Options, Query, Stop, Target, Trigger, task},
};

/// How long a stream has to stop cleanly. After that the process exits, as if it had been killed.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Debug, Args)]
pub(super) struct Stream {
    /// An option of the source, or kafka.PROPERTY for the Kafka client; it may be repeated
    #[arg(long = "option", value_name = "NAME=VALUE")]
    options: Vec<String>,
    /// Kafka brokers, comma-separated; required [option: kafka.bootstrap.servers]
    #[arg(long, value_name = "HOSTS")]
    kafka: Option<String>,
    /// Topics, comma-separated; required [option: topics]
    #[arg(long)]
    topics: Option<String>,
    /// Where a new query starts: earliest or latest [option: startingoffset] [default: latest]
    #[arg(long, value_name = "PLACE")]
    starting_offset: Option<String>,
    /// Start a new query at an RFC 3339 time, or at milliseconds since 1970 [option: startingTimestamp]
    #[arg(long, value_name = "TIME")]
    starting_timestamp: Option<String>,
    /// Add the columns timestamp and timestampType [option: includeTimestamp]
    #[arg(long)]
    include_timestamp: bool,
    /// Add the column headers [option: includeHeaders]
    #[arg(long)]
    include_headers: bool,
    /// Turn Avro values into JSON, by the schemas in --schema-registry [option: decodeAvro]
    #[arg(long)]
    decode_avro: bool,
    /// The schema registry, for --decode-avro [option: schemaRegistry.url]
    #[arg(long, value_name = "URL")]
    schema_registry: Option<String>,
    /// The most offsets in one batch [option: maxOffsetsPerTrigger]
    #[arg(long, value_name = "COUNT")]
    max_offsets_per_trigger: Option<String>,
    /// Whether to fail when Kafka has lost unread records [option: failOnDataLoss] [default: true]
    #[arg(long, value_name = "BOOL")]
    fail_on_data_loss: Option<String>,
    /// For Kafka 0.8 and 0.9 only, such as 0.8.2 [option: brokerVersion]
    #[arg(long, value_name = "VERSION")]
    broker_version: Option<String>,
    /// Only here to be refused with the reason.
    #[arg(long, hide = true)]
    schema: Option<String>,
    /// The time between batches, or available-now to read what is there and stop
    #[arg(long, default_value = "1s", value_parser = trigger)]
    trigger: Trigger,
    /// console, jsonl, arrow or parquet
    #[arg(long, default_value = "console", value_parser = Format::parse)]
    format: Format,
    /// Write a file for each batch to this local folder, not to standard output
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Keep the query's place in this local folder, and resume from it
    #[arg(long, value_name = "DIR")]
    checkpoint: Option<PathBuf>,
    /// Where the console cuts keys and values; 0 shows them whole
    #[arg(long, value_name = "COLUMNS", default_value_t = 60)]
    truncate: usize,
    /// Show no progress: only warnings and errors
    #[arg(long)]
    quiet: bool,
    /// Serve the Spark data source on standard input and output.
    #[arg(long, hide = true, exclusive = true)]
    for_spark: bool,
}

impl Stream {
    pub(super) async fn run(self) -> Result<(), Error> {
        if self.for_spark {
            logging::install(LogFormat::Text, Level::WARN);
            return match task::serve(&Stop::default()) {
                Err(Halt::Error(error)) => Err(error),
                _ => Ok(()),
            };
        }
        let query = self.query()?;
        logging::install(LogFormat::Text, if query.is_quiet { Level::WARN } else { Level::INFO });
        let (has_end, prints) =
            (query.trigger == Trigger::AvailableNow, query.target.folder.is_none());

        let mut signals = StopSignals::catch()?;
        let (stop, (report, mut result)) = (Arc::new(Stop::default()), oneshot::channel());
        let its_stop = Arc::clone(&stop);
        thread::spawn(move || report.send(query.run(&its_stop)));
        let halt = tokio::select! {
            biased;
            result = &mut result => {
                let result = result.map_err(|_| Error::Failed("the stream panicked".to_owned()))?;
                return result.or_else(|halt| outcome(halt, has_end));
            }
            () = signals.next() => Halt::Asked,
            Some(()) = closed_pipe(), if prints => Halt::OutputClosed,
        };
        stop.ask();
        match timeout(GRACE, result).await {
            Ok(Ok(Ok(()))) => Ok(()),
            Ok(Ok(Err(Halt::Error(error)))) => Err(error),
            _ => outcome(halt, has_end),
        }
    }

    fn query(self) -> Result<Query, Error> {
        let switch = |is_on: bool| is_on.then(|| "true".to_owned());
        let flags = [
            ("kafka.bootstrap.servers", self.kafka),
            ("topics", self.topics),
            ("startingoffset", self.starting_offset),
            ("startingTimestamp", self.starting_timestamp),
            ("includeTimestamp", switch(self.include_timestamp)),
            ("includeHeaders", switch(self.include_headers)),
            ("decodeAvro", switch(self.decode_avro)),
            ("schemaRegistry.url", self.schema_registry),
            ("maxOffsetsPerTrigger", self.max_offsets_per_trigger),
            ("failOnDataLoss", self.fail_on_data_loss),
            ("brokerVersion", self.broker_version),
            ("schema", self.schema),
        ];
        let flags = flags.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        let mut given = Vec::from_iter(flags);
        for (place, option) in (1..).zip(&self.options) {
            // The text may be a password, so it is not repeated.
            let (name, value) = option.split_once('=').ok_or_else(|| {
                Error::Config(format!("--option number {place} is not of the form NAME=VALUE"))
            })?;
            given.push((name.to_owned(), value.to_owned()));
        }
        let cell_width = NonZeroUsize::new(self.truncate);
        Ok(Query {
            options: Options::parse(given)?,
            trigger: self.trigger,
            target: Target { format: self.format, folder: self.output, cell_width },
            checkpoint: self.checkpoint,
            is_quiet: self.quiet,
        })
    }
}

fn outcome(halt: Halt, has_end: bool) -> Result<(), Error> {
    match halt {
        Halt::Error(error) => Err(error),
        Halt::Asked if has_end => Err(Error::Failed("stopped before all was read".to_owned())),
        Halt::Asked | Halt::OutputClosed => Ok(()),
    }
}

/// Resolves when the reader of standard output closes the pipe, which an idle stream would not
/// notice. `None` if the output cannot be watched, as with a file.
async fn closed_pipe() -> Option<()> {
    // `from_owned_fd` would make the pipe non-blocking, for the stream's own writes too.
    let pipe = Sender::from_owned_fd_unchecked(stdout().as_fd().try_clone_to_owned().ok()?).ok()?;
    pipe.ready(Interest::ERROR).await.ok().map(drop)
}

fn trigger(text: &str) -> Result<Trigger, String> {
    match text.trim().eq_ignore_ascii_case("available-now") {
        true => Ok(Trigger::AvailableNow),
        false => duration(text, Duration::from_millis(1))
            .map(Trigger::Every)
            .map_err(|why| format!("{why}, nor is it available-now")),
    }
}
