//! Measurements beside their bars.

use anyhow::ensure;

/// Prints every value before it fails for any.
#[derive(Default)]
pub struct Bars {
    missed: Vec<String>,
}

impl Bars {
    /// A value that must not be above its bar.
    pub fn at_most(&mut self, name: &str, value: f64, bar: f64) {
        self.note(name, value, format!("at most {bar}"), value <= bar);
    }

    /// A value that must not be below its bar.
    pub fn at_least(&mut self, name: &str, value: f64, bar: f64) {
        self.note(name, value, format!("at least {bar}"), value >= bar);
    }

    fn note(&mut self, name: &str, value: f64, bar: String, is_met: bool) {
        println!("  {name}: {value:.2} ({bar}){}", if is_met { "" } else { " MISSED" });
        self.missed.extend((!is_met).then(|| name.to_owned()));
    }

    /// An error if any was missed.
    pub fn finish(self) -> anyhow::Result<()> {
        ensure!(self.missed.is_empty(), "missed: {}", self.missed.join("; "));
        Ok(())
    }
}
