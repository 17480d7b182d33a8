//! Settings as servers tell them (26, 319): lines that Java's `Properties.load` reads as Latin-1.

use std::fmt::Write;

/// Keys must be plain words.
pub fn write<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let mut lines = String::new();
    for (key, value) in pairs {
        lines.extend([key, "="]);
        for (at, unit) in value.encode_utf16().enumerate() {
            match u8::try_from(unit).map(char::from) {
                Ok('\\') => lines += r"\\",
                Ok(plain) if plain.is_ascii_graphic() || plain == ' ' && at > 0 => {
                    lines.push(plain)
                }
                _ => drop(write!(lines, "\\u{unit:04X}")),
            }
        }
        lines.push('\n');
    }
    lines
}

/// The pairs in lines of `key=value`. Escapes are left as they are.
pub fn read(lines: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = lines.lines().filter(|line| !line.trim().is_empty());
    let pairs = lines.map(|line| line.split_once('=').unwrap_or((line, "")));
    pairs.map(|(key, value)| (key.trim(), value.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_cannot_end_its_line() {
        let lines = write([("path", " C:\\数据\nb=1 2")]);
        assert_eq!(lines, "path=\\u0020C:\\\\\\u6570\\u636E\\u000Ab=1 2\n");
        assert_eq!(Vec::from_iter(read(" a = 1=2 \r\n\nb")), [("a", "1=2"), ("b", "")]);
    }
}
