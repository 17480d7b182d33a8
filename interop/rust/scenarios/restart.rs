//! The name server and the broker go away and come back, under running clients.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use kerolox_client::Error;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::fixture::{Fixture, await_value};
use crate::inbox::Inbox;
use crate::{Scenario, scenarios, server};

pub const ALL: &[Scenario] = scenarios![sigterm, kill];

/// More than a sender manages before its scenario's deadlines pass.
const SENDS_MAX: u64 = 100_000;

/// The Java broker registers every 30 s.
const REGISTRATION_PATIENCE: Duration = Duration::from_secs(70);

async fn sigterm(f: Fixture) -> Result<()> {
    ride_out(f, "stop").await
}

async fn kill(f: Fixture) -> Result<()> {
    ride_out(f, "kill").await
}

/// The same clients go on afterwards, and nothing that was acknowledged is missing.
async fn ride_out(f: Fixture, ending: &str) -> Result<()> {
    f.create_topic(4).await?;
    let (plain, ordered) = <(Inbox, Inbox)>::default();
    let _plain = f.consumer().await?.start(plain.handler()).await?;
    let other_group = f.client().await?.consumer(format!("{}_ordered", f.group));
    let other_group = other_group.subscribe(&f.topic, "*").ordered();
    let _ordered = other_group.start(ordered.handler()).await?;

    let acknowledged = Mutex::new(BTreeSet::new());
    let producer = f.producer().await?.timeout(Duration::from_secs(3));
    let traffic = async {
        for number in 0..SENDS_MAX {
            if producer.send(f.message(number)).await.is_ok() {
                acknowledged.lock().insert(number);
            }
            sleep(Duration::from_millis(5)).await;
        }
    };
    let catch_up = async || {
        let goal = acknowledged.lock().len() + 50;
        await_value("whether sends succeed", true, || acknowledged.lock().len() >= goal).await?;
        let sent = acknowledged.lock().clone();
        for inbox in [&plain, &ordered] {
            let missing = || sent.difference(&BTreeSet::from_iter(inbox.numbers())).count();
            await_value("the number of missing messages", 0, missing).await?;
        }
        anyhow::Ok(())
    };
    let restarts = async {
        catch_up().await?;
        server(ending).await?;
        let send = producer.send(f.message(SENDS_MAX)).await;
        let queues = f.admin().await?.queues(&f.topic).await;
        server("start").await?;
        // It is unknown if it left before the client saw the connection close.
        let failed = matches!(send, Err(Error::Unreachable { .. } | Error::OutcomeUnknown { .. }));
        assert!(failed, "{send:?}");
        assert!(matches!(queues, Err(Error::NoNameServer { .. })), "{queues:?}");
        catch_up().await?;
        // These clients kept their routes. The next scenario needs the name server to have them.
        let admin = f.admin().await?;
        let registered = async {
            while admin.queues(&f.topic).await.is_err() {
                sleep(Duration::from_millis(50)).await;
            }
        };
        timeout(REGISTRATION_PATIENCE, registered).await.context("the broker did not register")
    };
    tokio::select! {
        () = traffic => anyhow::bail!("the traffic ran out"),
        outcome = restarts => outcome,
    }
}
