//! The first start on a store of the first release.

use std::path::Path;
use std::sync::Arc;

use kerolox_broker::{Settings, care};
use kerolox_store::{HIGHEST_LEVEL, SimulatedDisk};

use crate::fixture::*;
use crate::stored::{END, expect_contents};

const STORE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/stored/broker-1");

fn old_store() -> SimulatedDisk {
    SimulatedDisk::load(Path::new(STORE)).unwrap()
}

/// The first release refuses any but 1.
fn format_version(disk: &SimulatedDisk) -> u32 {
    u32::from_be_bytes(disk.contents("identity")[8..12].try_into().unwrap())
}

#[tokio::test]
async fn a_new_store_and_an_old_one_are_at_the_highest_level_before_anything_is_served() {
    for disk in [SimulatedDisk::default(), old_store()] {
        let f = Fixture::open(disk, Settings::default(), END).await.unwrap();
        assert_eq!(f.level(), HIGHEST_LEVEL);
        assert_eq!(format_version(&f.stop(Stop::PowerCut(0)).await), HIGHEST_LEVEL);
    }
}

#[tokio::test]
async fn a_check_leaves_an_old_store_to_the_old_release() {
    let disk = old_store();
    assert!(care::check(Arc::new(disk.clone())).unwrap().is_sound());
    care::settle(Arc::new(disk.clone())).await.unwrap();
    assert_eq!(format_version(&disk), 1);
}

#[tokio::test]
async fn a_power_cut_at_each_step_of_the_migration_loses_nothing() {
    for operations in 0.. {
        let disk = old_store();
        disk.lose_power_after(operations);
        let settings = Settings { retention: Some(1000 * HOUR), ..Settings::default() };
        let has_ended = match Fixture::open(disk.clone(), settings, END).await {
            Ok(f) => f.close().await.is_ok(),
            Err(_) => false,
        };
        expect_contents(Path::new(STORE), disk.cut_power(operations)).await;
        if has_ended {
            assert!(operations > 10, "the migration took only {operations} steps");
            return;
        }
    }
}

/// The flag may have been forgotten at that very start, or the store be a backup.
#[tokio::test]
async fn old_messages_count_as_unseen_and_then_age_by_their_store_times() {
    for (age, hours_left) in [(100 * DAY, 24), (10 * HOUR, 62)] {
        let f = Fixture::open(old_store(), Settings::default(), END + age).await.unwrap();
        for group in ["billing", "shipping", "audit"] {
            f.groups.delete(group, false).await.unwrap();
        }
        f.advance((hours_left - 1) * HOUR).await;
        f.retain().await;
        assert_eq!(f.offsets_in("orders", 1), 0..3);
        f.advance(HOUR + SECOND).await;
        f.until("they expire", async || f.offsets_in("orders", 1) == (3..3)).await;
    }
}
