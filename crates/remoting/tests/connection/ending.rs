//! The ways in which a connection ends.

use kerolox_remoting::status;
use tokio::time::{Instant, sleep};

use crate::*;

#[tokio::test(start_paused = true)]
async fn a_connection_closes_two_minutes_after_a_byte_last_moved_either_way() {
    let (mut end, mut wire) = End::with_wire(Options::default());
    let start = Instant::now();
    sleep(100 * SECOND).await;
    wire.stream.write_all(&[0]).await.unwrap();
    sleep(100 * SECOND).await;
    end.connection.try_send_one_way(Frame::new(1)).unwrap();

    assert_eq!((&mut end.driver).await.unwrap().unwrap_err().kind(), io::ErrorKind::TimedOut);
    assert_eq!(start.elapsed(), 320 * SECOND);
    assert!(end.connection.is_closing());
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_half_closes_still_gets_its_answers() {
    let (mut end, mut wire) = End::with_wire(Options::default());
    wire.send(&request(1)).await;
    wire.stream.shutdown().await.unwrap();
    let (_, reply) = end.next().await;
    assert!(end.inbox.recv().await.is_none(), "the session is dropped when no more can come");
    assert!(is_stuck(&mut end.driver).await);

    reply.send(Ok(Frame::success()));
    assert_eq!(wire.answer().await, (1, status::SUCCESS));
    assert_eq!(wire.receive().await, None);
    end.driver.await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn requests_before_a_bad_frame_are_answered_and_those_after_it_are_not_served() {
    let (mut end, mut wire) = End::with_wire(Options::default());
    let bytes = [encode(&request(1)), b"\0\0\0\x05\0\0\0\x01?".to_vec(), encode(&request(2))];
    wire.stream.write_all(&bytes.concat()).await.unwrap();
    end.next().await.1.send(Ok(Frame::success()));
    assert_eq!(wire.answer().await, (1, status::SUCCESS));
    assert_eq!(wire.receive().await, None);
    assert!(end.inbox.recv().await.is_none());
    assert_eq!(end.driver.await.unwrap().unwrap_err().kind(), io::ErrorKind::InvalidData);
}

#[tokio::test(start_paused = true)]
async fn closing_does_not_wait_for_ever_on_a_reply_or_on_a_peer_that_never_reads() {
    for is_answered in [false, true] {
        let (mut end, mut wire) = End::with_wire(Options::default());
        wire.send(&request(1)).await;
        let mut reply = Some(end.next().await.1);
        if let Some(reply) = reply.take_if(|_| is_answered) {
            reply.send(Ok(Frame::success().with_body(vec![0; 2 * PIPE_BYTES])));
        }
        let start = Instant::now();
        end.connection.close();
        assert_eq!(end.driver.await.unwrap().unwrap_err().kind(), io::ErrorKind::TimedOut);
        assert_eq!(start.elapsed(), 5 * SECOND);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_driver_fails_its_calls_at_once() {
    let (end, mut wire) = End::with_wire(Options::default());
    let call = end.call(Frame::new(1), MINUTE);
    wire.receive().await.unwrap();
    end.driver.abort();
    assert_eq!(call.await.unwrap(), Err(CallError::Disconnected));
}
