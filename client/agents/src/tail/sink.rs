//! The sink that prints lines. It stores no progress, so after a crash some lines come again.

use std::io;

use ddlgate_change::{Cascade, Origin, Progress, RowChange, SchemaChange, Sink};

use super::{line, output::Output};

pub(super) struct JsonLines {
    output: Output,
    /// How many lines the transaction at hand has so far.
    count: u64,
    /// Where those of them begin that are still in the output's buffer.
    begin_at: usize,
}

impl JsonLines {
    pub fn new(output: Output) -> Self {
        Self { output, count: 0, begin_at: 0 }
    }
}

impl Sink for JsonLines {
    type Error = io::Error;

    const TAKES_DDLS: bool = false;

    async fn progress(&mut self) -> io::Result<Option<Progress>> {
        Ok(None)
    }

    async fn write(&mut self, origin: &Origin<'_>, change: RowChange<'_>) -> io::Result<()> {
        // No line is written out before the next has come, since the last one says that it commits.
        if self.output.is_full() {
            self.flush().await?;
        }
        line::write(&mut self.output.lines, origin, self.count, &change)?;
        self.count += 1;
        Ok(())
    }

    async fn cascade(&mut self, _: &Origin<'_>, _: &Cascade<'_>) -> io::Result<()> {
        Ok(())
    }

    async fn apply_ddl(&mut self, _: &SchemaChange) -> io::Result<()> {
        Ok(())
    }

    async fn commit(&mut self, _: &Progress) -> io::Result<()> {
        if std::mem::take(&mut self.count) > 0 {
            line::mark_as_commit(&mut self.output.lines);
        }
        self.begin_at = self.output.lines.len();
        if self.output.is_full() { self.flush().await } else { Ok(()) }
    }

    async fn roll_back(&mut self) -> io::Result<()> {
        self.count = 0;
        self.output.lines.truncate(self.begin_at);
        Ok(())
    }

    async fn flush(&mut self) -> io::Result<()> {
        self.begin_at = 0;
        self.output.flush().await
    }

    async fn sync(&mut self) -> io::Result<()> {
        self.output.secure().await
    }
}
