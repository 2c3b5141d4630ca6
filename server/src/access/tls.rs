//! The server's certificate, and the CAs of its clients.

use std::sync::Arc;

use rustls::{
    RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer, UnixTime, pem::PemObject},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};

use super::reload::Contents;

/// The TLS settings that one reading of the certificate files gave.
pub struct Tls {
    pub config: Arc<ServerConfig>,
    verifier: Arc<dyn ClientCertVerifier>,
}

impl Tls {
    /// From the certificate, its key, and perhaps the clients' CAs.
    pub fn load(files: &[Contents]) -> Result<Self, String> {
        let (chain, key, provider) = (&files[0], &files[1], provider());
        let verifier = match files.get(2) {
            Some(authorities) => client_verifier(authorities, provider.clone())?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        // The parser's own message may quote the file.
        let private_key = PrivateKeyDer::from_pem_slice(&key.bytes)
            .map_err(|_| format!("{:?} holds no private key; give one in PEM, not encrypted", key.path))?;
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .with_client_cert_verifier(verifier.clone())
            .with_single_cert(certificates(chain)?, private_key)
            .map_err(|error| {
                let (chain, key) = (&chain.path, &key.path);
                format!("cannot use {chain:?} with {key:?}: {error}; give the key of the file's first certificate")
            })?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Self { config: Arc::new(config), verifier })
    }

    pub fn trusts(&self, certificate: &CertificateDer, intermediates: &[CertificateDer]) -> bool {
        self.verifier.verify_client_cert(certificate, intermediates, UnixTime::now()).is_ok()
    }
}

fn client_verifier(file: &Contents, provider: Arc<CryptoProvider>) -> Result<Arc<dyn ClientCertVerifier>, String> {
    let unusable =
        |error: &dyn std::fmt::Display| format!("cannot use the CAs in {:?}: {error}; correct it", file.path);
    let mut roots = RootCertStore::empty();
    for certificate in certificates(file)? {
        roots.add(certificate).map_err(|error| unusable(&error))?;
    }
    let revocations: Result<Vec<_>, _> = CertificateRevocationListDer::pem_slice_iter(&file.bytes).collect();
    WebPkiClientVerifier::builder_with_provider(roots.into(), provider)
        .with_crls(revocations.map_err(|_| unusable(&"a revocation list is damaged"))?)
        .allow_unknown_revocation_status()
        // Without a certificate a client gets as far as a health check, and otherwise hears what it lacks.
        .allow_unauthenticated()
        .build()
        .map_err(|error| unusable(&error))
}

fn certificates(file: &Contents) -> Result<Vec<CertificateDer<'static>>, String> {
    let all: Option<Vec<_>> = CertificateDer::pem_slice_iter(&file.bytes).map(Result::ok).collect();
    all.filter(|all| !all.is_empty())
        .ok_or_else(|| format!("{:?} holds no certificate, or a damaged one; give it in PEM", file.path))
}

#[allow(deprecated, reason = "it lacks post-quantum key exchange, but the provider that has it needs cmake to build")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
