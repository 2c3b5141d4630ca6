//! The verbs of `ddlgate-server` other than serving.

use std::{
    error::Error,
    io::{self, IsTerminal, Write},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
    time::Duration,
};

use clap::CommandFactory;
use tonic::transport::Endpoint;
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use crate::{
    cluster::write_backup,
    config::{Config, Tool},
    restore,
    store::Store,
};

const HEALTH_TIMEOUT: Duration = Duration::from_secs(3);

impl Tool {
    pub fn run(&self, config: &Config) -> Result<(), Box<dyn Error>> {
        let mut output = Vec::new();
        match self {
            Self::Restore(args) => writeln!(output, "{}", restore::run(args, &config.data_dir)?.join("\n"))?,
            Self::Dump => dump(&config.data_dir)?,
            Self::Token(new) => writeln!(output, "{}", new.add()?)?,
            Self::Health => {
                let listen = &config.listen;
                check_health(listen).map_err(|error| format!("no coordinator is serving at {listen:?}: {error}"))?;
                writeln!(output, "serving")?;
            }
            Self::Completions { shell } => {
                clap_complete::generate(*shell, &mut Config::command(), "ddlgate-server", &mut output);
                // For bash it spells the hyphen of our name in two ways, and so would complete no verb's flags.
                output = String::from_utf8(output)?.replace("ddlgate__subcmd__server", "ddlgate__server").into();
            }
        }
        Ok(io::stdout().write_all(&output)?)
    }
}

fn dump(directory: &Path) -> Result<(), String> {
    if io::stdout().is_terminal() {
        return Err("a backup is not for a terminal; send standard output to a file".into());
    }
    // Opening it would make an empty one, whose backup could pass for the real thing.
    if !directory.read_dir().is_ok_and(|mut files| files.next().is_some()) {
        return Err(format!("the data directory {directory:?} is missing or empty; check --data-dir"));
    }
    let dump = |store: Store| store.records.read(|database| write_backup(database, &mut io::stdout().lock()));
    let written = Store::open(directory).and_then(dump).map_err(|problem| problem.of(directory))?;
    written.and_then(|()| io::stdout().flush()).map_err(|error| format!("cannot write the backup: {error}"))
}

#[tokio::main(flavor = "current_thread")]
async fn check_health(listen: &str) -> Result<(), Box<dyn Error>> {
    let address = match listen.parse() {
        Ok(SocketAddr::V4(all)) if all.ip().is_unspecified() => format!("{}:{}", Ipv4Addr::LOCALHOST, all.port()),
        Ok(SocketAddr::V6(all)) if all.ip().is_unspecified() => format!("[{}]:{}", Ipv6Addr::LOCALHOST, all.port()),
        _ => listen.into(),
    };
    let mut health = HealthClient::new(Endpoint::from_shared(format!("http://{address}"))?.connect_lazy());
    let reply = tokio::time::timeout(HEALTH_TIMEOUT, health.check(HealthCheckRequest::default())).await?;
    match reply.map_err(|status| status.message().to_owned())?.get_ref().status() {
        ServingStatus::Serving => Ok(()),
        other => Err(format!("it says {}", other.as_str_name()).into()),
    }
}
