//! The tree of a parsed expression, and its value for one message.
//!
//! Operands are evaluated from left to right, and no further than the answer needs. That shows: a
//! [`Mismatch`] counts only if it is reached.

use std::cmp::Ordering;

use super::value::{Mismatch, Number, Value};

#[derive(Clone, Debug, PartialEq)]
pub enum Expression {
    /// `TRUE`, `FALSE` or `NULL`.
    Truth(Option<bool>),
    Number(Number),
    Text(Box<str>),
    Property(Box<str>),
    Negated(Box<Self>),
    Not(Box<Self>),
    And(Vec<Self>),
    Or(Vec<Self>),
    Equal(Box<[Self; 2]>),
    /// `<` or `>`. The negation of each is the other with `=`.
    Ordered(Ordering, Box<[Self; 2]>),
    /// The value, the lower bound and the upper bound.
    Between(Box<[Self; 3]>),
    In {
        property: Box<str>,
        sorted: Vec<Box<str>>,
    },
    /// True if `pattern` is found, or is not, as `wanted` says. Never unknown.
    Search {
        subject: Box<Self>,
        place: Place,
        pattern: Box<str>,
        wanted: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Anywhere,
    Start,
    End,
}

impl Expression {
    pub fn evaluate<'a>(
        &'a self,
        property: &impl Fn(&str) -> Option<&'a str>,
    ) -> Result<Value<'a>, Mismatch> {
        Ok(match self {
            Self::Truth(truth) => (*truth).into(),
            Self::Number(number) => Value::Number(*number),
            Self::Text(text) => Value::Text(text),
            Self::Property(name) => property(name).map_or(Value::Null, Value::Text),
            Self::Negated(operand) => match operand.evaluate(property)? {
                Value::Number(number) => Value::Number(number.negated()),
                _ => Value::Null,
            },
            Self::Not(operand) => operand.truth(property)?.map(|truth| !truth).into(),
            Self::And(terms) => decide(false, terms.iter().map(|term| term.truth(property)))?,
            Self::Or(terms) => decide(true, terms.iter().map(|term| term.truth(property)))?,
            Self::Equal(operands) => {
                let [left, right] = &**operands;
                left.evaluate(property)?.equals(right.evaluate(property)?)?.into()
            }
            Self::Ordered(wanted, operands) => {
                let [left, right] = &**operands;
                let order = right.order_of(left.evaluate(property)?, property)?;
                order.map(|order| order == *wanted).into()
            }
            Self::Between(operands) => {
                let [value, low, high] = &**operands;
                let value = value.evaluate(property)?;
                let is_within = |(bound, outside): (&'a Self, Ordering)| {
                    Ok(bound.order_of(value, property)?.map(|order| order != outside))
                };
                let bounds = [(low, Ordering::Less), (high, Ordering::Greater)];
                decide(false, bounds.into_iter().map(is_within))?
            }
            Self::In { property: name, sorted } => {
                let is_listed = |text| sorted.binary_search_by(|item| (**item).cmp(text)).is_ok();
                property(name).map(is_listed).into()
            }
            Self::Search { pattern, .. } if pattern.is_empty() => Value::Boolean(false),
            Self::Search { subject, place, pattern, wanted } => match subject.evaluate(property)? {
                Value::Text(text) => Value::Boolean(place.holds(text, pattern) == *wanted),
                _ => Value::Boolean(false),
            },
        })
    }

    /// A property that stands alone as a condition is false whatever it holds, or else unknown.
    fn truth<'a>(
        &'a self,
        property: &impl Fn(&str) -> Option<&'a str>,
    ) -> Result<Option<bool>, Mismatch> {
        Ok(match self.evaluate(property)? {
            Value::Null => None,
            value => Some(value == Value::Boolean(true)),
        })
    }

    /// How `left` compares with this.
    fn order_of<'a>(
        &'a self,
        left: Value<'a>,
        property: &impl Fn(&str) -> Option<&'a str>,
    ) -> Result<Option<Ordering>, Mismatch> {
        if left == Value::Null { Ok(None) } else { left.compare(self.evaluate(property)?) }
    }
}

/// Three-valued `OR` if `decisive` is true, and `AND` if it is false.
fn decide(
    decisive: bool,
    terms: impl Iterator<Item = Result<Option<bool>, Mismatch>>,
) -> Result<Value<'static>, Mismatch> {
    let mut otherwise = Value::Boolean(!decisive);
    for term in terms {
        match term? {
            Some(truth) if truth == decisive => return Ok(Value::Boolean(decisive)),
            Some(_) => {}
            None => otherwise = Value::Null,
        }
    }
    Ok(otherwise)
}

impl Place {
    fn holds(self, text: &str, pattern: &str) -> bool {
        match self {
            Self::Anywhere => text.contains(pattern),
            Self::Start => text.starts_with(pattern),
            Self::End => text.ends_with(pattern),
        }
    }
}
