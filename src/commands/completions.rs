//! `kerolox completions`.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

pub fn print<Arguments: CommandFactory>(shell: Shell) -> Result<()> {
    // Made in memory, as the generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "kerolox", &mut script);
    super::output::print(&String::from_utf8_lossy(&script))
}
