//! What a client shows the coordinator, and how it knows the coordinator.

use std::{
    fmt, fs,
    path::{Path, PathBuf},
    sync::{Arc, RwLock},
};

use tonic::{Request, Status, metadata::AsciiMetadataValue, service::Interceptor};

use crate::{Error, Result};

/// For [`crate::Client::with_credentials`]. Files are read again when they are next needed, so a renewed token or
/// certificate takes no restart.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Credentials {
    /// The bearer token, for a coordinator that has an access file.
    pub token: Option<Token>,
    /// The CAs that may have signed the coordinator's certificate, in PEM. `None`: those of the system.
    pub ca_file: Option<PathBuf>,
    /// The name that the coordinator's certificate must have. `None`: the endpoint's host.
    pub server_name: Option<String>,
    /// The files of a client certificate and of its private key, in PEM.
    pub certificate_and_key: Option<(PathBuf, PathBuf)>,
}

impl Credentials {
    pub(crate) fn implies_tls(&self) -> bool {
        self.ca_file.is_some() || self.server_name.is_some() || self.certificate_and_key.is_some()
    }
}

/// A token that `ddlgate-server token` printed. Its `Debug` does not show it.
#[derive(Clone)]
#[non_exhaustive]
pub enum Token {
    /// The token itself.
    Text(String),
    /// A file that holds it, which is read again when the token is refused.
    File(PathBuf),
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(_) => f.write_str("the token"),
            Self::File(path) => write!(f, "the token file {path:?}"),
        }
    }
}

impl Token {
    fn header(&self) -> Result<AsciiMetadataValue> {
        let text = match self {
            Self::Text(text) => text.clone(),
            Self::File(path) => String::from_utf8_lossy(&read(path)?).into(),
        };
        // Editors on Windows put a byte-order mark first.
        let token = text.trim_start_matches('\u{feff}').trim();
        let is_one_word = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
        let header = AsciiMetadataValue::try_from(format!("Bearer {token}")).ok().filter(|_| is_one_word);
        let advice = "is empty or is not one word in ASCII; give what `ddlgate-server token` printed";
        let mut header = header.ok_or_else(|| Error::InvalidCredentials(format!("{self:?} {advice}")))?;
        header.set_sensitive(true);
        Ok(header)
    }
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    let unreadable = |error| Error::InvalidCredentials(format!("cannot read {path:?}: {error}; give a readable file"));
    fs::read(path).map_err(unreadable)
}

/// Puts the token on each call.
#[derive(Debug, Clone)]
pub struct Bearer(Option<Arc<(Token, RwLock<AsciiMetadataValue>)>>);

impl Bearer {
    /// Reads the token. With none, calls carry no header.
    pub fn new(token: Option<&Token>) -> Result<Self> {
        let Some(token) = token else { return Ok(Self(None)) };
        Ok(Self(Some(Arc::new((token.clone(), RwLock::new(token.header()?))))))
    }

    /// The value of the `authorization` header.
    pub fn header(&self) -> Option<AsciiMetadataValue> {
        self.0.as_ref()?.1.read().ok().map(|header| header.clone())
    }

    /// Whether there is now another token than the one that was refused.
    pub fn renew(&self, refused: Option<AsciiMetadataValue>) -> bool {
        if let Some((token, header)) = self.0.as_deref()
            && let (Ok(latest), Ok(mut header)) = (token.header(), header.write())
        {
            *header = latest;
        }
        self.header() != refused
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> std::result::Result<Request<()>, Status> {
        if let Some(header) = self.header() {
            request.metadata_mut().insert("authorization", header);
        }
        Ok(request)
    }
}
