//! The one policy by which the library and ddlgate's agents try again.

use std::time::Duration;

use tokio::time::{Instant, sleep};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
/// Short, because a chain stays stuck for as long as its agents have not noticed that a server is back.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const WARN_EVERY: Duration = Duration::from_secs(30);

/// The pauses between the attempts at one piece of work, and when to tell a person about them.
///
/// The first pause is 20 ms, and each doubles up to 500 ms. Up to half of each is left out at random, so that a fleet of
/// agents does not come back in step. Make a new one for each run of failures.
///
/// ```
/// # async fn connect() -> Result<(), String> { Ok(()) }
/// # async fn example() {
/// let mut backoff = ddlgate_client::Backoff::new();
/// while let Err(cause) = connect().await {
///     if backoff.is_news(&cause) {
///         eprintln!("{cause}; trying again");
///     }
///     backoff.pause().await;
/// }
/// # }
/// ```
#[derive(Debug, Clone)]
pub struct Backoff {
    next_pause: Duration,
    longest_pause: Duration,
    /// The cause that was last news, and when.
    told: Option<(String, Instant)>,
}

impl Default for Backoff {
    fn default() -> Self {
        Self::new()
    }
}

impl Backoff {
    /// For work whose attempts cost little.
    pub fn new() -> Self {
        Self::up_to(LONGEST_PAUSE)
    }

    /// For work whose attempts cost a server much. Its pauses go on doubling up to this one.
    pub fn up_to(longest_pause: Duration) -> Self {
        Self::between(FIRST_PAUSE, longest_pause)
    }

    /// For work that is not worth trying again at once.
    pub fn between(first_pause: Duration, longest_pause: Duration) -> Self {
        Self { next_pause: first_pause.min(longest_pause), longest_pause, told: None }
    }

    /// The same, but already at its longest pause.
    pub(crate) fn exhausted() -> Self {
        Self { next_pause: LONGEST_PAUSE, ..Self::new() }
    }

    /// Whether a failure is worth a warning: the first is, one with another cause is, and any is after 30 s of silence.
    pub fn is_news(&mut self, cause: &str) -> bool {
        let is_news = self.told.as_ref().is_none_or(|(told, at)| told != cause || at.elapsed() >= WARN_EVERY);
        if is_news {
            self.told = Some((cause.into(), Instant::now()));
        }
        is_news
    }

    /// Waits until the next attempt is due.
    pub async fn pause(&mut self) {
        sleep(self.take_pause()).await;
    }

    /// The time until the next attempt is due, for a caller that has other work to do meanwhile.
    pub fn take_pause(&mut self) -> Duration {
        let pause = self.next_pause;
        self.next_pause = pause.saturating_mul(2).min(self.longest_pause);
        pause.mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_longest() {
        let mut backoff = Backoff::new();
        for most in [20, 40, 80, 160, 320, 500, 500].map(Duration::from_millis) {
            assert!((most / 2..=most).contains(&backoff.take_pause()));
        }
    }
}
