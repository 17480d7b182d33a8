//! What a configuration file means for one command: flags, warnings, or a reason not to start.

use std::fs::{self, File};
use std::io::Read;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::flag::{Flag, boolean};
use super::keys::{self, KEYS, Meaning, Unit};
use super::properties::{self, Property, plain, without_comment};
use super::{Given, Layer};

/// A file with every one of Apache RocketMQ's keys has about 16 KiB.
const BYTES_MAX: u64 = 1 << 20;

pub struct Reading<'a> {
    path: &'a Path,
    properties: &'a [Property],
    flags: &'a [Flag],
    home: Option<PathBuf>,
    pub layer: Layer,
    pub warnings: Vec<String>,
    /// The keys that have no effect.
    pub idle: Vec<&'a str>,
    /// Those that promise copies on other machines, each as an error would name it.
    pub replica_promises: Vec<String>,
    /// The one that asks for other servers' certificates to be verified.
    pub verification_promise: Option<String>,
}

/// The file of a Java broker, whose keys are looked up and not obeyed.
#[derive(Default)]
pub struct JavaConf(Vec<Property>);

impl JavaConf {
    pub fn read(path: &Path) -> Result<Self> {
        load(path).map(Self)
    }

    pub fn value(&self, key: &str) -> Option<String> {
        last(&self.0, key).map(plain)
    }

    pub fn path(&self, key: &str) -> Option<String> {
        last(&self.0, key).map(|value| without_comment(value).into())
    }
}

/// The value that a key ends up with.
fn last<'a>(properties: &'a [Property], key: &str) -> Option<&'a str> {
    let is_it = |it: &&Property| !it.value.is_empty() && keys::normal(&it.key) == keys::normal(key);
    properties.iter().rfind(is_it).map(|property| &*property.value)
}

