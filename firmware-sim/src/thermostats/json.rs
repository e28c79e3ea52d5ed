//! Enough of JSON to read a command and to reject a malformed one.

const MAX_DEPTH: u8 = 16;
const WHITESPACE: [char; 4] = [' ', '\t', '\n', '\r'];

/// The number that `text` consists of.
pub fn number(text: &str) -> Option<f64> {
    let text = text.trim_matches(WHITESPACE);
    // Rust also parses `+1`, `.5`, `1.`, `01` and `inf`, which JSON does not allow.
    let mantissa = text.strip_prefix('-').unwrap_or(text).split(['e', 'E']).next()?;
    let leading_zero = matches!(mantissa.as_bytes(), [b'0', b'0'..=b'9', ..]);
    if leading_zero || !mantissa.starts_with(|c: char| c.is_ascii_digit()) || mantissa.ends_with('.') {
        return None;
    }
    text.parse().ok()
}

/// The text of the last top-level member called `name`, if `text` is an object. Escapes are not decoded.
pub fn member<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut reader = Reader { rest: text };
    let found = reader.object(name, 0)?;
    reader.skip_whitespace();
    found.filter(|_| reader.rest.is_empty())
}

/// A method that returns `None` has met malformed input.
struct Reader<'a> {
    rest: &'a str,
}

impl<'a> Reader<'a> {
    /// Reads an object, and returns its member called `name` if it has one.
    fn object(&mut self, name: &str, depth: u8) -> Option<Option<&'a str>> {
        self.take('{')?;
        let mut found = None;
        if self.take('}').is_some() {
            return Some(found);
        }
        loop {
            let key = self.string()?;
            self.take(':')?;
            let value = self.value(depth + 1)?;
            if key == name {
                found = Some(value);
            }
            if self.take(',').is_none() {
                self.take('}')?;
                return Some(found);
            }
        }
    }

    fn array(&mut self, depth: u8) -> Option<()> {
        self.take('[')?;
        if self.take(']').is_some() {
            return Some(());
        }
        loop {
            self.value(depth + 1)?;
            if self.take(',').is_none() {
                return self.take(']');
            }
        }
    }

    /// Reads any value, and returns its text.
    fn value(&mut self, depth: u8) -> Option<&'a str> {
        if depth > MAX_DEPTH {
            return None;
        }
        self.skip_whitespace();
        let start = self.rest;
        match start.bytes().next()? {
            b'{' => _ = self.object("", depth)?,
            b'[' => self.array(depth)?,
            b'"' => _ = self.string()?,
            _ => {
                let (word, rest) = start.split_at(start.find([',', ']', '}'])?);
                if !matches!(word.trim_matches(WHITESPACE), "true" | "false" | "null") {
                    number(word)?;
                }
                self.rest = rest;
            }
        }
        Some(&start[..start.len() - self.rest.len()])
    }

    /// Reads a string, and returns what is between its quotes.
    fn string(&mut self) -> Option<&'a str> {
        self.take('"')?;
        let mut escaped = false;
        for (index, byte) in self.rest.bytes().enumerate() {
            if byte == b'"' && !escaped {
                let content = &self.rest[..index];
                self.rest = &self.rest[index + 1..];
                return Some(content);
            }
            escaped = byte == b'\\' && !escaped;
        }
        None
    }

    fn take(&mut self, expected: char) -> Option<()> {
        self.skip_whitespace();
        self.rest = self.rest.strip_prefix(expected)?;
        Some(())
    }

    fn skip_whitespace(&mut self) {
        self.rest = self.rest.trim_start_matches(WHITESPACE);
    }
}
