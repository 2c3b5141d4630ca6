//! `ddlgate tail`: a [`pipeline`] whose sink prints each row change as a line of JSON.

#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod line;
mod output;
mod sink;

use std::fs::File;

use ddlgate_client::Client;

use self::{output::Output, sink::JsonLines};
use crate::{Error, pipeline};

/// Writes to `output` until it has caught up, `stop` is ready, nobody reads any more, or it meets something that needs
/// a person. A stop takes effect between two transactions.
pub async fn run(
    client: Client,
    options: &pipeline::Options,
    output: File,
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let output = Output::new(output);
    let reader_left = output.reader_left();
    let stop = async {
        tokio::select! {
            () = stop => {}
            () = reader_left => {}
        }
    };
    pipeline::run(client, options, &mut JsonLines::new(output), stop).await
}
