//! Reads and writes the `MQRFH2` header, in which a message's properties travel.
//!
//! The header has a fixed part and then folders, each an XML element such as
//! `<usr><count dt='i4'>7</count></usr>`.

use std::{collections::BTreeMap, fmt::Write};

use bytes::{Buf, BufMut};
use libmqm_sys::{
    MQCCSI_INHERIT, MQCHAR, MQENC_INTEGER_MASK, MQENC_INTEGER_REVERSED, MQENC_NATIVE,
    MQRFH_VERSION_2,
};
use quick_xml::{
    Reader,
    escape::{partial_escape, unescape},
    events::{BytesStart, Event},
};
use router_protocol::encoding::Kind;

use super::fields::{Content, UTF_8, trimmed};

const FORMAT: &str = "MQHRF2";
const STRUCTURE_ID: &[u8; 4] = b"RFH ";
const FIXED_BYTES: usize = 36;

/// The CCSIDs of UTF-16, which a folder may use instead of UTF-8.
const UTF_16: [i32; 3] = [1200, 13488, 17584];

/// The total size of a folder's property names, as a multiple of the folder's size. Each name
/// repeats those of its enclosing elements, so one long name around many short ones could fill the
/// memory.
const MAX_NAME_GROWTH: usize = 16;

/// The values of the attribute `dt`. Without it, or with any other, a property is a string.
const TYPES: [(&str, Kind); 9] = [
    ("boolean", Kind::Boolean),
    ("bin.hex", Kind::Binary),
    ("i1", Kind::Byte),
    ("i2", Kind::Short),
    ("i4", Kind::Int),
    ("i8", Kind::Long),
    ("int", Kind::Long),
    ("r4", Kind::Float),
    ("r8", Kind::Double),
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Property {
    /// The folder, any groups and the property's own name, joined by dots: `usr.count`.
    pub(super) name: String,
    pub(super) kind: Kind,
    /// A boolean is `0` or `1`, and bytes are in hex.
    pub(super) text: String,
}

impl Property {
    pub(super) fn string(name: impl Into<String>, text: impl Into<String>) -> Self {
        Self { name: name.into(), kind: Kind::String, text: text.into() }
    }
}

/// Takes the headers off the start of `data`, and leaves `content` describing the rest. An
/// unreadable header stays in the data, so that nothing is lost.
pub(super) fn take_headers(content: &mut Content, data: &mut &[u8]) -> Vec<Property> {
    let mut all = Vec::new();
    while content.format == FORMAT
        && let Some((properties, next, rest)) = read_header(content, data)
    {
        all.extend(properties);
        (*content, *data) = (next, rest);
    }
    all
}

fn read_header<'a>(own: &Content, data: &'a [u8]) -> Option<(Vec<Property>, Content, &'a [u8])> {
    let is_reversed = own.encoding & MQENC_INTEGER_MASK == MQENC_INTEGER_REVERSED;
    let number = |bytes: &mut &[u8]| {
        if is_reversed { bytes.try_get_i32_le() } else { bytes.try_get_i32() }.ok()
    };
    let mut fixed = data.strip_prefix(STRUCTURE_ID)?;
    number(&mut fixed).filter(|&version| version == MQRFH_VERSION_2)?;
    let (header, rest) = data.split_at_checked(number(&mut fixed)?.try_into().ok()?)?;
    let (encoding, character_set) = (number(&mut fixed)?, number(&mut fixed)?);
    let format = Vec::from_iter(fixed.split_off(..8)?.iter().map(|&it| it as MQCHAR));
    let (_flags, folder_character_set) = (number(&mut fixed)?, number(&mut fixed)?);

    let (mut folders, mut properties) = (header.get(FIXED_BYTES..)?, Vec::new());
    while !folders.is_empty() {
        let length: usize = number(&mut folders)?.try_into().ok()?;
        let folder = folders.split_off(..length)?;
        let unit = if is_reversed { u16::from_le_bytes } else { u16::from_be_bytes };
        let text = match UTF_16.contains(&folder_character_set) {
            true => {
                let units = folder.as_chunks().0.iter().map(|&it| unit(it));
                String::from_utf16(&Vec::from_iter(units)).ok()?
            }
            false => String::from_utf8(folder.to_vec()).ok()?,
        };
        read_folder(text.trim_end_matches(['\0', ' ']), &mut properties)?;
    }
    let character_set =
        if character_set == MQCCSI_INHERIT { own.character_set } else { character_set };
    Some((properties, Content { format: trimmed(&format), character_set, encoding }, rest))
}

