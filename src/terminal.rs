//! Makes untrusted bytes safe to show.

use router_protocol::is_unsafe_to_show;

/// Escapes whatever could control a terminal or reorder text. The `\u` escapes are
/// valid in JSON too.
pub(crate) fn harmless(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match is_unsafe_to_show(c) && !matches!(c, '\n' | '\t') {
                true => text.push_str(&format!("\\u{:04x}", u32::from(c))),
                false => text.push(c),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// Like [`harmless`], and it also escapes tabs and line ends, so that the text fits in one cell.
pub(crate) fn one_line(bytes: &[u8]) -> String {
    harmless(bytes).replace('\t', "\\t").replace('\n', "\\n")
}

/// Such as "1 topic" or "2 topics".
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
