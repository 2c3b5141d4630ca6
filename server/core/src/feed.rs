//! The state machine itself: running a command on a feed, and loading a feed from its records.

use std::collections::BTreeMap;

use crate::{
    Change, ChangeSet, Command, DamagedRecord, Error, FeedSettings, Fullness, MEMORY_PER_COUNTED_BYTE, Name,
    NotifyScope, Signal, state::State,
};

/// One upstream change log, with its tiers and its catalog. Feeds share nothing.
///
/// The server gets one from [`Feed::create`] or [`Feed::load`], and calls [`Feed::execute`] for each request, one at a
/// time. It must store the changes of each [`Outcome`] in order, and send a reply only once they are durable. Loading
/// the stored records then gives an equal feed. The other methods only read.
#[derive(Debug, Clone, PartialEq)]
pub struct Feed {
    pub(crate) state: State,
}

/// Collects the stored keys and values of one feed as it is loaded. They may come in any order, but each key only once.
#[derive(Debug, Default)]
pub struct FeedRecords(BTreeMap<u8, ChangeSet>);

impl FeedRecords {
    /// Adds one stored record.
    pub fn add(&mut self, key: &[u8], value: &[u8]) {
        // No kind is zero.
        self.0.entry(key.first().copied().unwrap_or(0)).or_default().push(key, Some(value));
    }

    /// Builds the state from all records at once, which is much quicker than to apply them one by one.
    pub fn into_copy(self) -> Result<FeedCopy, DamagedRecord> {
        State::load(self.0).map(FeedCopy)
    }
}

/// A feed that is being loaded, or that follows the changes of another. It decides nothing.
#[derive(Debug, Default)]
pub struct FeedCopy(State);

impl FeedCopy {
    /// Applies one change that a feed's command made.
    pub fn apply(&mut self, change: Change) -> Result<(), DamagedRecord> {
        self.0.restore(change)
    }

    /// Turns the copy into a feed that takes commands. It fails if the records of the settings or producers are
    /// missing.
    pub fn into_feed(mut self) -> Result<Feed, DamagedRecord> {
        if self.0.headers.is_empty() || self.0.producers.is_empty() {
            return Err(DamagedRecord::Missing);
        }
        self.0.reserve_above_stable_watermark();
        Ok(Feed { state: self.0 })
    }
}

/// What a command did. Its reply may be sent only once its changes, and all earlier ones, are on disk.
#[derive(Debug)]
pub struct Outcome<Reply> {
    /// The answer for the caller.
    pub reply: Reply,
    /// The records to store, all or none. It is empty if the command changed nothing.
    pub changes: ChangeSet,
    /// What may end the wait of other calls.
    pub signals: Vec<Signal>,
    /// Whose watches must be told.
    pub notify_scope: NotifyScope,
}

impl Feed {
    /// Makes a new feed. `incarnation` must never have been used before.
    pub fn create(settings: &FeedSettings, incarnation: Name) -> Result<Outcome<Self>, Error> {
        let mut state = State::default();
        state.create_feed(settings, incarnation)?;
        let (changes, signals) = state.commit();
        Ok(Outcome { reply: Self { state }, changes, signals, notify_scope: NotifyScope::default() })
    }

    /// Rebuilds a feed from the keys and values that its changes left, in any order.
    pub fn load<Bytes: AsRef<[u8]>>(records: impl IntoIterator<Item = (Bytes, Bytes)>) -> Result<Self, DamagedRecord> {
        let mut all = FeedRecords::default();
        records.into_iter().for_each(|(key, value)| all.add(key.as_ref(), value.as_ref()));
        all.into_copy()?.into_feed()
    }

    /// Checks that the records fit together, as a restore must. It looks at every record, which a start is spared
    /// because the store has checksums.
    pub fn ensure_consistent(&self) -> Result<(), DamagedRecord> {
        self.state.ensure_consistent()
    }

    /// The keys and values that [`Feed::load`] takes, in an order that stays the same while the feed changes.
    pub fn records_after(&self, key: &[u8]) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> + use<'_> {
        self.state.encode_after(key)
    }

    /// The size of all its keys and values.
    pub fn stored_bytes(&self) -> u64 {
        self.state.stored_bytes()
    }

    /// What it counts against the quota: the size of its records, or a tenth of its memory if that is more.
    pub fn counted_bytes(&self) -> u64 {
        self.stored_bytes().max(self.state.memory_bytes() / MEMORY_PER_COUNTED_BYTE)
    }

    /// Whether the feed is deleted. It then takes only [`crate::CreateFeed`], and has nothing to show but its audit
    /// log.
    pub fn is_deleted(&self) -> bool {
        self.state.header().is_deleted
    }

    /// Whether the command is sure to take no more than a few milliseconds. If not, it should not run on a thread that
    /// others wait for.
    pub fn is_brief(&self, command: &impl Command) -> bool {
        command.is_brief(&self.state)
    }

    /// Runs a command. One that is refused, or a dry run, leaves the feed as it was.
    pub fn execute<C: Command>(&mut self, command: &C) -> Result<Outcome<C::Reply>, Error> {
        self.execute_when(Fullness::HasRoom, command)
    }

    /// Like [`Self::execute`], but refuses a command that adds work which the quota no longer allows.
    pub fn execute_when<C: Command>(&mut self, fullness: Fullness, command: &C) -> Result<Outcome<C::Reply>, Error> {
        let work_before = self.state.pieces_of_work();
        let mut result = command.run(&mut self.state);
        let is_stopped = command.stops_at().is_some_and(|limit| fullness >= limit) && !command.is_dry_run();
        if is_stopped && self.state.pieces_of_work() > work_before {
            result = result.and(Err(Error::QuotaReached));
        }
        if result.is_err() || command.is_dry_run() {
            self.state.roll_back();
        }
        let notify_scope = self.state.notify_scope();
        let (changes, signals) = self.state.commit();
        result.map(|reply| Outcome { reply, changes, signals, notify_scope })
    }
}
