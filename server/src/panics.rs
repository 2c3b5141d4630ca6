//! What the process does when any of its threads panics.

/// From now on a panic logs the message and ends the process.
///
/// A panic may leave a feed half changed in memory, and no answer may come from such a state.
pub fn exit_on_panic(message: String) {
    std::panic::set_hook(Box::new(move |panic| {
        tracing::error!(cause = %panic, "{message}");
        std::process::exit(1);
    }));
}
