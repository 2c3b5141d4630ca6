//! Creating feeds and tiers.

use crate::{
    Command, Dialect, Epoch, Error, Fullness, Name, Position, TierMode, Timestamp,
    command::sealed::Run,
    header::Compaction,
    limits,
    state::{Consumer, Header, Producer, State, Tier},
    validate,
};

/// What a feed is created with. None of it can change later, except the producers.
#[derive(Debug, Clone)]
pub struct FeedSettings {
    /// The SQL that the upstream speaks.
    pub dialect: Dialect,
    /// The producers' names. An empty list declares one, named `default`.
    pub producers: Vec<Name>,
    /// Whether names of databases and tables ignore letter case. For TiDB they always do.
    pub ignore_name_case: bool,
    /// The first watermark of every producer.
    pub initial_watermark: Position,
}

impl FeedSettings {
    fn ignores_name_case(&self) -> bool {
        self.ignore_name_case || self.dialect == Dialect::TiDb
    }
}

/// The command for a name that already has a feed. It makes a deleted feed anew, and otherwise only compares the
/// settings.
#[derive(Debug, Clone)]
pub struct CreateFeed {
    /// What the feed must have.
    pub settings: FeedSettings,
    /// The incarnation of a feed that is made anew. It must never have been used before.
    pub incarnation: Name,
}

impl Command for CreateFeed {
    type Reply = ();
}

impl Run<()> for CreateFeed {
    fn run(&self, state: &mut State) -> Result<(), Error> {
        if !state.header().is_deleted {
            return state.confirm_settings(&self.settings);
        }
        state.delete::<Producer>(Name::default());
        state.create_feed(&self.settings, self.incarnation.clone())
    }
}

impl State {
    fn confirm_settings(&self, settings: &FeedSettings) -> Result<(), Error> {
        let header = self.header();
        let producers = validate::agents("producers", &settings.producers)?;
        confirm(
            "feed",
            [
                ("dialect", header.dialect == settings.dialect),
                ("producers", self.producers.keys().eq(&producers)),
                ("ignore_name_case", header.ignore_name_case == settings.ignores_name_case()),
                ("initial_watermark", header.initial_watermark == settings.initial_watermark),
            ],
        )
    }

    pub(crate) fn create_feed(&mut self, settings: &FeedSettings, incarnation: Name) -> Result<(), Error> {
        for name in validate::agents("producers", &settings.producers)? {
            self.put(name, Producer { watermark: settings.initial_watermark, ..Producer::default() });
        }
        let header = Header {
            dialect: settings.dialect,
            ignore_name_case: settings.ignores_name_case(),
            initial_watermark: settings.initial_watermark,
            incarnation,
            last_epoch: self.headers.get(&()).map(|deleted| deleted.last_epoch).unwrap_or_default(),
            last_table_uid: 0,
            last_import: 0,
            last_rewind: None,
            compaction: Compaction::default(),
            is_deleted: false,
        };
        self.put((), header);
        Ok(())
    }

    /// A tier that holds less than the feed's beginning would never get what lies between. Zero stands for the beginning.
    pub(crate) fn ensure_feed_had_begun(&self, field: &'static str, checkpoint: Position) -> Result<(), Error> {
        if checkpoint == Position::ZERO || checkpoint >= self.beginning() {
            return Ok(());
        }
        let problem = "is below the feed's beginning, so the tier would miss what lies between; give a later one, or use \
                       a feed that begins early enough";
        Err(Error::invalid(field, problem))
    }

    /// Epochs follow the clock, so that a feed that is restored or made anew does not hand out an old one again.
    pub(crate) fn new_epoch(&mut self, now: Timestamp) -> Epoch {
        let epoch = Epoch(now.micros().max(self.header().last_epoch.0 + 1));
        self.put((), Header { last_epoch: epoch, ..self.header().clone() });
        epoch
    }
}

/// Declares a tier and its consumers. A repeat with the same settings changes nothing.
#[derive(Debug, Clone)]
pub struct CreateTier {
    /// The tier's name.
    pub tier: Name,
    /// Whether the coordinator releases its work.
    pub mode: TierMode,
    /// The consumers' names. An empty list declares one, named `default`.
    pub consumers: Vec<Name>,
    /// A gated tier already holds everything at or below this.
    pub initial_checkpoint: Position,
}

impl Command for CreateTier {
    type Reply = ();
}

impl Run<()> for CreateTier {
    fn run(&self, state: &mut State) -> Result<(), Error> {
        validate::name("tier", &self.tier)?;
        let consumers = validate::agents("consumers", &self.consumers)?;
        let initial_checkpoint = match self.mode {
            TierMode::Gated => self.initial_checkpoint.max(state.header().initial_watermark),
            TierMode::Replica if consumers.len() == 1 => Position::ZERO,
            TierMode::Replica => return Err(Error::invalid("consumers", "has several names; a replica takes one")),
        };
        if let Some(tier) = state.tiers.get(&self.tier) {
            return confirm(
                "tier",
                [
                    ("mode", tier.mode == self.mode),
                    ("consumers", state.consumers_of(&self.tier).map(|(name, _)| name).eq(&consumers)),
                    ("initial_checkpoint", tier.initial_checkpoint == initial_checkpoint),
                ],
            );
        }
        validate::at_most("tier", state.tiers.len() + 1, limits::TIERS, "tiers in a feed", "use a second feed")?;
        if self.mode == TierMode::Gated {
            state.ensure_feed_had_begun("initial_checkpoint", self.initial_checkpoint)?;
            state.ensure_stable("initial_checkpoint", initial_checkpoint)?;
            state.ensure_state_kept("initial_checkpoint", initial_checkpoint)?;
        }

        let (mode, base) = (self.mode, initial_checkpoint);
        let (hold, last_reset, servers, needs_approval, restore_window) = Default::default();
        let tier = Tier { mode, initial_checkpoint, base, hold, last_reset, servers, needs_approval, restore_window };
        state.put(self.tier.clone(), tier);
        for name in consumers {
            state.put((self.tier.clone(), name), Consumer { seen_through: initial_checkpoint, ..Consumer::default() });
        }
        if self.mode == TierMode::Replica {
            state.owe_every_orphans_abort(&self.tier);
        }
        Ok(())
    }

    fn stops_at(&self) -> Option<Fullness> {
        Some(Fullness::Full)
    }
}

fn confirm<const N: usize>(what: &'static str, fields: [(&'static str, bool); N]) -> Result<(), Error> {
    match fields.into_iter().find(|(_, same)| !same) {
        Some((field, _)) => Err(Error::ConflictingSettings { what, field }),
        None => Ok(()),
    }
}
