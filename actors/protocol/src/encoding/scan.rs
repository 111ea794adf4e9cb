//! The scanner, which checks encoded bytes before anything decodes them.

use super::{Kind, View};
use crate::{CloseReason, Condition, Limit};

/// How deep lists, maps and arrays can ever nest. Real messages stay under ten.
pub const MAX_DEPTH: usize = 32;

/// The most descriptors on one value. Each costs the decoder a level of recursion.
const MAX_DESCRIPTORS: usize = 4;

/// How many more elements than bytes the input may have. The elements of an array of nulls take no
/// bytes, so without this limit the work would not be linear in the input.
const FREE_ELEMENTS: usize = 1024;

/// What is wrong with encoded bytes.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("a value claims more bytes than there are")]
    Truncated,
    #[error("0x{0:02x} is not an AMQP type code")]
    UnknownCode(u8),
    #[error("a descriptor is neither a symbol nor a ulong")]
    BadDescriptor,
    #[error("more than {MAX_DESCRIPTORS} descriptors nest on one value")]
    TooManyDescriptors,
    #[error("values nest more than {0} deep")]
    TooDeep(usize),
    #[error("there are more than {0} elements")]
    TooManyElements(usize),
    #[error("there are far more elements than bytes")]
    TooDense,
    #[error("the size of a list, map or array does not match its elements")]
    WrongSize,
    #[error("a {0} is not valid Unicode")]
    NotUnicode(&'static str),
    #[error("{0}")]
    Invalid(String),
}

impl Malformed {
    /// The error for a peer that sent a malformed `what`.
    pub fn in_a(&self, what: &str) -> CloseReason {
        match self {
            Self::TooDeep(_) => Limit::Nesting.exceeded(format!("in this {what}, {self}")),
            Self::TooManyElements(_) => Limit::Elements.exceeded(format!("in this {what}, {self}")),
            _ => Condition::DECODE_ERROR.because(format!("malformed {what}: {self}")),
        }
    }
}

/// What one frame or message may hold.
#[derive(Debug, Clone, Copy)]
pub struct Bounds {
    /// At most [`MAX_DEPTH`].
    pub depth: usize,
    pub elements: usize,
}

impl Bounds {
    /// The bounds for stored messages, which must stay readable whatever the settings are now.
    pub const WIDEST: Self = Self { depth: MAX_DEPTH, elements: usize::MAX };
}

/// Checks the first value in `bytes`. Returns that value and the remaining bytes.
pub fn scan(bytes: &[u8]) -> Result<(View<'_>, &[u8]), Malformed> {
    Scanner::new(Bounds::WIDEST).scan(bytes)
}

/// Checks several values against one set of bounds, such as the sections of a message.
#[derive(Debug)]
pub struct Scanner {
    bounds: Bounds,
    elements: usize,
    bytes: usize,
    checks_text: bool,
}

impl Scanner {
    pub fn new(bounds: Bounds) -> Self {
        Self { bounds, elements: 0, bytes: 0, checks_text: true }
    }

    pub(super) fn admitting_any_text(bounds: Bounds) -> Self {
        Self { checks_text: false, ..Self::new(bounds) }
    }

    /// Checks the first value in `bytes`, without recursion. Returns it and the remaining bytes.
    pub fn scan<'a>(&mut self, bytes: &'a [u8]) -> Result<(View<'a>, &'a [u8]), Malformed> {
        let (root, rest) = View::split(bytes)?;
        self.bytes += bytes.len() - rest.len();
        self.check(root)?;
        if !root.kind().is_compound() {
            return Ok((root, rest));
        }
        let max_depth = self.bounds.depth.clamp(1, MAX_DEPTH);
        let mut parents = Vec::new();
        let mut items = root.try_items()?;
        loop {
            match items.try_next()? {
                Some(item) => {
                    self.check(item)?;
                    if item.kind().is_compound() {
                        parents.push(items);
                        if parents.len() == max_depth {
                            return Err(Malformed::TooDeep(max_depth));
                        }
                        items = item.try_items()?;
                    }
                }
                None => match parents.pop() {
                    Some(parent) => items = parent,
                    None => return Ok((root, rest)),
                },
            }
        }
    }

    #[inline(always)]
    fn check(&mut self, value: View<'_>) -> Result<(), Malformed> {
        self.elements += 1;
        if self.elements > FREE_ELEMENTS + self.bytes {
            return Err(Malformed::TooDense);
        }
        if self.elements > self.bounds.elements {
            return Err(Malformed::TooManyElements(self.bounds.elements));
        }
        if self.checks_text { check_text(value) } else { Ok(()) }
    }
}

