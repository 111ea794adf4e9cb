//! A table for each batch, for people to read.

use std::{
    io::{self, Write},
    num::NonZeroUsize,
};

use router_routing::Headers;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::{Encoder, Row, Schema, Sink};
use crate::{stream::schema::Column, terminal::one_line};

/// Rows are held back to size the columns, until they take this much memory.
const PAGE_BYTES: usize = 256 * 1024;
/// The most that a column is padded to. A wider cell only pushes its own row out of line.
const MAX_PADDED_WIDTH: usize = 250;
/// A character has up to four bytes, and may be followed by marks that have no width.
const MAX_BYTES_PER_COLUMN: usize = 16;
const NULL: &str = "NULL";

type Cells = Vec<String>;

pub(super) struct Console {
    sink: Sink,
    columns: Vec<Column>,
    cell_width: Option<NonZeroUsize>,
    page: Vec<Cells>,
    page_bytes: usize,
    /// The column widths of the table that is being printed. A later page may widen them.
    widths: Option<Vec<usize>>,
}

impl Console {
    pub(super) fn new(sink: Sink, schema: Schema, cell_width: Option<NonZeroUsize>) -> Self {
        let columns = schema.columns();
        Self { sink, columns, cell_width, page: Vec::new(), page_bytes: 0, widths: None }
    }

    fn print_page(&mut self) -> io::Result<()> {
        let names = Vec::from_iter(self.columns.iter().map(|column| column.name().to_owned()));
        let mut widths = self.widths.clone().unwrap_or(names.iter().map(String::len).collect());
        for cells in &self.page {
            for (width, cell) in widths.iter_mut().zip(cells) {
                *width = cell.width().min(MAX_PADDED_WIDTH).max(*width);
            }
        }
        if self.widths.replace(widths.clone()).as_ref() != Some(&widths) {
            rule(&mut self.sink, &widths)?;
            line(&mut self.sink, &self.columns, &widths, &names)?;
            rule(&mut self.sink, &widths)?;
        }
        self.page_bytes = 0;
        self.page
            .drain(..)
            .try_for_each(|cells| line(&mut self.sink, &self.columns, &widths, &cells))
    }

    fn text(&self, column: Column, row: &Row<'_>) -> String {
        match column {
            Column::Key => cell(row.key, self.cell_width),
            Column::Value | Column::JsonValue => cell(row.value, self.cell_width),
            Column::Topic => row.partition.topic.to_string(),
            Column::Partition => row.partition.index.to_string(),
            Column::Offset => row.offset.to_string(),
            Column::Timestamp => row.time().map_or(NULL.to_owned(), |time| format!("{time:.3}")),
            Column::TimestampType => row.timestamp_type().to_string(),
            Column::Headers => cell(Some(&listed(row.headers)), self.cell_width),
        }
    }
}

impl Encoder for Console {
    fn write(&mut self, batch: u64, row: &Row<'_>) -> io::Result<()> {
        if self.widths.is_none() && self.page.is_empty() {
            writeln!(self.sink, "Batch: {batch}")?;
        }
        let cells = Cells::from_iter(self.columns.iter().map(|&column| self.text(column, row)));
        self.page_bytes += size_of_val(&*cells) + cells.iter().map(String::capacity).sum::<usize>();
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

fn line(sink: &mut Sink, columns: &[Column], widths: &[usize], cells: &Cells) -> io::Result<()> {
    for ((column, width), cell) in columns.iter().zip(widths).zip(cells) {
        let padding = " ".repeat(width.saturating_sub(cell.width()));
        match column {
            Column::Partition | Column::Offset | Column::TimestampType => {
                write!(sink, "| {padding}{cell} ")?
            }
            _ => write!(sink, "| {cell}{padding} ")?,
        }
    }
    writeln!(sink, "|")
}

/// Such as `a=1, b=NULL`.
fn listed(headers: &Headers) -> Vec<u8> {
    let pairs =
        headers.iter().map(|it| [it.name, b"=", it.value.unwrap_or(NULL.as_bytes())].concat());
    Vec::from_iter(pairs).join(&b", "[..])
}

/// One line of harmless text, cut with an ellipsis if it is wider than `limit`.
fn cell(bytes: Option<&[u8]>, limit: Option<NonZeroUsize>) -> String {
    let Some(bytes) = bytes else { return NULL.to_owned() };
    let limit = limit.map_or(usize::MAX, NonZeroUsize::get);
    let shown = &bytes[..bytes.len().min(limit.saturating_mul(MAX_BYTES_PER_COLUMN))];
    let mut text = one_line(shown);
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
