//! The lines of a text file or of standard input, however it was saved.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, bail};
use tildemq_sources::text;

/// Room for the largest announcement that the engine reads, written in hexadecimal.
const MAX_LINE_BYTES: usize = 16 << 20;

pub struct Lines {
    reader: BufReader<Box<dyn Read>>,
    /// For error messages.
    pub name: String,
    /// Of the line that was read last, from 1.
    pub number: usize,
    after_return: bool,
}

impl Lines {
    /// No path, or `-`, is standard input.
    pub fn open(path: Option<&Path>) -> anyhow::Result<Lines> {
        let (source, name): (Box<dyn Read>, _) = match path.filter(|path| *path != Path::new("-")) {
            Some(path) => (
                Box::new(File::open(path).with_context(|| format!("cannot read {}", path.display()))?),
                path.display().to_string(),
            ),
            None => (Box::new(io::stdin()), "standard input".into()),
        };
        // PowerShell's `>` writes UTF-16.
        let decoded = text::ascii_compatible(source);
        Ok(Lines {
            reader: BufReader::with_capacity(1 << 16, Box::new(decoded)),
            name,
            number: 0,
            after_return: false,
        })
    }

    /// Whether the next line may have to be waited for.
    pub fn may_wait(&self) -> bool {
        self.reader.buffer().trim_ascii().is_empty()
    }

    /// The next line that is not blank, trimmed.
    pub fn next(&mut self) -> anyhow::Result<Option<String>> {
        while let Some(bytes) = self.raw_line().with_context(|| format!("cannot read {}", self.name))? {
            self.number += 1;
            let line = text::decode_mixed(&bytes);
            let line =
                line.trim_matches(|c: char| c.is_whitespace() || ['\u{feff}', '\u{1a}', '\0'].contains(&c));
            if !line.is_empty() {
                return Ok(Some(line.into()));
            }
        }
        Ok(None)
    }

    /// Up to a line feed, a carriage return or both.
    fn raw_line(&mut self) -> anyhow::Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        loop {
            let buffer = self.reader.fill_buf()?;
            let skipped =
                usize::from(std::mem::take(&mut self.after_return) && buffer.first() == Some(&b'\n'));
            if buffer.is_empty() {
                return Ok((!line.is_empty()).then_some(line));
            }
            let end = buffer
                .iter()
                .skip(skipped)
                .position(|byte| matches!(byte, b'\n' | b'\r'))
                .map(|end| end + skipped);
            line.extend_from_slice(&buffer[skipped..end.unwrap_or(buffer.len())]);
            self.after_return = end.is_some_and(|end| buffer[end] == b'\r');
            let used = end.map_or(buffer.len(), |end| end + 1);
            self.reader.consume(used);
            if line.len() > MAX_LINE_BYTES {
                bail!("line {} is longer than the limit of 16 MiB", self.number + 1);
            } else if end.is_some() {
                return Ok(Some(line));
            }
        }
    }
}
