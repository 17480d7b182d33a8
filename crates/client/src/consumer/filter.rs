//! Which of a topic's messages a subscription wants. No I/O here.

use kerolox_message::Timestamp;
use kerolox_remoting::protocol::group::Subscription;

use crate::error::{Error, Result};
use crate::{Delivery, java};

const EXPRESSION_BYTES_MAX: usize = 32 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filter {
    /// Empty for all messages.
    tags: Vec<String>,
    pub expression: String,
    pub is_sql: bool,
    /// When it was made. Of a group's subscriptions, brokers keep the newest.
    pub since: Timestamp,
}

impl Filter {
    pub fn all(now: Timestamp) -> Self {
        Self { tags: Vec::new(), expression: "*".into(), is_sql: false, since: now }
    }

    /// Reads `*`, or tags joined by `||`.
    pub fn tags(expression: &str, now: Timestamp) -> Result<Self> {
        if matches!(expression.trim(), "" | "*") {
            return Ok(Self::all(now));
        }
        if expression.len() > EXPRESSION_BYTES_MAX {
            return Err(Error::invalid("the list of tags is over 32 KiB; shorten it"));
        }
        let tags = expression.split("||").map(str::trim).filter(|tag| !tag.is_empty());
        let tags: Vec<_> = tags.map(String::from).collect();
        if tags.is_empty() || tags.iter().any(|tag| tag == "*") {
            return Err(Error::invalid(format_args!(
                "the tags {expression:?} are illegal; write `*` alone, or tags as in `paid || sent`"
            )));
        }
        Ok(Self { expression: tags.join(" || "), tags, is_sql: false, since: now })
    }

    /// Takes a SQL92 expression, which only brokers read.
    pub fn sql(expression: &str, now: Timestamp) -> Result<Self> {
        if expression.trim().is_empty() || expression.len() > EXPRESSION_BYTES_MAX {
            return Err(Error::invalid(
                "the SQL92 filter is empty or over 32 KiB; write one such as `price > 10`",
            ));
        }
        Ok(Self { tags: Vec::new(), expression: expression.into(), is_sql: true, since: now })
    }

    pub fn made_at(self, now: Timestamp) -> Self {
        Self { since: now, ..self }
    }

    /// The wire's name for the language of the expression.
    pub fn kind(&self) -> &'static str {
        if self.is_sql { "SQL92" } else { "TAG" }
    }

    /// The Java broker compares only hashes, so it may send others too.
    pub fn wants(&self, delivery: &Delivery) -> bool {
        self.tags.is_empty()
            || delivery.tag().is_some_and(|tag| self.tags.iter().any(|wanted| wanted == tag))
    }

    pub fn to_wire(&self, topic: String) -> Subscription {
        Subscription {
            topic,
            expression: self.expression.clone(),
            expression_type: self.kind().into(),
            version: self.since.0 as i64,
            tags: self.tags.clone(),
            tag_hashes: self.tags.iter().map(|tag| java::hash(tag)).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn untidy_lists_read_as_clean_ones() {
        let read = |expression| Filter::tags(expression, Timestamp(1));
        assert_eq!(read(" a||b || \r\n").unwrap(), read("a || b").unwrap());
        assert_eq!(read(" * ").unwrap(), read("").unwrap());
        assert!(read("||").is_err() && read("a || *").is_err());
        assert_eq!(read("a").unwrap().to_wire("t".into()).tag_hashes, [97]);
    }
}
