//! Whole clusters of brokers in one thread, on simulated disks, clocks and a simulated network.

#![allow(clippy::unwrap_used)]

mod cluster;
mod faults;
mod hasty_disk;
mod history;
mod host;
mod members;
mod network;
mod protection;
mod seeds;
mod simulation;
mod stored;
