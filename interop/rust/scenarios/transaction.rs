//! Transactions. Brokers check after 3 s, and then each second, 10 times in all.

use std::future::ready;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use kerolox_client::{BoxError, Client, Decision, Delivery, Error, Receipt, TransactionProducer};
use tokio::sync::oneshot;

use crate::fixture::{CALL_TIMEOUT, Fixture, await_equal, await_value, number, numbers, sorted};
use crate::inbox::Inbox;
use crate::{Scenario, scenarios};

pub const ALL: &[Scenario] = scenarios![
    run_out_of_checks_and_resume,
    immunity_holds_checks_back,
    commit_and_roll_back,
    checker_settles_errors_and_panics,
    successor_settles_what_was_left_open,
    no_check_beside_the_local_transaction,
    refusals,
];

/// A producer on a client of its own. `decide` also gets how often the message has been checked.
async fn start(
    f: &Fixture,
    decide: impl Fn(u64, usize) -> Decision + Send + Sync + 'static,
) -> Result<(TransactionProducer, Inbox)> {
    let checks = Inbox::default();
    let seen = checks.clone();
    let checker = move |half: Delivery| {
        seen.add(&half);
        let count = seen.numbers().iter().filter(|&&each| each == number(&half)).count();
        ready(Ok(decide(number(&half), count)))
    };
    let producer = f.connect(Client::builder()).await?.producer(&f.group).timeout(CALL_TIMEOUT);
    Ok((producer.transactional([&f.topic], checker).await?, checks))
}

async fn send(
    tx: &TransactionProducer,
    f: &Fixture,
    body: u64,
    local: Decision,
) -> Result<Receipt, Error> {
    tx.send(f.message(body), |_| ready(Ok(local))).await
}

fn undecided(outcome: Result<Receipt, Error>) -> Receipt {
    match outcome {
        Err(Error::Undecided { receipt, local: Decision::Unknown, .. }) => *receipt,
        other => panic!("it should be undecided, and is {other:?}"),
    }
}

async fn commit_and_roll_back(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    let (tx, _) = start(&f, |_, _| Decision::Unknown).await?;
    let rolled_back = send(&tx, &f, 0, Decision::Rollback).await;
    assert!(matches!(rolled_back, Err(Error::RolledBack { .. })), "{rolled_back:?}");

    let (admin, queue, large) = (f.admin().await?, f.queue(0), "compressed ".repeat(1000));
    let local = async |_| {
        assert_eq!(admin.max_offset(&queue).await?, 0);
        Ok(Decision::Commit)
    };
    let receipt = tx.send(f.message(&large).tag("paid"), local).await?;
    let first = f.read(f.queue(0), 1).await?.remove(0);
    assert_eq!((&*first.id(), first.tag()), (receipt.id(), Some("paid")));
    assert_eq!(first.body(), &large);
    Ok(())
}

async fn checker_settles_errors_and_panics(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    let (tx, checks) = start(&f, |number, count| match (number, count) {
        (0, _) => Decision::Rollback,
        (_, 1) => panic!("it is meant to panic"),
        _ => Decision::Commit,
    })
    .await?;
    undecided(send(&tx, &f, 0, Decision::Unknown).await);
    undecided(tx.send(f.message(1), async |_| Err("it is meant to fail".into())).await);
    undecided(tx.send(f.message(2), async |_| panic!("it is meant to panic")).await);
    assert_eq!(sorted(numbers(&f.read(f.queue(0), 2).await?)), [1, 2]);
    assert!(checks.numbers().contains(&0) && checks.numbers().len() >= 5);
    assert_eq!(checks.deliveries()[0].topic(), f.topic);
    Ok(())
}

/// The successor never sends, and the first producer's client stays connected.
async fn successor_settles_what_was_left_open(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    let (first, _) = start(&f, |_, _| Decision::Unknown).await?;
    let half = undecided(send(&first, &f, 0, Decision::Unknown).await);
    drop(first);
    let _successor = start(&f, |_, _| Decision::Commit).await?;
    assert_eq!(f.read(f.queue(0), 1).await?[0].id(), half.id());
    Ok(())
}

async fn no_check_beside_the_local_transaction(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    let (tx, checks) =
        start(&f, |number, _| if number == 0 { Decision::Rollback } else { Decision::Unknown })
            .await?;
    // It runs until a later message has been checked twice, so its own check has come by then.
    let local = async |_| {
        undecided(send(&tx, &f, 1, Decision::Unknown).await);
        await_value("a second check", true, || checks.numbers().len() >= 2).await?;
        Ok(Decision::Commit)
    };
    tx.send(f.message(0), local).await?;
    assert_eq!(checks.numbers()[..2], [1, 1]);
    assert_eq!(numbers(&f.read(f.queue(0), 1).await?), [0]);
    Ok(())
}

async fn immunity_holds_checks_back(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    let (tx, checks) = start(&f, |_, _| Decision::Commit).await?;
    let (sent_at, immunity) = (SystemTime::now(), Duration::from_secs(7));
    let message = f.message(0).check_immunity(immunity);
    undecided(tx.send(message, |_| ready(Ok(Decision::Unknown))).await);
    f.read(f.queue(0), 1).await?;
    assert!(checks.arrivals()[0].0 >= sent_at + immunity - Duration::from_millis(1));
    Ok(())
}

async fn run_out_of_checks_and_resume(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    let decide = |_, count| if count > 10 { Decision::Commit } else { Decision::Unknown };
    let (tx, checks) = start(&f, decide).await?;
    let half = undecided(send(&tx, &f, 0, Decision::Unknown).await);
    let admin = f.admin().await?;
    await_equal("the abandoned copies", true, || async {
        Ok(!admin.find_by_id("TRANS_CHECK_MAX_TIME_TOPIC", half.id(), ..).await?.is_empty())
    })
    .await?;
    assert_eq!((checks.numbers().len(), admin.max_offset(&f.queue(0)).await?), (10, 0));
    admin.resume_checks(&f.topic, half.offset_id()).await?;
    assert_eq!(f.read(f.queue(0), 1).await?[0].id(), half.id());
    Ok(())
}

async fn refusals(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    let checker = |_| ready(Ok::<_, BoxError>(Decision::Unknown));
    let tx = f.producer().await?.transactional([&f.topic], checker).await?;
    let second = f.producer().await?.transactional([&f.topic], checker).await;
    assert!(matches!(second, Err(Error::Invalid { .. })));

    for message in [f.message(""), kerolox_client::Message::new("unnamed", "body")] {
        let (ran, mut has_run) = oneshot::channel();
        let outcome = tx.send(message, |_| {
            ready(ran.send(()).or(Err("unheard".into())).map(|()| Decision::Commit))
        });
        assert!(matches!(outcome.await, Err(Error::Invalid { .. })) && has_run.try_recv().is_err());
    }
    let plain = f.send(0..1).await?.remove(0);
    let resumed = f.admin().await?.resume_checks(&f.topic, plain.offset_id()).await;
    assert!(matches!(resumed, Err(Error::Invalid { .. })), "{resumed:?}");
    Ok(())
}
