//! A table for each batch, for people to read.

use std::{
    io::{self, Write},
    num::NonZeroUsize,
};

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::{COLUMNS, Encoder, Row, Sink};
use crate::terminal::harmless;

/// Rows are held back to size the columns, until they take this much memory.
const PAGE_BYTES: usize = 256 * 1024;
/// A wider cell pushes its own row out of line, and does not pad every other.
const MAX_PADDED_WIDTH: usize = 250;
/// The columns from this one on hold numbers.
const FIRST_NUMBER: usize = 3;
/// A character has up to four bytes, and may be followed by marks that have no width.
const MAX_BYTES_PER_COLUMN: usize = 16;

type Cells = [String; COLUMNS.len()];

pub(super) struct Console {
    sink: Sink,
    cell_width: Option<NonZeroUsize>,
    page: Vec<Cells>,
    page_bytes: usize,
    /// Those of the table that is open. A later page may widen them.
    widths: Option<[usize; COLUMNS.len()]>,
}

impl Console {
    pub(super) fn new(sink: Sink, cell_width: Option<NonZeroUsize>) -> Self {
        Self { sink, cell_width, page: Vec::new(), page_bytes: 0, widths: None }
    }

    fn print_page(&mut self) -> io::Result<()> {
        let mut widths = self.widths.unwrap_or(COLUMNS.map(str::len));
        for cells in &self.page {
            for (width, cell) in widths.iter_mut().zip(cells) {
                *width = cell.width().min(MAX_PADDED_WIDTH).max(*width);
            }
        }
        if self.widths.replace(widths) != Some(widths) {
            rule(&mut self.sink, &widths)?;
            line(&mut self.sink, &widths, &COLUMNS.map(str::to_owned))?;
            rule(&mut self.sink, &widths)?;
        }
        self.page_bytes = 0;
        self.page.drain(..).try_for_each(|cells| line(&mut self.sink, &widths, &cells))
    }
}

impl Encoder for Console {
    fn write(&mut self, batch: u64, row: &Row<'_>) -> io::Result<()> {
        if self.widths.is_none() && self.page.is_empty() {
            writeln!(self.sink, "Batch: {batch}")?;
        }
        let cells = [
            cell(row.key, self.cell_width),
            cell(row.value, self.cell_width),
            row.partition.topic.to_string(),
            row.partition.index.to_string(),
            row.offset.to_string(),
        ];
        self.page_bytes += size_of::<Cells>() + cells.iter().map(String::capacity).sum::<usize>();
        self.page.push(cells);
        if self.page_bytes >= PAGE_BYTES { self.print_page() } else { Ok(()) }
    }

    fn end_batch(&mut self) -> io::Result<()> {
        if !self.page.is_empty() {
            self.print_page()?;
        }
        if let Some(widths) = self.widths.take() {
            rule(&mut self.sink, &widths)?;
            writeln!(self.sink)?;
        }
        self.sink.flush()
    }
}

fn rule(sink: &mut Sink, widths: &[usize]) -> io::Result<()> {
    widths.iter().try_for_each(|width| write!(sink, "+-{:-<width$}-", ""))?;
    writeln!(sink, "+")
}

fn line(sink: &mut Sink, widths: &[usize], cells: &Cells) -> io::Result<()> {
    for (column, (width, cell)) in widths.iter().zip(cells).enumerate() {
        let padding = " ".repeat(width.saturating_sub(cell.width()));
        match column < FIRST_NUMBER {
            true => write!(sink, "| {cell}{padding} ")?,
            false => write!(sink, "| {padding}{cell} ")?,
        }
    }
    writeln!(sink, "|")
}

/// One line of harmless text, cut with an ellipsis if it is wider than `limit`.
fn cell(bytes: Option<&[u8]>, limit: Option<NonZeroUsize>) -> String {
    let Some(bytes) = bytes else { return "NULL".to_owned() };
    let limit = limit.map_or(usize::MAX, NonZeroUsize::get);
    let shown = &bytes[..bytes.len().min(limit.saturating_mul(MAX_BYTES_PER_COLUMN))];
    let mut text = harmless(shown).replace('\n', "\\n").replace('\t', "\\t");
    if shown.len() < bytes.len() || text.width() > limit {
        let mut width = 0;
        let cut = text.char_indices().find(|(_, c)| {
            width += c.width().unwrap_or(0);
            width >= limit
        });
        text.truncate(cut.map_or(text.len(), |(index, _)| index));
        text.push('…');
    }
    text
}
