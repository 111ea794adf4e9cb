//! Why the router could not start, or could not go on.

/// An error of the router. Its text names the cause, and is fit to show to a user.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The configuration is wrong. The text has one line for each problem.
    #[error("{0}")]
    Config(String),
    /// Something failed while starting or running.
    #[error("{0}")]
    Failed(String),
}
