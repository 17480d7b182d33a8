//! Running out of file descriptors.

use std::time::{Duration, Instant};

use kerolox_remoting::Format;
use rustix::process::{Resource, Rlimit, Signal, prlimit};

use super::*;

const FEW: Caps = Caps { descriptors: 256, ..USUAL };

/// Segments then have 2 MiB.
const SMALL_LOG: [&str; 1] = ["--retention-size=16MiB"];

fn open_files(server: &Server) -> usize {
    fs::read_dir(format!("/proc/{}/fd", server.pid().as_raw_pid())).unwrap().count()
}

fn has_first_segment(server: &Server) -> bool {
    server.data.path().join("broker/00000000000000000000.log").exists()
}

async fn fill(client: &Client, mib: usize) {
    for _ in 0..mib {
        client.ok(send("t", vec![7; MIB])).await;
    }
}

/// A server whose first segment is not open, as it has started since.
async fn start_with_old_messages() -> Capped {
    let mut first = Server::start(&SMALL_LOG);
    fill(&first.connect().await, 6).await;
    assert!(first.stop(Signal::TERM).success());
    Capped::start_in(first.data.clone(), FEW, &SMALL_LOG).await
}

#[tokio::test]
async fn clients_get_their_share_of_the_descriptors_and_never_the_stores() {
    let mut server = start_with_old_messages().await;
    let nameserver = Client::connect(server.nameserver, Format::Json).await;
    nameserver.ok(request(106, &[])).await;
    let (asking, probe) =
        (encode(&request(106, &[])), b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n");
    let (mut crowd, began_at) = (Vec::new(), Instant::now());
    // Of the 128 that are not kept, five ninths, two and one. The first two have a client already.
    for (address, bytes, share) in
        [(server.vip, &*asking, 69), (server.nameserver, &asking, 27), (server.http, probe, 14)]
    {
        for number in 0..130 {
            let mut socket = having_sent(address, bytes).await;
            assert_eq!(socket.read_u8().await.is_ok(), number < share, "{address}, {number}");
            crowd.push(socket);
        }
    }
    let warnings = server.log().matches("are open, which is the limit").count() as u64;
    assert!((3..=3 + began_at.elapsed().as_secs()).contains(&warnings), "{}", server.log());

    assert_eq!(records(&server.client.ok(pull("t", 0, "*")).await).len(), 1);
    nameserver.ok(request(100, &[("namespace", "n"), ("key", "k"), ("value", "v")])).await;
    // That takes new segments, and a checkpoint.
    fill(&server.client, 18).await;
    until("the first segment goes", async || !has_first_segment(&server)).await;
    server.carries_on().await;
    assert!(!server.log().contains("cannot"), "{}", server.log());

    drop(crowd);
    let is_served = async || server.connect().await.try_call(send("t", "x")).await.is_ok();
    until("there is room again", is_served).await;
    assert!(server.server.stop(Signal::TERM).success());
}

/// As when the machine has run out.
#[tokio::test]
async fn without_any_descriptor_the_server_waits_calmly_and_its_store_goes_on() {
    let server = start_with_old_messages().await;
    server.carries_on().await;
    let allow = |count| {
        let limit = Rlimit { current: Some(count), maximum: Some(FEW.descriptors as u64) };
        prlimit(Some(server.pid()), Resource::Nofile, limit).unwrap();
    };
    let before = open_files(&server);
    allow(0);
    let mut waiting = having_sent(server.broker, &encode(&send("late", "x"))).await;

    // In hundredths of a second.
    let processor_time = || {
        let stat = fs::read_to_string(format!("/proc/{}/stat", server.pid().as_raw_pid())).unwrap();
        stat.split(' ').skip(13).take(2).map(|it| it.parse::<u64>().unwrap()).sum::<u64>()
    };
    let (time_before, began_at) = (processor_time(), Instant::now());
    until("it has tried for a while", async || server.log().matches("cannot accept").count() > 1)
        .await;
    assert!(Duration::from_millis(10 * (processor_time() - time_before)) < began_at.elapsed() / 5);

    server.client.refused(pull("t", 0, "*"), 1, "Too many open files").await;
    fill(&server.client, 4).await;
    server.carries_on().await;
    assert!(open_files(&server) <= before, "the last segment grows on");

    allow(FEW.descriptors as u64);
    assert_eq!(first_answer(&mut waiting).await.code, 0);
    assert_eq!(records(&server.client.ok(pull("t", 0, "*")).await).len(), 1);
    fill(&server.client, 12).await;
    until("the first segment goes", async || !has_first_segment(&server)).await;
    assert_eq!(server.get("/healthz").0, 200);
}
