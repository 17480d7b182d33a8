//! Where things are in the checkout, and the release build of the server.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::process;

/// The root of the checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask sits inside the workspace")
}

/// Cargo's target directory.
pub fn target() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// The directory `target/xtask/<name>`, made if it is missing.
pub fn scratch(name: &str) -> Result<PathBuf> {
    let directory = target().join("xtask").join(name);
    fs::create_dir_all(&directory).with_context(|| format!("making {}", directory.display()))?;
    Ok(directory)
}

/// The `cargo` that started this program, if one did.
pub fn cargo() -> Command {
    Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
}

/// Runs `cargo build` with these arguments.
pub fn build(arguments: &[&str]) -> Result<()> {
    process::output(cargo().current_dir(root()).arg("build").args(arguments)).map(drop)
}

/// Builds the examples as `cargo test --workspace` does, so that its build is used again.
pub fn build_examples() -> Result<()> {
    build(&["--workspace", "--examples"])
}

/// Builds `kerolox` with the release profile and returns the path of the binary.
pub fn build_kerolox() -> Result<PathBuf> {
    build(&["--release", "--package", "kerolox"])?;
    Ok(target().join("release/kerolox"))
}
