//! The syntax of Mosquitto's ACL file. What its lines mean for a client is up to the caller.

/// How closely a file must follow Mosquitto's syntax.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Syntax {
    /// As Mosquitto reads it: keywords are lower case, only a space ends a word, and a comment is not indented.
    Mosquitto,
    /// Any case, white space and indentation. A keyword without a value is an error.
    Lenient,
}

/// A line that is neither blank nor a comment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Line<'a> {
    /// The `topic` lines that follow are for this user. Those before the first user are for anonymous clients.
    User(&'a str),
    /// A topic filter for the current user.
    Topic(Permission, &'a str),
    /// A topic filter for every client, in which `%u` and `%c` stand for the user name and the client id.
    Pattern(Permission, &'a str),
}

/// What a line allows on its topics.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Permission {
    /// Receiving messages.
    Read,
    /// Publishing.
    Write,
    /// Both, which is the default.
    ReadWrite,
    /// Neither, whatever other lines allow.
    Deny,
}

/// Each line with its number from 1, or what is wrong with it. Topic filters are not checked.
pub fn parse(text: &str, syntax: Syntax) -> impl Iterator<Item = (usize, Result<Line<'_>, String>)> {
    (1..)
        .zip(text.lines())
        .filter_map(move |(number, line)| Some((number, syntax.line(syntax.content(line)?))))
}

impl Syntax {
    /// `None` for a blank line or a comment.
    fn content(self, line: &str) -> Option<&str> {
        let (content, is_comment) = match self {
            Syntax::Mosquitto => (line.trim_ascii(), line.starts_with('#')),
            Syntax::Lenient => (line.trim(), line.trim_start().starts_with('#')),
        };
        (!is_comment && !content.is_empty()).then_some(content)
    }

    fn line(self, content: &str) -> Result<Line<'_>, String> {
        let (keyword, rest) = self.first_word(content);
        if self == Syntax::Lenient && rest.is_empty() {
            return Err("expected `user NAME`, `topic [ACCESS] TOPIC` or `pattern [ACCESS] TOPIC`".into());
        }
        match self.fold_case(keyword).as_str() {
            "user" => Ok(Line::User(rest)),
            "topic" => self.entry(rest).map(|(permission, filter)| Line::Topic(permission, filter)),
            "pattern" => self.entry(rest).map(|(permission, filter)| Line::Pattern(permission, filter)),
            _ => Err(format!("`{keyword}` is not `user`, `topic` or `pattern`")),
        }
    }

    fn entry(self, text: &str) -> Result<(Permission, &str), String> {
        let (word, filter) = self.first_word(text);
        match self.fold_case(word).as_str() {
            _ if filter.is_empty() => Ok((Permission::ReadWrite, word)),
            "read" => Ok((Permission::Read, filter)),
            "write" => Ok((Permission::Write, filter)),
            "readwrite" => Ok((Permission::ReadWrite, filter)),
            "deny" => Ok((Permission::Deny, filter)),
            _ => Err(format!("`{word}` is not `read`, `write`, `readwrite` or `deny`")),
        }
    }

    /// The first word of a trimmed line, and the rest. `mosquitto.conf` is split in the same way.
    pub fn first_word(self, text: &str) -> (&str, &str) {
        let split = match self {
            Syntax::Mosquitto => text.split_once(' ').map(|(word, rest)| (word, rest.trim_ascii_start())),
            Syntax::Lenient => {
                text.split_once(char::is_whitespace).map(|(word, rest)| (word, rest.trim_start()))
            }
        };
        split.unwrap_or((text, ""))
    }

    fn fold_case(self, word: &str) -> String {
        match self {
            Syntax::Mosquitto => word.into(),
            Syntax::Lenient => word.to_ascii_lowercase(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Line::{Pattern, Topic, User};
    use super::Permission::{Deny, Read, ReadWrite, Write};
    use super::*;

    /// `None` stands for an error.
    fn lines(text: &str, syntax: Syntax) -> Vec<(usize, Option<Line<'_>>)> {
        parse(text, syntax).map(|(number, line)| (number, line.ok())).collect()
    }

    #[test]
    fn a_usual_file_reads_the_same_in_both_syntaxes() {
        let text = "# a\ntopic read\n \r\n user  ann lee \r\ntopic write  my room/#\npattern deny %u/#\ntopic my room\ntopics a";
        let expected = [
            (2, Some(Topic(ReadWrite, "read"))),
            (4, Some(User("ann lee"))),
            (5, Some(Topic(Write, "my room/#"))),
            (6, Some(Pattern(Deny, "%u/#"))),
            (7, None),
            (8, None),
        ];
        assert_eq!(lines(text, Syntax::Mosquitto), expected);
        assert_eq!(lines(text, Syntax::Lenient), expected);
    }

    #[test]
    fn the_syntaxes_differ_in_case_white_space_and_missing_values() {
        for (text, mosquitto, lenient) in [
            ("Topic READ a", None, Some(Topic(Read, "a"))),
            ("topic\ta", None, Some(Topic(ReadWrite, "a"))),
            ("topic read\ta", Some(Topic(ReadWrite, "read\ta")), Some(Topic(Read, "a"))),
            ("user", Some(User("")), None),
        ] {
            assert_eq!(lines(text, Syntax::Mosquitto), [(1, mosquitto)], "{text}");
            assert_eq!(lines(text, Syntax::Lenient), [(1, lenient)], "{text}");
        }
        assert_eq!(lines(" # a", Syntax::Mosquitto), [(1, None)]);
        assert_eq!(lines(" # a", Syntax::Lenient), []);
    }
}
