//! What `kerolox migrate` makes of each thing that a Java broker can have, one at a time.

use std::net::SocketAddr;

use anyhow::{Result, anyhow, ensure};
use kerolox_message::Timestamp;
use kerolox_remoting::{Frame, request};
use serde_json::{Value, json};

use super::{Operator, Stage, set_permission, small_java, users};
use crate::server::group::{Group, Settings};
use crate::server::{JavaBroker, NameServer, Spec};
use crate::wait;
use crate::wire::{self, request_of};

const PUT_STATIC_TOPIC: i32 = 513;

/// Version 5 gives its lists in pages of five.
const BROKER_CONF: [&str; 4] = [
    "messageDelayLevel=1s 10s",
    "recallMessageEnable=true",
    "transactionCheckMax=10",
    "splitMetadataSize=5",
];

pub fn run(stage: &Stage, version: &str) -> Result<String> {
    let is_5 = version.starts_with('5');
    let name_server = NameServer::start(Spec::Kerolox(stage.kerolox.clone()))?;
    let java = JavaBroker::start(small_java(version, &BROKER_CONF), name_server.address())?;
    let mut operator = Operator::new(stage, name_server.address());
    operator.user = Some("root");
    wait::until("it answers", || operator.run(&["topic", "create", "orders", "--queues=1"]))?;
    operator.run(&["group", "create", "billing", "--retries=7"])?;
    wire::call(java.address(), &commit(0))?;
    let _member = join_elsewhere(java.address())?;
    if is_5 {
        furnish(&operator, java.address())?;
    }

    let mut settings = Settings::new(stage.kerolox.clone());
    (settings.name, settings.name_servers) = ("broker-k", vec![name_server.address()]);
    let guard = ["--authorization", "--init-user=root:root's"];
    settings.kerolox.arguments.extend(guard.map(String::from));
    let kerolox = Group::start_plain(settings)?;
    let report =
        wait::until("it is copied", || operator.run(&["migrate", "copy", "--to=broker-k"]))?;
    let expected = if is_5 { json!([3, 2, 2, 1, 1]) } else { json!([0, 1, 1, 1, 0]) };
    ensure!(column(&report["copied"], "copied") == expected, "{report}");
    let shown = operator.run(&["group", "show", "billing"])?;
    ensure!(shown["retries"] == 7, "{shown}");
    if is_5 {
        let left = column(&report["left"], "name");
        ensure!(left == json!(["compacted", "static"]), "{report}");
        operator.run(&["topic", "delete", "compacted", "static", "--yes"])?;
        check_access(&operator, java.address())?;
        copy_back(&operator, java.address())?;
    }
    drain(&operator, java.address(), is_5)?;

    java.finish()?;
    kerolox.finish()?;
    name_server.finish()?;
    Ok("everything was copied, and each pending message was seen".into())
}

/// A member of `billing` that does not read `orders`, which hides that topic in the group's progress.
fn join_elsewhere(java: SocketAddr) -> Result<wire::Call> {
    let member = json!({
        "groupName": "billing", "consumeType": "CONSUME_PASSIVELY", "messageModel": "CLUSTERING",
        "subscriptionDataSet": [{"topic": "elsewhere", "subString": "*"}],
    });
    let heartbeat = json!({"clientID": "stray", "consumerDataSet": [member]});
    let call = wire::Call::begin(java, &Frame::new(request::HEARTBEAT).with_json(&heartbeat))?;
    let members = request_of(request::MEMBERS, &[("consumerGroup", "billing")]);
    wait::until("it has joined", || wire::call(java, &members)).map(|_| call)
}

/// What only RocketMQ 5 has.
fn furnish(operator: &Operator<'_>, java: SocketAddr) -> Result<()> {
    users::create(operator, java)?;
    operator.run(&["topic", "create", "jobs", "--queues=1", "--type=normal", "--retention=2d"])?;
    operator.run(&["group", "create", "workers"])?;
    operator.run(&["group", "mode", "workers", "jobs", "pop"])?;

    let topic = |code, name| {
        let sizes = [("readQueueNums", "1"), ("writeQueueNums", "1"), ("perm", "6")];
        let rest = [("defaultTopic", "TBW102"), ("topicFilterType", "SINGLE_TAG"), ("topic", name)];
        request_of(code, &[&sizes[..], &rest, &[("order", "false")]].concat())
    };
    let mut compacted = topic(request::PUT_TOPIC, "compacted");
    compacted.fields.push("attributes", "+cleanup.policy=COMPACTION");
    wire::call(java, &compacted)?;
    let mapping = json!({"topic": "static", "bname": "broker-a", "totalQueues": 1, "epoch": 1});
    wire::call(java, &topic(PUT_STATIC_TOPIC, "static").with_json(&mapping)).map(drop)
}

/// With the Java broker closed, sends go to Kerolox, which knows the password and the rule.
fn check_access(operator: &Operator<'_>, java: SocketAddr) -> Result<()> {
    set_permission(java, 4)?;
    users::check(operator, "broker-k")?;
    set_permission(java, 6)
}

