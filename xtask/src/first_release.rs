//! The binary of the first release, which the upgrade scenarios start from.
//!
//! It is built from this repository's history, and kept in the user's cache directory, so that a
//! fresh clone does not build it again.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::{process, workspace};

const COMMIT: &str = "e227efdc4900f1b152f5a0946cf114e063122109";

/// What its nodes give as their release.
pub const VERSION: &str = "0.1.0";

/// The quickest build there is. The scenarios send too little to need an optimised one.
const PROFILE: [&str; 3] = [
    "--config=profile.dev.debug=false",
    "--config=profile.dev.incremental=false",
    "--config=profile.dev.package.\"*\".opt-level=0",
];

/// Returns the path of the binary, and builds it unless it is cached.
pub fn binary() -> Result<PathBuf> {
    let directory = cache()?.join(COMMIT);
    let binary = directory.join("kerolox");
    if !binary.exists() {
        println!("building the first release into {}", directory.display());
        fs::create_dir_all(&directory)
            .with_context(|| format!("making {}", directory.display()))?;
        // On the same file system, so that the binary appears whole or not at all.
        let scratch = tempfile::tempdir_in(&directory)?;
        let built = build_in(scratch.path()).context("building the first release")?;
        fs::rename(built, &binary)?;
    }
    Ok(binary)
}

fn cache() -> Result<PathBuf> {
    let given = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = given.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(base.context("there is no home directory; set XDG_CACHE_HOME")?.join("kerolox"))
}

fn build_in(directory: &Path) -> Result<PathBuf> {
    let git = |arguments: &[&str]| {
        let mut git = Command::new("git");
        git.current_dir(workspace::root()).args(arguments);
        git
    };
    process::output(&mut git(&["cat-file", "-e", COMMIT])).with_context(|| {
        format!("this clone lacks commit {COMMIT}; if it is shallow, run `git fetch --unshallow`")
    })?;
    let archive = directory.join("source.tar");
    process::output(git(&["archive", COMMIT, "--output"]).arg(&archive))?;
    process::output(Command::new("tar").current_dir(directory).arg("-xf").arg(&archive))?;

    // Named, as `CARGO_TARGET_DIR` would have this binary replace the one under test.
    let target = directory.join("target");
    let mut cargo = workspace::cargo();
    cargo.current_dir(directory).args(["build", "--locked", "--package", "kerolox"]).args(PROFILE);
    process::output(cargo.arg("--target-dir").arg(&target))?;
    Ok(target.join("debug/kerolox"))
}
