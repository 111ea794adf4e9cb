//! Where batches go: one after another to standard output, or each to a file in a folder.

#[cfg(feature = "columnar")]
mod chunk;
#[cfg(feature = "columnar")]
mod columnar;
mod console;
mod jsonl;
mod owner;

use std::{
    fmt,
    fs::File,
    io::{self, BufWriter, ErrorKind, IsTerminal, stdout},
    num::NonZeroUsize,
    os::fd::AsFd,
    path::PathBuf,
};

use router_protocol::quoted;
use serde::{Deserialize, Serialize};

use self::owner::Owner;
use super::{
    Halt,
    checkpoint::State,
    folder::Folder,
    plan::Origin,
    schema::{Row, Schema},
};
use crate::{Error, config::one_of};

const FILE_PREFIX: &str = "batch-";
/// The capacity of a pipe on Linux.
const BUFFER_BYTES: usize = 64 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    Console,
    Jsonl,
    Arrow,
    Parquet,
}

impl Format {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let all = [Self::Console, Self::Jsonl, Self::Arrow, Self::Parquet];
        one_of(text, &all.map(|format| (format.name(), format)))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Console => "console",
            Self::Jsonl => "jsonl",
            Self::Arrow => "arrow",
            Self::Parquet => "parquet",
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Turns rows into the bytes of one format, holding only a bounded number of them.
trait Encoder {
    fn write(&mut self, batch: u64, row: &Row<'_>) -> io::Result<()>;
    /// Flushes all rows that have been written.
    fn end_batch(&mut self) -> io::Result<()>;
    /// Writes the format's footer or end marker, if it has one.
    fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}

type Sink = BufWriter<File>;

pub(crate) struct Target {
    pub(crate) format: Format,
    /// Standard output if there is none.
    pub(crate) folder: Option<PathBuf>,
    /// Where the console cuts keys and values.
    pub(crate) cell_width: Option<NonZeroUsize>,
}

impl Target {
    pub(super) fn check(&self) -> Result<(), Error> {
        let format = self.format;
        let is_columnar = matches!(format, Format::Arrow | Format::Parquet);
        Err(Error::Config(if is_columnar && !cfg!(feature = "columnar") {
            format!("this build has no {format} format: it needs the cargo feature `columnar`")
        } else if is_columnar && self.folder.is_none() && stdout().is_terminal() {
            format!("{format} is not text: give --output DIR, or redirect standard output")
        } else if format == Format::Console && self.folder.is_some() {
            "--output needs a --format of jsonl, arrow or parquet".to_owned()
        } else {
            return Ok(());
        }))
    }

    fn encoder(&self, file: File, schema: Schema) -> io::Result<Box<dyn Encoder>> {
        let sink = Sink::with_capacity(BUFFER_BYTES, file);
        match self.format {
            Format::Console => Ok(Box::new(console::Console::new(sink, schema, self.cell_width))),
            Format::Jsonl => Ok(Box::new(jsonl::JsonLines { sink, schema })),
            #[cfg(feature = "columnar")]
            Format::Arrow if self.folder.is_some() => columnar::arrow_file(sink, schema),
            #[cfg(feature = "columnar")]
            Format::Arrow => columnar::arrow_stream(sink, schema),
            #[cfg(feature = "columnar")]
            Format::Parquet => columnar::parquet(sink, schema),
            #[cfg(not(feature = "columnar"))]
            Format::Arrow | Format::Parquet => Err(ErrorKind::Unsupported.into()),
        }
    }

    /// The number is padded so that names sort in the order of the batches.
    fn file_name(&self, batch: u64) -> String {
        format!("{FILE_PREFIX}{batch:010}.{}", self.format)
    }
}

const NOT_THE_OUTPUT: &str = "is not the one that this checkpoint wrote to";

pub(super) struct Output<'a> {
    target: &'a Target,
    schema: Schema,
    destination: Destination,
}

/// What became of a batch's rows.
pub(super) enum Written {
    Kept,
    Discarded,
}

enum Destination {
    Stdout(Box<dyn Encoder>),
    Folder(Folder),
}

impl<'a> Output<'a> {
    pub(super) fn stdout(target: &'a Target, schema: Schema) -> Result<Self, Halt> {
        // Write to the file descriptor, because `Stdout` would scan all output for line ends.
        let file = stdout().as_fd().try_clone_to_owned().map(File::from);
        let encoder = file.and_then(|file| target.encoder(file, schema)).map_err(unprinted)?;
        Ok(Self { target, schema, destination: Destination::Stdout(encoder) })
    }

