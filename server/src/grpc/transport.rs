//! HTTP/2 connections. tonic's own server would spawn a task for each call.

use std::{pin::pin, time::Duration};

use futures_util::{Stream, StreamExt};
use http::{Request, Response};
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::sync::watch;
use tonic::body::Body;
use tower::{BoxError, Service, ServiceExt};

use crate::{
    access::Connection,
    connection_task::{self, Calls},
};

#[derive(Clone, Copy)]
pub struct Transport {
    pub keepalive: Duration,
    pub streams_per_connection: u32,
}

/// The calls that consumers and producers make all the time.
pub fn is_frequent(method: &str) -> bool {
    ["/CheckKeys", "/MarkApplied", "/AdvanceWatermark"].iter().any(|frequent| method.ends_with(frequent))
}

impl Transport {
    /// Once `stop` is ready it takes no more calls, and ends with the last of those in progress.
    pub async fn serve<Api, Reply>(self, connections: impl Stream<Item = Connection>, api: Api, stop: impl Future)
    where
        Api: Service<Request<Body>, Response = Response<Reply>, Error: Into<BoxError>, Future: Send>,
        Api: Clone + Send + 'static,
        Reply: http_body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    {
        let stopping = watch::Sender::new(());
        let start = |connection| {
            tokio::spawn(self.serve_one(connection, api.clone(), stopping.subscribe()));
            async {}
        };
        connections.take_until(stop).for_each(start).await;
        stopping.send_replace(());
        stopping.closed().await;
    }

    async fn serve_one<Api, Reply>(self, connection: Connection, api: Api, mut stopping: watch::Receiver<()>)
    where
        Api: Service<Request<Body>, Response = Response<Reply>, Error: Into<BoxError>, Future: Send>,
        Api: Clone + Send + 'static,
        Reply: http_body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    {
        let (calls, peer) = (Calls::default(), connection.peer.clone());
        let answer = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(peer.clone());
            let stays = is_frequent(request.uri().path());
            let reply = api.clone().oneshot(request.map(Body::new));
            async move {
                if !stays {
                    connection_task::leave().await;
                }
                reply.await
            }
        });
        let served = http2::Builder::new(calls.clone())
            .timer(TokioTimer::new())
            .keep_alive_interval(self.keepalive)
            .keep_alive_timeout(self.keepalive)
            .max_concurrent_streams(self.streams_per_connection)
            .max_local_error_reset_streams(None)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(connection), answer);
        let until_closed = async {
            let mut served = pin!(served);
            tokio::select! {
                biased;
                result = &mut served => return result,
                _ = stopping.changed() => served.as_mut().graceful_shutdown(),
            }
            served.await
        };
        if let Err(error) = calls.run_with(until_closed).await {
            tracing::debug!(%error, "a connection failed");
        }
    }
}
