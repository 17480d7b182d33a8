//! Flipped bits, for the simulation.

use std::collections::BTreeSet;

use fastrand::Rng;
use kerolox_replication::NodeId;
use kerolox_replication::admin::Role;
use tracing::info;

use crate::cluster::{Cluster, Machine};
use crate::history::History;
use crate::log_files::{self, HEADER_BYTES};

/// Flips bits in committed entries, on any node, and always leaves one intact copy.
pub struct BitRot {
    /// Damage to a header can make a node cut its log and abstain. So that the others stay a majority
    /// and keep their copies, only this node gets any, and only if there are three.
    weak_node: Option<NodeId>,
    /// Each node and entry that has had a flip, repaired or not.
    flipped: BTreeSet<(NodeId, u64)>,
}

impl BitRot {
    pub fn new(cluster: &Cluster, rng: &mut Rng) -> Self {
        let count = cluster.machines.len() as NodeId;
        Self { weak_node: (count >= 3).then(|| rng.u64(1..=count)), flipped: BTreeSet::new() }
    }

    pub fn count(&self) -> usize {
        self.flipped.len()
    }

    pub fn flip_a_bit(&mut self, cluster: &Cluster, history: &History, rng: &mut Rng) {
        let (&node, machine) = rng.choice(&cluster.machines).unwrap();
        let mut entries = log_files::synced_entries(&machine.disk);
        // Damage to an entry that no later one shows as synced cannot be told from a torn write.
        let limit = entries.last().map_or(0, |last| last.durable).min(history.committed_position());
        entries.retain(|entry| {
            entry.bytes.end <= limit && entry.bytes.end > entry.bytes.start + HEADER_BYTES
        });
        let Some(entry) = rng.choice(entries) else { return };
        let payload = entry.bytes.start + HEADER_BYTES..entry.bytes.end;
        let is_damaged = |id: NodeId| self.flipped.contains(&(id, entry.bytes.start));
        let Some((leader, _)) = cluster.leaders().pop() else { return };
        let members = cluster.process(leader).node.status().nodes;
        // A node that is about to be taken out leaves its copies to one that has caught up.
        let is_voter = |id| members.iter().any(|it| it.id == id && it.role != Role::Learner);
        let own = log_files::read(&machine.disk, payload.clone());
        let has_copy = |(&id, other): (&NodeId, &Machine)| {
            id != node
                && Some(id) != self.weak_node
                && !is_damaged(id)
                && log_files::synced_entries(&other.disk).iter().any(|it| it.bytes == entry.bytes)
                && log_files::read(&other.disk, payload.clone()) == own
                && is_voter(id)
        };
        if is_damaged(node) || !cluster.machines.iter().any(has_copy) {
            return;
        }
        let position = if Some(node) == self.weak_node && rng.u8(..3) == 0 {
            // Not its length, by which the next entry is found here.
            entry.bytes.start + rng.u64(8..24)
        } else {
            rng.u64(payload)
        };
        info!("== a bit flips at {position}, node {node}");
        log_files::flip_bit(&machine.disk, position);
        self.flipped.insert((node, entry.bytes.start));
    }
}
