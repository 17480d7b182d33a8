//! Crowds of clients, and clients that do not read, connected through the followers of a cluster.

use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::join_all;
use kerolox_remoting::{Connection, Options, Reply, Session};
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use serde_json::Value;
use tokio::net::TcpSocket;

use super::*;

/// Three nodes, the leader first, and a function that gives all that they have logged.
async fn start_three(descriptors: usize) -> (Vec<Server>, impl Fn() -> String) {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let logs = Mutex::new(Vec::new());
    let start = |_: &str, flags: &[&str]| {
        let caps = Caps { descriptors, memory_mib: 1024 };
        let (server, log) = spawn_capped(Arc::new(TempDir::new().unwrap()), caps, flags);
        logs.lock().push(log);
        server
    };
    let nodes = Server::start_three_by(start).await;
    let logs = logs.into_inner();
    (nodes, move || logs.iter().map(|log| fs::read_to_string(log).unwrap()).collect())
}

fn cluster(node: &Server, action: &str) -> Value {
    let mut command = kerolox();
    command.args(["cluster", action, "--json", "--peer", &node.peer.to_string()]);
    let (is_success, printed) = run(command.envs([CLUSTER_SECRET]));
    assert!(is_success, "{printed}");
    printed.parse().unwrap()
}

struct CountNotices(Arc<AtomicUsize>);

impl Session for CountNotices {
    async fn request(&mut self, request: Frame, _: Reply) {
        assert_eq!(request.code, 40);
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

const GROUPS: [&str; 5] = ["a", "b", "c", "d", "e"];
const MEMBERS: usize = 1000;

async fn join(node: &Server, number: usize, notices: &Arc<AtomicUsize>) -> Client {
    let (input, output) = TcpStream::connect(node.broker).await.unwrap().into_split();
    let (connection, driver) = Connection::new(node.broker, Arc::new(Options::default()));
    tokio::spawn(driver.run(input, output, CountNotices(notices.clone())));
    let groups = GROUPS.map(|group| json!({"groupName": group}));
    let heartbeat = json!({"clientID": format!("member-{number}"), "consumerDataSet": groups});
    let client = Client(connection);
    client.ok(Frame::new(34).with_json(&heartbeat)).await;
    client
}

async fn is_whole(client: &Client, group: &str) -> bool {
    let answer = client.call(request(38, &[("consumerGroup", group)])).await;
    answer.code == 0 && text(&answer).matches("member-").count() == MEMBERS
}

#[tokio::test]
async fn a_thousand_members_of_five_groups_outlive_a_transfer_and_a_killed_leader() {
    let (mut nodes, _) = start_three(4096).await;
    let notices = Arc::new(AtomicUsize::new(0));
    let mut crowd = Vec::new();
    for number in 0..MEMBERS {
        crowd.push(join(&nodes[1 + number % 2], number, &notices).await);
    }
    let first_leader = cluster(&nodes[1], "status")["leader"].to_string();

    for is_killed in [false, true] {
        let before = cluster(&nodes[1], "status")["term"].as_u64();
        notices.store(0, Ordering::Relaxed);
        if is_killed {
            nodes[0].stop(Signal::KILL);
        } else {
            cluster(&nodes[1], "transfer");
        }
        let is_stored = async || crowd[0].call(send("t", "m")).await.code == 0;
        until("a send is stored", is_stored).await;
        let term = cluster(&nodes[1], "status")["term"].as_u64();
        for group in GROUPS {
            until("the group has re-formed", async || is_whole(&crowd[1], group).await).await;
        }
        join_all(crowd.iter().map(|client| client.ok(send("t", "m")))).await;

        assert!(term > before && cluster(&nodes[1], "status")["term"].as_u64() == term);
        // Told of every join, they would get 500 each.
        let each = notices.load(Ordering::Relaxed) / (MEMBERS * GROUPS.len());
        assert!(each < 10, "each member got {each} notices for each group");
        if !is_killed {
            let mut back = kerolox();
            back.args(["cluster", "transfer", &first_leader, "--peer", &nodes[1].peer.to_string()]);
            assert!(run(back.envs([CLUSTER_SECRET])).0);
            until("it leads again", async || nodes[0].metric("kerolox_leader", &[]) == Some(1.0))
                .await;
            until("all are back", async || is_whole(&crowd[1], GROUPS[4]).await).await;
        }
    }
}

#[tokio::test]
async fn more_clients_are_forwarded_than_the_peer_port_has_connections_and_operators_get_in() {
    // The peer port takes 99 connections, and each node 396 clients.
    let (nodes, logs) = start_three(1024).await;
    let mut crowd = Vec::new();
    for number in 0..780 {
        let client = nodes[1 + number % 2].connect().await;
        client.ok(send("t", "m")).await;
        crowd.push(client);
    }
    for node in &nodes {
        let status = cluster(node, "status");
        assert!(status["nodes"].as_array().unwrap().iter().all(|it| it["is_reachable"] == true));
    }
    assert!(!logs().contains("refused a"), "{}", logs());
}

#[tokio::test]
async fn clients_that_never_read_through_a_follower_are_cut_off_and_the_others_go_on() {
    let (nodes, logs) = start_three(1024).await;
    let (bystander, term) =
        (nodes[1].connect().await, cluster(&nodes[1], "status")["term"].clone());
    bystander.ok(send("t", vec![7; 4 * MIB])).await;
    let mut stalled = Vec::new();
    for _ in 0..80 {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(4096).unwrap();
        let mut socket = socket.connect(nodes[1].broker).await.unwrap();
        socket.write_all(&encode(&pull("t", 0, "*")).repeat(2)).await.unwrap();
        stalled.push(socket);
    }
    let mut count = 0;
    until("some are cut off", async || {
        bystander.ok(send("calm", "m")).await;
        assert_eq!(bodies(&bystander.ok(pull("calm", count, "*")).await), ["m"]);
        count += 1;
        logs().contains("too slow to read its answers")
    })
    .await;
    assert_eq!(cluster(&nodes[1], "status")["term"], term);
}
