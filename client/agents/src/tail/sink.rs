//! The sink that prints lines. It stores no progress, so after a crash some lines come again.

use std::io;

use ddlgate_change::{Cascade, Image, Origin, Progress, RowChange, SchemaChange, Sink, Snapshot};

use super::output::Output;
use crate::lines::Lines;

pub(super) struct JsonLines {
    lines: Lines,
    output: Output,
    /// Where those lines of the transaction at hand begin that are still in the output's buffer.
    begin_at: usize,
    /// `None` unless they are asked for.
    watermarks: Option<Watermarks>,
}

#[derive(Default)]
struct Watermarks {
    committed: u64,
    printed: u64,
}

impl JsonLines {
    pub fn new(output: Output, has_watermarks: bool) -> Self {
        Self { lines: Lines::default(), output, begin_at: 0, watermarks: has_watermarks.then(Watermarks::default) }
    }

    /// No line is written out before the next has come, since the last one says that it commits.
    async fn add(&mut self, line: impl FnOnce(&mut Lines, &mut Vec<u8>) -> io::Result<()>) -> io::Result<()> {
        if self.output.is_full() {
            self.begin_at = 0;
            self.output.pass_on().await?;
        }
        line(&mut self.lines, &mut self.output.buffer)
    }

    /// Ends the buffer with a watermark if one is due, since the buffer is about to be written.
    fn end_buffer(&mut self) -> io::Result<()> {
        if let Some(watermarks) = self.watermarks.as_mut().filter(|marks| marks.committed != marks.printed) {
            Lines::watermark(&mut self.output.buffer, watermarks.committed)?;
            watermarks.printed = watermarks.committed;
        }
        self.begin_at = 0;
        Ok(())
    }
}

impl Sink for JsonLines {
    type Error = io::Error;

    async fn progress(&mut self) -> io::Result<Option<Progress>> {
        Ok(None)
    }

    async fn write(&mut self, origin: &Origin<'_>, change: RowChange<'_>) -> io::Result<()> {
        self.add(|lines, out| lines.row(out, origin, &change)).await
    }

    async fn cascade(&mut self, origin: &Origin<'_>, cascade: &Cascade<'_>) -> io::Result<()> {
        self.add(|lines, out| lines.cascade(out, origin, cascade)).await
    }

    async fn apply_ddl(&mut self, change: &SchemaChange) -> io::Result<()> {
        self.add(|lines, out| lines.ddl(out, change)).await
    }

    async fn begin_snapshot(&mut self, origin: &Origin<'_>, _: &Snapshot) -> io::Result<()> {
        self.add(|lines, out| lines.snapshot_start(out, origin)).await
    }

    async fn write_snapshot(&mut self, origin: &Origin<'_>, row: Image<'_>) -> io::Result<()> {
        self.add(|lines, out| lines.snapshot_row(out, origin, &row)).await
    }

    async fn end_snapshot(&mut self, origin: &Origin<'_>) -> io::Result<()> {
        self.add(|lines, out| lines.snapshot_end(out, origin)).await
    }

    async fn commit(&mut self, progress: &Progress) -> io::Result<()> {
        self.lines.commit(&mut self.output.buffer);
        self.begin_at = self.output.buffer.len();
        if let Some(watermarks) = &mut self.watermarks {
            watermarks.committed = progress.whole_through();
        }
        if self.output.is_full() {
            self.end_buffer()?;
            self.output.pass_on().await?;
        }
        Ok(())
    }

    async fn roll_back(&mut self) -> io::Result<()> {
        self.lines.roll_back();
        self.output.buffer.truncate(self.begin_at);
        Ok(())
    }

    async fn flush(&mut self) -> io::Result<()> {
        self.end_buffer()?;
        self.output.flush().await
    }

    async fn sync(&mut self) -> io::Result<()> {
        self.output.secure().await
    }
}
