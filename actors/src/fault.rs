//! Faults on demand, for the tests. Without the `faults` feature all of this compiles away.

/// Whether `bytes` hold the marker `fault-in-SITE.`, which is legal even in a topic name.
pub(crate) fn is_wanted(site: &str, bytes: &[u8]) -> bool {
    cfg!(feature = "faults") && {
        let marker = format!("fault-in-{site}.");
        bytes.windows(marker.len()).any(|window| window == marker.as_bytes())
    }
}

pub(crate) fn panic_if_wanted(site: &str, bytes: &[u8]) {
    assert!(!is_wanted(site, bytes), "a test asked for a panic in the {site}");
}
