//! The clients, and how the scenario program of each is built and started.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;

use crate::server::{Java, Server};
use crate::{jvm, process, workspace};

/// A short run gains nothing from the optimising compiler, which would take half of the CPU.
pub const QUICK_JIT: &str = "-XX:TieredStopAtLevel=1";

pub const JAVA_4_VERSION: &str = "4.9.8";

#[derive(Clone, Copy, ValueEnum)]
pub enum Client {
    /// Java `rocketmq-client` 4.9.
    Java4,
    /// Java `rocketmq-client` 5.
    Java5,
    /// `rocketmq-client-go` v2, at the version in `interop/go/go.mod`.
    Go,
    /// `kerolox-client`, with Java 5 as its peer.
    Rust,
}

/// A client's scenarios, compiled.
pub struct Program {
    pub client: Client,
    artifact: Artifact,
}

enum Artifact {
    Classpath(String),
    Executable(PathBuf),
    /// An executable, and the class path of the Java program that it starts.
    WithPeer(PathBuf, String),
}

impl Client {
    pub fn name(self) -> &'static str {
        match self {
            Self::Java4 => "java4",
            Self::Java5 => "java5",
            Self::Go => "go",
            Self::Rust => "rust",
        }
    }

    pub fn build(self) -> Result<Program> {
        let output = workspace::scratch(&format!("interop/{}", self.name()))?;
        let artifact = match self {
            Self::Java4 => {
                Artifact::Classpath(javac(JAVA_4_VERSION, &["java/src", "java/v4"], &output)?)
            }
            Self::Java5 => {
                Artifact::Classpath(javac(Java::REFERENCE, &["java/src", "java/v5"], &output)?)
            }
            Self::Go => build_go(&output)?,
            Self::Rust => build_rust(&output)?,
        };
        Ok(Program { client: self, artifact })
    }
}

/// Compiles directories under `interop`, and returns the class path to run them with.
pub fn javac(version: &str, directories: &[&str], classes: &Path) -> Result<String> {
    // The admin tools bring the client of the same version with them.
    let libraries = jvm::classpath("rocketmq-tools", version)?;
    let mut javac = Command::new("javac");
    javac.arg(format!("-J{QUICK_JIT}")).args(["-Xlint:all", "-Werror", "-proc:none"]);
    javac.args(["-encoding", "UTF-8", "-classpath", &libraries, "-d"]).arg(classes);
    for directory in directories {
        for source in fs::read_dir(workspace::root().join("interop").join(directory))? {
            javac.arg(source?.path());
        }
    }
    process::output(&mut javac)?;
    Ok(format!("{}:{libraries}", classes.display()))
}

fn build_go(directory: &Path) -> Result<Artifact> {
    let executable = directory.join("scenarios");
    let mut go = Command::new("go");
    go.current_dir(workspace::root().join("interop/go")).args(["build", "-o"]).arg(&executable);
    process::output(&mut go)?;
    Ok(Artifact::Executable(executable))
}

fn build_rust(classes: &Path) -> Result<Artifact> {
    workspace::build(&["--package=kerolox-client", "--package=kerolox-interop", "--examples"])?;
    let peer = javac(Java::REFERENCE, &["rust/peer"], classes)?;
    Ok(Artifact::WithPeer(workspace::target().join("debug/examples/scenarios"), peer))
}

impl Program {
    /// The command that runs the scenarios on `server`, with `home` for the client's own files.
    pub fn command(&self, server: &Server, home: &Path) -> Command {
        let (nameserver, broker) = (server.ports().nameserver(), server.ports().broker());
        let java = |classpath, main_class| {
            let mut java = jvm::java(classpath, home, nameserver);
            java.args([QUICK_JIT, "-XX:+UseSerialGC", "-Xmx1g", "-Dfile.encoding=UTF-8"]);
            java.arg(main_class);
            java
        };
        let mut command = match &self.artifact {
            Artifact::Classpath(classpath) => java(classpath, "interop.Main"),
            Artifact::Executable(path) => Command::new(path),
            Artifact::WithPeer(path, classpath) => {
                let peer = java(classpath, "peer.Peer");
                let arguments = Vec::from_iter(peer.get_args()).join("\n".as_ref());
                let mut program = Command::new(path);
                program.env("CLASSPATH", classpath).env("PEER_ARGUMENTS", arguments);
                program.env("SERVER", if server.is_java() { "java" } else { "kerolox" });
                program
            }
        };
        command
            .env("HOME", home)
            .env("NAMESRV_ADDR", nameserver.to_string())
            .env("BROKER_ADDR", broker.to_string());
        command
    }
}
