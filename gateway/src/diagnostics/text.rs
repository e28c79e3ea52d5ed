//! Text files, however their editors saved them.

pub use tildemq_sources::text::read;

/// The lines that are neither blank nor a comment, trimmed, with their numbers from 1.
pub fn entries(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}
