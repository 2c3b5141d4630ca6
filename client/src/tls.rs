//! TLS to the coordinator, and what its failures mean.

use std::{
    io,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use hyper_util::rt::TokioIo;
use rustls::{
    AlertDescription, CertificateError, ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use tokio::{io::AsyncBufReadExt, net::TcpStream, time::timeout};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tower::BoxError;

use crate::{Credentials, Error, Result, credentials::read, error::Mismatch};

/// A coordinator speaks first, but a proxy in front of it may not.
const WAIT_FOR_FIRST_BYTES: Duration = Duration::from_secs(1);

pub(crate) struct Connector {
    address: String,
    name: ServerName<'static>,
    credentials: Credentials,
    /// For the moment in a renewal when a certificate and its key do not fit.
    last_good: Mutex<Arc<ClientConfig>>,
}

impl Connector {
    pub fn new(address: &str, host: &str, credentials: &Credentials) -> Result<Self> {
        let name = credentials.server_name.as_deref().unwrap_or(host);
        let name = ServerName::try_from(name.to_owned()).map_err(|_| {
            Error::InvalidCredentials(format!("no certificate can be for {name:?}; give a host name or an IP address"))
        })?;
        let last_good = Mutex::new(config(credentials)?);
        Ok(Self { address: address.into(), name, credentials: credentials.clone(), last_good })
    }

    pub async fn connect(self: Arc<Self>) -> std::result::Result<TokioIo<TlsStream<TcpStream>>, BoxError> {
        let stream = TcpStream::connect(&self.address).await?;
        stream.set_nodelay(true)?;
        let connector = TlsConnector::from(self.latest_config());
        let mut stream = connector.connect(self.name.clone(), stream).await.map_err(explain)?;
        // In TLS 1.3 a refusal of our certificate comes after the handshake, where HTTP/2 would blur it.
        if self.credentials.certificate_and_key.is_some()
            && let Ok(Err(error)) = timeout(WAIT_FOR_FIRST_BYTES, stream.fill_buf()).await
        {
            return Err(explain(error));
        }
        Ok(TokioIo::new(stream))
    }

    fn latest_config(&self) -> Arc<ClientConfig> {
        let mut last_good = self.last_good.lock().unwrap_or_else(PoisonError::into_inner);
        match config(&self.credentials) {
            Ok(latest) => *last_good = latest,
            Err(error) => tracing::warn!("keeping the old certificates: {error}"),
        }
        last_good.clone()
    }
}

fn config(credentials: &Credentials) -> Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &credentials.ca_file {
        Some(file) => certificates(file)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::InvalidCredentials(error.to_string()))?
        .with_root_certificates(roots);
    let mut config = match &credentials.certificate_and_key {
        None => builder.with_no_client_auth(),
        Some((chain, key)) => {
            // The parser's own message may quote the file.
            let private_key = PrivateKeyDer::from_pem_slice(&read(key)?).map_err(|_| {
                Error::InvalidCredentials(format!("{key:?} holds no private key; give one in PEM, not encrypted"))
            })?;
            builder.with_client_auth_cert(certificates(chain)?, private_key).map_err(|error| {
                let advice = "give an X.509 version 3 certificate and its own key";
                Error::InvalidCredentials(format!("cannot use {chain:?} with {key:?}: {error}; {advice}"))
            })?
        }
    };
    config.alpn_protocols = vec![b"h2".into()];
    Ok(Arc::new(config))
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all: Option<Vec<_>> = CertificateDer::pem_slice_iter(&read(file)?).map(std::result::Result::ok).collect();
    let none = || Error::InvalidCredentials(format!("{file:?} holds no certificate, or a damaged one; give it in PEM"));
    all.filter(|all| !all.is_empty()).ok_or_else(none)
}

fn explain(error: io::Error) -> BoxError {
    use AlertDescription::*;
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};

    let Some(cause) = error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>()) else {
        return error.into();
    };
    let advice = match cause {
        InvalidMessage(_) => {
            "it does not speak TLS; connect without https:// and the TLS options, or give it --tls-cert"
        }
        InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            "its certificate is from a CA that is not trusted here; give that CA (--endpoint-ca)"
        }
        InvalidCertificate(CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. }) => {
            "its certificate is for another name; connect by that name, or give it (--endpoint-name)"
        }
        InvalidCertificate(_) => "its certificate cannot be used; give it a new one, and check both clocks",
        AlertReceived(CertificateExpired) => "the client certificate has expired or is not valid yet; renew it",
        AlertReceived(CertificateRevoked) => "the client certificate is revoked; get a new one",
        AlertReceived(UnknownCA | DecryptError | BadCertificate | CertificateUnknown | UnsupportedCertificate) => {
            "it refused the client certificate; give one for client authentication, from a CA in its --tls-client-ca"
        }
        _ => return error.into(),
    };
    Mismatch(format!("{advice} [{cause}]")).into()
}

#[allow(deprecated, reason = "it lacks post-quantum key exchange, but the provider that has it needs cmake to build")]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
