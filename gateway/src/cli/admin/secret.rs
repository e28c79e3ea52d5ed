//! Getting a new password, never from the command line, where others could see it.

use std::io::{self, BufRead, IsTerminal, Read, Write};

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use crate::access::Hash;

/// The longest password that MQTT can carry.
const LONGEST: u64 = u16::MAX as u64;

/// Asks at a terminal, and otherwise reads a line. Given none, it makes one up and prints it.
pub fn new_password(user: &str) -> anyhow::Result<Hash> {
    let mut password = String::new();
    if io::stdin().is_terminal() {
        password = rpassword::prompt_password(format!("Password for {user} (or Enter for a random one): "))?;
        ensure!(
            password.is_empty() || rpassword::prompt_password("Again: ")? == password,
            "the two passwords differ"
        );
    } else {
        io::stdin().lock().take(LONGEST).read_line(&mut password).context("cannot read the password")?;
        password = password.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into();
    }
    if password.is_empty() {
        let random = ring::rand::generate::<[u8; 15]>(&ring::rand::SystemRandom::new());
        // Nothing that a shell or an option parser would read as its own.
        let letters = BASE64_URL_SAFE_NO_PAD
            .encode(random.ok().context("the system gives no random numbers")?.expose());
        password = letters.replace('-', "x");
        writeln!(io::stdout(), "The password of {user} is {password}")?;
    }
    Hash::of(&password)
}
