//! Walks a TOML document, and collects every problem with its line and key.

use std::{
    cell::RefCell,
    path::{Path, PathBuf},
};

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{FixedSettings, values::expand};
use crate::Error;

/// The least similarity at which a known key is suggested for an unknown one.
const MIN_SIMILARITY: f64 = 0.5;

pub(super) struct Problems<'a> {
    file: &'a str,
    /// Paths in the document are relative to this.
    folder: &'a Path,
    text: &'a str,
    /// Each problem, with its byte offset in the text.
    found: RefCell<Vec<(usize, String)>>,
    /// The same for settings that are valid, but cannot do what their writer meant.
    warnings: RefCell<Vec<(usize, String)>>,
}

impl<'a> Problems<'a> {
    pub(super) fn new(file: &'a str, folder: &'a Path, text: &'a str) -> Self {
        Self { file, folder, text, found: RefCell::default(), warnings: RefCell::default() }
    }

    pub(super) fn add(&self, at: usize, problem: String) {
        self.found.borrow_mut().push((at, problem));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.found.borrow().is_empty()
    }

    /// Fails with all problems, if there are any, and otherwise returns the warnings.
    pub(super) fn finish(self) -> Result<Vec<String>, Error> {
        match self.is_empty() {
            true => Ok(self.report(self.warnings.take())),
            false => Err(Error::Config(self.report(self.found.take()).join("\n"))),
        }
    }

    /// Puts the file and line before each text. It quotes no lines, because they may hold secrets.
    fn report(&self, mut texts: Vec<(usize, String)>) -> Vec<String> {
        texts.sort_by_key(|&(at, _)| at);
        let breaks: Vec<_> = self.text.match_indices('\n').map(|(at, _)| at).collect();
        Vec::from_iter(texts.iter().map(|(at, text)| {
            let line = 1 + breaks.partition_point(|end| end < at);
            let text = text.replace(router_protocol::is_unsafe_to_show, " ");
            format!("{}:{line}: {text}", self.file)
        }))
    }
}

/// A key of the document, and its value.
#[derive(Clone)]
pub(super) struct Entry<'a> {
    pub(super) path: String,
    at: usize,
    value: &'a DeValue<'a>,
    problems: &'a Problems<'a>,
}

impl<'a> Entry<'a> {
    pub(super) fn root(document: &'a DeValue<'a>, problems: &'a Problems<'a>) -> Self {
        Self { path: String::new(), at: 0, value: document, problems }
    }

    pub(super) fn complain(&self, problem: impl std::fmt::Display) {
        self.problems.add(self.at, format!("{}: {problem}", self.path));
    }

    pub(super) fn warn(&self, warning: impl std::fmt::Display) {
        self.problems.warnings.borrow_mut().push((self.at, format!("{}: {warning}", self.path)));
    }

    /// How many problems the whole document has so far.
    pub(super) fn count_problems(&self) -> usize {
        self.problems.found.borrow().len()
    }

    /// The entries of a table that have these keys. Any other key is a problem.
    pub(super) fn table<const N: usize>(&self, keys: [&str; N]) -> [Option<Self>; N] {
        let mut entries = [const { None }; N];
        match self.value.as_table() {
            Some(table) => {
                for (name, entry) in self.children(table) {
                    match keys.iter().position(|&key| key == name) {
                        Some(index) => entries[index] = Some(entry),
                        None => entry.complain(unknown_key(name, keys.into_iter())),
                    }
                }
            }
            None => self.complain(format!("it must be a table, written [{}]", self.path)),
        }
        entries
    }

    /// The elements of an array, such as the tables of `[[name]]`. A lone value stands for itself.
    pub(super) fn elements(&self) -> Vec<Self> {
        let element =
            |at, value| Self { path: self.path.clone(), at, value, problems: self.problems };
        match self.value.as_array() {
            Some(all) => all.iter().map(|it| element(it.span().start, it.get_ref())).collect(),
            None => vec![element(self.at, self.value)],
        }
    }

    /// Every value under a table, however its dotted keys were quoted.
    pub(super) fn leaves(self) -> Vec<Self> {
        match self.value.as_table() {
            Some(table) => self.children(table).flat_map(|(_, child)| child.leaves()).collect(),
            None => vec![self],
        }
    }

