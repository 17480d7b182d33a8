//! The client's examples, as a user runs them.

use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use tokio::process::Command;
use tokio::time::timeout;

use crate::fixture::{CALL_TIMEOUT, Fixture};
use crate::{Scenario, is_java_4, scenarios};

pub const ALL: &[Scenario] = scenarios![all_succeed];

async fn all_succeed(_: Fixture) -> Result<()> {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../crates/client/examples");
    let runs = fs::read_dir(sources)?.map(|source| async {
        // They are built beside this program.
        let name = source?.path().file_stem().context("a source has a name")?.to_owned();
        if name == "simple" && is_java_4().await? {
            return Ok(());
        }
        let mut example = Command::new(env::current_exe()?.with_file_name(&name));
        example.current_dir(env::var("HOME")?).kill_on_drop(true);
        let output = timeout(3 * CALL_TIMEOUT, example.output()).await;
        let output = output.with_context(|| format!("{name:?} did not end"))??;
        ensure!(output.status.success(), "{name:?}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    });
    try_join_all(runs).await.map(drop)
}
