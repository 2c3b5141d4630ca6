//! `ddlgate tail`: a [`pipeline`] whose sink prints all that changes a table as lines of JSON.

#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod output;
mod sink;

use std::{cell::Cell, fs::File};

use ddlgate_client::Client;
use futures_util::FutureExt;
use tokio::sync::watch;

use self::{output::Output, sink::JsonLines};
use crate::{Error, pipeline};

/// Which lines are printed beside those that change a table.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Printing {
    /// Print a `watermark` line whenever the position has moved and lines are written out.
    pub watermarks: bool,
}

/// Writes to `output` until it has caught up, `stop` is ready, or it meets something that needs a person. A stop takes
/// effect between two transactions. It fails if a reader closes the output, or keeps a stop waiting.
pub async fn run(
    client: Client,
    options: &pipeline::Options,
    binlog: &pipeline::Binlog,
    printing: &Printing,
    output: File,
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let (stopping, is_stopping) = watch::channel(false);
    let output = Output::new(output, is_stopping).map_err(Error::of_sink)?;
    let (reader_left, has_reader_left) = (output.reader_left(), Cell::new(false));
    let stop = stop.shared();
    let stop_or_reader_left = async {
        tokio::select! {
            () = stop.clone() => {}
            () = reader_left => has_reader_left.set(true),
        }
    };
    // The pipeline does not look for a stop while it waits for the output at its end.
    let tell_the_output = async {
        stop.clone().await;
        stopping.send_replace(true);
        std::future::pending().await
    };
    let mut sink = JsonLines::new(output, printing.watermarks);
    tokio::select! {
        result = pipeline::run(client, options, binlog, &mut sink, stop_or_reader_left) => result?,
        () = tell_the_output => {}
    }
    if has_reader_left.get() { Err(Error::of_sink(output::closed())) } else { Ok(()) }
}
