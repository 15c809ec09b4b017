//! Forwards `cargo bench` from the root to the benchmarks, which are a workspace of their own.

use std::env;
use std::io;
use std::path::Path;
use std::process::{Command, ExitCode};

fn main() -> io::Result<ExitCode> {
    // `cargo test --all-targets` runs this too, without the flag. The inner cargo adds the flag again.
    let (flags, arguments): (Vec<_>, Vec<_>) = env::args_os().skip(1).partition(|arg| arg == "--bench");
    if flags.is_empty() {
        return Ok(ExitCode::SUCCESS);
    }
    let status = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
        .args(["bench", "--manifest-path"])
        .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/Cargo.toml"))
        .arg("--")
        .args(arguments)
        .status()?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
