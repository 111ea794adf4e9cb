//! Turns a selector's tokens into an expression. Each rule calls the one that binds tighter.

use std::{iter::Peekable, vec};

use super::{
    Comparison, Expression, Field, MAX_DEPTH, Operator, Pattern, SyntaxError, Value,
    tokens::{Token, tokens},
};

const COMPARISONS: [(&str, Comparison); 6] = [
    ("=", Comparison::Equal),
    ("<>", Comparison::NotEqual),
    ("<", Comparison::Less),
    ("<=", Comparison::LessOrEqual),
    (">", Comparison::Greater),
    (">=", Comparison::GreaterOrEqual),
];

type Parsed = Result<Expression, SyntaxError>;
type Rule = fn(&mut Parser) -> Parsed;

/// What an expression yields. A property can yield anything.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Type {
    Boolean,
    Number,
    Text,
}

impl Expression {
    /// Returns the expression, or an error at offset `at` if it can never have the `wanted` type.
    fn of_type(self, wanted: Type, at: usize) -> Parsed {
        let found = match &self {
            Self::Field(_) | Self::Literal(Value::Null) => wanted,
            Self::Literal(Value::Text(_)) => Type::Text,
            Self::Literal(Value::Boolean(_)) => Type::Boolean,
            Self::Literal(_) | Self::Negate(_) | Self::Arithmetic(..) => Type::Number,
            _ => Type::Boolean,
        };
        let problem = match wanted {
            Type::Boolean => "a condition is needed here",
            Type::Number => "a number is needed here",
            Type::Text => "a string is needed here",
        };
        if found == wanted { Ok(self) } else { Err(SyntaxError { at, problem }) }
    }
}

pub(super) fn condition(text: &str) -> Parsed {
    let tokens = tokens(text)?.into_iter().peekable();
    let mut parser = Parser { tokens, end: text.len(), depth: 0 };
    let whole = parser.typed(Parser::or, Type::Boolean)?;
    match parser.tokens.peek() {
        None => Ok(whole),
        Some(_) => Err(parser.error("AND, OR or the end of the selector is needed here")),
    }
}

struct Parser {
    tokens: Peekable<vec::IntoIter<(usize, Token)>>,
    /// The length of the selector.
    end: usize,
    depth: usize,
}

impl Parser {
    fn or(&mut self) -> Parsed {
        self.joined_by("OR", Self::and, Expression::Or)
    }

    fn and(&mut self) -> Parsed {
        self.joined_by("AND", Self::not, Expression::And)
    }

    fn joined_by(
        &mut self,
        word: &str,
        part: Rule,
        join: fn(Vec<Expression>) -> Expression,
    ) -> Parsed {
        let (at, first) = (self.place(), part(self)?);
        if !self.takes(word) {
            return Ok(first);
        }
        let mut parts = vec![first.of_type(Type::Boolean, at)?];
        loop {
            parts.push(self.typed(part, Type::Boolean)?);
            if !self.takes(word) {
                return Ok(join(parts));
            }
        }
    }

    fn not(&mut self) -> Parsed {
        match self.takes("NOT") {
            true => {
                self.nested(|it| it.typed(Self::not, Type::Boolean)).map(|it| negated(true, it))
            }
            false => self.comparison(),
        }
    }

    fn comparison(&mut self) -> Parsed {
        let (at, left) = (self.place(), self.sum()?);
        if let Some(&(_, comparison)) = COMPARISONS.iter().find(|(sign, _)| self.takes(sign)) {
            let operands = match comparison {
                Comparison::Equal | Comparison::NotEqual => [left, self.sum()?],
                _ => [left.of_type(Type::Number, at)?, self.typed(Self::sum, Type::Number)?],
            };
            return Ok(Expression::Compare(Box::new(operands), comparison));
        }
        if self.takes("IS") {
            let is_negated = self.takes("NOT");
            self.expect("NULL", "NULL is needed here")?;
            return Ok(negated(is_negated, Expression::IsNull(Box::new(left))));
        }
        let is_negated = self.takes("NOT");
        let test = if self.takes("BETWEEN") {
            let (value, low) =
                (left.of_type(Type::Number, at)?, self.typed(Self::sum, Type::Number)?);
            self.expect("AND", "AND is needed here")?;
            Expression::Between(Box::new([value, low, self.typed(Self::sum, Type::Number)?]))
        } else if self.takes("IN") {
            Expression::In(Box::new(left.of_type(Type::Text, at)?), self.strings()?)
        } else if self.takes("LIKE") {
            Expression::Like(Box::new(left.of_type(Type::Text, at)?), self.pattern()?)
        } else if is_negated {
            return Err(self.error("BETWEEN, IN or LIKE is needed here"));
        } else {
            left
        };
        Ok(negated(is_negated, test))
    }