/// Refuses invalid Unicode. Some clients throw on it before their application can reject the
/// message.
#[inline(always)]
fn check_text(value: View<'_>) -> Result<(), Malformed> {
    let is_valid = match value.kind() {
        Kind::String | Kind::Symbol => value.content().is_ascii() || value.text().is_some(),
        Kind::Char => value.character().is_some(),
        _ => true,
    };
    is_valid.then_some(()).ok_or_else(|| Malformed::NotUnicode(value.kind().name()))
}

/// Splits a constructor (1.2) into its descriptors, its type code and what follows.
#[inline(always)]
pub(super) fn constructor(bytes: &[u8]) -> Result<(&[u8], u8, &[u8]), Malformed> {
    match bytes {
        [code, rest @ ..] if Kind::of(*code).is_some() => Ok((&[], *code, rest)),
        // Fast path: nearly every performative and section has a one-byte ulong descriptor.
        [0x00, 0x53, _, code, rest @ ..] if Kind::of(*code).is_some() => {
            Ok((&bytes[..3], *code, rest))
        }
        _ => described_constructor(bytes),
    }
}

fn described_constructor(bytes: &[u8]) -> Result<(&[u8], u8, &[u8]), Malformed> {
    let mut rest = bytes;
    for _ in 0..=MAX_DESCRIPTORS {
        let (&code, after) = rest.split_first().ok_or(Malformed::Truncated)?;
        if code != 0 {
            Kind::of(code).ok_or(Malformed::UnknownCode(code))?;
            return Ok((&bytes[..bytes.len() - rest.len()], code, after));
        }
        let (&code, after) = after.split_first().ok_or(Malformed::Truncated)?;
        if !matches!(Kind::of(code), Some(Kind::Symbol | Kind::Ulong)) {
            return Err(Malformed::BadDescriptor);
        }
        let name;
        (name, rest) = extent(code, after)?;
        if Kind::of(code) == Some(Kind::Symbol)
            && str::from_utf8(&name[size_width(code)..]).is_err()
        {
            return Err(Malformed::BadDescriptor);
        }
    }
    Err(Malformed::TooManyDescriptors)
}

/// Splits off the data of a value of type `code`, its size field included.
#[inline(always)]
pub(super) fn extent(code: u8, bytes: &[u8]) -> Result<(&[u8], &[u8]), Malformed> {
    let length = match code >> 4 {
        0x4 => 0,
        fixed @ 0x5..=0x9 => 1 << (fixed - 0x5),
        _ => number(code, bytes)?.0.saturating_add(size_width(code)),
    };
    bytes.split_at_checked(length).ok_or(Malformed::Truncated)
}

/// The width of the size and count fields of type `code`; 0 for a type of fixed width.
#[inline]
pub(super) fn size_width(code: u8) -> usize {
    match code >> 4 {
        0xa | 0xc | 0xe => 1,
        0xb | 0xd | 0xf => 4,
        _ => 0,
    }
}

/// Reads a size or count field.
#[inline(always)]
pub(super) fn number(code: u8, bytes: &[u8]) -> Result<(usize, &[u8]), Malformed> {
    let read = match size_width(code) {
        0 => Some((0, bytes)),
        1 => bytes.split_first().map(|(&number, rest)| (number.into(), rest)),
        _ => bytes.split_first_chunk().map(|(&it, rest)| (u32::from_be_bytes(it) as usize, rest)),
    };
    read.ok_or(Malformed::Truncated)
}
