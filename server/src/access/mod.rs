//! Who may call what: TLS, client certificates, tokens and their roles.

mod args;
mod connections;
mod grant;
mod layer;
mod methods;
mod reload;
mod subject;
mod target;
mod tls;
mod tokens;

use std::{
    fmt, io,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use ddlgate_proto::Reason;
use http::{HeaderMap, header::AUTHORIZATION};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::watch,
};
use tonic::Status;

pub use self::{
    args::Args,
    connections::Peer,
    layer::{AccessLayer, until},
    tokens::NewToken,
};
use self::{
    grant::Grant,
    tls::Tls,
    tokens::{Digest, Tokens},
};
use crate::refusal::status;

/// Strangers can cause refusals at will, and must not fill the disk with them.
const LOG_A_REFUSAL_EVERY: Duration = Duration::from_secs(1);

/// On a call that a node forwards: who called that node.
pub const CALLER_HEADER: &str = "ddlgate-caller";
const CALLER_BYTES: usize = 64;

/// The tokens and certificates in force. `main` starts it once, and both ports use it. Clones share the rules, which
/// follow their files.
#[derive(Clone)]
pub struct Access {
    tokens: Option<watch::Receiver<Tokens>>,
    tls: Option<watch::Receiver<Tls>>,
    needs_certificate: bool,
    allows_unauthenticated: bool,
    next_logged_refusal: Arc<Mutex<Instant>>,
}

/// Who calls: the token's name, else the certificate's subject, else the peer's address. It is in the extensions of
/// every request to the API.
#[derive(Debug, Clone)]
pub struct Principal {
    name: Arc<str>,
    /// `None` on a server without tokens, where whoever gets in may do anything.
    grant: Option<Arc<Grant>>,
}

/// Why a caller is not let in. It becomes UNAUTHENTICATED or PERMISSION_DENIED.
#[derive(Debug, thiserror::Error)]
pub enum Denial {
    #[error("{0}")]
    NoCredentials(&'static str),
    #[error("{0}")]
    WrongRole(String),
}

impl From<Denial> for Status {
    fn from(denial: Denial) -> Self {
        let reason = match denial {
            Denial::NoCredentials(_) => Reason::NoCredentials,
            Denial::WrongRole(_) => Reason::WrongRole,
        };
        status(reason, denial.to_string(), None)
    }
}

impl Principal {
    pub fn of<Message>(request: &tonic::Request<Message>) -> Self {
        request.extensions().get::<Self>().expect("the access layer is in front of every handler").clone()
    }

    pub fn may_read(&self, feed: &str) -> bool {
        self.grant.as_ref().is_none_or(|grant| grant.covers_feed(feed))
    }

    pub fn may_see_passwords(&self) -> bool {
        self.grant.as_ref().is_none_or(|grant| grant.needs_passwords())
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl Access {
    /// Reads the files, and goes on watching them.
    pub fn start(args: &Args) -> Result<Self, String> {
        let tokens = args.access_file.clone().map(|file| reload::follow("tokens", vec![file], Tokens::load));
        let tls_files: Vec<_> = [&args.tls_cert, &args.tls_key, &args.tls_client_ca].into_iter().flatten().collect();
        let tls = (!tls_files.is_empty())
            .then(|| reload::follow("certificates", tls_files.into_iter().cloned().collect(), Tls::load));
        if tokens.is_some() || tls.is_some() {
            // People send SIGHUP to ask for a reload, which must not end the process. The handler stays for good.
            drop(signal(SignalKind::hangup()).map_err(|error| format!("cannot handle SIGHUP: {error}"))?);
        }
        Ok(Self {
            tokens: tokens.transpose()?,
            tls: tls.transpose()?,
            needs_certificate: args.tls_client_ca.is_some(),
            allows_unauthenticated: args.allow_unauthenticated,
            next_logged_refusal: Arc::new(Mutex::new(Instant::now())),
        })
    }

    /// Binds the address that `flag` gave, unless that would open the coordinator to a network by accident.
    pub async fn listen(&self, flag: &str, address: &str) -> Result<TcpListener, String> {
        let failed = |error: io::Error| format!("cannot listen on {address:?}: {error}; give {flag} a free HOST:PORT");
        let addresses: Vec<SocketAddr> = tokio::net::lookup_host(address).await.map_err(failed)?.collect();
        if !addresses.iter().all(|address| address.ip().to_canonical().is_loopback()) {
            if self.tokens.is_some() && self.tls.is_none() {
                tracing::warn!(address, "tokens cross the network in clear text; give --tls-cert and --tls-key");
            } else if self.tokens.is_none() && !self.needs_certificate {
                if !self.allows_unauthenticated {
                    return Err(format!(
                        "{flag} {address:?} is open to other hosts, and nothing checks who calls; give --access-file or \
                         --tls-client-ca, or --allow-unauthenticated if everyone on the network is trusted"
                    ));
                }
                tracing::warn!(address, "no authentication: whoever reaches this address may do anything");
            }
        }
        TcpListener::bind(&addresses[..]).await.map_err(failed)
    }

    /// Whoever this returns may read, since every role does; [`Principal::may_read`] says which feeds. The token comes
    /// as `Bearer`, or as the password of `Basic`, which is what a browser can send.
    pub fn authenticate(&self, headers: &HeaderMap, peer: &Peer) -> Result<Principal, Denial> {
        if self.tls.is_some() && !peer.is_encrypted {
            return Err(Denial::NoCredentials("this coordinator speaks TLS; connect to https://HOST:PORT"));
        }
        if self.needs_certificate && peer.subject.is_none() {
            return Err(Denial::NoCredentials(
                "this coordinator needs a client certificate; present one (--client-cert and --client-key)",
            ));
        }
        let Some(tokens) = &self.tokens else {
            let name = peer.subject.clone().unwrap_or_else(|| peer.address.to_string().into());
            // Anyone can send the header, so the name that was verified stays.
            let caller = headers.get(CALLER_HEADER).map(|caller| caller.as_bytes());
            let caller = caller.map(|caller| String::from_utf8_lossy(&caller[..caller.len().min(CALLER_BYTES)]));
            let name = caller.map_or(name.clone(), |caller| format!("{caller} via {name}").into());
            return Ok(Principal { name, grant: None });
        };
        let grant = tokens.borrow().grant(&presented_token(headers)?)?;
        Ok(Principal { name: grant.name.as_str().into(), grant: Some(grant) })
    }

    fn log_refusal(&self, peer: SocketAddr, cause: &dyn fmt::Display) {
        let mut next = self.next_logged_refusal.lock().expect("a panic ends the process");
        if Instant::now() >= *next {
            *next = Instant::now() + LOG_A_REFUSAL_EVERY;
            tracing::warn!(%peer, "refused: {cause}");
        }
    }
}

fn presented_token(headers: &HeaderMap) -> Result<Digest, Denial> {
    let Some(value) = headers.get(AUTHORIZATION) else {
        return Err(Denial::NoCredentials(
            "this coordinator needs a token; send \"authorization: Bearer TOKEN\" (--token-file or DDLGATE_TOKEN)",
        ));
    };
    let password = |login: &str| {
        let login = String::from_utf8(BASE64.decode(login).ok()?).ok()?;
        Some(Digest::of(login.split_once(':')?.1))
    };
    let token = match value.to_str().unwrap_or_default().split_once(' ') {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Some(Digest::of(token.trim())),
        Some((scheme, login)) if scheme.eq_ignore_ascii_case("basic") => password(login.trim()),
        _ => None,
    };
    token.ok_or(Denial::NoCredentials("the authorization header holds no token; send \"Bearer TOKEN\""))
}
