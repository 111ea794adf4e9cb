//! Reads a scanned value in place, without building it.

use bytes::BufMut;

use super::scan::{self, Malformed};

/// The primitive types of 1.6.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Null,
    Boolean,
    Ubyte,
    Ushort,
    Uint,
    Ulong,
    Byte,
    Short,
    Int,
    Long,
    Float,
    Double,
    Decimal32,
    Decimal64,
    Decimal128,
    Char,
    Timestamp,
    Uuid,
    Binary,
    String,
    Symbol,
    List,
    Map,
    Array,
}

impl Kind {
    /// The type for a format code. Uses a table, because it is called several times for every
    /// value.
    #[inline]
    pub(super) fn of(code: u8) -> Option<Self> {
        static KINDS: [Option<Kind>; 256] = {
            let (mut kinds, mut code) = ([None; 256], 0);
            while code < kinds.len() {
                kinds[code] = Kind::defined_for(code as u8);
                code += 1;
            }
            kinds
        };
        KINDS[usize::from(code)]
    }

    const fn defined_for(code: u8) -> Option<Self> {
        Some(match code {
            0x40 => Self::Null,
            0x41 | 0x42 | 0x56 => Self::Boolean,
            0x50 => Self::Ubyte,
            0x60 => Self::Ushort,
            0x43 | 0x52 | 0x70 => Self::Uint,
            0x44 | 0x53 | 0x80 => Self::Ulong,
            0x51 => Self::Byte,
            0x61 => Self::Short,
            0x54 | 0x71 => Self::Int,
            0x55 | 0x81 => Self::Long,
            0x72 => Self::Float,
            0x82 => Self::Double,
            0x74 => Self::Decimal32,
            0x84 => Self::Decimal64,
            0x94 => Self::Decimal128,
            0x73 => Self::Char,
            0x83 => Self::Timestamp,
            0x98 => Self::Uuid,
            0xa0 | 0xb0 => Self::Binary,
            0xa1 | 0xb1 => Self::String,
            0xa3 | 0xb3 => Self::Symbol,
            0x45 | 0xc0 | 0xd0 => Self::List,
            0xc1 | 0xd1 => Self::Map,
            0xe0 | 0xf0 => Self::Array,
            _ => return None,
        })
    }

    #[inline]
    pub fn is_compound(self) -> bool {
        matches!(self, Self::List | Self::Map | Self::Array)
    }

    /// The type's name in the standard.
    pub fn name(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean => "boolean",
            Self::Ubyte => "ubyte",
            Self::Ushort => "ushort",
            Self::Uint => "uint",
            Self::Ulong => "ulong",
            Self::Byte => "byte",
            Self::Short => "short",
            Self::Int => "int",
            Self::Long => "long",
            Self::Float => "float",
            Self::Double => "double",
            Self::Decimal32 => "decimal32",
            Self::Decimal64 => "decimal64",
            Self::Decimal128 => "decimal128",
            Self::Char => "char",
            Self::Timestamp => "timestamp",
            Self::Uuid => "uuid",
            Self::Binary => "binary",
            Self::String => "string",
            Self::Symbol => "symbol",
            Self::List => "list",
            Self::Map => "map",
            Self::Array => "array",
        }
    }
}

/// One encoded value that the scanner has passed. Accessors look through descriptors.
#[derive(Debug, Clone, Copy)]
pub struct View<'a> {
    pub(super) descriptors: &'a [u8],
    pub(super) code: u8,
    data: &'a [u8],
}

impl Default for View<'_> {
    fn default() -> Self {
        Self::NULL
    }
}

impl<'a> View<'a> {
    pub const NULL: Self = Self { descriptors: &[], code: 0x40, data: &[] };

    #[inline(always)]
    pub(super) fn split(bytes: &'a [u8]) -> Result<(Self, &'a [u8]), Malformed> {
        let (descriptors, code, rest) = scan::constructor(bytes)?;
        let (data, rest) = scan::extent(code, rest)?;
        Ok((Self { descriptors, code, data }, rest))
    }

    #[inline]
    pub fn kind(&self) -> Kind {
        Kind::of(self.code).unwrap_or(Kind::Null)
    }

    #[inline]
    pub fn is_null(&self) -> bool {
        self.kind() == Kind::Null
    }

    /// The outermost descriptor, and the value that it describes.
    #[inline]
    pub fn described(&self) -> Option<(Self, Self)> {
        let (descriptor, descriptors) = Self::split(self.descriptors.get(1..)?).ok()?;
        Some((descriptor, Self { descriptors, ..*self }))
    }

