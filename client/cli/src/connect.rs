//! The flags that say how to reach the coordinator.

use std::{env, path::PathBuf};

use ddlgate_client::{Client, Credentials, DEFAULT_ENDPOINT, Token};

use crate::Result;

/// Not a flag, because other users can read a process's arguments.
const TOKEN_VARIABLE: &str = "DDLGATE_TOKEN";
const HEADING: &str = "The coordinator";

#[derive(clap::Args)]
pub struct Connect {
    /// Its address, or several of one deployment with commas between them. For TLS, put https:// first
    #[arg(long, global = true, help_heading = HEADING, env = "DDLGATE_ENDPOINT", default_value = DEFAULT_ENDPOINT)]
    #[arg(value_name = "HOST:PORT", value_delimiter = ',')]
    endpoint: Vec<String>,

    /// A file that holds the token [default: the variable DDLGATE_TOKEN]
    #[arg(long, global = true, help_heading = HEADING, env = "DDLGATE_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// The CAs that may have signed its certificate, in PEM. Implies TLS [default: the system's]
    #[arg(long, global = true, help_heading = HEADING, env = "DDLGATE_ENDPOINT_CA", value_name = "FILE")]
    endpoint_ca: Option<PathBuf>,

    /// The name in its certificate. Implies TLS [default: the endpoint's host]
    #[arg(long, global = true, help_heading = HEADING, env = "DDLGATE_ENDPOINT_NAME", value_name = "NAME")]
    endpoint_name: Option<String>,

    /// The certificate to show it, in PEM. Implies TLS
    #[arg(long, global = true, help_heading = HEADING, env = "DDLGATE_CLIENT_CERT", value_name = "FILE")]
    client_cert: Option<PathBuf>,

    /// That certificate's private key, in PEM [default: in the certificate's file]
    #[arg(long, global = true, help_heading = HEADING, env = "DDLGATE_CLIENT_KEY", value_name = "FILE")]
    client_key: Option<PathBuf>,
}

impl Connect {
    pub fn client(self) -> Result<Client> {
        let from_variable = env::var_os(TOKEN_VARIABLE).filter(|token| !token.is_empty());
        let from_variable = from_variable.map(|token| Token::Text(token.to_string_lossy().into()));
        let mut credentials = Credentials::default();
        credentials.token = self.token_file.map(Token::File).or(from_variable);
        credentials.ca_file = self.endpoint_ca;
        credentials.server_name = self.endpoint_name;
        credentials.certificate_and_key = match (self.client_cert, self.client_key) {
            (None, Some(_)) => return Err("--client-key is given without its certificate; give --client-cert".into()),
            (certificate, key) => certificate.map(|certificate| (certificate.clone(), key.unwrap_or(certificate))),
        };
        Ok(Client::with_credentials(self.endpoint.iter().map(|endpoint| endpoint.trim()), &credentials)?)
    }
}
