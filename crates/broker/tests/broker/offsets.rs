//! Committed offsets, and where a group without one starts.

use kerolox_message::QueueOffset;

use crate::fixture::*;

const START: Option<QueueOffset> = Some(QueueOffset(0));

#[tokio::test]
async fn a_new_group_starts_a_young_queue_at_its_first_message_and_never_skips_an_added_one() {
    let mut f = Fixture::with(|settings| settings.young_queue_bytes = 10_000).await;
    f.put_topic("orders", 1).await;
    for body in numbered(0..10, 10) {
        f.send("orders", body).await;
    }
    assert_eq!(f.offsets.start("billing", "orders", 0), START);
    let commit = f.offsets.commit("billing", "orders", 0, QueueOffset(10)).await;
    commit.unwrap().durable().await.unwrap();

    f.put_topic("orders", 3).await;
    f.try_send("orders", 1, "added", "").await.unwrap();
    f.send("traffic", [b'x'; 10_000]).await;
    for stop in EVERY_STOP {
        f.restart(stop).await;
        let starts = |group| [0, 1, 2].map(|queue| f.offsets.start(group, "orders", queue));
        assert_eq!(starts("billing"), [Some(QueueOffset(10)), START, START]);
        assert_eq!(starts("newcomer"), [None, None, START]);
    }
}

#[tokio::test]
async fn a_commit_counts_at_once_and_reaches_the_log_unasked() {
    let mut f = Fixture::new().await;
    f.put_topic("orders", 1).await;
    let committed = |f: &Fixture| f.offsets.committed("billing", "orders", 0);
    f.groups.get("billing").await.unwrap();
    f.disk.stall(true);
    f.offsets.commit("billing", "orders", 0, QueueOffset(7)).await.unwrap();
    assert_eq!(committed(&f), Some(QueueOffset(7)));
    f.until("it is being written", async || f.disk.has_stalled_sync()).await;
    f.disk.stall(false);
    f.send("orders", "behind the commit").await;
    f.restart(Stop::PowerCut(0)).await;
    assert_eq!(committed(&f), Some(QueueOffset(7)));

    f.offsets.commit("billing", "orders", 0, QueueOffset(3)).await.unwrap();
    f.restart(Stop::Clean).await;
    assert_eq!(committed(&f), Some(QueueOffset(3)));
}

#[tokio::test]
async fn a_deleted_group_finds_its_offsets_again_only_if_they_were_kept() {
    for keeps_offsets in [true, false] {
        let mut f = Fixture::new().await;
        f.put_topic("orders", 1).await;
        let commit = f.offsets.commit("billing", "orders", 0, QueueOffset(7)).await;
        commit.unwrap().durable().await.unwrap();
        f.groups.delete("billing", keeps_offsets).await.unwrap();
        f.restart(Stop::Clean).await;
        assert_eq!(f.offsets.committed("billing", "orders", 0), None);
        f.groups.get("billing").await.unwrap();
        let expected = keeps_offsets.then_some(QueueOffset(7));
        assert_eq!(f.offsets.committed("billing", "orders", 0), expected);
    }
}
