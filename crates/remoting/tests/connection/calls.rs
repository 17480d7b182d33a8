//! Our calls to the peer.

use kerolox_remoting::{FRAME_BYTES_MAX, Format};
use tokio::time::Instant;

use crate::*;

#[tokio::test(start_paused = true)]
async fn either_end_calls_the_other_awaited_and_one_way() {
    let binary = Options { format: Format::Binary, ..Options::default() };
    let (mut near, mut far) = End::pair(binary, Options::default());
    let calls = [near.call(Frame::new(1), MINUTE), far.call(Frame::new(2), MINUTE)];
    for end in [&mut near, &mut far] {
        let (request, reply) = end.next().await;
        assert!(reply.is_awaited());
        reply.send(Ok(Frame::new(request.code + 100)));
    }
    for (call, expected) in calls.into_iter().zip([(101, Format::Binary), (102, Format::Json)]) {
        let response = call.await.unwrap().unwrap();
        assert_eq!((response.code, response.format), expected);
    }

    near.connection.send_one_way(Frame::new(3), MINUTE).await.unwrap();
    far.connection.try_send_one_way(Frame::new(4)).unwrap();
    for (end, code) in [(&mut far, 3), (&mut near, 4)] {
        let (request, reply) = end.next().await;
        assert_eq!((request.code, reply.is_awaited()), (code, false));
    }
}

#[tokio::test(start_paused = true)]
async fn answers_find_their_calls_in_any_order() {
    let (near, mut far) = End::pair(Options::default(), Options::default());
    let calls = Vec::from_iter((0..50).map(|code| near.call(Frame::new(code), MINUTE)));
    let mut held = Vec::new();
    for _ in &calls {
        held.push(far.next().await);
    }
    held.into_iter().rev().for_each(|(request, reply)| reply.send(Ok(Frame::new(request.code))));
    for (code, call) in (0..).zip(calls) {
        assert_eq!(call.await.unwrap().unwrap().code, code);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_ends_at_its_deadline_and_its_late_answer_goes_to_nobody() {
    let (end, mut wire) = End::with_wire(Options::default());
    let start = Instant::now();
    let error = end.connection.call(Frame::new(1), 3 * SECOND).await.unwrap_err();
    assert_eq!((&error, error.was_sent()), (&CallError::TimedOut(3 * SECOND), true));
    assert_eq!(start.elapsed(), 3 * SECOND);

    let next = end.call(Frame::new(2), MINUTE);
    for remark in ["late", "on time"] {
        let request = wire.receive().await.unwrap();
        wire.send(&response_to(&request).with_remark(remark)).await;
    }
    assert_eq!(next.await.unwrap().unwrap().remark, "on time");
}

#[tokio::test(start_paused = true)]
async fn calls_over_the_bound_wait_unsent_until_one_is_answered_or_dropped() {
    let (end, mut wire) = End::with_wire(Options { calls_max: 1, ..Options::default() });
    end.call(Frame::new(1), MINUTE);
    let first = wire.receive().await.unwrap();
    let error = end.connection.call(Frame::new(2), SECOND).await.unwrap_err();
    assert_eq!((&error, error.was_sent()), (&CallError::Congested, false));

    let third = end.call(Frame::new(3), MINUTE);
    assert!(is_stuck(wire.receive()).await);
    wire.send(&response_to(&first)).await;
    assert_eq!(wire.receive().await.unwrap().code, 3);

    end.call(Frame::new(4), MINUTE);
    third.abort();
    assert_eq!(wire.receive().await.unwrap().code, 4);
}

#[tokio::test(start_paused = true)]
async fn nothing_more_is_queued_for_a_peer_that_is_behind() {
    let (End { connection, .. }, mut wire) = End::with_wire(Options::default());
    connection.try_send_one_way(Frame::new(1).with_body(vec![0; 2 << 20])).unwrap();
    assert_eq!(connection.try_send_one_way(Frame::new(2)), Err(CallError::Congested));
    assert_eq!(connection.send_one_way(Frame::new(3), SECOND).await, Err(CallError::Congested));
    assert_eq!(connection.call(Frame::new(4), SECOND).await, Err(CallError::Congested));

    let (sent, first) =
        tokio::join!(connection.send_one_way(Frame::new(5), SECOND), wire.receive());
    assert_eq!((sent, first.unwrap().code), (Ok(()), 1));
    assert_eq!(wire.receive().await.unwrap().code, 5);
}

#[tokio::test(start_paused = true)]
async fn two_ends_that_flood_each_other_both_finish() {
    let (near, far) = tokio::io::duplex(PIPE_BYTES);
    let mut calls = tokio::task::JoinSet::new();
    for (connection, _) in [near, far].map(|pipe| drive(pipe, Options::default(), Echo)) {
        for number in 0..64 {
            let (connection, body) = (connection.clone(), vec![number; 100_000]);
            calls.spawn(async move {
                let response = connection.call(Frame::new(1).with_body(body.clone()), MINUTE).await;
                response.map(|response| response.body == body)
            });
        }
    }
    assert_eq!(calls.join_all().await, vec![Ok(true); 128]);
}

#[tokio::test(start_paused = true)]
async fn a_request_too_large_to_send_spares_the_connection() {
    let (end, mut wire) = End::with_wire(Options::default());
    let call = end.call(Frame::new(1).with_body(vec![0; FRAME_BYTES_MAX]), MINUTE);
    assert!(matches!(call.await.unwrap(), Err(CallError::TooLarge(_))));
    end.call(Frame::new(2), MINUTE);
    assert_eq!(wire.receive().await.unwrap().code, 2);
}

#[tokio::test(start_paused = true)]
async fn a_lost_connection_tells_sent_calls_from_unsent_ones() {
    let (end, mut wire) = End::with_wire(Options { calls_max: 1, ..Options::default() });
    let (sent, unsent) = (end.call(Frame::new(1), MINUTE), end.call(Frame::new(2), MINUTE));
    wire.receive().await.unwrap();
    drop(wire);
    assert_eq!(sent.await.unwrap(), Err(CallError::Disconnected));
    assert_eq!(unsent.await.unwrap(), Err(CallError::Closed));
    assert_eq!(end.connection.try_send_one_way(Frame::new(3)), Err(CallError::Closed));
}
