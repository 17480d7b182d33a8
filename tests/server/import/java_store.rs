//! Writes a store as Apache RocketMQ lays it out, for the states that a real broker cannot be
//! brought into at will. `cargo xtask migration` imports real ones.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::Arc;

use kerolox_message::{Position, Properties, QueueOffset, Record, Timestamp, body_crc, property};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::Server;

pub const FILE_BYTES: u64 = 4096;
const INDEX_FILE_BYTES: u64 = 20 * 16;

pub struct JavaStore {
    root: TempDir,
    pub data: Arc<TempDir>,
    /// Of the next record.
    pub position: u64,
    pub stored_at: Timestamp,
    pub sys_flag: i32,
    pub reconsume_times: u32,
    /// Whether the next records get into their queue's index.
    pub indexes: bool,
    /// The next offset of each topic's queue 0.
    pub offsets: BTreeMap<String, u64>,
}

impl JavaStore {
    /// It has these topics, and the group `g`.
    pub fn new(topics: &[&str]) -> Self {
        let store = Self {
            root: TempDir::new().unwrap(),
            data: Arc::new(TempDir::new().unwrap()),
            position: 0,
            stored_at: Timestamp::now(),
            sys_flag: 0,
            reconsume_times: 0,
            indexes: true,
            offsets: BTreeMap::new(),
        };
        let topics = topics.iter().map(|&topic| {
            (topic, json!({"topicName": topic, "perm": 6, "readQueueNums": 1, "writeQueueNums": 1}))
        });
        store.put(
            "config/topics.json",
            json!({"topicConfigTable": Value::from_iter(topics)}).to_string(),
        );
        store.put("config/subscriptionGroup.json", r#"{"subscriptionGroupTable":{"g":{}}}"#);
        store.put("lock", "lock");
        store
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn put(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    /// Writes into a stream of files of one size.
    pub fn write(&self, directory: &str, file_bytes: u64, at: u64, bytes: &[u8]) {
        fs::create_dir_all(self.path(directory)).unwrap();
        let path = self.path(directory).join(format!("{:020}", at - at % file_bytes));
        let file = File::options().create(true).write(true).truncate(false).open(path).unwrap();
        file.set_len(file_bytes).unwrap();
        file.write_all_at(bytes, at % file_bytes).unwrap();
    }

    /// Offsets in queue 0, by `topic@group`.
    pub fn commit(&self, offsets: &[(&str, u64)]) {
        let pairs = offsets.iter().map(|(key, offset)| format!("\"{key}\":{{0:{offset}\n}}"));
        let table = Vec::from_iter(pairs).join(",");
        self.put("config/consumerOffset.json", format!("{{\"offsetTable\":{{{table}}}}}"));
    }

    /// Adds a message to queue 0, and gives its position. Its body is its unique id.
    pub fn send(&mut self, topic: &str, body: &str, properties: &[(&str, &str)]) -> u64 {
        let mut encoded = String::new();
        for (key, value) in [(property::UNIQUE_ID, body)].iter().chain(properties) {
            property::push(&mut encoded, key, value);
        }
        let room = FILE_BYTES - self.position % FILE_BYTES;
        if room < (99 + topic.len() + body.len() + encoded.len()) as u64 {
            let filler = [(room as u32).to_be_bytes(), 0xCBD4_3194_u32.to_be_bytes()];
            self.write("commitlog", FILE_BYTES, self.position, filler.as_flattened());
            self.position += room;
        }
        let offset = self.offsets.get(topic).copied().unwrap_or(0);
        let (position, host, mut bytes) = (self.position, ([127, 0, 0, 1], 1).into(), Vec::new());
        let record = Record {
            topic,
            queue: 0,
            offset: QueueOffset(offset),
            position: Position(position),
            flag: 0,
            sys_flag: self.sys_flag,
            born_at: Timestamp(1),
            born_host: host,
            stored_at: self.stored_at,
            store_host: host,
            reconsume_times: self.reconsume_times,
            prepared_position: Position(0),
            body_crc: body_crc(body.as_bytes()),
            body: body.as_bytes(),
            properties: Properties(&encoded),
        };
        record.write(&mut bytes);
        self.write("commitlog", FILE_BYTES, position, &bytes);
        if self.indexes {
            let entry = [&position.to_be_bytes()[..], &bytes[..4], &[0; 8]].concat();
            self.write(&format!("consumequeue/{topic}/0"), INDEX_FILE_BYTES, 20 * offset, &entry);
        }
        self.offsets.insert(topic.into(), offset + 1);
        self.position += bytes.len() as u64;
        position
    }

    /// Marks it as left by a crash, with its log synced up to this store time.
    pub fn crash(&self, synced_at: Timestamp) {
        self.put("abort", "");
        self.put("checkpoint", [synced_at.0.to_be_bytes(); 2].as_flattened());
    }

    pub fn import_into(&self, data: &Path, flags: &[&str]) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kerolox"));
        command.args(["import", "--from"]).arg(self.root.path()).arg("--data-dir").arg(data);
        command.args(flags).output().unwrap()
    }

    /// Gives the report, which is also what a dry run before it gave.
    pub fn import(&self, flags: &[&str]) -> Value {
        let [dry, real] = [&["--json", "--dry-run"][..], &["--json"]].map(|more| {
            assert!(!self.data.path().join("broker").exists());
            let output = self.import_into(self.data.path(), &[flags, more].concat());
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            serde_json::from_slice::<Value>(&output.stdout).unwrap()
        });
        assert_eq!((&dry["carried"], &dry["left"]), (&real["carried"], &real["left"]));
        real
    }

    /// Checks that the import fails with these words, and leaves nothing.
    pub fn refused(&self, words: &[&str]) {
        let before = fs::read_dir(self.data.path()).unwrap().count();
        let output = self.import_into(self.data.path(), &[]);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && words.iter().all(|it| said.contains(it)), "{said}");
        assert_eq!(fs::read_dir(self.data.path()).unwrap().count(), before);
    }

    pub fn serve(&self) -> Server {
        Server::start_in(self.data.clone(), &[])
    }
}

/// The count in a row of a report's table, or 0.
pub fn count(report: &Value, table: &str, what: &str) -> u64 {
    let key = if table == "left" { "left_behind" } else { "came_over" };
    let row = report[table].as_array().unwrap().iter().find(|row| row[key] == what);
    row.map_or(0, |row| row["count"].as_u64().unwrap())
}