    fn strings(&mut self) -> Result<Vec<String>, SyntaxError> {
        self.expect("(", "a list in parentheses is needed here")?;
        let mut strings = vec![self.string()?];
        while self.takes(",") {
            strings.push(self.string()?);
        }
        self.expect(")", "a comma or a closing parenthesis is needed here")?;
        strings.sort();
        Ok(strings)
    }

    fn pattern(&mut self) -> Result<Pattern, SyntaxError> {
        let (pattern, mut escape) = (self.string()?, None);
        if self.takes("ESCAPE") {
            let error = self.error("an escape is one character");
            escape = Some(self.string()?.parse().or(Err(error))?);
        }
        Ok(Pattern::new(&pattern, escape))
    }

    fn string(&mut self) -> Result<String, SyntaxError> {
        let error = self.error("a string in single quotes is needed here");
        match self.tokens.next() {
            Some((_, Token::Literal(Value::Text(text)))) => Ok(text.into_owned()),
            _ => Err(error),
        }
    }

    fn sum(&mut self) -> Parsed {
        self.arithmetic([("+", Operator::Add), ("-", Operator::Subtract)], Self::product)
    }

    fn product(&mut self) -> Parsed {
        self.arithmetic([("*", Operator::Multiply), ("/", Operator::Divide)], Self::signed)
    }

    fn arithmetic(&mut self, operators: [(&str, Operator); 2], part: Rule) -> Parsed {
        let (at, first, mut steps) = (self.place(), part(self)?, Vec::new());
        while let Some(&(_, operator)) = operators.iter().find(|(sign, _)| self.takes(sign)) {
            steps.push((operator, self.typed(part, Type::Number)?));
        }
        match steps.is_empty() {
            true => Ok(first),
            false => Ok(Expression::Arithmetic(Box::new(first.of_type(Type::Number, at)?), steps)),
        }
    }

    fn signed(&mut self) -> Parsed {
        let operand: Rule = |parser| parser.typed(Self::signed, Type::Number);
        if self.takes("+") {
            self.nested(operand)
        } else if !self.takes("-") {
            self.primary(1)
        } else if matches!(self.tokens.peek(), Some((_, Token::Integer { .. }))) {
            self.primary(-1)
        } else {
            self.nested(operand).map(|it| Expression::Negate(Box::new(it)))
        }
    }

    /// Parses a literal, a name or an expression in parentheses. `sign` applies to an integer
    /// literal.
    fn primary(&mut self, sign: i128) -> Parsed {
        let at = self.place();
        match self.tokens.next().map(|(_, token)| token) {
            Some(Token::Literal(value)) => Ok(Expression::Literal(value)),
            Some(Token::Fixed("NULL")) => Ok(Expression::Literal(Value::Null)),
            Some(Token::Name(name)) => Ok(Expression::Field(Field::named(name))),
            Some(Token::Integer { magnitude, is_long }) => {
                let too_large = SyntaxError { at, problem: "this number is too large for a long" };
                let long = i64::try_from(sign * i128::from(magnitude)).or(Err(too_large))?;
                let int = i32::try_from(long).ok().filter(|_| !is_long);
                Ok(Expression::Literal(int.map_or(Value::Long(long), Value::Int)))
            }
            Some(Token::Fixed("(")) => {
                let inner = self.nested(Self::or)?;
                self.expect(")", "a closing parenthesis is needed here").map(|()| inner)
            }
            _ => Err(SyntaxError { at, problem: "a name or a value is needed here" }),
        }
    }

    fn typed(&mut self, rule: Rule, wanted: Type) -> Parsed {
        let at = self.place();
        rule(self)?.of_type(wanted, at)
    }

    fn nested(&mut self, rule: Rule) -> Parsed {
        if self.depth == MAX_DEPTH {
            return Err(self.error("it is nested more than 64 deep"));
        }
        self.depth += 1;
        let inner = rule(self);
        self.depth -= 1;
        inner
    }

    /// Takes the next token, if it is this sign or keyword.
    fn takes(&mut self, fixed: &str) -> bool {
        self.tokens.next_if(|(_, it)| matches!(it, Token::Fixed(it) if *it == fixed)).is_some()
    }

    fn expect(&mut self, fixed: &str, problem: &'static str) -> Result<(), SyntaxError> {
        if self.takes(fixed) { Ok(()) } else { Err(self.error(problem)) }
    }

    fn place(&mut self) -> usize {
        self.tokens.peek().map_or(self.end, |&(at, _)| at)
    }

    fn error(&mut self, problem: &'static str) -> SyntaxError {
        SyntaxError { at: self.place(), problem }
    }
}

fn negated(is_negated: bool, test: Expression) -> Expression {
    if is_negated { Expression::Not(Box::new(test)) } else { test }
}