fn read_folder(folder: &str, properties: &mut Vec<Property>) -> Option<()> {
    let mut reader = Reader::from_str(folder);
    reader.config_mut().expand_empty_elements = true;
    // The names of the open elements, and where each begins in `path`.
    let (mut path, mut starts) = (String::new(), Vec::new());
    // The innermost element's type and the start of its text. `None` once it proves to be a group.
    let mut leaf = None;
    let mut room = folder.len() * MAX_NAME_GROWTH;
    loop {
        let position = reader.buffer_position() as usize;
        match reader.read_event().ok()? {
            Event::Start(element) => {
                starts.push(path.len());
                path.extend((starts.len() > 1).then_some('.'));
                path.push_str(element.name().0);
                leaf = Some((kind_of(&element)?, reader.buffer_position() as usize));
            }
            Event::End(_) => {
                if let Some((kind, start)) = leaf.take().filter(|_| starts.len() > 1) {
                    room = room.checked_sub(path.len())?;
                    let text = unescape(folder.get(start..position)?).ok()?.into_owned();
                    properties.push(Property { name: path.clone(), kind, text });
                }
                path.truncate(starts.pop()?);
            }
            Event::Eof => return starts.is_empty().then_some(()),
            // A property's text is read at its end tag. Text anywhere else would be lost.
            Event::Text(_) | Event::GeneralRef(_) if starts.len() > 1 && leaf.is_some() => {}
            Event::Text(text) if text.trim().is_empty() => {}
            _ => return None,
        }
    }
}

fn kind_of(element: &BytesStart<'_>) -> Option<Kind> {
    let attribute = |name| Some(element.try_get_attribute(name).ok()?.map(|it| it.value));
    if attribute("xsi:nil")?.is_some_and(|it| it == "true") {
        return Some(Kind::Null);
    }
    let name = attribute("dt")?.unwrap_or_default();
    Some(TYPES.iter().find(|(it, _)| *it == name).map_or(Kind::String, |&(_, kind)| kind))
}

/// Writes a header for data that `content` describes. Returns the `Content` of the header itself.
pub(super) fn write_header(
    out: &mut Vec<u8>,
    properties: &[Property],
    content: &Content,
) -> Content {
    let mut folders = BTreeMap::<_, Vec<_>>::new();
    for property in properties {
        let (folder, name) = property.name.split_once('.').unwrap_or_default();
        // JMS writes `mcd` first, and some readers look for it there.
        folders.entry((folder != "mcd", folder)).or_default().push((name, property));
    }
    let mut variable = Vec::new();
    for ((_, name), properties) in folders {
        let text = folder_text(name, &properties);
        let length = text.len().next_multiple_of(4);
        variable.put_i32_ne(length as i32);
        variable.put_slice(text.as_bytes());
        variable.put_bytes(b' ', length - text.len());
    }
    out.put_slice(STRUCTURE_ID);
    let length = (FIXED_BYTES + variable.len()) as i32;
    for number in [MQRFH_VERSION_2, length, content.encoding, content.character_set] {
        out.put_i32_ne(number);
    }
    out.put_slice(format!("{:8.8}", content.format).as_bytes());
    let flags = 0;
    [flags, UTF_8].into_iter().for_each(|number| out.put_i32_ne(number));
    out.put_slice(&variable);
    Content { format: FORMAT.to_owned(), character_set: UTF_8, encoding: MQENC_NATIVE }
}

fn folder_text(folder: &str, properties: &[(&str, &Property)]) -> String {
    let is_ibms = matches!(folder, "mcd" | "jms" | "usr");
    let mut text = format!("<{folder}{}>", if is_ibms { "" } else { " content='properties'" });
    let mut open: Vec<&str> = Vec::new();
    let close = |text: &mut String, open: &mut Vec<&str>, kept: usize| {
        open.drain(kept..).rev().for_each(|group| _ = write!(text, "</{group}>"));
    };
    for (path, property) in properties {
        let mut groups = Vec::from_iter(path.split('.'));
        let name = groups.pop().unwrap_or_default();
        let kept = open.iter().zip(&groups).take_while(|(ours, theirs)| ours == theirs).count();
        close(&mut text, &mut open, kept);
        groups[kept..].iter().for_each(|group| _ = write!(text, "<{group}>"));
        open = groups;
        let attribute = match TYPES.iter().find(|(_, kind)| *kind == property.kind) {
            Some((name, _)) => format!(" dt='{name}'"),
            None if property.kind == Kind::Null => " xsi:nil='true'".to_owned(),
            None => String::new(),
        };
        _ = write!(text, "<{name}{attribute}>{}</{name}>", partial_escape(&property.text));
    }
    close(&mut text, &mut open, 0);
    text + &format!("</{folder}>")
}
