//! TLS on every port, and in the Rust client.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use kerolox_client::{Error, Message, Tls};
use kerolox_grpc::client::{Client as Grpc, ask};
use kerolox_grpc::schema::Code;
use kerolox_remoting::signature::Signer;
use kerolox_remoting::tls::{Authorities, Connector};
use kerolox_remoting::{Connection, Format};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use tokio::net::TcpStream;

use crate::harness::*;

/// An authority, and a certificate that it gave for a host. All in PEM.
struct Issued {
    ca: String,
    cert: String,
    key: String,
}

impl Issued {
    fn to(host: &str) -> Self {
        let mut own = CertificateParams::new([host.to_owned()]).unwrap();
        own.distinguished_name.push(DnType::CommonName, host);
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let cert = own.signed_by(&key, &authority).unwrap().pem();
        Self { ca: authority.pem(), cert, key: key.serialize_pem() }
    }

    /// Saves the three as Notepad does, and gives their flags.
    fn save(&self, files: &TempDir) -> [String; 3] {
        [("ca", &self.ca), ("cert", &self.cert), ("key", &self.key)].map(|(name, text)| {
            let path = files.path().join(name);
            fs::write(&path, format!("\u{FEFF}{}", text.replace('\n', "\r\n"))).unwrap();
            format!("--tls-{name}={}", path.display())
        })
    }

    fn trust(&self) -> Tls {
        Tls::trusting(&self.ca).unwrap()
    }

    async fn dial(
        &self,
        address: SocketAddr,
    ) -> std::io::Result<impl tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin + use<>> {
        let connector = Connector::default();
        connector.set(Some(&Authorities::from_pem(self.ca.as_bytes()).unwrap()), None).unwrap();
        connector.connect(&address.to_string(), TcpStream::connect(address).await?).await
    }

    async fn remoting(&self, address: SocketAddr) -> Client {
        let (input, output) = tokio::io::split(self.dial(address).await.unwrap());
        let (connection, driver) = Connection::new(address, Default::default());
        tokio::spawn(driver.run(input, output, ()));
        Client(connection)
    }
}

fn start(role: &str, issued: &Issued, files: &TempDir, more: &[&str]) -> Server {
    let flags = issued.save(files);
    Server::start_as(role, &[&flags.each_ref().map(String::as_str), more].concat())
}

async fn is_healthy(mut stream: impl tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin) -> bool {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    stream.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").await.unwrap();
    let mut start = [0; 12];
    stream.read_exact(&mut start).await.is_ok() && start.ends_with(b" 200")
}

/// Connects with the Rust client, signed as `root`, and sends a large message.
async fn try_send(server: &Server, tls: Tls) -> Result<(), Error> {
    let builder = kerolox_client::Client::builder().name_servers(server.nameserver.to_string());
    let client = builder.tls(tls).credentials("root", "x").connect().await?;
    let body = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(1 << 20));
    client.producer("p").send(Message::new("t", body)).await.map(drop)
}

#[tokio::test]
async fn every_port_takes_tls_and_plain_text_unless_tls_is_enforced() {
    let (issued, files) = (Issued::to("127.0.0.1"), tempfile::tempdir().unwrap());
    for (mode, takes_plain) in [("permissive", true), ("enforcing", false)] {
        let server = start("serve", &issued, &files, &["--tls-mode", mode]);
        let route = request(105, &[("topic", "TBW102")]);
        for (address, request) in [
            (server.nameserver, route),
            (server.broker, send("t", "m")),
            (server.vip, send("t", "m")),
        ] {
            issued.remoting(address).await.ok(request.clone()).await;
            let plain = Client::connect(address, Format::Json).await.try_call(request).await;
            assert_eq!(plain.is_ok(), takes_plain, "{mode}");
        }
        for address in [server.grpc, server.broker] {
            let message = || ask::send([ask::message("t", "m")]);
            let secure = Grpc::over(issued.dial(address).await.unwrap(), "c").await.unwrap();
            assert_eq!(secure.code(message()).await.unwrap(), Code::Ok);
            let plain =
                async { Grpc::connect(address, "c").await.ok()?.code(message()).await.ok() };
            assert_eq!(plain.await.is_some(), takes_plain, "{mode}");
        }
        assert!(is_healthy(issued.dial(server.http).await.unwrap()).await);
        assert_eq!(is_healthy(TcpStream::connect(server.http).await.unwrap()).await, takes_plain);
    }
}

#[tokio::test]
async fn the_client_signs_and_believes_only_its_authority_about_the_host_that_it_dialled() {
    let (issued, files) = (Issued::to("127.0.0.1"), tempfile::tempdir().unwrap());
    let flags = ["--tls-mode=enforcing", "--authentication", "--init-user=root:x"];
    let server = start("serve", &issued, &files, &flags);
    try_send(&server, issued.trust()).await.unwrap();
    let refusal = try_send(&server, Issued::to("127.0.0.1").trust()).await.unwrap_err();
    assert!(refusal.to_string().contains("invalid peer certificate"), "{refusal}");

    let elsewhere = Issued::to("mq.example");
    let server = start("serve", &elsewhere, &files, &["--authentication", "--init-user=root:y"]);
    let refusal = try_send(&server, elsewhere.trust()).await.unwrap_err();
    assert!(refusal.to_string().contains("not valid for name"), "{refusal}");
    let refusal = try_send(&server, Tls::unverified()).await.unwrap_err();
    assert!(matches!(refusal, Error::NoPermission { .. }), "{refusal}");
}

