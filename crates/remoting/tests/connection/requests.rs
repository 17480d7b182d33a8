//! The peer's requests, and the hooks around requests in both directions.

use kerolox_remoting::{FRAME_BYTES_MAX, Hook, Refusal, status};
use parking_lot::Mutex;

use crate::*;

/// Stops code 13, stamps every other request, and notes each response.
#[derive(Default)]
struct Gate {
    responses: Mutex<Vec<(i32, i32)>>,
}

impl Hook for Gate {
    fn before(&self, peer: SocketAddr, request: &mut Frame) -> Result<(), Refusal> {
        request.fields.push("stamp", &peer.to_string());
        if request.code == 13 { Err(Refusal::new(status::NO_PERMISSION, "no")) } else { Ok(()) }
    }

    fn after(&self, _: SocketAddr, request_code: i32, response: &Frame) {
        self.responses.lock().push((request_code, response.code));
    }
}

#[tokio::test(start_paused = true)]
async fn call_hooks_change_stop_and_see_our_calls() {
    let gate = Arc::new(Gate::default());
    let (end, mut wire) =
        End::with_wire(Options { call_hooks: vec![gate.clone()], ..Options::default() });
    let stopped = CallError::Stopped(Refusal::new(status::NO_PERMISSION, "no"));
    assert_eq!(end.connection.try_send_one_way(Frame::new(13)), Err(stopped.clone()));
    assert_eq!(end.connection.call(Frame::new(13), MINUTE).await, Err(stopped));

    let call = end.call(Frame::new(1), MINUTE);
    let request = wire.receive().await.unwrap();
    assert_eq!((request.code, request.fields.get("stamp")), (1, Some("127.0.0.1:1")));
    wire.send(&response_to(&request)).await;
    call.await.unwrap().unwrap();
    assert_eq!(*gate.responses.lock(), [(1, status::SUCCESS)]);
}

#[tokio::test(start_paused = true)]
async fn request_hooks_change_stop_and_see_the_peers_requests() {
    let gate = Arc::new(Gate::default());
    let (mut end, mut wire) =
        End::with_wire(Options { request_hooks: vec![gate.clone()], ..Options::default() });
    wire.send(&Frame { code: 13, ..request(1) }).await;
    assert_eq!(wire.answer().await, (1, status::NO_PERMISSION));

    wire.send(&request(2)).await;
    let (request, reply) = end.next().await;
    assert_eq!((request.opaque, request.fields.get("stamp")), (2, Some("127.0.0.1:1")));
    reply.send(Ok(Frame::success()));
    assert_eq!(*gate.responses.lock(), [(13, status::NO_PERMISSION), (10, status::SUCCESS)]);
}

#[tokio::test(start_paused = true)]
async fn an_answer_too_large_to_send_becomes_one_error() {
    let gate = Arc::new(Gate::default());
    let (mut end, mut wire) =
        End::with_wire(Options { request_hooks: vec![gate.clone()], ..Options::default() });
    wire.send(&request(1)).await;
    end.next().await.1.send(Ok(Frame::success().with_body(vec![0; FRAME_BYTES_MAX])));
    assert_eq!(wire.answer().await, (1, status::SYSTEM_ERROR));
    assert!(is_stuck(wire.receive()).await);
    assert_eq!(*gate.responses.lock(), [(10, status::SYSTEM_ERROR)]);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_reply_answers_and_a_one_way_request_is_never_answered() {
    let (mut end, mut wire) = End::with_wire(Options::default());
    for frame in [Frame { flags: 2, ..request(1) }, Frame { flags: 2, ..request(2) }, request(3)] {
        wire.send(&frame).await;
    }
    end.next().await.1.send(Ok(Frame::success()));
    drop((end.next().await, end.next().await));
    assert_eq!(wire.answer().await, (3, status::SYSTEM_ERROR));
}

#[tokio::test(start_paused = true)]
async fn requests_over_the_bound_are_refused_with_a_code_that_clients_retry() {
    let (mut end, mut wire) = End::with_wire(Options { requests_max: 2, ..Options::default() });
    for opaque in 1..=3 {
        wire.send(&request(opaque)).await;
    }
    assert_eq!(wire.answer().await, (3, status::UNAVAILABLE));

    let (first, _second) = (end.next().await, end.next().await);
    first.1.send(Ok(Frame::success()));
    wire.send(&request(4)).await;
    assert_eq!(end.next().await.0.opaque, 4);
}

#[tokio::test(start_paused = true)]
async fn frames_may_move_a_byte_at_a_time() {
    let (near, far) = tokio::io::duplex(1);
    let (mut wire, _) = (Wire::new(far), drive(near, Options::default(), Echo));
    // The larger body is written from where it lies, and the smaller is copied.
    for body in ["0123456789".repeat(1000), "small".into()] {
        wire.send(&request(1).with_body(body.clone())).await;
        assert_eq!(wire.receive().await.unwrap().body, body);
    }
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_never_reads_stops_being_read_until_it_does() {
    let (near, far) = tokio::io::duplex(PIPE_BYTES);
    let (mut wire, _) = (Wire::new(far), drive(near, Options::default(), Echo));
    let mut sent = 0;
    while !is_stuck(wire.send(&request(sent).with_body(vec![0; 4096]))).await {
        sent += 1;
        assert!(sent < 512, "2 MiB of requests were read and none of their answers");
    }
    for opaque in 0..sent {
        assert_eq!(wire.answer().await, (opaque, status::SUCCESS));
    }
}
