//! Searching, ordering and paging, as the API's lists share them.

use std::cmp::Ordering;

use actix_web::error::ErrorBadRequest;

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

pub(super) fn limit(asked: Option<usize>) -> actix_web::Result<usize> {
    match asked.unwrap_or(DEFAULT_LIMIT) {
        limit @ 1..=MAX_LIMIT => Ok(limit),
        _ => Err(ErrorBadRequest(format!("limit must be from 1 to {MAX_LIMIT}"))),
    }
}

pub(super) fn page<T>(all: &[T], offset: usize, limit: usize) -> &[T] {
    let rest = &all[offset.min(all.len())..];
    &rest[..limit.min(rest.len())]
}

/// Whether every word of `search` is in the text, in any letter case.
pub(super) fn is_found(search: &str, text: impl FnOnce() -> String) -> bool {
    search.trim().is_empty() || {
        let text = text().to_lowercase();
        search.split_whitespace().all(|word| text.contains(&word.to_lowercase()))
    }
}

/// The order in which people expect names: `till-2` before `till-10`, and `a` before `B`.
pub(super) fn compare_names(a: &str, b: &str) -> Ordering {
    pieces(a).cmp(pieces(b)).then(a.cmp(b))
}

/// Splits a name into sort keys. A run of digits sorts where `0` does, and among
/// such runs by value.
fn pieces(name: &str) -> impl Iterator<Item = (u8, usize, &[u8])> {
    name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(|piece| {
        if !piece[0].is_ascii_digit() {
            return (piece[0].to_ascii_lowercase(), 0, &[][..]);
        }
        let digits = &piece[piece.iter().take_while(|&&it| it == b'0').count()..];
        (b'0', digits.len(), digits)
    })
}