#[tokio::test]
async fn a_client_certificate_must_be_good_and_may_be_required() {
    let (issued, other, files) =
        (Issued::to("127.0.0.1"), Issued::to("127.0.0.1"), tempfile::tempdir().unwrap());
    for (need, takes_none) in [("optional", true), ("require", false)] {
        let server = start("serve", &issued, &files, &["--tls-client-auth", need]);
        let showing = |own: &Issued| issued.trust().identity(&own.cert, &own.key).unwrap();
        try_send(&server, showing(&issued)).await.unwrap();
        assert!(try_send(&server, showing(&other)).await.is_err(), "{need}");
        assert_eq!(try_send(&server, issued.trust()).await.is_ok(), takes_none, "{need}");
    }
}

#[tokio::test]
async fn a_broker_registers_over_tls_with_a_certificate_of_its_own() {
    let (issued, files) = (Issued::to("127.0.0.1"), tempfile::tempdir().unwrap());
    let strict = ["--tls-mode=enforcing", "--tls-client-auth=require"];
    let names = start("nameserver", &issued, &files, &strict);
    let _broker =
        start("broker", &issued, &files, &["--tls-outgoing", "-n", &names.nameserver.to_string()]);
    let tls = issued.trust().identity(&issued.cert, &issued.key).unwrap();
    until("a send succeeds", async || try_send(&names, tls.clone()).await.is_ok()).await;
}

#[tokio::test]
async fn a_new_certificate_is_served_without_a_restart_and_a_bad_one_is_not() {
    let (old, new, files) =
        (Issued::to("127.0.0.1"), Issued::to("127.0.0.1"), tempfile::tempdir().unwrap());
    let (server, log) = Server::start_logging(&old.save(&files).each_ref().map(String::as_str));
    let open = old.remoting(server.broker).await;
    fs::write(files.path().join("cert"), &new.cert).unwrap();
    until("the lone certificate is noticed", async || log().contains("keeping the earlier")).await;
    old.dial(server.broker).await.unwrap();

    new.save(&files);
    until("the new one is served", async || new.dial(server.nameserver).await.is_ok()).await;
    assert!(new.dial(server.grpc).await.is_ok() && old.dial(server.broker).await.is_err());
    open.ok(send("t", "m")).await;
}

#[tokio::test]
async fn a_cluster_runs_over_tls_and_its_users_outlive_the_leader() {
    let (issued, files) = (Issued::to("127.0.0.1"), tempfile::tempdir().unwrap());
    let peers = [(); 3].map(|()| reserved_address());
    let list = format!("--peers=1={},2={},3={}", peers[0], peers[1], peers[2]);
    let guarded = ["--tls-mode=enforcing", "--authentication", "--init-user=root:x", &list];
    let node = |id| start("serve", &issued, &files, &[&guarded[..], &["--node-id", id]].concat());
    let mut nodes = Vec::from(["1", "2", "3"].map(node));
    let call = async |address, (user, password), mut request| {
        Signer::new(user, password).sign(&mut request);
        issued.remoting(address).await.call(request).await.code
    };
    let (root, alice) = (("root", "x"), ("alice", "hers"));
    until("there is a leader", async || call(nodes[0].broker, root, send("t", "m")).await == 0)
        .await;
    let creation = request(3001, &[("username", "alice")]).with_body(r#"{"password":"hers"}"#);
    assert_eq!(call(nodes[0].broker, root, creation).await, 0);

    let mut status = Command::new(env!("CARGO_BIN_EXE_kerolox"));
    status
        .args(["cluster", "status", "--json", "--peer", &peers[0].to_string()])
        .envs([CLUSTER_SECRET]);
    assert!(!status.output().unwrap().status.success(), "the peer port took plain text");
    let status = status.arg("--tls-ca").arg(files.path().join("ca")).output().unwrap().stdout;
    let leader = serde_json::from_slice::<serde_json::Value>(&status).unwrap()["leader"].as_u64();
    nodes.remove(leader.unwrap() as usize - 1);

    // One of these two forwards, and has a name server but no broker.
    for node in &nodes {
        until("she may send", async || call(node.broker, alice, send("t", "m")).await == 0).await;
        assert_eq!(call(node.broker, ("alice", "wrong"), send("t", "m")).await, 16);
        until("it knows her", async || call(node.nameserver, alice, request(206, &[])).await == 0)
            .await;
        assert_eq!(
            call(node.nameserver, alice, request(205, &[("brokerName", "broker-a")])).await,
            16
        );
        until("its routes lead to a broker", async || try_send(node, issued.trust()).await.is_ok())
            .await;
        let grpc = Grpc::over(issued.dial(node.grpc).await.unwrap(), "c").await.unwrap();
        assert_eq!(
            grpc.code(ask::send([ask::message("t", "m")])).await.unwrap(),
            Code::Unauthorized
        );
    }
}
