//! The values of an expression, and how Java converts and compares them.
//!
//! A property is always text. It takes the type of whatever it is compared with.

use std::cmp::Ordering;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    /// A missing property, or an unknown truth.
    Null,
    Boolean(bool),
    Number(Number),
    Text(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Int(i32),
    Long(i64),
    Double(f64),
}

/// Text did not convert. This ends the evaluation, and the message does not match.
#[derive(Clone, Copy, Debug)]
pub struct Mismatch;

impl Value<'_> {
    /// `None` is unknown. Neither missing values nor booleans are treated alike on both sides.
    pub fn equals(self, other: Self) -> Result<Option<bool>, Mismatch> {
        use Value::{Boolean, Null, Number, Text};
        Ok(Some(match (self, other) {
            (Null, Null) => true,
            (Null, _) => return Ok(None),
            (_, Null) | (Boolean(_), Number(_)) | (Number(_), Boolean(_)) => false,
            (Text(left), Text(right)) => left == right,
            (Boolean(left), Boolean(right)) => left == right,
            (Text(left), Boolean(right)) => left.eq_ignore_ascii_case("true") == right,
            _ => self.compare(other)? == Some(Ordering::Equal),
        }))
    }

    /// Compares as numbers. `None` is unknown.
    pub fn compare(self, other: Self) -> Result<Option<Ordering>, Mismatch> {
        use Value::{Boolean, Null, Number, Text};
        let (left, right) = match (self, other) {
            (Null, _) | (_, Null) => return Ok(None),
            (Boolean(_), _) | (_, Boolean(_)) => return Err(Mismatch),
            (Number(left), Number(right)) => (Some(left), Some(right)),
            (Number(left), Text(right)) => (Some(left), left.parse_alike(right)),
            (Text(left), Number(right)) => (right.parse_alike(left), Some(right)),
            (Text(left), Text(right)) => (parse_double(left), parse_double(right)),
        };
        Ok(Some(left.ok_or(Mismatch)?.compare(right.ok_or(Mismatch)?)))
    }
}

impl From<Option<bool>> for Value<'_> {
    fn from(truth: Option<bool>) -> Self {
        truth.map_or(Self::Null, Self::Boolean)
    }
}

impl Number {
    pub fn negated(self) -> Self {
        match self {
            Self::Int(value) => Self::Int(value.wrapping_neg()),
            Self::Long(value) => Self::Long(value.wrapping_neg()),
            Self::Double(value) => Self::Double(-value),
        }
    }

    /// As in Java, -0.0 is below 0.0, and NaN is above everything and equal to itself.
    pub fn compare(self, other: Self) -> Ordering {
        match (self.widened(), other.widened()) {
            ((Some(left), _), (Some(right), _)) => left.cmp(&right),
            ((_, left), (_, right)) => left.total_cmp(&right),
        }
    }

    /// As a whole number, if it is one, and as a double.
    fn widened(self) -> (Option<i64>, f64) {
        match self {
            Self::Int(value) => (Some(value.into()), value.into()),
            Self::Long(value) => (Some(value), value as f64),
            Self::Double(value) => (None, value),
        }
    }

    /// Reads `text` as a number of this one's type.
    fn parse_alike(self, text: &str) -> Option<Self> {
        match self {
            Self::Int(_) => parse_whole(text)?.try_into().ok().map(Self::Int),
            Self::Long(_) => parse_whole(text).map(Self::Long),
            Self::Double(_) => parse_double(text),
        }
    }
}

/// What Java's `Long.valueOf` takes: a sign, then digits of any script.
fn parse_whole(text: &str) -> Option<i64> {
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    let append = |value: i64, next| value.checked_mul(10)?.checked_add(sign * digit(next)?);
    if digits.is_empty() { None } else { digits.chars().try_fold(0, append) }
}

fn digit(character: char) -> Option<i64> {
    /// Where each run of ten decimal digits starts in Unicode's basic plane.
    const ZEROS: [u32; 37] = [
        0x0030, 0x0660, 0x06F0, 0x07C0, 0x0966, 0x09E6, 0x0A66, 0x0AE6, 0x0B66, 0x0BE6, 0x0C66,
        0x0CE6, 0x0D66, 0x0DE6, 0x0E50, 0x0ED0, 0x0F20, 0x1040, 0x1090, 0x17E0, 0x1810, 0x1946,
        0x19D0, 0x1A80, 0x1A90, 0x1B50, 0x1BB0, 0x1C40, 0x1C50, 0xA620, 0xA8D0, 0xA900, 0xA9D0,
        0xA9F0, 0xAA50, 0xABF0, 0xFF10,
    ];
    let mut distances = ZEROS.iter().map(|zero| u32::from(character).wrapping_sub(*zero));
    distances.find(|distance| *distance < 10).map(i64::from)
}

/// What Java's `Double.valueOf` takes, but for hexadecimal.
fn parse_double(text: &str) -> Option<Number> {
    let text = text.trim_matches(|character| character <= ' ');
    let value = match text.strip_prefix(['+', '-']).unwrap_or(text) {
        // The sign of `f64::NAN` is not promised, and decides where it sorts.
        "NaN" => f64::NAN.abs(),
        "Infinity" => text.parse().ok()?,
        unsigned if unsigned.starts_with(|first: char| first.is_ascii_digit() || first == '.') => {
            text.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(text).parse().ok()?
        }
        _ => return None,
    };
    Some(Number::Double(value))
}
