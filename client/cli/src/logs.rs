//! The log of a process that runs agents.

use std::io::IsTerminal;

use clap::ValueEnum;
use tracing_subscriber::EnvFilter;

use crate::bar;

#[derive(clap::Args)]
pub struct Logs {
    /// What to log: a level, or a filter such as "info,ddlgate=debug"
    #[arg(
        long,
        global = true,
        display_order = 100,
        env = "DDLGATE_LOG",
        default_value = "info",
        value_name = "FILTER"
    )]
    log: String,

    /// How to write the log, which goes to standard error
    #[arg(long, global = true, display_order = 100, env = "DDLGATE_LOG_FORMAT", value_enum, default_value_t = LogFormat::Text)]
    #[arg(value_name = "FORMAT")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Logs {
    pub fn start(&self, as_json: bool) {
        // With a default level, a misspelt one cannot silence the error that ends the process.
        let filter = EnvFilter::new(format!("error,{}", self.log));
        let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(|| bar::Above);
        // It would panic over a line that it cannot write, as on a full disk.
        let logs = logs.log_internal_errors(false);
        if as_json || self.log_format == LogFormat::Json {
            logs.json().flatten_event(true).init();
        } else {
            logs.with_ansi(std::io::stderr().is_terminal()).with_target(false).init();
        }
    }
}
