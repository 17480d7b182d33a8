//! Bad frames cost their own connection and nothing else.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::harness::*;

#[tokio::test]
async fn a_malformed_frame_closes_only_its_connection() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    let bad_frames: [&[u8]; 6] = [
        b"GET / HTTP/1.1\r\n\r\n",
        b"\x01\0\0\0\0\0\0\x02",
        b"\0\0\0\0",
        b"\0\0\0\x06\0\0\0\x09{}",
        b"\0\0\0\x06\x07\0\0\x02{}",
        b"\0\0\0\x06\0\0\0\x02[]",
    ];
    for bytes in bad_frames {
        for address in [server.broker, server.nameserver] {
            let mut socket = TcpStream::connect(address).await.unwrap();
            socket.write_all(bytes).await.unwrap();
            let read = timeout(PATIENCE, socket.read(&mut [0])).await.unwrap();
            assert!(!matches!(read, Ok(1..)), "{bytes:?} was answered");
        }
        client.ok(send("t", "good")).await;
    }
    assert_eq!(server.route("t").await.code, 0);
}

#[tokio::test]
async fn a_truncated_send_is_not_stored_and_the_whole_one_before_it_is() {
    let server = Server::start(&[]);
    let mut bytes = Vec::new();
    send("t", "whole").encode(&mut bytes).unwrap();
    send("t", "truncated").encode(&mut bytes).unwrap();
    bytes.pop();
    let mut socket = TcpStream::connect(server.broker).await.unwrap();
    socket.write_all(&bytes).await.unwrap();
    socket.shutdown().await.unwrap();
    timeout(PATIENCE, socket.read_to_end(&mut Vec::new())).await.unwrap().unwrap();
    assert_eq!(server.connect().await.read("t").await, ["whole"]);
}
