//! The limits on time, by the real clock.

use std::time::{Duration, Instant};

use kerolox_grpc::client::{Client as Grpc, ask};

use super::*;

async fn takes<T>(seconds: u64, work: impl Future<Output = T>) -> T {
    let (began_at, least) = (Instant::now(), Duration::from_secs(seconds));
    let outcome = tokio::time::timeout(least + Duration::from_secs(5), work).await;
    assert!(began_at.elapsed() >= least, "{:?} is under {seconds} s", began_at.elapsed());
    outcome.unwrap_or_else(|_| panic!("it took well over {seconds} s"))
}

#[tokio::test]
#[ignore = "a soak"]
async fn every_wait_ends_at_its_limit() {
    let server = Capped::start(USUAL, &[]).await;
    let (client, hour) = (&server.client, Duration::from_secs(3600));
    let park = async |request| client.0.call(request, hour).await.unwrap().code;
    let pull =
        takes(100, park(with(parked(pull("t", 0, "*")), &[("suspendTimeoutMillis", "999999")])));
    let pop = takes(100, park(with(pop(1), &[("pollTime", "999999")])));

    let grpc = Grpc::connect(server.grpc, "client").await.unwrap();
    let receive = takes(20, grpc.receive(ask::receive("other", "t", hour)));

    let mut mute_member = having_sent(server.broker, &encode(&heartbeat("mute", 1, "*"))).await;
    first_answer(&mut mute_member).await;
    let relayed = takes(10, park(request(307, &[("consumerGroup", "mute"), ("clientId", "c")])));

    let silent = |bytes: &'static [u8]| {
        let address = server.broker;
        takes(120, async move { having_sent(address, bytes).await.read_u8().await.is_err() })
    };
    let (pull, pop, receive, relayed, mute, halted) =
        tokio::join!(pull, pop, receive, relayed, silent(b""), silent(b"\0\0\0"));
    assert_eq!((pull, pop, relayed, mute, halted), (19, 210, 207, true, true));
    assert_eq!(receive.unwrap().messages, []);
    server.carries_on().await;
}
