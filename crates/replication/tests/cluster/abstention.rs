//! Nodes that have lost entries which they once held.

use std::sync::Arc;

use kerolox_replication::admin::Command;
use kerolox_replication::{NodeId, recover_alone};
use kerolox_store::{SimulatedDisk, Store};
use tokio::time::sleep;

use crate::cluster::*;
use crate::history::History;
use crate::log_files;

impl Cluster {
    /// Restarts a node, and gives its directory as it was then.
    async fn copy_directory(&mut self, node: NodeId) -> SimulatedDisk {
        self.kill(node);
        let stopped = self.machines[&node].disk.clone();
        let copy = stopped.kill();
        self.machine(node).disk = stopped.kill();
        self.start(node).await;
        sleep(6 * SECOND).await;
        copy
    }

    fn abstains(&self, node: NodeId) -> bool {
        let reports = self.process(node).node.status().details.unwrap().nodes;
        reports.iter().any(|report| report.id == node && report.is_abstaining)
    }
}

#[tokio::test(start_paused = true)]
async fn a_follower_on_an_older_copy_of_its_disk_is_refilled_and_votes_again() {
    let (mut cluster, history) = (Cluster::of_three().await, History::default());
    let (follower, (leader, broker)) = (cluster.follower().await, cluster.leader().await);
    let older = cluster.copy_directory(follower).await;
    history.send_many(&broker, 5, 10).await;
    sleep(SECOND).await;

    cluster.kill(follower);
    cluster.machine(follower).disk = older;
    cluster.start(follower).await;
    sleep(5 * SECOND).await;
    cluster.kill(leader);
    assert_eq!(history.read(&*cluster.crown(follower).await, 0).await.unwrap(), 5);
}

/// Five messages are on the leader and on one follower only. That follower loses them by `lose`, and
/// the leader goes down. Gives the leader and that follower.
async fn with_one_copy_left(
    lose: fn(&History, &SimulatedDisk, SimulatedDisk) -> SimulatedDisk,
) -> (Cluster, History, [NodeId; 2]) {
    let (mut cluster, history) = (Cluster::of_three().await, History::default());
    let (loser, (leader, broker)) = (cluster.follower().await, cluster.leader().await);
    let behind = 6 - leader - loser;
    history.send_many(&broker, 1, 10).await;
    sleep(SECOND).await;
    let older = cluster.copy_directory(loser).await;
    // The two followers still hear each other.
    cluster.network.cut(leader, behind);
    cluster.network.cut(behind, leader);
    history.send_many(&broker, 5, 10).await;
    sleep(6 * SECOND).await;

    cluster.kill(leader);
    cluster.kill(loser);
    cluster.network.heal();
    cluster.machine(loser).disk = lose(&history, &cluster.machines[&loser].disk, older);
    cluster.start(loser).await;
    sleep(30 * SECOND).await;
    assert!(cluster.leaders().is_empty() && cluster.abstains(loser));

    // Nobody else remembers after this.
    for node in [loser, behind] {
        cluster.cut_power(node);
        cluster.start(node).await;
    }
    sleep(30 * SECOND).await;
    assert!(cluster.leaders().is_empty() && cluster.abstains(loser));
    (cluster, history, [leader, loser])
}

#[tokio::test(start_paused = true)]
async fn a_node_on_an_older_copy_elects_no_leader_that_lacks_what_it_has_lost() {
    let (mut cluster, history, [leader, loser]) = with_one_copy_left(|_, _, older| older).await;
    cluster.start(leader).await;
    assert_eq!(history.read(&*cluster.crown(loser).await, 0).await.unwrap(), 6);
    assert!(!cluster.abstains(loser));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_cuts_its_log_at_a_damaged_header_elects_no_such_leader_either() {
    let damage = |history: &History, disk: &SimulatedDisk, _| {
        let entries = log_files::synced_entries(disk);
        let entry = entries.iter().find(|entry| entry.bytes.contains(&history.position_of(1)));
        log_files::flip_bit(disk, entry.unwrap().bytes.start);
        disk.clone()
    };
    let (mut cluster, history, [leader, loser]) = with_one_copy_left(damage).await;
    cluster.start(leader).await;
    assert_eq!(history.read(&*cluster.crown(loser).await, 0).await.unwrap(), 6);
}

#[tokio::test(start_paused = true)]
async fn an_abstaining_node_goes_on_alone_once_the_loss_is_accepted() {
    let (mut cluster, _, [_, loser]) = with_one_copy_left(|_, _, older| older).await;
    cluster.running().into_iter().for_each(|node| cluster.kill(node));
    let store = Store::open(Arc::new(cluster.machines[&loser].disk.clone())).unwrap();
    cluster.machine(loser).peers = recover_alone(store).unwrap();
    cluster.start(loser).await;
    assert_eq!(cluster.order(Command::Status).await.unwrap().leader, Some(loser));
}

#[tokio::test(start_paused = true)]
async fn a_node_on_an_older_copy_gives_a_deposed_leader_no_majority() {
    let (mut cluster, history) = (Cluster::of_three().await, History::default());
    let ((deposed, _), restored) = (cluster.leader().await, cluster.follower().await);
    let third = 6 - deposed - restored;
    let older = cluster.copy_directory(restored).await;
    cluster.network.isolate(deposed);
    cluster.leader_but(deposed).await;
    let broker = until("it leads", async || {
        cluster.order_at(restored, Command::Transfer(Some(restored))).await.ok()?;
        cluster.leaders().pop().filter(|(node, _)| *node == restored)
    });
    history.send_many(&broker.await.1, 5, 10).await;
    sleep(6 * SECOND).await;

    cluster.kill(restored);
    cluster.machine(restored).disk = older;
    cluster.start(restored).await;
    until("it knows", async || cluster.abstains(restored).then_some(())).await;
    cluster.kill(third);
    cluster.network.heal();
    for _ in 0..300 {
        assert!(cluster.leaders().is_empty());
        sleep(SECOND / 10).await;
    }
}

#[tokio::test(start_paused = true)]
async fn two_nodes_that_have_cut_their_logs_elect_the_third_which_is_whole() {
    let (mut cluster, history) = (Cluster::of_three().await, History::default());
    history.send_many(&cluster.leader().await.1, 10, 10).await;
    sleep(3 * SECOND).await;
    (1..=3).for_each(|node| cluster.kill(node));
    for node in [1, 2] {
        let disk = &cluster.machines[&node].disk;
        let entries = log_files::synced_entries(disk);
        let entry = entries.iter().find(|entry| entry.bytes.contains(&history.position_of(node)));
        log_files::flip_bit(disk, entry.unwrap().bytes.start);
    }
    cluster.start_all().await;
    assert_eq!(cluster.leader().await.0, 3);
    assert_eq!(history.read(&*cluster.crown(1).await, 0).await.unwrap(), 10);
}
