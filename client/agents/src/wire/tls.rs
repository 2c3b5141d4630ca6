//! TLS with the settings that the driver has used already.

use std::{io, sync::Arc};

use mysql_async::SslOpts;
use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{WebPkiSupportedAlgorithms, ring},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::Socket;

pub(super) async fn secure<S: Socket>(socket: S, host: &str, settings: &SslOpts) -> io::Result<TlsStream<S>> {
    let mut roots = RootCertStore::empty();
    if !settings.disable_built_in_roots() {
        roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
    }
    for file in settings.root_certs() {
        roots.add_parsable_certificates(certificates(&file.read().await?)?);
    }
    #[allow(
        deprecated,
        reason = "it lacks post-quantum key exchange, but the provider that has it needs cmake to build"
    )]
    let provider = ring::default_provider();
    let any_certificate = AnyCertificate(provider.signature_verification_algorithms);
    let config = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
    let config = config.map_err(invalid)?.with_root_certificates(roots);
    let mut config = match settings.client_identity() {
        Some(identity) => {
            let (chain, key) = (identity.cert_chain(), identity.priv_key());
            let (chain, key) = (certificates(&chain.read().await?)?, key.read().await?);
            let from_der = |_| PrivateKeyDer::try_from(key.to_vec()).map_err(invalid);
            config
                .with_client_auth_cert(chain, PrivateKeyDer::from_pem_slice(&key).or_else(from_der)?)
                .map_err(invalid)?
        }
        None => config.with_no_client_auth(),
    };
    if settings.accept_invalid_certs() {
        config.dangerous().set_certificate_verifier(Arc::new(any_certificate));
    }
    let name = ServerName::try_from(host.to_owned()).map_err(invalid)?;
    TlsConnector::from(Arc::new(config)).connect(name, socket).await
}

/// A file without a PEM section is one certificate in DER.
fn certificates(file: &[u8]) -> io::Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> = CertificateDer::pem_slice_iter(file).collect::<Result<_, _>>().map_err(invalid)?;
    Ok(if all.is_empty() { vec![file.to_vec().into()] } else { all })
}

fn invalid(problem: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, rustls::Error::General(problem.to_string()))
}

/// For `ssl-mode=REQUIRED`. A signature proves nothing then, and checking it would refuse X.509 v1 certificates.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
