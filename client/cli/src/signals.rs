use std::io;

use tokio::signal::unix::{SignalKind, signal};

/// Ready once the process gets SIGTERM or SIGINT. From this call on, neither ends it.
pub fn stop() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
