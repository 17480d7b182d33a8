//! The server, over loopback sockets.

use kerolox_remoting::{Server, status};
use tokio::net::{TcpListener, TcpStream};

use crate::*;

async fn listen<S: Session>(
    server: &Server,
    open: impl Fn() -> S + Send + Sync + 'static,
) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    server.listen(listener, move |_| open());
    address
}

async fn connect(address: SocketAddr) -> Wire<TcpStream> {
    Wire::new(TcpStream::connect(address).await.unwrap())
}

async fn is_served(wire: &mut Wire<TcpStream>) -> bool {
    wire.stream.write_all(&encode(&request(1))).await.is_ok() && wire.receive().await.is_some()
}

#[tokio::test]
async fn a_bad_frame_costs_only_its_own_connection() {
    let server = Server::new(Options::default(), 16);
    let address = listen(&server, || Echo).await;
    let mut bystander = connect(address).await;
    let whole = encode(&request(1).with_body("body"));
    let truncated = &whole[..whole.len() - 1];
    for bytes in [
        &b"\x01\0\0\0"[..],
        b"\0\0\0\0",
        b"\0\0\0\x05\0\0\0\x09?",
        b"\0\0\0\x05\x07\0\0\x01?",
        b"\0\0\0\x05\0\0\0\x01?",
        b"\0\0\0\x05\x01\0\0\x01?",
        truncated,
    ] {
        let mut wire = connect(address).await;
        wire.stream.write_all(bytes).await.unwrap();
        if bytes == truncated {
            wire.stream.shutdown().await.unwrap();
        }
        assert_eq!(wire.receive().await, None, "{bytes:?}");
        assert!(is_served(&mut bystander).await);
    }
}

#[tokio::test]
async fn one_limit_covers_every_listener_and_a_closed_connection_makes_room() {
    let server = Server::new(Options::default(), 2);
    let addresses = [listen(&server, || Echo).await, listen(&server, || Echo).await];
    let (mut first, mut second) = (connect(addresses[0]).await, connect(addresses[1]).await);
    assert!(is_served(&mut first).await && is_served(&mut second).await);
    assert!(!is_served(&mut connect(addresses[0]).await).await);

    drop(second);
    let admitted = async { while !is_served(&mut connect(addresses[0]).await).await {} };
    timeout(MINUTE, admitted).await.unwrap();
    assert!(is_served(&mut first).await);
}

#[tokio::test]
async fn stopping_answers_the_requests_in_hand_and_takes_no_more() {
    let (sender, mut inbox) = mpsc::unbounded_channel();
    let server = Arc::new(Server::new(Options::default(), 16));
    let address = listen(&server, move || Inbox(sender.clone())).await;
    let mut wire = connect(address).await;
    wire.send(&request(1)).await;
    let (_, reply) = inbox.recv().await.unwrap();

    let stopping = tokio::spawn(async move { server.stop().await });
    reply.connection().closing().await;
    wire.send(&request(2)).await;
    assert!(inbox.recv().await.is_none(), "the listener and the session are gone");
    assert!(!stopping.is_finished());

    reply.send(Ok(Frame::success()));
    stopping.await.unwrap();
    assert_eq!(wire.answer().await, (1, status::SUCCESS));
    assert_eq!(wire.receive().await, None);
}

#[tokio::test]
async fn dropping_the_server_closes_its_connections() {
    let server = Server::new(Options::default(), 16);
    let mut wire = connect(listen(&server, || Echo).await).await;
    assert!(is_served(&mut wire).await);
    drop(server);
    assert_eq!(wire.receive().await, None);
}