pub fn load(path: &Path) -> Result<Vec<Property>> {
    let (mut bytes, name) = (Vec::new(), path.display());
    let read = File::open(path).and_then(|file| file.take(BYTES_MAX + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read the configuration file {name}"))?;
    ensure!(
        bytes.len() as u64 <= BYTES_MAX,
        "{name} is over 1 MiB; give a file of key=value lines"
    );
    properties::parse(&bytes).map_err(|(line, cause)| anyhow!("{name}:{line}: {cause}"))
}

impl<'a> Reading<'a> {
    /// `home` is `ROCKETMQ_HOME`.
    pub fn of(
        path: &'a Path,
        properties: &'a [Property],
        flags: &'a [Flag],
        home: Option<PathBuf>,
    ) -> Result<Self> {
        let (layer, warnings, idle, replica_promises, verification_promise) = Default::default();
        let mut reading = Self {
            path,
            properties,
            flags,
            home,
            layer,
            warnings,
            idle,
            replica_promises,
            verification_promise,
        };
        // Apache RocketMQ writes a key that is not set with an empty value.
        for property in properties.iter().filter(|property| !property.value.is_empty()) {
            reading.take(property).with_context(|| reading.place(property))?;
        }
        reading.idle.sort_unstable();
        reading.idle.dedup();
        Ok(reading)
    }

    fn place(&self, Property { line, key, .. }: &Property) -> String {
        format!("{}:{line}: {key}", self.path.display())
    }

    fn warn(&mut self, property: &Property, warning: &str) {
        self.warnings.push(format!("{} {warning}", self.place(property)));
    }

    fn flag(&self, name: &str) -> Option<&'a Flag> {
        let mut settings = self.flags.iter().filter(|flag| flag.name() != "config");
        settings.find(|flag| keys::normal(flag.name()) == keys::normal(name))
    }

    pub fn value(&self, key: &str) -> Option<String> {
        last(self.properties, key).map(plain)
    }

    fn take(&mut self, property: &'a Property) -> Result<()> {
        let Some(key) = keys::find(&property.key) else {
            return match self.flag(&property.key) {
                Some(flag) => self.set(property, flag, Unit::Same),
                None => self.unknown(property),
            };
        };
        let value = plain(&property.value);
        let is = |other: &str| value.eq_ignore_ascii_case(other);
        let is_broker = self.flag("broker-name").is_some();
        let is_prometheus =
            || self.value("metricsExporterType").is_some_and(|it| it.eq_ignore_ascii_case("PROM"));
        match key.meaning {
            _ if key.name == "metricsExporterType" && is("PROM") => {}
            _ if key.name == "metricsPromExporterPort" && !is_prometheus() => {
                self.idle.push(&property.key)
            }
            _ if key.name == "namesrvAddr" && is_broker && self.flag("name-server").is_none() => {
                self.own_name_server(property, &value)?;
            }
            Meaning::Flag(names, unit) => match names.iter().find_map(|name| self.flag(name)) {
                Some(flag) => self.set(property, flag, unit)?,
                None if key.is_vital
                    && !["false", "none", "permissive", "disabled"].into_iter().any(is) =>
                {
                    bail!(
                        "this command has no --{}, so the key would not be honoured; remove it",
                        names[0]
                    )
                }
                None => self.idle.push(&property.key),
            },
            Meaning::AclFiles if boolean(&value).map_err(|cause| anyhow!(cause))? => {
                self.acl_files(property)?
            }
            Meaning::Fixed(usual, instead) if !is(usual) => {
                self.warn(property, &format!("has no effect: {instead}"));
            }
            Meaning::Refused(usual, remedy) if !is(usual) => bail!(remedy),
            Meaning::Replicas(alone) if is_broker && !is(alone) => {
                self.replica_promises.push(format!(
                    "{}={}",
                    self.place(property),
                    value.escape_debug()
                ));
            }
            Meaning::Verification if !is("false") => {
                self.verification_promise = Some(self.place(property))
            }
            Meaning::Idle => self.idle.push(&property.key),
            _ => {}
        }
        Ok(())
    }

    fn set(&mut self, property: &Property, flag: &Flag, unit: Unit) -> Result<()> {
        let value = match () {
            () if flag.is_secret() => property.value.clone(),
            () if flag.is_path() => without_comment(&property.value).into(),
            () => plain(&property.value),
        };
        let word = match () {
            () if value.contains('\u{fffd}') => Err("save the file as UTF-8".into()),
            () if flag.is_path() && value.starts_with(['"', '\'', '“']) => {
                Err("leave the quotes out".into())
            }
            () => unit.to_flag(&value).and_then(|value| flag.word(&value)),
        };
        let word =
            word.map_err(|cause| anyhow!("{} cannot be used: {cause}", flag.quote(&value)))?;
        self.give(property, flag, word.into_iter().collect())
    }

    fn give(&mut self, property: &Property, flag: &Flag, words: Vec<String>) -> Result<()> {
        let given = Given { words: words.clone(), origin: self.place(property) };
        let old = self.layer.insert(flag.name().into(), given).filter(|old| old.words != words);
        let Some(Given { origin, .. }) = old else { return Ok(()) };
        // Two keys are two settings to Apache RocketMQ, so neither was meant to replace the other.
        ensure!(
            origin.ends_with(&format!(" {}", property.key))
                || !is_vital(&keys::of_flag(flag.name())),
            "this and {origin} are the one setting --{} here, and they differ; remove one",
            flag.name()
        );
        self.warn(property, &format!("overrides {origin}"));
        Ok(())
    }

    fn unknown(&mut self, property: &'a Property) -> Result<()> {
        let upstream = KEYS.iter().filter(|key| !matches!(key.meaning, Meaning::Idle));
        let own = self.flags.iter().map(|flag| keys::of_flag(flag.name()));
        match keys::nearest(&property.key, upstream.map(|key| key.name.into()).chain(own)) {
            Some(meant) if is_vital(&meant) => bail!("there is no such key; did you mean {meant}?"),
            Some(meant) => self.warn(property, &format!("is no key; did you mean {meant}?")),
            None => self.idle.push(&property.key),
        }
        Ok(())
    }

    /// `kerolox serve` is its own name server, so an address on this machine says where it listens.
    fn own_name_server(&mut self, property: &Property, list: &str) -> Result<()> {
        let own = list.trim_end_matches(';').rsplit_once(':').filter(|&(host, _)| {
            is_loopback(host) || self.value("brokerIP1").as_deref() == Some(host)
        });
        let Some(((_, port), flag)) = own.zip(self.flag("nameserver-port")) else {
            let warning = "has no effect: `kerolox serve` is its own name server. \
                           To register with others, run `kerolox broker`";
            self.warn(property, warning);
            return Ok(());
        };
        let word =
            flag.word(port).map_err(|cause| anyhow!("port {port:?} cannot be used: {cause}"))?;
        self.give(property, flag, word.into_iter().collect())
    }

    fn acl_files(&mut self, property: &Property) -> Result<()> {
        let flag = self.flag("acl-file");
        let flag = flag.context(
            "this command has no --acl-file, so the key would not be honoured; remove it",
        )?;
        // Given already, by this key's synonym or by the flag's own.
        if self.layer.contains_key(flag.name()) || self.value("aclFile").is_some() {
            return Ok(());
        }
        let beside = || self.path.parent().unwrap_or(self.path).into();
        let directory = self.home.as_ref().map_or_else(beside, |home| home.join("conf"));
        let more = fs::read_dir(directory.join("acl")).into_iter().flatten().flatten();
        let is_yaml =
            |path: &PathBuf| path.extension().is_some_and(|it| it == "yml" || it == "yaml");
        let mut files: Vec<_> = more.map(|entry| entry.path()).filter(is_yaml).collect();
        files.sort();
        // If there is none at all, the start fails on this one.
        let main = directory.join("plain_acl.yml");
        if files.is_empty() || main.exists() {
            files.insert(0, main);
        }
        let word = |file: &PathBuf| format!("--{}={}", flag.name(), file.display());
        self.give(property, flag, files.iter().map(word).collect())
    }
}

/// Whether a key, Apache RocketMQ's or a flag's own, is one that safety hangs on.
fn is_vital(name: &str) -> bool {
    KEYS.iter().filter(|key| key.is_vital).any(|key| match key.meaning {
        Meaning::Flag(flags, _) => key.name == name || keys::of_flag(flags[0]) == name,
        Meaning::AclFiles => key.name == name || name == "aclFile",
        _ => key.name == name,
    })
}

pub fn is_loopback(host: &str) -> bool {
    let ip = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || ip.is_ok_and(|ip| ip.is_loopback())
}
