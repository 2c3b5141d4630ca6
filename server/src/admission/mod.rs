//! The limits on calls in progress, and on the memory of their requests and replies.
//!
//! A call that waits does not count as in progress, or waiters could shut out the very calls that would end their
//! waits.

mod replies;
mod requests;

use std::sync::Arc;

use ddlgate_core::limits;
use tokio::sync::{Semaphore, SemaphorePermit};

pub use self::{
    replies::UnreadReplies,
    requests::{BudgetPermit, PREFIX_BYTES, whole_messages},
};

/// The permits for calls, waits, watches and backups. A call that gets none is refused as OVERLOADED at once.
pub struct Admission {
    /// The concurrency limit of the gRPC server takes one of these for each call.
    pub calls: Arc<Semaphore>,
    /// Less than all, so that a flood on one feed leaves room for the others.
    pub calls_per_feed: usize,
    waits: Semaphore,
    /// A watch returns its call permit with its first message, and keeps one of these.
    pub watches: Arc<Semaphore>,
    pub backups: Arc<Semaphore>,
}

/// Held by a call while it waits. Meanwhile another call may use its call permit.
pub struct WaitPermit<'a> {
    calls: &'a Arc<Semaphore>,
    _permit: SemaphorePermit<'a>,
}

impl Admission {
    pub fn new(max_calls: u32, max_waits: u32, max_watches: u32) -> Self {
        let permits = |count: u32| Semaphore::new(count as usize);
        Self {
            calls: permits(max_calls).into(),
            calls_per_feed: (max_calls - max_calls / 4) as usize,
            waits: permits(max_waits),
            watches: permits(max_watches).into(),
            backups: Semaphore::new(limits::BACKUPS).into(),
        }
    }

    /// `None` if as many calls wait as may.
    pub fn begin_waiting(&self) -> Option<WaitPermit<'_>> {
        let permit = self.waits.try_acquire().ok()?;
        self.calls.add_permits(1);
        Some(WaitPermit { calls: &self.calls, _permit: permit })
    }
}

impl Drop for WaitPermit<'_> {
    fn drop(&mut self) {
        if self.calls.forget_permits(1) == 0 {
            // Every permit is taken, so the loan is repaid with the next that is freed, at the latest by this call.
            let calls = self.calls.clone();
            tokio::spawn(async move { calls.acquire().await.map(SemaphorePermit::forget) });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_waiting_call_lends_its_place_and_takes_it_back() {
        let admission = Admission::new(1, 1, 1);
        let waiting_call = admission.calls.try_acquire().unwrap();
        let wait_permit = admission.begin_waiting().unwrap();
        assert!(admission.begin_waiting().is_none());

        let other_call = admission.calls.try_acquire().unwrap();
        drop((wait_permit, waiting_call, other_call));
        tokio::task::yield_now().await;
        assert_eq!((admission.calls.available_permits(), admission.waits.available_permits()), (1, 1));
    }
}
