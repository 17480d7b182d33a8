//! Access control between brokers: copying users, and forwarding gRPC calls.

use std::time::Duration;

use kerolox_grpc::client::{Client as Grpc, ask};
use kerolox_grpc::schema::Code;
use tokio::net::TcpSocket;

use super::grpc::{sign, signed};
use super::*;

#[tokio::test]
async fn a_joining_broker_gets_passwords_only_with_the_cluster_secret() {
    let a = Server::start(&GUARDED);
    add_user(&a, "shop", &["Topic:t"]).await;
    // A first page, asked for with no proof of the secret.
    let page = request(200_196, &[]).with_body(vec![0; 3]);
    let answer = sign_in(a.broker, "root").await.ok(page).await;
    let answer = String::from_utf8_lossy(&answer.body);
    assert!(answer.contains("shop") && !answer.contains("-secret"), "{answer:?}");

    let data = std::sync::Arc::new(tempfile::tempdir().unwrap());
    let log = tempfile::NamedTempFile::new().unwrap();
    let name_server = a.nameserver.to_string();
    let flags = ["-n", &name_server, "--broker-name", "stranger", GUARDED[1]];
    let mut stranger = command("broker", data.path(), &flags);
    stranger.env(CLUSTER_SECRET.0, "the secret of another cluster");
    stranger.env("RUST_LOG", "warn").stderr(log.reopen().unwrap());
    let _stranger = Server::spawn(stranger, data);
    let has_said_why = || std::fs::read_to_string(&log).unwrap().contains(CLUSTER_SECRET.0);
    until("it says why it does not join", async || has_said_why()).await;
    assert_eq!(a.route("stranger").await.code, 17);
    sign_in(a.broker, "root").await.ok(put_topic("changes-go-on")).await;

    // It has no flag for access control, and checks what the cluster does.
    let b = a.with_broker_b(&[GUARDED[1]]).await;
    let shop = sign_in(b.broker, "shop").await;
    shop.ok(send("t", "m")).await;
    shop.refused(send("u", "m"), 16, "no permission").await;
}

#[tokio::test]
async fn a_forwarded_call_is_judged_by_the_clients_user_and_address() {
    let flags = [&GUARDED[..], &["--tls-outgoing"]].concat();
    let a = Server::start(&flags);
    add_user(&a, "shop", &[]).await;
    let entry = json!({"resource": "*", "actions": ["All"], "sourceIps": ["127.0.0.2"], "decision": "Allow"});
    let acl = json!({"policies": [{"entries": [entry]}]});
    let root = sign_in(a.broker, "root").await;
    root.ok(request(3006, &[("subject", "User:shop")]).with_json(&acl)).await;
    let b = a.with_broker_b(&flags).await;
    sign_in(b.broker, "root").await.ok(put_topic("t")).await;

    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.2:0".parse().unwrap()).unwrap();
    let shop =
        sign(Grpc::over(socket.connect(a.grpc).await.unwrap(), "shop").await.unwrap(), "shop");
    assert_eq!(shop.code(ask::send([ask::message("t", "m")])).await.unwrap(), Code::Ok);
    let receive = ask::receive_from("broker-b", "g", "t", Duration::from_secs(20));
    assert_eq!(shop.receive(receive).await.unwrap().messages.len(), 1);

    // A client that claims that address for itself is not believed.
    let mut elsewhere = signed(&b, "shop", "elsewhere").await;
    elsewhere.metadata.insert("x-kerolox-broker", "broker-b".parse().unwrap());
    elsewhere.metadata.insert("x-kerolox-client-address", "127.0.0.2:1".parse().unwrap());
    elsewhere.metadata.insert("x-kerolox-signer", "root".parse().unwrap());
    let send = ask::send([ask::message("t", "m")]);
    assert_eq!(elsewhere.code(send).await.unwrap(), Code::Unauthorized);
}
