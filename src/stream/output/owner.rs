//! The mark that ties an output folder to the query that writes to it.
//!
//! The mark is an empty file with the query's id in its name, because Polars reads every non-empty
//! file in a folder as data, hidden or not.

use crate::{Error, stream::folder::Folder};

const PREFIX: &str = ".query-";
/// The mark of earlier releases, which holds the id and a line end.
const OLD_MARK: &str = ".query";

pub(super) enum Owner {
    Nobody,
    ThisQuery,
    Another { mark: String },
}

impl Owner {
    /// Which query owns `folder`. `id` is the id of this query.
    pub(super) fn of(folder: &Folder, id: &str) -> Result<Self, Error> {
        let is_anothers = |name: &str| name.strip_prefix(PREFIX).is_some_and(|it| it != id);
        if let Some(mark) = folder.find(is_anothers)? {
            return Ok(Self::Another { mark });
        }
        Ok(match folder.read(OLD_MARK, id.len() as u64 + 1)? {
            Some(content) if content == format!("{id}\n").as_bytes() => Self::ThisQuery,
            Some(_) => Self::Another { mark: OLD_MARK.to_owned() },
            None if folder.find(|name| name.starts_with(PREFIX))?.is_some() => Self::ThisQuery,
            None => Self::Nobody,
        })
    }
}

/// Marks an unowned or own folder with `id`. The new mark is on disk before an old one is removed.
pub(super) fn claim(folder: &Folder, id: &str) -> Result<(), Error> {
    folder.write(&format!("{PREFIX}{id}"), &[])?;
    folder.remove(OLD_MARK).map_err(|error| folder.failure(&error))
}
