//! The TLS settings in a database's URL, which are named as the `mysql` client names them.

use std::fs;

use mysql_async::{ClientIdentity, SslOpts};
use url::Url;

use crate::{Error, error::Result};

const PARAMETERS: [&str; 4] = ["ssl-mode", "ssl-ca", "ssl-cert", "ssl-key"];

/// Takes the settings out of the URL, since the driver does not know them. `None`: it has none, or turns TLS off.
pub(crate) fn take_from(url: &mut Url) -> Result<Option<SslOpts>> {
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

    let has_files = settings[1..].iter().any(Option::is_some);
    let [mode, authority, certificate, key] = settings;
    let mut tls = match mode.map(|mode| mode.to_uppercase().replace('-', "_")).as_deref() {
        None | Some("DISABLED") if !has_files => return Ok(None),
        None | Some("VERIFY_IDENTITY") => SslOpts::default(),
        Some("REQUIRED") if authority.is_none() => SslOpts::default().with_danger_accept_invalid_certs(true),
        Some("REQUIRED" | "DISABLED") => {
            return Err(invalid("ssl-mode would ignore a file in the URL; leave out one of them"));
        }
        Some(_) => return Err(invalid("ssl-mode must be DISABLED, REQUIRED or VERIFY_IDENTITY")),
    };
    if let Some(path) = authority {
        tls = tls.with_root_certs(vec![read("ssl-ca", &path)?.into()]).with_disable_built_in_roots(true);
    }
    match (certificate, key) {
        (None, None) => Ok(Some(tls)),
        (Some(certificate), Some(key)) => {
            let identity = ClientIdentity::new(read("ssl-cert", &certificate)?.into(), read("ssl-key", &key)?.into());
            Ok(Some(tls.with_client_identity(Some(identity))))
        }
        _ => Err(invalid("the URL has only one of ssl-cert and ssl-key; give both")),
    }
}

/// Read at once: a file that the driver missed later would look like a lost connection, and be retried for ever.
fn read(parameter: &str, path: &str) -> Result<Vec<u8>> {
    fs::read(path).map_err(|error| invalid(&format!("cannot read the URL's {parameter}: {error}; give a PEM file")))
}

fn invalid(problem: &str) -> Error {
    Error::InvalidUrl(problem.into())
}
