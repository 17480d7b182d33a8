//! A YAML document as a tree of texts with their lines.
//!
//! Scalars stay as they are written, as `0123` and `1e5` may be passwords, and no error quotes one.

use std::collections::HashMap;
use std::rc::Rc;

use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::{ScanError, TScalarStyle};

use super::FileError;

/// An ACL file has four levels.
const DEPTH_MAX: usize = 16;

/// With what aliases repeat. Ten thousand accounts of a hundred entries each fit.
const NODES_MAX: usize = 2 << 20;

/// A long text counts as one more node for each so many bytes.
const NODE_BYTES: usize = 32;

pub(super) struct Node {
    pub line: usize,
    value: Value,
}

enum Value {
    Nothing,
    Text(String),
    List(Vec<Rc<Node>>),
    /// Keys and values in turn.
    Map(Vec<Rc<Node>>),
}

/// `None` if the text has nothing but comments.
pub(super) fn parse(text: &str) -> Result<Option<Rc<Node>>, FileError> {
    let mut reader =
        Reader { parser: Parser::new_from_str(text), anchors: HashMap::new(), count: 0 };
    let document = reader.next(0)?;
    match reader.next(0)?.filter(|second| !matches!(second.value, Value::Nothing)) {
        Some(second) => Err(second.fault("a second document begins; remove the `---`")),
        None => Ok(document),
    }
}

struct Reader<'a> {
    parser: Parser<std::str::Chars<'a>>,
    /// Each with the number of nodes in it.
    anchors: HashMap<usize, (Rc<Node>, usize)>,
    count: usize,
}

impl Reader<'_> {
    /// `None` at the end of a list, a map or the text.
    fn next(&mut self, depth: usize) -> Result<Option<Rc<Node>>, FileError> {
        let (event, mark) = loop {
            match self.parser.next_token()? {
                (Event::StreamStart | Event::DocumentStart | Event::DocumentEnd, _) => {}
                other => break other,
            }
        };
        let (line, count_before) = (mark.line(), self.count);
        let text_bytes = if let Event::Scalar(text, ..) = &event { text.len() } else { 0 };
        self.count += 1 + text_bytes / NODE_BYTES;
        if depth > DEPTH_MAX || self.count > NODES_MAX {
            let cause =
                format!("the file has over {DEPTH_MAX} levels or {NODES_MAX} values; trim it");
            return Err(FileError { line, cause });
        }
        let mut children =
            || std::iter::from_fn(|| self.next(depth + 1).transpose()).collect::<Result<_, _>>();
        let (value, anchor) = match event {
            Event::Scalar(text, TScalarStyle::Plain, anchor, _)
                if matches!(&*text, "" | "~" | "null") =>
            {
                (Value::Nothing, anchor)
            }
            Event::Scalar(text, _, anchor, _) => (Value::Text(text), anchor),
            Event::SequenceStart(anchor, _) => (Value::List(children()?), anchor),
            Event::MappingStart(anchor, _) => (Value::Map(children()?), anchor),
            Event::Alias(anchor) => {
                let cause = "an alias refers to itself; write its value out".into();
                let (node, count) = self.anchors.get(&anchor).ok_or(FileError { line, cause })?;
                self.count += count;
                return Ok(Some(node.clone()));
            }
            _ => return Ok(None),
        };
        let node = Rc::new(Node { line, value });
        self.anchors.insert(anchor, (node.clone(), self.count - count_before));
        Ok(Some(node))
    }
}

impl From<ScanError> for FileError {
    fn from(error: ScanError) -> Self {
        let cause = format!("this is not YAML ({}); check the indentation", error.info());
        Self { line: error.marker().line(), cause }
    }
}

impl Node {
    pub fn fault(&self, cause: impl ToString) -> FileError {
        FileError { line: self.line, cause: cause.to_string() }
    }

    /// Empty if there is no value.
    pub fn text(&self) -> Result<&str, FileError> {
        match &self.value {
            Value::Nothing => Ok(""),
            Value::Text(text) if text.contains(char::REPLACEMENT_CHARACTER) => {
                Err(self.fault("a value is not in UTF-8; save the file as UTF-8"))
            }
            Value::Text(text) => Ok(text),
            _ => Err(self.fault("a single value belongs here; put it in quotes")),
        }
    }

    pub fn items(&self) -> Result<impl Iterator<Item = &Self>, FileError> {
        let items = match &self.value {
            Value::Nothing => &[][..],
            Value::List(items) => items,
            _ => return Err(self.fault("a list belongs here; begin each item with `- `")),
        };
        Ok(items.iter().map(|item| &**item).filter(|item| !matches!(item.value, Value::Nothing)))
    }

    /// The value of each of `keys`, in any letter case. Another key is an error.
    pub fn fields<const N: usize>(&self, keys: [&str; N]) -> Result<[Option<&Self>; N], FileError> {
        let pairs = match &self.value {
            Value::Nothing => &[][..],
            Value::Map(pairs) => pairs.as_chunks().0,
            _ => return Err(self.fault("`key: value` belongs here, with a space after the colon")),
        };
        let mut values = [None; N];
        for [key, value] in pairs {
            let given = key.text()?.trim();
            let Some(place) = keys.iter().position(|known| known.eq_ignore_ascii_case(given))
            else {
                return Err(key.fault(format_args!("the key is unknown; use {}", keys.join(", "))));
            };
            if values[place].replace(&**value).is_some() {
                return Err(key.fault(format_args!("{} is given twice; keep one", keys[place])));
            }
        }
        Ok(values)
    }
}
