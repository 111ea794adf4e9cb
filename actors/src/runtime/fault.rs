//! Faults on demand, for the tests. Without the `faults` feature all of this compiles away.
//!
//! A client's own bytes set a fault off, at the very message that carries them. Fail-point crates
//! are set off by name alone.

use std::{io::BufRead, sync::Mutex};

use super::lock;

/// Fault sites that a marker on any connection arms. No client's bytes reach the first four. The
/// last two must panic once amid other traffic; a marker in a record would panic at every delivery.
const REMOTE_SITES: [&str; 6] =
    ["bridge-supervisor", "lease", "dialer", "scheduler", "busy-link", "busy-member"];

static ARMED: Mutex<Vec<&str>> = Mutex::new(Vec::new());

/// Whether `bytes` hold the marker `fault-in-SITE.`, which is legal even in a topic name.
pub(crate) fn is_wanted(site: &str, mut bytes: &[u8]) -> bool {
    cfg!(feature = "faults") && {
        // This search is in the standard library, so it is quick in a build without optimisation.
        let rest = format!("ault-in-{site}.");
        let found =
            || (bytes.skip_until(b'f').ok()? > 0).then(|| bytes.starts_with(rest.as_bytes()));
        std::iter::from_fn(found).any(|is_marker| is_marker)
    }
}

pub(crate) fn panic_if_wanted(site: &str, bytes: &[u8]) {
    assert!(!is_wanted(site, bytes), "a test asked for a panic in the {site}");
}

pub(crate) fn arm_if_wanted(bytes: &[u8]) {
    for site in REMOTE_SITES.into_iter().filter(|site| is_wanted(site, bytes)) {
        lock(&ARMED).push(site);
    }
}

pub(crate) fn panic_if_armed(site: &str) {
    let is_armed = cfg!(feature = "faults") && lock(&ARMED).pop_if(|it| *it == site).is_some();
    assert!(!is_armed, "a test asked for a panic in the {site}");
}
