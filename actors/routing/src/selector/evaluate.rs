//! Works out an expression's value for a message.

use std::{borrow::Cow, cmp::Ordering};

use router_protocol::encoding::Sections;

use super::{Comparison, Expression, Operator};

#[derive(Debug, Clone)]
pub(super) enum Value<'a> {
    /// A missing property, and the "unknown" of three-valued logic.
    Null,
    Boolean(bool),
    Int(i32),
    Long(i64),
    Double(f64),
    Text(Cow<'a, str>),
    /// A value of a type that JMS does not have. It is not null, and equals nothing.
    Other,
}

impl Value<'_> {
    fn long(&self) -> Option<i64> {
        match *self {
            Self::Int(number) => Some(number.into()),
            Self::Long(number) => Some(number),
            _ => None,
        }
    }

    fn double(&self) -> Option<f64> {
        match *self {
            Self::Double(number) => Some(number),
            _ => self.long().map(|number| number as f64),
        }
    }
}

impl Expression {
    /// Evaluates the expression as a condition. `None` is "unknown".
    pub(super) fn truth(&self, message: &Sections<'_>) -> Option<bool> {
        let truths =
            |parts: &[Self], decisive| join(parts.iter().map(|part| part.truth(message)), decisive);
        let of_text = |operand: &Self, test: &dyn Fn(&str) -> bool| match operand.value(message) {
            Value::Null => None,
            Value::Text(text) => Some(test(&text)),
            _ => Some(false),
        };
        match self {
            Self::Or(parts) => truths(parts, true),
            Self::And(parts) => truths(parts, false),
            Self::Not(inner) => inner.truth(message).map(|it| !it),
            Self::Compare(operands, comparison) => {
                let [left, right] = operands.each_ref().map(|it| it.value(message));
                compare(&left, *comparison, &right)
            }
            Self::Between(operands) => {
                let [value, low, high] = operands.each_ref().map(|it| it.value(message));
                let above = compare(&value, Comparison::GreaterOrEqual, &low);
                join([above, compare(&value, Comparison::LessOrEqual, &high)], false)
            }
            Self::In(operand, strings) => {
                of_text(operand, &|text| strings.binary_search_by(|it| (**it).cmp(text)).is_ok())
            }
            Self::Like(operand, pattern) => of_text(operand, &|text| pattern.matches(text)),
            Self::IsNull(operand) => Some(matches!(operand.value(message), Value::Null)),
            Self::Literal(_) | Self::Field(_) | Self::Negate(_) | Self::Arithmetic(..) => {
                match self.value(message) {
                    Value::Null => None,
                    value => Some(matches!(value, Value::Boolean(true))),
                }
            }
        }
    }

    fn value<'a>(&'a self, message: &Sections<'a>) -> Value<'a> {
        match self {
            Self::Literal(Value::Text(text)) => Value::Text(Cow::Borrowed(text)),
            Self::Literal(value) => value.clone(),
            Self::Field(field) => field.value(message),
            Self::Negate(inner) => {
                calculate(&Value::Int(-1), Operator::Multiply, &inner.value(message))
            }
            Self::Arithmetic(first, steps) => {
                steps.iter().fold(first.value(message), |left, (operator, right)| {
                    calculate(&left, *operator, &right.value(message))
                })
            }
            condition => condition.truth(message).map_or(Value::Null, Value::Boolean),
        }
    }
}

/// Combines `truths` in three-valued logic: `OR` if `decisive` is true, and `AND` if it is false.
fn join(truths: impl IntoIterator<Item = Option<bool>>, decisive: bool) -> Option<bool> {
    let mut otherwise = Some(!decisive);
    for truth in truths {
        match truth {
            None => otherwise = None,
            Some(truth) if truth == decisive => return Some(decisive),
            Some(_) => {}
        }
    }
    otherwise
}

/// Values of unlike types are neither equal nor in any order.
fn compare(left: &Value<'_>, comparison: Comparison, right: &Value<'_>) -> Option<bool> {
    let order = match (left.long(), right.long()) {
        (Some(left), Some(right)) => Some(left.cmp(&right)),
        _ => left.double().zip(right.double()).and_then(|(left, right)| left.partial_cmp(&right)),
    };
    let is_equal = match (left, right) {
        (Value::Null, _) | (_, Value::Null) => return None,
        (Value::Text(left), Value::Text(right)) => left == right,
        (Value::Boolean(left), Value::Boolean(right)) => left == right,
        _ => order.is_some_and(Ordering::is_eq),
    };
    Some(match comparison {
        Comparison::Equal => is_equal,
        Comparison::NotEqual => !is_equal,
        Comparison::Less => order.is_some_and(Ordering::is_lt),
        Comparison::LessOrEqual => order.is_some_and(Ordering::is_le),
        Comparison::Greater => order.is_some_and(Ordering::is_gt),
        Comparison::GreaterOrEqual => order.is_some_and(Ordering::is_ge),
    })
}

/// Numbers are promoted, and wrap, as in Java. A quotient is a double, as on Artemis and ActiveMQ.
fn calculate(left: &Value<'_>, operator: Operator, right: &Value<'_>) -> Value<'static> {
    let exact = left.long().zip(right.long()).and_then(|(left, right)| match operator {
        Operator::Add => Some(left.wrapping_add(right)),
        Operator::Subtract => Some(left.wrapping_sub(right)),
        Operator::Multiply => Some(left.wrapping_mul(right)),
        Operator::Divide => None,
    });
    match (exact, left, right) {
        (Some(result), Value::Int(_), Value::Int(_)) => Value::Int(result as i32),
        (Some(result), ..) => Value::Long(result),
        (None, ..) => left.double().zip(right.double()).map_or(Value::Null, |(left, right)| {
            Value::Double(match operator {
                Operator::Add => left + right,
                Operator::Subtract => left - right,
                Operator::Multiply => left * right,
                Operator::Divide => left / right,
            })
        }),
    }
}