    /// Adds every value under this entry to `fixed`. `place` holds the indexes of the
    /// enclosing arrays.
    pub(super) fn note_in(&self, fixed: &mut FixedSettings, place: &str) {
        match self.value {
            DeValue::Table(table) => {
                self.children(table).for_each(|(_, it)| it.note_in(fixed, place))
            }
            DeValue::Array(_) => {
                for (index, element) in self.elements().iter().enumerate() {
                    element.note_in(fixed, &format!("{place}[{index}]"));
                }
            }
            value => fixed
                .add(self.path.clone(), format!("{place}={}", text_of(value).unwrap_or_default())),
        }
    }

    /// Parses the value's text, so that `10` and `"10"` mean the same.
    pub(super) fn parse<T>(&self, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        text_of(self.value).and_then(|text| parse(&text)).map_err(|it| self.complain(it)).ok()
    }

    /// The value as the path of a file.
    pub(super) fn file(&self) -> Option<PathBuf> {
        self.parse(|text| match text {
            "" => Err("it must name a file".to_owned()),
            path => Ok(self.problems.folder.join(path)),
        })
    }

    /// Returns `entry`, which is this table's required `key`, and reports a problem
    /// if it is missing.
    pub(super) fn needs(&self, key: &str, entry: Option<Self>) -> Option<Self> {
        if entry.is_none() && self.value.is_table() {
            let article = if key.starts_with(['a', 'e', 'i', 'o']) { "an" } else { "a" };
            self.complain(format!("it needs {article} `{key}`"));
        }
        entry
    }

    /// Like [`Self::parse`], but an array stands for its elements joined by commas.
    pub(super) fn parse_list<T>(&self, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        let Some(all) = self.value.as_array() else { return self.parse(parse) };
        let texts: Result<Vec<_>, _> = all.iter().map(Spanned::get_ref).map(text_of).collect();
        texts.and_then(|texts| parse(&texts.join(","))).map_err(|it| self.complain(it)).ok()
    }

    fn children(&self, table: &'a DeTable<'a>) -> impl Iterator<Item = (&'a str, Self)> {
        table.iter().map(|(key, value)| {
            let name: &str = key.get_ref();
            let path =
                if self.path.is_empty() { name.into() } else { format!("{}.{name}", self.path) };
            (
                name,
                Self {
                    path,
                    at: key.span().start,
                    value: value.get_ref(),
                    problems: self.problems,
                },
            )
        })
    }
}

/// The complaint about a key that is not among the `known` ones.
pub(crate) fn unknown_key<'k>(name: &str, known: impl Iterator<Item = &'k str>) -> String {
    let name = name.to_ascii_lowercase();
    let similarity = |key: &'k str| {
        (strsim::normalized_damerau_levenshtein(&name, &key.to_ascii_lowercase()), key)
    };
    let known: Vec<_> = known.map(similarity).collect();
    match known.iter().max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, key)) if *score >= MIN_SIMILARITY || known.len() > 12 => {
            format!("unknown key; did you mean `{key}`?")
        }
        _ => {
            let keys: Vec<_> = known.iter().map(|&(_, key)| key).collect();
            format!("unknown key; the keys here are {}", keys.join(", "))
        }
    }
}

/// Overwrites `setting` if there is an entry and it parses.
pub(super) fn set<T>(
    setting: &mut T,
    entry: Option<Entry<'_>>,
    parse: impl FnOnce(&str) -> Result<T, String>,
) {
    if let Some(value) = entry.and_then(|entry| entry.parse(parse)) {
        *setting = value;
    }
}

fn text_of(value: &DeValue<'_>) -> Result<String, String> {
    match value {
        DeValue::String(text) => expand(text),
        DeValue::Boolean(flag) => Ok(flag.to_string()),
        DeValue::Float(number) => Ok(number.as_str().to_owned()),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .map(|number| number.to_string())
            .map_err(|_| "the number is too large".to_owned()),
        other => {
            Err(format!("it must be a single value, and this is of type {}", other.type_str()))
        }
    }
}