    /// Opens the output without writing to it. Refuses a folder that does not belong to `state`.
    pub(super) fn open(target: &'a Target, schema: Schema, state: &State) -> Result<Self, Halt> {
        let Some(path) = &target.folder else { return Self::stdout(target, schema) };
        let has_written = state.batch > 0 || state.until.is_some();
        if has_written && !path.exists() {
            let why = format!("the output folder {path:?} does not exist, so it {NOT_THE_OUTPUT}");
            return Err(Error::Config(why).into());
        }
        let folder = Folder::lock(path, "the output folder")?;
        let is_batch = |name: &str| name.trim_start_matches('.').starts_with(FILE_PREFIX);
        let next = target.file_name(state.batch);
        let why = match Owner::of(&folder, &state.id)? {
            Owner::ThisQuery => {
                let later = folder.find(|name| is_batch(name) && *name >= *next)?;
                later.map(|it| format!("holds {}: the checkpoint is an older copy", quoted(&it)))
            }
            _ if has_written => Some(NOT_THE_OUTPUT.to_owned()),
            Owner::Another { mark } => Some(format!(
                "is from a different query: if that one is over, take out its files and {}",
                quoted(&mark)
            )),
            Owner::Nobody => {
                let batch = folder.find(is_batch)?;
                batch.map(|name| format!("holds {}, from a different query", quoted(&name)))
            }
        };
        match why {
            Some(why) => Err(folder.refusal(&why).into()),
            None => Ok(Self { target, schema, destination: Destination::Folder(folder) }),
        }
    }

    /// Ties the folder to a query that has a checkpoint.
    pub(super) fn claim(&self, state: &State) -> Result<(), Error> {
        let Destination::Folder(folder) = &self.destination else { return Ok(()) };
        owner::claim(folder, &state.id)
    }

    /// Renames a batch's hidden file to its final name, unless that is done already. Call it after
    /// the checkpoint has passed the batch, so that a visible file is never written again.
    pub(super) fn reveal(&self, batch: u64) -> Result<(), Error> {
        let Destination::Folder(folder) = &self.destination else { return Ok(()) };
        let name = self.target.file_name(batch);
        folder.rename(&hidden(&name), &name).map_err(|error| folder.failure(&error))
    }

    /// Writes the rows that `read` supplies. In a folder they go to a hidden file, and an empty
    /// batch makes no file. A folder gets each record once, so a batch of `Origin::Mixed` is
    /// discarded there.
    pub(super) fn write(
        &mut self,
        batch: u64,
        read: impl FnOnce(&mut dyn FnMut(&Row<'_>) -> Result<(), Halt>) -> Result<Origin, Halt>,
    ) -> Result<Written, Halt> {
        let folder = match &mut self.destination {
            Destination::Stdout(encoder) => {
                read(&mut |row| encoder.write(batch, row).map_err(unprinted))?;
                return encoder.end_batch().map(|()| Written::Kept).map_err(unprinted);
            }
            Destination::Folder(folder) => &*folder,
        };
        let failed = |error: io::Error| Halt::from(folder.failure(&error));
        let draft = folder.draft().map_err(failed)?;
        let file = draft.file.try_clone();
        let mut encoder =
            file.and_then(|file| self.target.encoder(file, self.schema)).map_err(failed)?;
        let mut has_rows = false;
        let origin = read(&mut |row| {
            has_rows = true;
            encoder.write(batch, row).map_err(failed)
        })?;
        if origin == Origin::Mixed {
            return Ok(Written::Discarded);
        }
        if has_rows {
            encoder.end_batch().and_then(|()| encoder.close()).map_err(failed)?;
            draft.publish(&hidden(&self.target.file_name(batch))).map_err(failed)?;
        }
        Ok(Written::Kept)
    }

    pub(super) fn close(self) -> Result<(), Halt> {
        match self.destination {
            Destination::Stdout(mut encoder) => encoder.close().map_err(unprinted),
            Destination::Folder(_) => Ok(()),
        }
    }
}

fn hidden(name: &str) -> String {
    format!(".{name}")
}

fn unprinted(error: io::Error) -> Halt {
    match error.kind() {
        ErrorKind::BrokenPipe => Halt::OutputClosed,
        _ => Error::Failed(format!("cannot print: {error}")).into(),
    }
}
