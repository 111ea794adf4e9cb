//! Where batches go: one after another to standard output, or each to a file in a folder.

#[cfg(feature = "columnar")]
mod columnar;
mod console;
mod jsonl;

use std::{
    fmt,
    fs::File,
    io::{self, BufWriter, ErrorKind, IsTerminal, stdout},
    num::NonZeroUsize,
    os::fd::AsFd,
    path::PathBuf,
};

use router_protocol::quoted;
use router_routing::TopicPartition;
use serde::{Deserialize, Serialize};

use super::{Halt, folder::Folder};
use crate::{Error, config::one_of};

const COLUMNS: [&str; 5] = ["key", "value", "topic", "partition", "offset"];
const FILE_PREFIX: &str = "batch-";
/// Holds the id of the query that writes to the folder.
const OWNER_FILE: &str = ".query";
/// What a pipe holds.
const BUFFER_BYTES: usize = 64 * 1024;

pub(super) struct Row<'a> {
    pub(super) key: Option<&'a [u8]>,
    pub(super) value: Option<&'a [u8]>,
    pub(super) partition: &'a TopicPartition,
    pub(super) offset: i64,
}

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
    /// Passes on all that has been written.
    fn end_batch(&mut self) -> io::Result<()>;
    /// Writes whatever ends the format.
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

    fn encoder(&self, file: File) -> io::Result<Box<dyn Encoder>> {
        let sink = Sink::with_capacity(BUFFER_BYTES, file);
        match self.format {
            Format::Console => Ok(Box::new(console::Console::new(sink, self.cell_width))),
            Format::Jsonl => Ok(Box::new(jsonl::JsonLines(sink))),
            #[cfg(feature = "columnar")]
            Format::Arrow if self.folder.is_some() => columnar::arrow_file(sink),
            #[cfg(feature = "columnar")]
            Format::Arrow => columnar::arrow_stream(sink),
            #[cfg(feature = "columnar")]
            Format::Parquet => columnar::parquet(sink),
            #[cfg(not(feature = "columnar"))]
            Format::Arrow | Format::Parquet => Err(ErrorKind::Unsupported.into()),
        }
    }

    /// The number is padded so that names sort in the order of the batches.
    fn file_name(&self, batch: u64) -> String {
        format!("{FILE_PREFIX}{batch:010}.{}", self.format)
    }
}

pub(super) struct Output<'a> {
    target: &'a Target,
    place: Place,
}

enum Place {
    Stdout(Box<dyn Encoder>),
    Folder(Folder),
}

impl<'a> Output<'a> {
    /// A query that has finished no batch, and so `is_new`, may take a folder that holds none.
    pub(super) fn open(target: &'a Target, query_id: &str, is_new: bool) -> Result<Self, Halt> {
        let Some(path) = &target.folder else {
            // `Stdout` itself would look for line ends in all that is written.
            let file = stdout().as_fd().try_clone_to_owned().map(File::from);
            let encoder = file.and_then(|file| target.encoder(file)).map_err(unprinted)?;
            return Ok(Self { target, place: Place::Stdout(encoder) });
        };
        let folder = Folder::lock(path, "the output folder")?;
        let owner = format!("{query_id}\n").into_bytes();
        if folder.read(OWNER_FILE, owner.len() as u64)?.as_ref() != Some(&owner) {
            if !is_new {
                return Err(folder.refusal("is not the one that this checkpoint wrote to").into());
            }
            if let Some(name) = folder.find(|name| name.starts_with(FILE_PREFIX))? {
                let why = format!("holds {}, from a different query", quoted(&name));
                return Err(folder.refusal(&why).into());
            }
            folder.write(OWNER_FILE, &owner)?;
        }
        Ok(Self { target, place: Place::Folder(folder) })
    }

    /// Whether the batch is known to have been written.
    pub(super) fn has(&self, batch: u64) -> bool {
        matches!(&self.place, Place::Folder(it) if it.has(&self.target.file_name(batch)))
    }

    /// Writes the rows that `read` supplies. A batch that has none leaves no trace.
    pub(super) fn write(
        &mut self,
        batch: u64,
        read: impl FnOnce(&mut dyn FnMut(&Row<'_>) -> Result<(), Halt>) -> Result<(), Halt>,
    ) -> Result<(), Halt> {
        let folder = match &mut self.place {
            Place::Stdout(encoder) => {
                read(&mut |row| encoder.write(batch, row).map_err(unprinted))?;
                return encoder.end_batch().map_err(unprinted);
            }
            Place::Folder(folder) => &*folder,
        };
        let failed = |error: io::Error| Halt::from(folder.failure(&error));
        let draft = folder.draft().map_err(failed)?;
        let file = draft.file.try_clone();
        let mut encoder = file.and_then(|file| self.target.encoder(file)).map_err(failed)?;
        let mut has_rows = false;
        read(&mut |row| {
            has_rows = true;
            encoder.write(batch, row).map_err(failed)
        })?;
        if has_rows {
            encoder.end_batch().and_then(|()| encoder.close()).map_err(failed)?;
            draft.publish(&self.target.file_name(batch)).map_err(failed)?;
        }
        Ok(())
    }

    pub(super) fn close(self) -> Result<(), Halt> {
        match self.place {
            Place::Stdout(mut encoder) => encoder.close().map_err(unprinted),
            Place::Folder(_) => Ok(()),
        }
    }
}

fn unprinted(error: io::Error) -> Halt {
    match error.kind() {
        ErrorKind::BrokenPipe => Halt::Unread,
        _ => Error::Failed(format!("cannot print: {error}")).into(),
    }
}
