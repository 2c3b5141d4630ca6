//! A client of librdkafka whose closing keeps nobody waiting.

use std::sync::Arc;

/// Closing a client waits for its threads, which takes up to a tenth of a second. So this drops it on a thread of its own.
pub(crate) struct Shared<T: Send + Sync + 'static>(Option<Arc<T>>);

impl<T: Send + Sync + 'static> Shared<T> {
    pub fn new(client: T) -> Self {
        Self(Some(Arc::new(client)))
    }
}

impl<T: Send + Sync + 'static> std::ops::Deref for Shared<T> {
    type Target = Arc<T>;

    fn deref(&self) -> &Arc<T> {
        self.0.as_ref().expect("only `drop` takes it")
    }
}

impl<T: Send + Sync + 'static> Drop for Shared<T> {
    fn drop(&mut self) {
        let client = self.0.take();
        std::thread::spawn(move || drop(client));
    }
}
