//! A folder that one process at a time writes to, and in which files appear whole or not at all.

use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind, Read, Write},
    path::{Path, PathBuf},
};

use router_protocol::quoted;

use crate::Error;

/// The name of an unfinished file, where it cannot be left unnamed. Spark, Hive, Arrow and DuckDB
/// all ignore a file of this name. Polars does not.
pub(super) const DRAFT: &str = ".draft";

/// Refuses a URL such as `s3://bucket/x` or `dbfs:/x`, which would make a local folder `s3:`.
pub(super) fn refuse_url(flag: &str, path: &Path) -> Result<(), Error> {
    let text = path.to_string_lossy();
    let scheme = text.split_once('/').and_then(|(first, _)| first.trim_start().strip_suffix(':'));
    match scheme {
        // The rest of a URL may hold a password, so it is not repeated.
        Some(scheme) => Err(Error::Config(format!(
            "{flag} must be a local folder, and this is a URL with the scheme {}: write to a \
             folder and copy from there, or put ./ before a folder that has such a name",
            quoted(scheme)
        ))),
        None => Ok(()),
    }
}

pub(super) struct Folder {
    path: PathBuf,
    /// What error messages call the folder, such as "the checkpoint".
    role: &'static str,
    /// Holds the lock. It is on the folder itself, so it needs no lock file and ends
    /// with the process.
    handle: File,
}

impl Folder {
    /// Locks the folder, after creating it if it does not exist.
    pub(super) fn lock(path: &Path, role: &'static str) -> Result<Self, Error> {
        let refused = |why: &str| Error::Config(format!("{role} {path:?} {why}"));
        let unusable = |error: io::Error| refused(&format!("cannot be used as a folder: {error}"));
        let handle = fs::create_dir_all(path).and_then(|()| File::open(path)).map_err(unusable)?;
        match handle.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), role, handle }),
            Err(TryLockError::WouldBlock) => Err(refused("is in use by another process")),
            Err(TryLockError::Error(error)) => Err(unusable(error)),
        }
    }

    /// An error about the folder. `why` continues a sentence that begins with the folder's name.
    pub(super) fn refusal(&self, why: &str) -> Error {
        Error::Config(format!("{} {:?} {why}", self.role, self.path))
    }

    pub(super) fn failure(&self, error: &io::Error) -> Error {
        Error::Failed(format!("cannot write to {} {:?}: {error}", self.role, self.path))
    }

    /// Does nothing if there is no such file. The new name is on disk when this returns.
    pub(super) fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        match self.move_file(from, to) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            moved => moved,
        }
    }

    /// Does nothing if there is no such file.
    pub(super) fn remove(&self, name: &str) -> io::Result<()> {
        match fs::remove_file(self.path.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    fn move_file(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))?;
        self.handle.sync_all()
    }

    /// The name of some entry that `is_wanted`.
    pub(super) fn find(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Option<String>, Error> {
        for entry in fs::read_dir(&self.path).map_err(|it| self.unreadable(&it))? {
            let name = entry.map_err(|it| self.unreadable(&it))?.file_name();
            if is_wanted(&name.to_string_lossy()) {
                return Ok(Some(name.to_string_lossy().into_owned()));
            }
        }
        Ok(None)
    }

    /// At most `limit` bytes of a file, if it is there.
    pub(super) fn read(&self, name: &str, limit: u64) -> Result<Option<Vec<u8>>, Error> {
        let mut bytes = Vec::new();
        match File::open(self.path.join(name)).and_then(|it| it.take(limit).read_to_end(&mut bytes))
        {
            Ok(_) => Ok(Some(bytes)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(self.unreadable(&error)),
        }
    }

    pub(super) fn write(&self, name: &str, bytes: &[u8]) -> Result<(), Error> {
        let written = self.draft().and_then(|mut draft| {
            draft.file.write_all(bytes)?;
            draft.publish(name)
        });
        written.map_err(|error| self.failure(&error))
    }

    /// Starts a new file, after removing any draft that a killed process left.
    pub(super) fn draft(&self) -> io::Result<Draft<'_>> {
        self.remove(DRAFT)?;
        Ok(match unnamed::create(&self.handle) {
            Some(file) => Draft { folder: self, file, has_name: false },
            None => {
                Draft { folder: self, file: File::create(self.path.join(DRAFT))?, has_name: true }
            }
        })
    }

    fn unreadable(&self, error: &io::Error) -> Error {
        self.refusal(&format!("cannot be read: {error}"))
    }
}

/// A file that is removed unless it is published. Where the file system allows, it has no name
/// until then, so that no reader of the folder meets it.
pub(super) struct Draft<'a> {
    folder: &'a Folder,
    pub(super) file: File,
    has_name: bool,
}

impl Draft<'_> {
    /// The file is on disk, under `name`, when this returns.
    pub(super) fn publish(self, name: &str) -> io::Result<()> {
        self.file.sync_all()?;
        // A hard link cannot replace an existing file, so link as `DRAFT` and then rename.
        if !self.has_name {
            unnamed::link(&self.file, &self.folder.handle, DRAFT)?;
        }
        self.folder.move_file(DRAFT, name)
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        // A failure is harmless: a published draft is already gone, and the next draft
        // removes any other.
        drop(self.folder.remove(DRAFT));
    }
}

/// Files that are in no folder's listing while they are written: Linux's `O_TMPFILE`.
mod unnamed {
    use std::{fs::File, io, os::fd::AsRawFd};

    use rustix::fs::{AtFlags, CWD, linkat};

    /// `None` if the file system has no such files, as NFS has not, or if `/proc` is not mounted.
    #[cfg(target_os = "linux")]
    pub(super) fn create(folder: &File) -> Option<File> {
        use rustix::fs::{Mode, OFlags, openat};
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = File::from(openat(folder, ".", flags, Mode::from_raw_mode(0o666)).ok()?);
        std::fs::exists(path_of(&file)).ok()?.then_some(file)
    }

    #[cfg(not(target_os = "linux"))]
    pub(super) fn create(_: &File) -> Option<File> {
        None
    }

    pub(super) fn link(file: &File, folder: &File, name: &str) -> io::Result<()> {
        Ok(linkat(CWD, path_of(file), folder, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn path_of(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }
}
