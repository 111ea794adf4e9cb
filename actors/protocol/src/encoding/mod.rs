//! Checks, reads and writes encoded AMQP values (1.6).
//!
//! serde_amqp trusts the sizes and nesting of its input, so it is only given bytes that [`scan`]
//! has checked. A [`View`] exists only for such bytes.

mod decode;
mod repair;
mod scan;
mod sections;
mod view;
pub mod write;

pub use repair::repair_text;
pub use scan::{Bounds, MAX_DEPTH, Malformed, Scanner, scan};
pub use sections::{Body, Section, Sections};
pub use view::{Items, Kind, View};
