//! `tildemq generate`: the man page and the completions, from the same table as `--help`.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Command, ValueEnum};
use clap_complete::Shell;
use clap_mangen::Man;

const CLOSING: &str = include_str!("../../../packaging/man-closing.roff");

#[derive(Clone, Copy, ValueEnum)]
pub enum Kind {
    Man,
    Bash,
    Zsh,
    Fish,
}

pub fn print(kind: Kind, mut command: Command) -> anyhow::Result<ExitCode> {
    let mut text = Vec::new();
    let mut complete = |shell| clap_complete::generate(shell, &mut command, "tildemq", &mut text);
    match kind {
        Kind::Bash => complete(Shell::Bash),
        Kind::Zsh => complete(Shell::Zsh),
        Kind::Fish => complete(Shell::Fish),
        Kind::Man => man_page(command.disable_help_subcommand(true), &mut text)?,
    }
    match io::stdout().write_all(&text) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// One page, with every command on it.
fn man_page(mut command: Command, page: &mut Vec<u8>) -> io::Result<()> {
    command.build();
    let man = Man::new(command.clone());
    man.render_title(page)?;
    man.render_name_section(page)?;
    man.render_synopsis_section(page)?;
    writeln!(page, ".SH COMMANDS")?;
    command.get_subcommands().try_for_each(|one| describe(one, page))?;
    page.write_all(CLOSING.as_bytes())
}

fn describe(command: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    let (man, mut parts) = (Man::new(command.clone()), Vec::new());
    man.render_description_section(&mut parts)?;
    man.render_options_section(&mut parts)?;
    writeln!(page, ".SS {}", command.get_bin_name().unwrap_or(command.get_name()))?;
    for line in String::from_utf8_lossy(&parts).lines().filter(|line| !line.starts_with(".SH")) {
        writeln!(page, "{line}")?;
    }
    command.get_subcommands().try_for_each(|one| describe(one, page))
}
