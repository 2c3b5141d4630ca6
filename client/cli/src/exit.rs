//! What an agent's exit status tells its supervisor.

use std::{error::Error, process::ExitCode};

use crate::output::printable;

/// `EX_TEMPFAIL` of sysexits.h.
const RESTART_CAN_HELP: u8 = 75;

/// 1 means that a person is needed.
pub fn of_agent(error: &(dyn Error + 'static)) -> ExitCode {
    match error.downcast_ref().is_some_and(ddlgate_agents::Error::may_pass) {
        true => ExitCode::from(RESTART_CAN_HELP),
        false => ExitCode::FAILURE,
    }
}

/// Logs how a process that runs agents has ended.
pub fn after_logging(ended: crate::Result<()>) -> ExitCode {
    match ended {
        Ok(()) => {
            tracing::info!("stopped");
            ExitCode::SUCCESS
        }
        Err(error) => {
            tracing::error!("{}", printable(&error.to_string()));
            of_agent(&*error)
        }
    }
}
