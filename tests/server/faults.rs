//! A wrong clock and a failing disk for a real server, by way of `faults.c`.

use std::fs;
use std::process::Command;
use std::sync::Arc;

use tempfile::TempDir;

use crate::harness::*;

pub const DAY_SECONDS: i64 = 24 * 3600;

pub struct Faults(TempDir);

impl Faults {
    pub fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let mut compile = Command::new("cc");
        compile.args(["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-o"]);
        compile.arg(directory.path().join("faults.so"));
        let (is_compiled, output) =
            run(compile.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/server/faults.c")));
        assert!(is_compiled, "{output}");
        Self(directory)
    }

    /// Starts a server that has these faults.
    pub fn serve(&self, data: Arc<TempDir>, flags: &[&str]) -> Server {
        let (path, mut command) = (self.0.path(), serve(data.path(), flags));
        command.env("LD_PRELOAD", path.join("faults.so")).env("FAULTS", path);
        command.env("RUST_LOG", "info").stderr(fs::File::create(path.join("log")).unwrap());
        Server::spawn(command, data)
    }

    /// What the server that was started last has logged.
    pub fn log(&self) -> String {
        fs::read_to_string(self.0.path().join("log")).unwrap()
    }

    pub fn set_clock_ahead(&self, seconds: i64) {
        let next = self.0.path().join("next clock");
        fs::write(&next, seconds.to_string()).unwrap();
        fs::rename(next, self.0.path().join("clock")).unwrap();
    }

    pub fn fail_syncs(&self) {
        fs::write(self.0.path().join("syncs fail"), "").unwrap();
    }
}