    /// Whether the value has this standard descriptor, as either its code or its symbolic name.
    pub(crate) fn is_a(&self, code: u8, name: &str) -> bool {
        self.described().is_some_and(|(descriptor, _)| {
            descriptor.integer() == Some(code.into()) || descriptor.text() == Some(name)
        })
    }

    pub fn is_described(&self) -> bool {
        !self.descriptors.is_empty()
    }

    /// The value's bytes, without its constructor and size field.
    #[inline]
    pub fn content(&self) -> &'a [u8] {
        &self.data[scan::size_width(self.code)..]
    }

    #[inline]
    pub fn boolean(&self) -> Option<bool> {
        (self.kind() == Kind::Boolean)
            .then(|| self.code == 0x41 || self.data.first().is_some_and(|&byte| byte != 0))
    }

    /// A timestamp, in milliseconds since the Unix epoch.
    pub fn timestamp(&self) -> Option<i64> {
        self.data.try_into().ok().filter(|_| self.kind() == Kind::Timestamp).map(i64::from_be_bytes)
    }

    /// A value of any of the eight integer types.
    #[inline]
    pub fn integer(&self) -> Option<i128> {
        let negative = match self.kind() {
            Kind::Ubyte | Kind::Ushort | Kind::Uint | Kind::Ulong => false,
            Kind::Byte | Kind::Short | Kind::Int | Kind::Long => *self.data.first()? >= 0x80,
            _ => return None,
        };
        Some(self.data.iter().fold(-i128::from(negative), |sum, &byte| sum << 8 | i128::from(byte)))
    }

    pub fn character(&self) -> Option<char> {
        let code = self.data.try_into().ok().filter(|_| self.kind() == Kind::Char)?;
        char::from_u32(u32::from_be_bytes(code))
    }

    /// A string or symbol.
    #[inline]
    pub fn text(&self) -> Option<&'a str> {
        matches!(self.kind(), Kind::String | Kind::Symbol)
            .then(|| str::from_utf8(self.content()).ok())?
    }

    /// The elements of a list or array, or the keys and values of a map in turn.
    #[inline]
    pub fn items(&self) -> Items<'a> {
        self.try_items().unwrap_or(Items::EMPTY)
    }

    pub fn pairs(&self) -> impl Iterator<Item = (Self, Self)> + use<'a> {
        let mut items = self.items();
        std::iter::from_fn(move || Some((items.next()?, items.next()?)))
    }

    /// The first `N` elements of a list. Missing elements are null (1.4).
    #[inline]
    pub fn fields<const N: usize>(&self) -> [Self; N] {
        let mut fields = [Self::NULL; N];
        fields.iter_mut().zip(self.items()).for_each(|(field, item)| *field = item);
        fields
    }

    /// Writes the value so that it stands alone, even if it was an element of an array.
    pub fn write_to(&self, out: &mut impl BufMut) {
        out.put_slice(self.descriptors);
        out.put_u8(self.code);
        out.put_slice(self.data);
    }

    #[inline(always)]
    pub(super) fn try_items(&self) -> Result<Items<'a>, Malformed> {
        if !self.kind().is_compound() {
            return Ok(Items::EMPTY);
        }
        let (left, rest) = scan::number(self.code, self.content())?;
        match self.kind() {
            Kind::Map if left % 2 == 1 => Err(Malformed::WrongSize),
            // Some encoders leave the element constructor out of an empty array.
            Kind::Array if left > 0 || !rest.is_empty() => {
                let (descriptors, code, rest) = scan::constructor(rest)?;
                Ok(Items { left, rest, element: Some((descriptors, code)) })
            }
            _ => Ok(Items { left, rest, element: None }),
        }
    }
}

/// The elements of a compound value.
#[derive(Debug, Clone, Copy)]
pub struct Items<'a> {
    left: usize,
    rest: &'a [u8],
    /// The constructor that all elements of an array share.
    element: Option<(&'a [u8], u8)>,
}

impl<'a> Items<'a> {
    const EMPTY: Self = Self { left: 0, rest: &[], element: None };

    #[inline(always)]
    pub(super) fn try_next(&mut self) -> Result<Option<View<'a>>, Malformed> {
        if self.left == 0 {
            return if self.rest.is_empty() { Ok(None) } else { Err(Malformed::WrongSize) };
        }
        self.left -= 1;
        let item;
        (item, self.rest) = match self.element {
            None => View::split(self.rest)?,
            Some((descriptors, code)) => {
                let (data, rest) = scan::extent(code, self.rest)?;
                (View { descriptors, code, data }, rest)
            }
        };
        Ok(Some(item))
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = View<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<View<'a>> {
        self.try_next().ok()?
    }
}
