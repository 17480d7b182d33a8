//! Java's hash and order of strings. Clients that share a topic or a group must agree on both.

use std::cmp::Ordering;

/// `String.hashCode`.
pub fn hash(text: &str) -> i32 {
    text.encode_utf16().fold(0, |hash: i32, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
}

/// `String.compareTo`, which differs from Rust's order beyond the basic plane.
pub fn compare(left: &str, right: &str) -> Ordering {
    left.encode_utf16().cmp(right.encode_utf16())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_read_as_utf_16() {
        assert_eq!(hash(""), 0);
        assert_eq!(hash("Aa"), hash("BB"));
        assert_eq!(hash("polygenelubricants"), i32::MIN);
        assert_eq!(hash("😀"), 0xD83D * 31 + 0xDE00);
        assert_eq!(compare("😀", "\u{FF5E}"), Ordering::Less);
    }
}
