//! The port of `--http-listen`: metrics and the status page. It changes nothing, and has the API's access rules.

mod page;

use std::{convert::Infallible, io, pin::pin, sync::Arc, time::Duration};

use futures_util::StreamExt;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use tokio::{
    net::TcpListener,
    sync::Semaphore,
    task::{JoinSet, spawn_blocking},
    time::timeout,
};

use crate::{
    access::{Access, Peer, Principal},
    grpc::CallMetrics,
    host::Host,
    metrics,
    status_snapshot::StatusSnapshot,
};

const CONNECTIONS: usize = 256;
const STREAMS_PER_CONNECTION: u32 = 8;
const READ_HEADERS_WITHIN: Duration = Duration::from_secs(30);
/// Then it is asked to close, so that peers that hang cannot keep every place.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(300);
const FINISH_WITHIN: Duration = Duration::from_secs(30);

const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
const ON_EVERY_RESPONSE: [(header::HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

/// What the HTTP port's connections share.
struct Site {
    host: Host,
    access: Access,
    calls: Arc<CallMetrics>,
    /// One reader at a time takes the feeds' locks and a core, however many ask.
    turn: Arc<Semaphore>,
}

/// Serves in the background for as long as the process runs. The API is to record its calls in what this returns.
pub fn start(listener: TcpListener, host: Host, access: Access) -> io::Result<Arc<CallMetrics>> {
    tracing::info!(address = %listener.local_addr()?, "serving metrics and the status page");
    let calls = Arc::new(CallMetrics::new());
    let site = Arc::new(Site { host, access, calls: calls.clone(), turn: Arc::new(Semaphore::new(1)) });
    tokio::spawn(async move { site.accept(listener).await });
    Ok(calls)
}

impl Site {
    async fn accept(self: &Arc<Self>, listener: TcpListener) {
        let mut builder = auto::Builder::new(TokioExecutor::new());
        builder.http1().timer(TokioTimer::new()).header_read_timeout(READ_HEADERS_WITHIN);
        builder.http2().max_concurrent_streams(STREAMS_PER_CONNECTION);
        let (mut incoming, mut open) = (pin!(self.access.accept(listener)), JoinSet::new());
        while let Some(connection) = incoming.next().await {
            while open.try_join_next().is_some() {}
            if open.len() >= CONNECTIONS {
                continue;
            }
            let (site, peer, builder) = (self.clone(), connection.peer.clone(), builder.clone());
            open.spawn(async move {
                let answer = service_fn(move |request| {
                    let (site, peer) = (site.clone(), peer.clone());
                    async move { Ok::<_, Infallible>(site.answer(request, &peer).await) }
                });
                let mut served = pin!(builder.serve_connection(TokioIo::new(connection), answer));
                if timeout(CONNECTION_LIFETIME, served.as_mut()).await.is_err() {
                    served.as_mut().graceful_shutdown();
                    let _ = timeout(FINISH_WITHIN, served).await;
                }
            });
        }
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>, peer: &Peer) -> Response<String> {
        let reader = match self.access.authenticate(request.headers(), peer) {
            Ok(reader) => reader,
            Err(denial) => {
                let refusal = respond(StatusCode::UNAUTHORIZED, PLAIN_TEXT, format!("{denial}\n"));
                return with_header(refusal, header::WWW_AUTHENTICATE, "Basic realm=\"ddlgate\", charset=\"UTF-8\"");
            }
        };
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            let refusal = respond(StatusCode::METHOD_NOT_ALLOWED, PLAIN_TEXT, "this port only shows; use GET\n".into());
            return with_header(refusal, header::ALLOW, "GET, HEAD");
        }
        let found = |content_type, body| respond(StatusCode::OK, content_type, body);
        match request.uri().path() {
            "/" => {
                let mut query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
                let only = query.find(|(name, _)| name == "feed").map(|(_, feed)| feed.into_owned());
                let asked = only.clone();
                let page =
                    self.render(&reader, only.as_deref(), move |snapshot| page::render(&snapshot, asked.as_deref()));
                found("text/html; charset=utf-8", page.await)
            }
            "/metrics" => {
                let site = self.clone();
                let write = move |snapshot| metrics::render(snapshot, &site.host.sync_seconds, &site.calls);
                let text = self.render(&reader, None, write);
                found(metrics::CONTENT_TYPE, text.await)
            }
            "/page.css" => found("text/css; charset=utf-8", include_str!("page/page.css").into()),
            "/page.js" => found("text/javascript; charset=utf-8", include_str!("page/page.js").into()),
            "/icon.svg" => found("image/svg+xml", include_str!("page/icon.svg").into()),
            _ => respond(StatusCode::NOT_FOUND, PLAIN_TEXT, "nothing is here; try / or /metrics\n".into()),
        }
    }

    /// Thousands of tiers take a while to write out, which must not hold up a thread that answers calls.
    async fn render(
        &self,
        reader: &Principal,
        only_feed: Option<&str>,
        write: impl FnOnce(StatusSnapshot) -> String + Send + 'static,
    ) -> String {
        let turn = self.turn.clone().acquire_owned().await;
        let is_wanted = |feed: &str| reader.may_read(feed) && only_feed.is_none_or(|only| only == feed);
        let snapshot = StatusSnapshot::of(&self.host, is_wanted).await;
        // It is cancelled only when the process ends.
        spawn_blocking(move || (write(snapshot), turn).0).await.unwrap_or_default()
    }
}

fn respond(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = with_header(Response::new(body), header::CONTENT_TYPE, content_type);
    *response.status_mut() = status;
    ON_EVERY_RESPONSE.into_iter().fold(response, |response, (name, value)| with_header(response, name, value))
}

fn with_header(mut response: Response<String>, name: header::HeaderName, value: &'static str) -> Response<String> {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}
