//! The patterns of `LIKE`.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Piece {
    /// `%`
    AnyText,
    /// `_`
    AnyCharacter,
    Exactly(char),
}

#[derive(Debug)]
pub(super) struct Pattern(Vec<Piece>);

impl Pattern {
    /// Parses a pattern. The escape character is literal unless `%`, `_` or itself follows.
    pub(super) fn new(pattern: &str, escape: Option<char>) -> Self {
        let (mut chars, mut pieces) = (pattern.chars().peekable(), Vec::new());
        while let Some(c) = chars.next() {
            let is_escaped = |next: &char| Some(c) == escape && ['%', '_', c].contains(next);
            pieces.push(match (chars.next_if(is_escaped), c) {
                (Some(escaped), _) => Piece::Exactly(escaped),
                (None, '%') => Piece::AnyText,
                (None, '_') => Piece::AnyCharacter,
                (None, other) => Piece::Exactly(other),
            });
        }
        Self(pieces)
    }

    /// Whether `text` matches. After a mismatch only the last `%` backtracks, so the time is at
    /// most the length of the text times that of the pattern.
    pub(super) fn matches(&self, text: &str) -> bool {
        let (mut pieces, mut text) = (&self.0[..], text.chars());
        let mut retry = None;
        loop {
            if let [Piece::AnyText, rest @ ..] = pieces {
                (pieces, retry) = (rest, Some((rest, text.clone())));
                continue;
            }
            match (pieces, text.next(), &mut retry) {
                ([], None, _) => return true,
                (_, None, _) => return false,
                ([Piece::AnyCharacter, rest @ ..], _, _) => pieces = rest,
                ([Piece::Exactly(wanted), rest @ ..], Some(c), _) if *wanted == c => pieces = rest,
                (_, _, None) => return false,
                (_, _, Some((after_any, from))) => {
                    from.next();
                    (pieces, text) = (*after_any, from.clone());
                }
            }
        }
    }
}
