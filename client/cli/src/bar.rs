//! The progress bar of a load or a snapshot, on standard error.

use std::{
    io::{self, IsTerminal, Write},
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
};

use indicatif::{ProgressBar, ProgressStyle};

const STEPS_PER_PART: u64 = 1000;

static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);
static IS_OFF: AtomicBool = AtomicBool::new(false);

pub fn is_wanted() -> bool {
    !IS_OFF.load(Ordering::Relaxed) && io::stderr().is_terminal()
}

/// For a process with several agents, which cannot share the one bar.
pub fn turn_off() {
    IS_OFF.store(true, Ordering::Relaxed);
}

fn bar() -> MutexGuard<'static, Option<ProgressBar>> {
    BAR.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Shows how many parts of the work are done. `what` begins with the word for them.
pub fn show(done: f64, parts: u64, what: &str, held: u64) {
    let style = || ProgressStyle::with_template("{wide_bar} {percent:>3}% {msg}").expect("the template is valid");
    let bar = bar().get_or_insert_with(|| ProgressBar::new(0).with_style(style())).clone();
    bar.set_length(parts.saturating_mul(STEPS_PER_PART));
    bar.set_position((done * STEPS_PER_PART as f64) as u64);
    let held = if held > 0 { format!(", {held} held") } else { String::new() };
    bar.set_message(format!("{} of {parts} {what}{held}", done as u64));
}

pub fn clear() {
    bar().take().inspect(ProgressBar::finish_and_clear);
}

/// Standard error, for a log that shares it with the bar.
pub struct Above;

impl Write for Above {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let write = || io::stderr().write_all(line).map(|()| line.len());
        bar().as_ref().map_or_else(write, |bar| bar.suspend(write))
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}
