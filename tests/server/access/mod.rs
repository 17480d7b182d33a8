//! Access control. Stock clients are in the interop suite; these are the cases that they cannot make.

mod brokers;
mod grpc;
mod http;
mod remoting;
mod servers;

use std::net::SocketAddr;

use kerolox_remoting::signature::Signer;
use kerolox_remoting::{Connection, Dialer, Frame};
use serde_json::json;
use tokio::net::TcpStream;

use crate::harness::*;

const GUARDED: [&str; 2] = ["--authorization", "--init-user=root:root-secret"];

/// Every user's password is its name and `-secret`.
async fn sign_in(address: SocketAddr, name: &str) -> Client {
    let signer = Some(Signer::new(name, &format!("{name}-secret")));
    let (input, output) = TcpStream::connect(address).await.unwrap().into_split();
    let options = Dialer { signer, ..Dialer::default() }.options();
    let (connection, driver) = Connection::new(address, options);
    tokio::spawn(driver.run(input, output, ()));
    Client(connection)
}

/// Creates a user who may do all with these resources.
async fn add_user(server: &Server, name: &str, resources: &[&str]) -> Client {
    let root = sign_in(server.broker, "root").await;
    let user = json!({"password": format!("{name}-secret")});
    root.ok(request(3001, &[("username", name)]).with_json(&user)).await;
    if !resources.is_empty() {
        root.ok(rules(name, resources, "Allow")).await;
    }
    sign_in(server.broker, name).await
}

fn rules(name: &str, resources: &[&str], decision: &str) -> Frame {
    let entry = |resource| json!({"resource": resource, "actions": ["All"], "decision": decision});
    let acl = json!({"policies": [{"entries": Vec::from_iter(resources.iter().map(entry))}]});
    request(3006, &[("subject", &format!("User:{name}"))]).with_json(&acl)
}

fn position(sent: &Frame) -> String {
    let id = kerolox_message::OffsetId::parse(sent.fields.get("msgId").unwrap()).unwrap();
    id.position.to_string()
}

/// A half message of this producer group.
fn half(topic: &str, group: &str) -> Frame {
    let properties = format!("TRAN_MSG\x01true\x02PGROUP\x01{group}\x02UNIQ_KEY\x01id\x02");
    with(send(topic, "half"), &[("i", &properties)])
}
