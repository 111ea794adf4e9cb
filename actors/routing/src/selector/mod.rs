//! JMS message selectors (Jakarta Messaging 3.1, section 3.8.1).
//!
//! The parser is our own. The SQL parsers that exist as crates have neither Java's numbers nor its
//! names, and accept far more than a selector may hold.

mod evaluate;
mod fields;
mod like;
mod parse;
mod tokens;

use std::sync::Arc;

use router_protocol::{CloseReason, Condition, Limit, encoding::Sections, quoted};

use self::{evaluate::Value, fields::Field, like::Pattern};

/// The longest selector. A selector is evaluated for each record, on a thread that other links
/// share.
const MAX_BYTES: usize = 16 * 1024;

/// How deep parentheses, signs and `NOT` may nest. Parsing and evaluating recurse that far.
const MAX_DEPTH: usize = 64;

#[derive(Debug, Clone)]
pub struct Selector {
    text: Arc<str>,
    condition: Arc<Expression>,
}

impl PartialEq for Selector {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Selector {}

impl Selector {
    pub fn parse(text: &str) -> Result<Self, CloseReason> {
        if text.len() > MAX_BYTES {
            let length = text.len();
            let why = format!("the selector has {length} bytes, and the limit is {MAX_BYTES}");
            return Err(Limit::SelectorLength.exceeded_fixed(why));
        }
        let condition = parse::condition(text).map_err(|SyntaxError { at, problem }| {
            let place = match &text[at..] {
                "" => "at its end".to_owned(),
                rest => {
                    format!("at character {}, {}", text[..at].chars().count() + 1, quoted(rest))
                }
            };
            Condition::INVALID_FIELD
                .because(format!("the selector is not valid {place}: {problem}"))
        })?;
        Ok(Self { text: text.into(), condition: Arc::new(condition) })
    }

    /// As the client wrote it.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether the selector is true for `message`. False and "unknown" both mean no match.
    pub fn matches(&self, message: &Sections<'_>) -> bool {
        self.condition.truth(message) == Some(true)
    }
}

struct SyntaxError {
    /// A byte offset in the selector.
    at: usize,
    problem: &'static str,
}

/// A parsed selector. A chain such as `a OR b OR c` is one list, so only nesting deepens the tree.
#[derive(Debug)]
enum Expression {
    Literal(Value<'static>),
    Field(Field),
    Or(Vec<Self>),
    And(Vec<Self>),
    Not(Box<Self>),
    Compare(Box<[Self; 2]>, Comparison),
    /// The value, and its two bounds.
    Between(Box<[Self; 3]>),
    /// The strings are sorted.
    In(Box<Self>, Vec<String>),
    Like(Box<Self>, Pattern),
    IsNull(Box<Self>),
    Negate(Box<Self>),
    Arithmetic(Box<Self>, Vec<(Operator, Self)>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
}
