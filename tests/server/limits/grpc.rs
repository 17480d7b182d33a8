//! The limits of gRPC calls, from both sides. `grpc::refusals` and the gateway's tests have the rest.

use std::time::Duration;

use kerolox_grpc::client::{Client as Grpc, ask};
use kerolox_grpc::schema::{Code, Message};

use super::*;

#[tokio::test]
async fn the_sizes_of_a_send_an_acknowledgement_and_a_receive() {
    let server = Capped::start(USUAL, &[]).await;
    let grpc = Grpc::connect(server.grpc, "client").await.unwrap();
    let plain = || ask::message("t", "x");
    let holds = async |limit: usize, refusal, message: &dyn Fn(String) -> Message| {
        for (size, code) in [(limit, Code::Ok), (limit + 1, refusal)] {
            assert_eq!(grpc.code(ask::send([message("x".repeat(size))])).await.unwrap(), code);
        }
    };
    holds(256, Code::IllegalMessageId, &|id| plain().with(|it| it.message_id = id)).await;
    let in_group = |group| plain().with(|it| it.message_group = Some(group));
    holds(64, Code::IllegalMessageGroup, &in_group).await;
    let with_value = |value| {
        let message = Message { user_properties: [("k".into(), value)].into(), ..plain() };
        message.with(|it| (it.tag, it.keys) = (Some("t".into()), vec!["k".into()]))
    };
    holds((16 << 10) - 3, Code::MessagePropertiesTooLarge, &with_value).await;

    let send = async |count| grpc.code(ask::send(vec![plain(); count])).await;
    assert_eq!(send(1024).await.unwrap(), Code::Ok);
    assert!(send(1025).await.unwrap_err().message().contains("over 1024 entries"));

    let mut receive = ask::receive("g", "t", Duration::ZERO);
    receive.batch_size = 33;
    assert_eq!(grpc.receive(receive).await.unwrap().messages.len(), 32);

    let acknowledge = async |count, size| {
        let message = plain().with(|it| it.receipt_handle = Some("x".repeat(size)));
        grpc.code(ask::acknowledge("g", &vec![message; count])).await
    };
    assert_eq!(acknowledge(1024, 1).await.unwrap(), Code::InvalidReceiptHandle);
    assert!(acknowledge(1025, 1).await.unwrap_err().message().contains("over 1024 entries"));
    assert_eq!(acknowledge(1, MIB - 100).await.unwrap(), Code::InvalidReceiptHandle);
    assert!(acknowledge(1, MIB).await.unwrap_err().message().contains("too large"));
    server.carries_on().await;
}
