//! The TLS settings in a database's URL, which are named as the `mysql` client names them.

mod verifier;

use std::{fs, sync::Arc};

use rustls::{
    ClientConfig, RootCertStore,
    crypto::ring,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::TlsConnector;
use url::Url;

use self::verifier::Verifier;
use crate::{Error, Result};

const PARAMETERS: [&str; 4] = ["ssl-mode", "ssl-ca", "ssl-cert", "ssl-key"];

/// The values of `ssl-mode`, from the least strict to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Disabled,
    /// Encrypt if the server offers it, and take any certificate.
    Preferred,
    /// Encrypt, and take any certificate.
    Required,
    /// Take a certificate that the authority has signed, whatever host it names.
    VerifyCa,
    VerifyIdentity,
}

#[derive(Clone)]
pub struct Tls {
    pub mode: Mode,
    pub connector: TlsConnector,
}

/// The values of [`PARAMETERS`].
pub struct Settings([Option<String>; PARAMETERS.len()]);

impl Settings {
    /// Takes them out of the URL, since the driver does not know them.
    pub(crate) fn take_from(url: &mut Url) -> Self {
        let mut settings = [const { None }; PARAMETERS.len()];
        let mut others = Vec::new();
        for (name, value) in url.query_pairs().into_owned() {
            match PARAMETERS.iter().position(|known| *known == name.replace('_', "-")) {
                Some(n) => settings[n] = Some(value),
                None => others.push((name, value)),
            }
        }
        url.set_query(None);
        if !others.is_empty() {
            url.query_pairs_mut().extend_pairs(others);
        }
        Self(settings)
    }

    /// Reads the files at once, so that a wrong one is never taken for a lost connection. `default` is the mode of a URL
    /// without any of these settings.
    pub fn load(self, default: Mode) -> Result<Tls> {
        let has_files = self.0[1..].iter().any(Option::is_some);
        let [mode, authority, certificate, key] = self.0;
        let mode = match mode.map(|mode| mode.to_uppercase().replace('-', "_")).as_deref() {
            None if has_files => Mode::VerifyIdentity,
            None => default,
            Some("DISABLED") => Mode::Disabled,
            Some("PREFERRED") => Mode::Preferred,
            Some("REQUIRED") => Mode::Required,
            Some("VERIFY_CA") => Mode::VerifyCa,
            Some("VERIFY_IDENTITY") => Mode::VerifyIdentity,
            Some(_) => {
                return Err(invalid("ssl-mode must be DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY"));
            }
        };
        if mode == Mode::Disabled && has_files || mode < Mode::VerifyCa && authority.is_some() {
            return Err(invalid("ssl-mode would ignore a file in the URL; leave out one of them"));
        }

        let mut roots = RootCertStore::empty();
        match authority {
            Some(path) => {
                let (added, _) = roots.add_parsable_certificates(certificates("ssl-ca", &path)?);
                if added == 0 {
                    return Err(invalid("the URL's ssl-ca holds no certificate; give the authority's, in PEM"));
                }
            }
            // Anybody can get a public authority's certificate for some host.
            None if mode == Mode::VerifyCa => return Err(invalid("ssl-mode=VERIFY_CA needs ssl-ca=FILE in the URL")),
            None if mode == Mode::VerifyIdentity => roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned()),
            None => {}
        }

        #[allow(
            deprecated,
            reason = "it lacks post-quantum key exchange, but the provider that has it needs cmake to build"
        )]
        let provider = ring::default_provider();
        let verifier = Verifier { mode, roots, algorithms: provider.signature_verification_algorithms };
        let config = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
        let config = config.map_err(|error| invalid(&format!("cannot set up TLS: {error}")))?;
        let config = config.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match (certificate, key) {
            (None, None) => config.with_no_client_auth(),
            (Some(certificate), Some(key)) => config
                .with_client_auth_cert(certificates("ssl-cert", &certificate)?, private_key(&key)?)
                .map_err(|error| invalid(&format!("the URL's ssl-cert and ssl-key will not do: {error}")))?,
            _ => return Err(invalid("the URL has only one of ssl-cert and ssl-key; give both")),
        };
        // Some servers break off a resumed session if they check clients' certificates.
        config.resumption = rustls::client::Resumption::disabled();
        Ok(Tls { mode, connector: Arc::new(config).into() })
    }
}

/// A file without a certificate in PEM is one in DER.
fn certificates(parameter: &str, path: &str) -> Result<Vec<CertificateDer<'static>>> {
    let file = read(parameter, path)?;
    let all: std::result::Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&file).collect();
    let all = all.map_err(|_| invalid(&format!("the URL's {parameter} is damaged; give a PEM file")))?;
    Ok(if all.is_empty() { vec![file.into()] } else { all })
}

fn private_key(path: &str) -> Result<PrivateKeyDer<'static>> {
    let file = read("ssl-key", path)?;
    let key = PrivateKeyDer::from_pem_slice(&file).ok().or_else(|| file.try_into().ok());
    key.ok_or_else(|| invalid("the URL's ssl-key holds no key; give one in PEM, without a passphrase"))
}

fn read(parameter: &str, path: &str) -> Result<Vec<u8>> {
    fs::read(path).map_err(|error| invalid(&format!("cannot read the URL's {parameter}: {error}; give a PEM file")))
}

fn invalid(problem: &str) -> Error {
    Error::InvalidUrl(problem.into())
}
