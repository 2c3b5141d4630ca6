//! From an endpoint as people write it to a channel.

use std::{net::IpAddr, sync::Arc, time::Duration};

use tonic::transport::{Channel, Endpoint};

use crate::{Credentials, Error, Result, tls::Connector};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// Returns a channel that connects on its first use. `tune` may change the endpoint's settings.
pub fn channel(text: &str, credentials: &Credentials, tune: impl FnOnce(Endpoint) -> Endpoint) -> Result<Channel> {
    let (scheme, address) = text.split_once("://").unwrap_or(("", text));
    let address = address.trim_end_matches('/');
    let is_well_formed = |endpoint: &Endpoint| {
        ["", "http", "https"].contains(&scheme) && endpoint.uri().port().is_some() && !address.contains(['/', '@'])
    };
    // Always http, since the handshake is our connector's job and not tonic's.
    let Some(endpoint) = Endpoint::from_shared(format!("http://{address}")).ok().filter(is_well_formed) else {
        // A database URL given by mistake holds a password.
        return Err(Error::InvalidEndpoint(text.rsplit('@').next().unwrap_or_default().into()));
    };
    let endpoint = tune(endpoint.connect_timeout(CONNECT_TIMEOUT));
    let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    match (scheme, credentials.implies_tls()) {
        ("http", true) => Err(Error::InvalidCredentials(format!(
            "TLS options were given, but {text:?} is without TLS; write https://{address}, or leave them out"
        ))),
        ("", false) if credentials.token.is_some() && !is_loopback => Err(Error::InvalidCredentials(format!(
            "the token would cross the network in clear text; write https://{address}, or http://{address} to allow it"
        ))),
        ("" | "http", false) => Ok(endpoint.connect_lazy()),
        _ => {
            let connector = Arc::new(Connector::new(address, &host, credentials)?);
            let origin = format!("https://{address}").parse().map_err(|_| Error::InvalidEndpoint(text.into()))?;
            let connect = tower::service_fn(move |_| connector.clone().connect());
            Ok(endpoint.origin(origin).connect_with_connector_lazy(connect))
        }
    }
}
