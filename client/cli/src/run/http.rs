//! The port of `http-listen`. It only shows.

use std::{convert::Infallible, future::ready, io, net::SocketAddr, rc::Rc, time::Duration};

use ddlgate_client::Backoff;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, task::JoinSet, time::timeout};

use super::health::Health;

const CONNECTIONS: usize = 64;
/// A connection has one request, so a peer that hangs cannot keep its place.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(10);
const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

/// Serves for as long as it lives.
pub struct Port {
    pub address: SocketAddr,
    _task: JoinSet<Infallible>,
}

impl Port {
    /// A port that is in use is waited for, since a standby on the same host has the same file.
    pub async fn open(address: SocketAddr, health: Rc<dyn Fn() -> Health>) -> crate::Result<Self> {
        let first = match TcpListener::bind(address).await {
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                return Err(format!("cannot listen on {address}: {error}; check http-listen").into());
            }
            first => first,
        };
        let mut _task = JoinSet::new();
        _task.spawn_local(async move {
            let (mut bound, mut backoff) = (first, Backoff::new());
            loop {
                match bound {
                    Ok(listener) => return serve(listener, health).await,
                    Err(error) if backoff.is_news("") => {
                        tracing::warn!(%address, %error, "cannot listen; trying again")
                    }
                    Err(_) => {}
                }
                backoff.pause().await;
                bound = TcpListener::bind(address).await;
            }
        });
        Ok(Self { address, _task })
    }
}

async fn serve(listener: TcpListener, health: Rc<dyn Fn() -> Health>) -> Infallible {
    tracing::info!(address = listener.local_addr().ok().map(tracing::field::display), "serving health and metrics");
    let (mut open, mut backoff) = (JoinSet::new(), Backoff::new());
    loop {
        let Ok((connection, _)) = listener.accept().await else {
            backoff.pause().await;
            continue;
        };
        while open.try_join_next().is_some() {}
        if open.len() < CONNECTIONS {
            let health = health.clone();
            let service = service_fn(move |request| ready(Ok::<_, Infallible>(answer(&request, &*health))));
            let served = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(connection), service);
            open.spawn_local(timeout(CONNECTION_LIFETIME, served));
        }
    }
}

fn answer<Body>(request: &Request<Body>, health: &dyn Fn() -> Health) -> Response<String> {
    let (status, content_type, body) = match request.uri().path() {
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
            (StatusCode::METHOD_NOT_ALLOWED, PLAIN_TEXT, "this port only shows; use GET\n".into())
        }
        "/live" => (StatusCode::OK, PLAIN_TEXT, "live\n".into()),
        "/health" => {
            let health = health();
            let status = if health.is_well() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
            (status, "application/json", format!("{:#}\n", health.to_json()))
        }
        "/metrics" => (StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", health().to_metrics()),
        _ => (StatusCode::NOT_FOUND, PLAIN_TEXT, "nothing is here; try /health, /live or /metrics\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
