//! How clients reach brokers: routes, assignments, ports and TLS.

use std::sync::Arc;

use kerolox_grpc::schema::{
    Address, AddressScheme, Endpoints, MessageQueue, MessageType, Permission,
    QueryAssignmentRequest, QueryRouteRequest, Resource,
};
use rustix::process::Signal;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::*;

/// As a client has it that came through a forwarded port.
fn forwarded() -> Option<Endpoints> {
    let addresses = vec![Address { host: "mq.example".into(), port: 30081 }];
    Some(Endpoints { scheme: AddressScheme::DomainName.into(), addresses })
}

fn route(topic: &str) -> QueryRouteRequest {
    QueryRouteRequest { topic: Resource::named(topic), endpoints: forwarded() }
}

async fn assigned(grpc: &Grpc) -> Vec<(String, i32)> {
    let (topic, group) = (Resource::named("t"), Resource::named("g"));
    let response = ok(grpc, QueryAssignmentRequest { topic, group, endpoints: forwarded() }).await;
    let queues = response.assignments.into_iter().filter_map(|each| each.message_queue);
    queues.map(|queue| (queue.broker.unwrap().name, queue.id)).collect()
}

#[tokio::test]
async fn asking_for_a_route_makes_the_topic_and_the_route_leads_the_way_the_client_came() {
    let (server, grpc) = start(&[]).await;
    let queues = ok(&grpc, route("t")).await.message_queues;
    assert_eq!(queues.len(), 8);
    assert_eq!(queues[7].broker.as_ref().unwrap().endpoints, forwarded());
    assert_eq!(queues[7].accept_message_types().count(), 4);
    assert_eq!(server.route("t").await.code, 0);

    put_typed_topic(&server, "FIFO").await;
    server.connect().await.ok(with(put_topic("t"), &[("writeQueueNums", "1")])).await;
    let queues = ok(&grpc, route("t")).await.message_queues;
    let permissions = Vec::from_iter(queues.iter().map(MessageQueue::permission));
    assert_eq!(permissions, [Permission::ReadWrite, Permission::Read]);
    assert_eq!(Vec::from_iter(queues[0].accept_message_types()), [MessageType::Fifo]);

    assert_eq!(assigned(&grpc).await, [("broker-a".into(), -1)]);
    put_ordered_group(&server).await;
    assert_eq!(assigned(&grpc).await, [("broker-a".into(), 0), ("broker-a".into(), 1)]);
    let lost = QueryRouteRequest { endpoints: None, ..route("t") };
    assert_eq!(grpc.code(lost).await.unwrap(), Code::IllegalAccessPoint);
}

#[tokio::test]
async fn without_auto_creation_an_unknown_topic_has_no_route() {
    let (_server, grpc) = start(&["--no-auto-create-topics"]).await;
    assert_eq!(grpc.code(route("t")).await.unwrap(), Code::TopicNotFound);
    assert_eq!(grpc.code(ask::send([ask::message("t", "m")])).await.unwrap(), Code::TopicNotFound);
}

#[tokio::test]
async fn a_route_over_several_brokers_also_leads_the_way_the_client_came() {
    let (mut a, at_a) = start(&[]).await;
    let b =
        Server::start_as("broker", &["-n", &a.nameserver.to_string(), "--broker-name", "broker-b"]);
    let at_b = Grpc::connect(b.grpc, "client").await.unwrap();
    b.connect().await.ok(put_topic("t")).await;
    assert_eq!(assigned(&at_a).await, [("broker-b".into(), -1)]);
    a.connect().await.ok(put_topic("t")).await;

    let queues = ok(&at_a, route("t")).await.message_queues;
    assert_eq!(queues, ok(&at_b, route("t")).await.message_queues);
    let brokers = Vec::from_iter(queues.iter().filter_map(|queue| queue.broker.as_ref()));
    let names = Vec::from_iter(brokers.iter().map(|broker| broker.name.as_str()));
    assert_eq!(names, ["broker-a", "broker-a", "broker-b", "broker-b"]);
    assert!(brokers.iter().all(|broker| broker.endpoints == forwarded()));

    // A refusal leaves clients with the routes that they have, where a short route would not.
    a.stop(Signal::KILL);
    assert_eq!(at_b.code(route("t")).await.unwrap(), Code::InternalServerError);
}

#[tokio::test]
async fn a_configured_certificate_is_served_beside_plaintext_on_both_ports() {
    let files = tempfile::tempdir().unwrap();
    let write = |name: &str, pem: String| {
        std::fs::write(files.path().join(name), pem).unwrap();
        files.path().join(name).display().to_string()
    };
    let [made, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["mq.example".into()]).unwrap());
    let (chain, key) =
        (write("chain", made.cert.pem()), write("key", made.signing_key.serialize_pem()));
    let (server, plain) = start(&["--tls-cert", &chain, "--tls-key", &key]).await;
    ok(&plain, route("t")).await;

    let mut roots = RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    #[allow(deprecated)] // As in the server, the provider has no post-quantum key exchange.
    let config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let connector = TlsConnector::from(Arc::new(config));
    for address in [server.grpc, server.broker] {
        let socket = TcpStream::connect(address).await.unwrap();
        let secured = connector.connect("mq.example".try_into().unwrap(), socket).await.unwrap();
        ok(&Grpc::over(secured, "secure").await.unwrap(), route("t")).await;
    }

    let other_key = write("other", other.signing_key.serialize_pem());
    for (chain, key, words) in
        [(&chain, &other_key, "belongs to it"), (&key, &key, "a certificate")]
    {
        let output =
            serve(files.path(), &["--tls-cert", chain, "--tls-key", key]).output().unwrap();
        let complaint = String::from_utf8(output.stderr).unwrap();
        assert!(complaint.contains("--tls-cert") && complaint.contains(words), "{complaint}");
    }
}
