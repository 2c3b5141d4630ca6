//! Accepting connections, with TLS if there is a certificate.

use std::{
    future::pending,
    io::{self, IoSlice},
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{
    Stream,
    future::{BoxFuture, FutureExt},
    stream,
};
use rustls::pki_types::CertificateDer;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tonic::transport::server::Connected;

use super::{Access, subject::subject_of, tls::Tls};
use crate::admission::UnreadReplies;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A process that is out of file descriptors would fail again at once.
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);
const FIRST_BYTE_OF_TLS: u8 = 0x16;

/// The other end of a connection, as the handshake showed it.
#[derive(Debug, Clone)]
pub struct Peer {
    pub address: SocketAddr,
    pub(super) is_encrypted: bool,
    /// If it has shown a certificate, which was then verified.
    pub(super) subject: Option<Arc<str>>,
    pub(super) reader: Arc<UnreadReplies>,
}

trait Duplex: AsyncRead + AsyncWrite + Send {}
impl<T: AsyncRead + AsyncWrite + Send> Duplex for T {}

/// An accepted connection, with or without TLS. It fails once the peer's certificate is no longer trusted, or the peer
/// leaves too many replies unread.
pub struct Connection {
    pub peer: Peer,
    stream: Pin<Box<dyn Duplex>>,
    /// Ready once the peer's certificate is no longer trusted, and `None` from then on.
    distrusted: Option<BoxFuture<'static, ()>>,
}

impl Access {
    /// Handshakes run side by side, so a slow one holds up no other.
    pub fn accept(&self, listener: TcpListener) -> impl Stream<Item = Connection> + Send + use<> {
        stream::unfold((self.clone(), listener, JoinSet::new()), |(access, listener, mut handshakes)| async move {
            loop {
                tokio::select! {
                    accepted = listener.accept() => match accepted {
                        Ok((stream, address)) => drop(handshakes.spawn(access.clone().shake_hands(stream, address))),
                        Err(error) => {
                            tracing::debug!(%error, "cannot accept a connection");
                            sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                        }
                    },
                    Some(done) = handshakes.join_next() => if let Ok(Some(connection)) = done {
                        return Some((connection, (access, listener, handshakes)));
                    },
                }
            }
        })
    }

    async fn shake_hands(self, stream: TcpStream, address: SocketAddr) -> Option<Connection> {
        let done = timeout(HANDSHAKE_TIMEOUT, handshake(self.tls.clone(), stream, address)).await.ok()?;
        done.inspect_err(|error| self.log_refusal(address, &format_args!("the TLS handshake failed: {error}"))).ok()
    }
}

async fn handshake(
    tls: Option<watch::Receiver<Tls>>,
    stream: TcpStream,
    address: SocketAddr,
) -> io::Result<Connection> {
    stream.set_nodelay(true)?;
    let mut peer = Peer { address, is_encrypted: false, subject: None, reader: UnreadReplies::new() };
    let mut first = [0];
    // A plain client of a TLS server gets as far as a health check, since Kubernetes' probes speak no TLS.
    let mut tls = match tls {
        Some(tls) if stream.peek(&mut first).await? == 1 && first == [FIRST_BYTE_OF_TLS] => tls,
        _ => return Ok(Connection { peer, stream: Box::pin(stream), distrusted: Some(pending().boxed()) }),
    };
    let acceptor = TlsAcceptor::from(tls.borrow_and_update().config.clone());
    let stream = acceptor.accept(stream).await?;
    let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
    peer.is_encrypted = true;
    peer.subject = chain.first().map(|own| subject_of(own).unwrap_or_else(|| address.to_string()).into());
    Ok(Connection { peer, stream: Box::pin(stream), distrusted: Some(until_distrusted(tls, chain).boxed()) })
}

async fn until_distrusted(mut tls: watch::Receiver<Tls>, chain: Vec<CertificateDer<'static>>) {
    while let (Some((own, intermediates)), Ok(())) = (chain.split_first(), tls.changed().await) {
        if !tls.borrow_and_update().trusts(own, intermediates) {
            return;
        }
    }
    pending().await
}

impl Connection {
    fn ensure_not_evicted(&self, cx: &Context) -> io::Result<()> {
        if self.peer.reader.is_evicted(cx) { Err(io::ErrorKind::ConnectionAborted.into()) } else { Ok(()) }
    }
}

/// tonic puts the [`Peer`] into the extensions of each request.
impl Connected for Connection {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.ensure_not_evicted(cx)?;
        if self.distrusted.as_mut().is_some_and(|distrusted| distrusted.poll_unpin(cx).is_pending()) {
            return self.stream.as_mut().poll_read(cx, buffer);
        }
        if self.distrusted.take().is_some() {
            tracing::warn!(peer = %self.peer.address, "closing a connection whose certificate is no longer trusted");
        }
        Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.ensure_not_evicted(cx)?;
        self.stream.as_mut().poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.ensure_not_evicted(cx)?;
        self.stream.as_mut().poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_shutdown(cx)
    }
}
