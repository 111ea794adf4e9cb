//! Splits a selector into its words, literals and signs.

use super::{SyntaxError, Value};

/// Operators and punctuation. Longer ones come first, so that `<=` is not read as `<`.
const SIGNS: [&str; 13] = ["<>", "<=", ">=", "<", ">", "=", "+", "-", "*", "/", "(", ")", ","];

const KEYWORDS: [&str; 9] = ["AND", "BETWEEN", "ESCAPE", "IN", "IS", "LIKE", "NOT", "NULL", "OR"];

#[derive(Debug)]
pub(super) enum Token {
    /// A sign, or a keyword in capitals.
    Fixed(&'static str),
    Name(String),
    Literal(Value<'static>),
    /// An integer without its sign. The parser checks the range, because 2^63 fits only if negated.
    Integer {
        magnitude: u64,
        is_long: bool,
    },
}

/// Each token with its byte offset.
pub(super) fn tokens(text: &str) -> Result<Vec<(usize, Token)>, SyntaxError> {
    let (mut all, mut rest) = (Vec::new(), text.trim_start());
    while !rest.is_empty() {
        let at = text.len() - rest.len();
        let (token, after) = first_token(rest).map_err(|problem| SyntaxError { at, problem })?;
        all.push((at, token));
        rest = after.trim_start();
    }
    Ok(all)
}

fn first_token(text: &str) -> Result<(Token, &str), &'static str> {
    let is_name = |c: char| c.is_alphanumeric() || matches!(c, '_' | '$');
    if let Some(&sign) = SIGNS.iter().find(|&it| text.starts_with(it)) {
        Ok((Token::Fixed(sign), &text[sign.len()..]))
    } else if text.starts_with('\'') {
        let (string, rest) = in_quotes(text, '\'')?;
        Ok((Token::Literal(Value::Text(string.into())), rest))
    } else if text.starts_with('"') {
        // JMS has no quoted names. Artemis and Qpid do, for properties with a hyphen or a dot.
        in_quotes(text, '"').map(|(name, rest)| (Token::Name(name), rest))
    } else if text.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
        number(text)
    } else if text.starts_with(is_name) {
        let (name, rest) = text.split_at(text.find(|c| !is_name(c)).unwrap_or(text.len()));
        if rest.strip_prefix('.').is_some_and(|it| it.starts_with(char::is_alphabetic)) {
            return Err("a name with a dot must be in double quotes");
        }
        Ok((word(name), rest))
    } else {
        Err("no selector has this character")
    }
}

fn word(name: &str) -> Token {
    match name.to_ascii_uppercase().as_str() {
        "TRUE" => Token::Literal(Value::Boolean(true)),
        "FALSE" => Token::Literal(Value::Boolean(false)),
        capitals => match KEYWORDS.iter().find(|&&it| it == capitals) {
            Some(keyword) => Token::Fixed(keyword),
            None => Token::Name(name.to_owned()),
        },
    }
}

/// Splits off a quoted string or name. A doubled quote inside it stands for one quote.
fn in_quotes(text: &str, quote: char) -> Result<(String, &str), &'static str> {
    let (mut content, mut rest) = (String::new(), &text[1..]);
    loop {
        let (part, after) = rest.split_once(quote).ok_or("this quote is never closed")?;
        content.push_str(part);
        let Some(more) = after.strip_prefix(quote) else { return Ok((content, after)) };
        content.push(quote);
        rest = more;
    }
}

/// Java's literals: `57`, `57L`, `0x39`, `071`, `5.7`, `57.`, `.57e2`, `57f`.
fn number(text: &str) -> Result<(Token, &str), &'static str> {
    const BAD: &str = "this is not a number that a long or a double can hold";
    let is_hex = text.starts_with("0x") || text.starts_with("0X");
    let goes_on = |&(at, c): &(usize, char)| {
        let is_sign_of_exponent = matches!(c, '+' | '-') && text[..at].ends_with(['e', 'E']);
        c.is_ascii_alphanumeric() || c == '.' || (is_sign_of_exponent && !is_hex)
    };
    let (written, rest) = text.split_at(text.char_indices().take_while(goes_on).count());
    if !is_hex && written.contains(['.', 'e', 'E', 'f', 'F', 'd', 'D']) {
        let value = match written.strip_suffix(['f', 'F']) {
            Some(digits) => digits.parse::<f32>().map(f64::from),
            None => written.strip_suffix(['d', 'D']).unwrap_or(written).parse(),
        };
        let value = value.ok().filter(|it| it.is_finite()).ok_or(BAD)?;
        return Ok((Token::Literal(Value::Double(value)), rest));
    }
    let digits = written.strip_suffix(['l', 'L']).unwrap_or(written);
    let magnitude = match digits {
        _ if is_hex => u64::from_str_radix(&digits[2..], 16),
        _ if digits.starts_with('0') => u64::from_str_radix(digits, 8),
        _ => digits.parse(),
    };
    Ok((Token::Integer { magnitude: magnitude.or(Err(BAD))?, is_long: digits != written }, rest))
}
