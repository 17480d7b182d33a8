//! Pulls: their outcomes, filters and waiting.

use kerolox_broker::pull::Status;
use kerolox_broker::stats::Boundary;

use crate::fixture::*;

#[tokio::test]
async fn a_pull_says_where_to_go_on() {
    let f = Fixture::new().await;
    for tag in ["paid", "sent", "paid", "sent"] {
        f.try_send("orders", 0, tag, &property("TAGS", tag)).await.unwrap();
    }
    let table: [(_, _, _, &[u64]); 5] = [
        (1, "*", Status::Found, &[1, 2, 3]),
        (0, "paid || lost", Status::Found, &[0, 2]),
        (3, "paid", Status::NothingMatched, &[]),
        (4, "*", Status::NothingNew, &[]),
        (u64::MAX, "*", Status::OffsetMoved, &[]),
    ];
    for (offset, tags, status, expected) in table {
        let pulled = f.pull("orders", 0, offset, tags).await.read().await.unwrap();
        let found: Vec<_> = messages(&pulled.records).iter().map(|each| each.offset).collect();
        assert_eq!((pulled.status, pulled.next.0, &found[..]), (status, 4, expected));
    }
}

#[tokio::test]
async fn a_waiting_pull_wakes_for_its_own_queue_only() {
    let f = Fixture::new().await;
    f.put_topic("orders", 2).await;
    let mut pull = f.pull("orders", 0, 0, "*").await;
    assert_eq!(pull.read().await.unwrap().status, Status::NothingNew);
    let woken = async {
        pull.arrival().await;
        f.offsets_in("orders", 0)
    };
    let (offsets, ()) = tokio::join!(tokio::time::timeout(MINUTE, woken), async {
        f.try_send("orders", 1, "elsewhere", "").await.unwrap();
        tokio::task::yield_now().await;
        f.send("orders", "here").await;
    });
    assert_eq!(offsets, Ok(0..1));
    assert_eq!(messages(&pull.read().await.unwrap().records)[0].body, "here");
}

#[tokio::test]
async fn offsets_are_found_by_time_across_checkpoints() {
    let mut f = Fixture::new().await;
    let start = f.now();
    for stop in EVERY_STOP.into_iter().rev() {
        f.sends.send(&request("orders", 0, &[entry(b"x", ""); 200])).await.unwrap();
        f.advance(MINUTE);
        f.restart(stop).await;
    }
    for (seconds, lower, upper) in [(0, 0, 199), (1, 200, 199), (60, 200, 399), (121, 600, 599)] {
        let at = |boundary| f.stats.offset_at("orders", 0, start + seconds * SECOND, boundary);
        let found = (at(Boundary::Lower).await.unwrap().0, at(Boundary::Upper).await.unwrap().0);
        assert_eq!(found, (lower, upper), "after {seconds} s");
    }
    assert_eq!(f.stats.earliest_time("orders", 0).await.unwrap(), Some(start));
}
