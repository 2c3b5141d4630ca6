//! The flags for tokens and TLS.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Access (the files are read again when they change)")]
#[group(skip)]
pub struct Args {
    /// The tokens and their roles, in TOML. With it, every call needs a token. `ddlgate-server token` adds one
    #[arg(long, env = "DDLGATE_ACCESS_FILE", value_name = "FILE")]
    pub access_file: Option<PathBuf>,

    /// The server's certificate and then its intermediates, in PEM. With it, every call needs TLS
    #[arg(long, env = "DDLGATE_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM and not encrypted
    #[arg(long, env = "DDLGATE_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,

    /// The CAs of clients, and any revocation lists, in PEM. With it, every call needs a client certificate
    #[arg(long, env = "DDLGATE_TLS_CLIENT_CA", value_name = "FILE", requires = "tls_cert")]
    pub tls_client_ca: Option<PathBuf>,

    /// Listen beyond loopback even with no tokens and no client certificates
    #[arg(long, env = "DDLGATE_ALLOW_UNAUTHENTICATED", value_parser = BoolishValueParser::new())]
    pub allow_unauthenticated: bool,
}
