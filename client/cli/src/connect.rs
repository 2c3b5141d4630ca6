//! The flags that say how to reach the coordinator.

use std::{env, path::PathBuf};

use ddlgate_client::{Client, Credentials, DEFAULT_ENDPOINT, Token};

use crate::Result;

/// Not a flag, because other users can read a process's arguments.
const TOKEN_VARIABLE: &str = "DDLGATE_TOKEN";
const HEADING: &str = "The coordinator";

#[derive(Clone, PartialEq, clap::Args)]
pub struct Connect {
    /// Its address, or several of one deployment with commas between them. For TLS, put https:// first [default:
    /// 127.0.0.1:7450]
    #[arg(long, global = true, help_heading = HEADING, env = "DDLGATE_ENDPOINT")]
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
    /// These flags, and the other's for each that is not given.
    pub fn or(self, other: Self) -> Self {
        Self {
            endpoint: if self.endpoint.is_empty() { other.endpoint } else { self.endpoint },
            token_file: self.token_file.or(other.token_file),
            endpoint_ca: self.endpoint_ca.or(other.endpoint_ca),
            endpoint_name: self.endpoint_name.or(other.endpoint_name),
            client_cert: self.client_cert.or(other.client_cert),
            client_key: self.client_key.or(other.client_key),
        }
    }

    /// The flags that are given, each with its value. A file's path is absolute.
    pub fn given(&self) -> Vec<(&'static str, String)> {
        let path = |file: &Option<PathBuf>| Some(std::path::absolute(file.as_ref()?).ok()?.display().to_string());
        let all = [
            ("endpoint", (!self.endpoint.is_empty()).then(|| self.endpoint.join(","))),
            ("token-file", path(&self.token_file)),
            ("endpoint-ca", path(&self.endpoint_ca)),
            ("endpoint-name", self.endpoint_name.clone()),
            ("client-cert", path(&self.client_cert)),
            ("client-key", path(&self.client_key)),
        ];
        all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    pub fn client(mut self) -> Result<Client> {
        if self.endpoint.is_empty() {
            self.endpoint.push(DEFAULT_ENDPOINT.into());
        }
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
