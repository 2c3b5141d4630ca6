//! A tonic server with no layers that gives its request back. No gRPC service can be faster.

use std::{convert::Infallible, env, net::TcpStream, process::Command};

use ddlgate_tests::{Process, free_port, until};
use tonic::{
    Request, Response, Status,
    codegen::http,
    server::Grpc,
    transport::{Channel, Server},
};
use tonic_prost::ProstCodec;
use tower::service_fn;

use super::measure::{channel, unary};

/// Makes this program the server.
pub const VERB: &str = "serve-echo";

#[tokio::main]
pub async fn serve(address: &str) {
    let give_back = async |request: Request<String>| Ok::<_, Status>(Response::new(request.into_inner()));
    let service = service_fn(move |request: http::Request<tonic::body::Body>| async move {
        Ok::<_, Infallible>(Grpc::new(ProstCodec::default()).unary(service_fn(give_back), request).await)
    });
    Server::builder().serve(address.parse().unwrap(), service).await.unwrap();
}

pub struct Echo {
    pub server: Process,
    channel: Channel,
}

impl Echo {
    pub async fn start() -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let server = Process::spawn(Command::new(env::current_exe().unwrap()).args([VERB, &address]));
        until("the echo to listen", async || TcpStream::connect(&address).is_ok()).await;
        Self { server, channel: channel(&address) }
    }

    pub async fn call(&self, text: &str) {
        assert_eq!(unary::<String>(&self.channel, "/Echo/Echo", text.to_owned()).await.unwrap(), text);
    }
}