/// What has been made on Kerolox alone goes to the Java broker, where it can.
fn copy_back(operator: &Operator<'_>, java: SocketAddr) -> Result<()> {
    let forget = |code, fields| wire::call(java, &request_of(code, fields));
    forget(request::DELETE_ACL, &[("subject", "User:shop")])?;
    forget(request::DELETE_TOPIC, &[("topic", "jobs")])?;
    forget(request::DELETE_GROUP, &[("groupName", "workers")])?;
    operator.run(&["topic", "update", "jobs", "--retention-size=1GiB", "--yes"])?;
    let back = ["migrate", "copy", "--to=broker-a"];
    let report = operator.run(&back)?;
    ensure!(
        column(&report["left"], "name") == json!(["jobs: reserve.bytes=1073741824"]),
        "{report}"
    );
    let again = operator.run(&back)?;
    ensure!(column(&again["copied"], "copied") == json!([0, 0, 0, 0, 0]), "{again}");
    let rules = &operator.run(&["user", "show", "shop"])?["rules"];
    ensure!(rules.as_array().map(Vec::len) == Some(2 * users::RULES), "{rules}");
    let brokers = &operator.run(&["topic", "show", "jobs"])?["brokers"];
    ensure!(column(brokers, "retention_hours") == json!([48, 48]), "{brokers}");
    Ok(())
}

fn drain(operator: &Operator<'_>, java: SocketAddr, is_5: bool) -> Result<()> {
    // On the way to a state that holds the broker up, it must never be called drained.
    let expect = |wanted: &[&str], is_drained: bool| {
        wait::until(&format!("just {wanted:?} remain"), || {
            let status = operator.status("broker-a")?;
            if status["drained"] == true && !is_drained {
                return Ok(Err(anyhow!("it was called drained before {wanted:?} remained")));
            }
            let is_so = column(&status["remaining"], "what") == json!(wanted);
            ensure!(is_so && status["drained"] == is_drained, "{status}");
            Ok(Ok(()))
        })?
    };
    let (lag, timers, dead) = ("unconsumed messages", "timers, retries and leases", "dead letters");
    // It goes on taking sends from whoever still has its address.
    let send = |topic, properties, sys_flag| {
        let mut send = wire::send_with(topic, b"pending".into(), properties);
        send.fields.push("f", sys_flag);
        wire::call(java, &send)
    };
    expect(&["writable topics"], false)?;
    set_permission(java, 4)?;
    expect(&[], true)?;

    send("orders", "DELAY\u{1}2", "0")?;
    send("orders", "TRAN_MSG\u{1}true\u{2}PGROUP\u{1}wire\u{2}UNIQ_KEY\u{1}H", "4")?;
    expect(&[timers, "transactions"], false)?;
    expect(&[lag, dead], false)?;
    wire::call(java, &commit(1))?;
    expect(&[dead], true)?;
    if !is_5 {
        return Ok(());
    }

    // With a recall that finds nothing, the broker's own count of timers comes to 0.
    send("orders", "TIMER_DELAY_SEC\u{1}10", "0")?;
    send("orders", "TIMER_DELAY_SEC\u{1}10\u{2}TIMER_DEL_UNIQKEY\u{1}orders+none", "0")?;
    send("jobs", "", "0")?;
    receive(java, true)?;
    expect(&[timers, dead], false)?;
    expect(&[lag, dead], false)?;
    wire::call(java, &commit(2))?;
    expect(&[dead], true)?;

    send("jobs", "", "0")?;
    receive(java, false)?;
    expect(&[lag, dead], false)
}

/// Takes the next of `jobs` with POP.
fn receive(java: SocketAddr, acknowledges: bool) -> Result<()> {
    let names = [("consumerGroup", "workers"), ("topic", "jobs"), ("queueId", "0")];
    let terms =
        [("maxMsgNums", "1"), ("invisibleTime", "5000"), ("pollTime", "0"), ("initMode", "0")];
    let answer = wait::until("the message is received", || {
        let mut pop = request_of(request::POP, &[&names[..], &terms].concat());
        pop.fields.put("bornTime", &Timestamp::now());
        wire::call(java, &pop)
    })?;
    if acknowledges {
        let [at, queue] = ["popTime", "reviveQid"].map(|it| answer.fields.get(it).unwrap_or("0"));
        let handle = format!("0 {at} 5000 {queue} 0 broker-a 0 0");
        let fields = [&names[..], &[("offset", "0"), ("extraInfo", &handle)]].concat();
        wire::call(java, &request_of(request::ACK, &fields))?;
    }
    Ok(())
}

fn commit(offset: u64) -> Frame {
    let names = [("consumerGroup", "billing"), ("topic", "orders"), ("queueId", "0")];
    let mut commit = request_of(request::COMMIT_OFFSET, &names);
    commit.fields.put("commitOffset", &offset);
    commit
}

fn column(rows: &Value, name: &str) -> Value {
    rows.as_array().into_iter().flatten().map(|row| row[name].clone()).collect()
}
