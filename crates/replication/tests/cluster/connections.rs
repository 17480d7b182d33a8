//! The connections between nodes: their encryption, wrong secrets, and forwarded clients.

use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use kerolox_remoting::stream::Stream;
use kerolox_remoting::tls::{AnonymousSession, Identity};
use kerolox_replication::admin::{self, Command};
use kerolox_replication::{Network, Service};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional, duplex};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::cluster::*;
use crate::history::send_to;
use crate::network::{OPERATOR, address};

fn client(port: u16) -> Service {
    Service::Remoting(([192, 0, 2, 1], port).into())
}

async fn echoes(stream: &mut Box<dyn Stream>, bytes: &[u8]) -> bool {
    stream.write_all(bytes).await.unwrap();
    stream.flush().await.unwrap();
    let mut answer = vec![0; bytes.len()];
    stream.read_exact(&mut answer).await.unwrap();
    answer == bytes
}

#[tokio::test(start_paused = true)]
async fn neither_the_log_nor_a_forwarded_client_can_be_read_on_the_network() {
    let cluster = Cluster::of_three().await;
    let ((leader, broker), follower) = (cluster.leader().await, cluster.follower().await);
    let secret = b"a password in the clear";
    cluster.network.record();
    send_to(&broker, "orders", &secret.repeat(1000), "").await.unwrap();
    let mut stream =
        cluster.process(follower).node.forwarder(leader).open(client(1)).await.unwrap();
    assert!(echoes(&mut stream, secret).await);

    let recorded = cluster.network.record();
    assert!(recorded.len() > 1000 * secret.len());
    assert!(!recorded.windows(secret.len()).any(|bytes| bytes == secret));
}

/// It passes the greetings on, ends TLS towards both sides, and passes on what is inside.
async fn stand_between(
    mut caller: Box<dyn Stream>,
    mut callee: Box<dyn Stream>,
) -> std::io::Result<()> {
    let mut hello = [0; 12 + 1 + 32];
    caller.read_exact(&mut hello).await?;
    callee.write_all(&hello).await?;
    callee.read_exact(&mut hello).await?;
    caller.write_all(&hello).await?;
    let own = rcgen::generate_simple_self_signed([]).unwrap();
    let own =
        Identity::from_pem(own.cert.pem().as_bytes(), own.signing_key.serialize_pem().as_bytes());
    let mut caller = AnonymousSession::accept(caller, &own.unwrap()).await?.stream;
    let mut callee = AnonymousSession::connect(callee).await?.stream;
    copy_bidirectional(&mut caller, &mut callee).await.map(drop)
}

#[tokio::test(start_paused = true)]
async fn somebody_between_two_ends_cannot_pass_their_proofs_on() {
    let cluster = Cluster::of_three().await;
    let real = cluster.network.dialer(OPERATOR, CancellationToken::new());
    let intercepted: Network = Arc::new(move |address| {
        let opening = real(address);
        Box::pin(async move {
            let (near, far) = duplex(1 << 16);
            tokio::spawn(stand_between(Box::new(far), opening.await?));
            Ok(Box::new(near) as Box<dyn Stream>)
        })
    });
    let secret = SECRET.parse().unwrap();
    let refusal = admin::run(&intercepted, &secret, &address(1), &Command::Status, |_| {}).await;
    assert!(refusal.unwrap_err().to_string().contains("KEROLOX_CLUSTER_SECRET"));
    assert_eq!(cluster.process(1).node.wrong_signatures(), 1);
}

#[tokio::test(start_paused = true)]
async fn guesses_at_the_secret_are_slowed_down_and_counted() {
    let cluster = Cluster::of_three().await;
    let network = cluster.network.dialer(OPERATOR, CancellationToken::new());
    let wrong = "sixteen other characters".parse().unwrap();
    let guess = async || {
        let refusal = admin::run(&network, &wrong, &address(1), &Command::Status, |_| {}).await;
        refusal.unwrap_err().to_string()
    };
    let began_at = Instant::now();
    for _ in 0..31 {
        assert!(guess().await.contains("KEROLOX_CLUSTER_SECRET"));
    }
    // Simulated time: ten are free, and then there are five in a second.
    assert!(began_at.elapsed() >= 4 * SECOND, "{:?}", began_at.elapsed());
    assert_eq!(cluster.process(1).node.wrong_signatures(), 31);

    let refusals = join_all((0..100).map(|_| guess())).await;
    let unchecked = refusals.iter().filter(|refusal| refusal.contains("was not checked")).count();
    assert!(unchecked >= 90, "{unchecked}");
    cluster.order_at(1, Command::Status).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn forwarded_clients_share_a_connection_and_one_that_does_not_read_holds_up_no_other() {
    let cluster = Cluster::of_three().await;
    let ((leader, _), follower) = (cluster.leader().await, cluster.follower().await);
    let forwarder = cluster.process(follower).node.forwarder(leader);
    let before = cluster.network.connections();
    let mut streams =
        try_join_all((0..2000).map(|port| forwarder.open(client(port)))).await.unwrap();
    // The nodes also greet each other.
    assert!(cluster.network.connections() - before < 20);

    let (stalled, others) = streams.split_at_mut(40);
    let flood = vec![0; 4 << 20];
    let floods =
        join_all(stalled.iter_mut().map(|stream| timeout(SECOND, stream.write_all(&flood))));
    assert!(floods.await.iter().all(Result::is_err), "nothing slowed the writers down");
    for (number, stream) in others.iter_mut().enumerate() {
        assert!(echoes(stream, &number.to_be_bytes()).await);
    }

    let mut last = streams.pop().unwrap();
    drop(streams);
    last.write_all(b"the end").await.unwrap();
    last.shutdown().await.unwrap();
    let mut rest = Vec::new();
    last.read_to_end(&mut rest).await.unwrap();
    assert_eq!(rest, b"the end");
}

#[tokio::test(start_paused = true)]
async fn clients_with_a_connection_each_are_refused_for_the_true_cause_at_their_limit() {
    let cluster = Cluster::of_three().await;
    let ((leader, _), follower) = (cluster.leader().await, cluster.follower().await);
    let node = cluster.process(follower).node;
    let opened = (0..CLIENT_TUNNELS_MAX).map(|port| node.tunnel(leader, client(port as u16)));
    let mut tunnels = try_join_all(opened).await.unwrap();
    let refusal = node.tunnel(leader, client(99)).await.err().unwrap().to_string();
    assert!(refusal.contains("open-file limit"), "{refusal}");
    cluster.order(Command::Status).await.unwrap();

    tunnels.pop();
    until("there is room again", async || node.tunnel(leader, client(99)).await.ok()).await;
}
