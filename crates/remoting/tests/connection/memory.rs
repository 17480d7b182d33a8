//! What a connection allocates, counted on the one thread that runs it.

use allocation_counter::AllocationInfo;
use kerolox_remoting::FRAME_BYTES_MAX;

use crate::*;

/// Counts up to the end of `scenario`, while the tasks that it spawned still live.
fn measure<T>(scenario: impl Future<Output = T>) -> AllocationInfo {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build().unwrap();
    let mut kept = None;
    allocation_counter::measure(|| kept = Some(runtime.block_on(scenario)))
}

#[test]
fn a_declared_length_allocates_nothing_until_the_bytes_arrive() {
    let allocated = measure(async {
        let (mut end, mut wire) = End::with_wire(Options::default());
        wire.stream.write_u32(FRAME_BYTES_MAX as u32 - 4).await.unwrap();
        wire.stream.write_all(b"\0\xf0\0\0{").await.unwrap();
        assert!(is_stuck(&mut end.driver).await);
    });
    assert!(allocated.bytes_max < 64 << 10, "{allocated:?}");
}

#[test]
fn dropped_calls_leave_nothing_behind() {
    let allocated = measure(async {
        let (end, mut wire) = End::with_wire(Options::default());
        for _ in 0..2000 {
            let call = end.call(Frame::new(1), MINUTE);
            wire.receive().await.unwrap();
            call.abort();
        }
        (end, wire)
    });
    assert!(allocated.bytes_current < 64 << 10, "{allocated:?}");
}

#[test]
fn a_connection_gives_back_the_memory_of_a_large_frame() {
    let allocated = measure(async {
        let (near, far) = tokio::io::duplex(PIPE_BYTES);
        let (mut wire, _) = (Wire::new(far), drive(near, Options::default(), Echo));
        for size in [1, 4 << 20] {
            wire.send(&request(1).with_body(vec![0; size])).await;
            assert_eq!(wire.receive().await.unwrap().body.len(), size);
        }
        wire.stream
    });
    assert!(allocated.bytes_current < 512 << 10, "{allocated:?}");
}
