//! Makes the binary 0.4 MB smaller where the system can: packs its relocations, and merges functions that are the same.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

const FLAGS: [&str; 2] = ["-Wl,-z,pack-relative-relocs", "-Wl,--icf=all"];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    for flag in FLAGS.into_iter().filter(|flag| works(flag) == Some(true)) {
        println!("cargo::rustc-link-arg-bins={flag}");
    }
}

/// A linker may pack what the C library cannot unpack, as glibc before 2.36 cannot. So a trial program must run.
fn works(flag: &str) -> Option<bool> {
    let target = env::var("TARGET").ok()?;
    if !target.contains("-linux-gnu") || target != env::var("HOST").ok()? {
        return Some(false);
    }
    let program = PathBuf::from(env::var_os("OUT_DIR")?).join("trial");
    let source = program.with_extension("rs");
    fs::write(&source, "fn main() {}").ok()?;

    let mut rustc = Command::new(env::var_os("RUSTC")?);
    rustc.arg(source).arg("-o").arg(&program);
    rustc.args(env::var("CARGO_ENCODED_RUSTFLAGS").ok()?.split_terminator('\x1f'));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    // A linker only warns of a `-z` that it does not know.
    rustc.arg(format!("-Clink-arg={flag},--fatal-warnings"));
    let succeeds = |command: &mut Command| command.output().is_ok_and(|output| output.status.success());
    Some(succeeds(&mut rustc) && succeeds(&mut Command::new(program)))
}
