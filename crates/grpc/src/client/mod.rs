//! A bare client on one connection, for tests and the benchmark. It has none of an SDK's rules.

pub mod ask;

use std::io;
use std::net::SocketAddr;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use http::Uri;
use http::uri::PathAndQuery;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tonic::body::Body;
use tonic::client::Grpc;
use tonic::metadata::MetadataMap;
use tonic::{Extensions, Status, Streaming};

use crate::schema::{Code, Message, ReceiveMessageRequest, Request, Response, TelemetryCommand};
use crate::{CLIENT_ID, Codec};

#[derive(Clone)]
pub struct Client {
    grpc: Grpc<Sender>,
    /// What every call carries.
    pub metadata: MetadataMap,
}

#[derive(Debug, Default)]
pub struct Received {
    pub status: crate::schema::Status,
    pub messages: Vec<Message>,
}

impl Client {
    pub async fn connect(address: SocketAddr, id: &str) -> io::Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        Self::over(socket, id).await
    }

    pub async fn over(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        id: &str,
    ) -> io::Result<Self> {
        let handshake = Builder::new(TokioExecutor::new()).handshake(TokioIo::new(stream));
        let (sender, connection) = handshake.await.map_err(io::Error::other)?;
        let grpc = Grpc::with_origin(Sender(sender), Uri::from_static("http://localhost"));
        let mut metadata = MetadataMap::new();
        metadata.insert(CLIENT_ID, id.parse().map_err(io::Error::other)?);
        tokio::spawn(connection);
        Ok(Self { grpc: grpc.max_decoding_message_size(usize::MAX), metadata })
    }

    pub async fn call<R: Request>(&self, request: R) -> Result<R::Response, Status> {
        let (path, codec) = (PathAndQuery::from_static(R::PATH), Codec::default());
        Ok(self.grpc.clone().unary(self.wrap(request), path, codec).await?.into_inner())
    }

    /// Makes a call for its status code alone.
    pub async fn code<R: Request>(&self, request: R) -> Result<Code, Status> {
        Ok(self.call(request).await?.status().map_or(Code::Unspecified, |status| status.code()))
    }

    /// Reads the response to its end.
    pub async fn receive(&self, request: ReceiveMessageRequest) -> Result<Received, Status> {
        let path = PathAndQuery::from_static(ReceiveMessageRequest::PATH);
        let codec = Codec::<_, <ReceiveMessageRequest as Request>::Response>::default();
        let call = self.grpc.clone().server_streaming(self.wrap(request), path, codec).await;
        let (mut responses, mut received) = (call?.into_inner(), Received::default());
        while let Some(response) = responses.message().await? {
            received.status = response.status.unwrap_or(received.status);
            received.messages.extend(response.message);
        }
        Ok(received)
    }

    /// Opens a telemetry stream with one command. It stays open as long as the connection.
    pub async fn telemetry(
        &self,
        command: TelemetryCommand,
    ) -> Result<Streaming<TelemetryCommand>, Status> {
        let (path, codec) = (PathAndQuery::from_static(TelemetryCommand::PATH), Codec::default());
        let commands = stream::iter([command]).chain(stream::pending());
        Ok(self.grpc.clone().streaming(self.wrap(commands), path, codec).await?.into_inner())
    }

    fn wrap<T>(&self, message: T) -> tonic::Request<T> {
        tonic::Request::from_parts(self.metadata.clone(), Extensions::new(), message)
    }
}

#[derive(Clone)]
struct Sender(SendRequest<Body>);

impl tower_service::Service<http::Request<Body>> for Sender {
    type Response = http::Response<hyper::body::Incoming>;
    type Error = hyper::Error;
    type Future = BoxFuture<'static, hyper::Result<Self::Response>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        Box::pin(self.0.send_request(request))
    }
}
