//! Keeps the records of a changefeed's topics by commit-ts, and knows below which one no more can come.
//!
//! A watermark is the changefeed's checkpoint: when TiCDC sends it, all that lies below is in the topics. So a partition has
//! nothing more below a watermark that it has shown itself. The topic of a dropped table gets no more watermarks, and that
//! of a new one may not be known yet. For those, the topics and their ends are asked for after a watermark was read.

use std::{
    collections::BTreeMap,
    rc::Rc,
    time::{Duration, Instant},
};

use ddlgate_client::{Condition, ConditionKind};
use ddlgate_kafka::{Partition, Record};
use ddlgate_ticdc::{Message, commit_ts::COUNTER_BITS};

use crate::{
    Error,
    conditions::PATIENCE,
    error::Result,
    pipeline::{Topics, topics::partitions::Partitions},
    storage::sink::Origin,
};

/// Beyond this, only the partitions that the others wait for are read.
const BUDGET: usize = 16 << 20;
/// About so much is read before the next stretch is written.
const STRETCH_BYTES: usize = 4 << 20;
/// The topics' ends are asked for at most this often, and at least at the second.
const SURVEY_PAUSE: Duration = Duration::from_millis(50);
const SURVEY_EVERY: Duration = Duration::from_secs(1);
/// By how much the clocks of TiDB, of TiCDC and of this machine may differ, in milliseconds.
const CLOCK_SKEW: u64 = 60_000;

/// A record, and where it was read.
pub(super) struct Event {
    pub message: Message,
    /// The index of its partition.
    pub partition: usize,
    pub offset: i64,
    /// When it was sent, in milliseconds since 1970.
    pub millis: i64,
    bytes: usize,
}

pub(super) struct Stream<'a> {
    topics: &'a Topics,
    partitions: Partitions<'a, ()>,
    /// The reader has all rows at or below this commit-ts already.
    floor: u64,
    /// It has dealt with every event at or below this one.
    passed: u64,
    /// By commit-ts. A watermark lies at the last one that it covers.
    events: BTreeMap<u64, Vec<Event>>,
    bytes: usize,
    /// By the index of the partition.
    tracks: Vec<Track>,
    /// What the highest watermark covered when the ends were last asked for, and when that was.
    survey: Option<(u64, Instant)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rest {
    Unread,
    /// With the lowest commit-ts of those that are read and not passed.
    Waiting(u64),
    Nothing,
}

struct Track {
    /// For people.
    name: Rc<str>,
    /// The last commit-ts that its own watermarks cover.
    covered: u64,
    /// At the last survey.
    end: i64,
}

impl Event {
    pub fn is_ddl(&self) -> bool {
        matches!(self.message, Message::Ddl { .. })
    }
}

impl<'a> Stream<'a> {
    /// Begins at what [`Self::offsets`] has given, or with an empty text at the beginning.
    pub fn open(topics: &'a Topics, offsets: &str, floor: u64) -> Result<Self> {
        let offsets = match offsets {
            "" => Default::default(),
            _ => serde_json::from_str(offsets).map_err(|problem| {
                Error::UnfitProgress(format!("the target's progress has offsets that cannot be read ({problem})"))
            })?,
        };
        let (passed, events, bytes, tracks, survey) = Default::default();
        Ok(Self {
            topics,
            partitions: Partitions::new(topics, None, offsets),
            floor,
            passed,
            events,
            bytes,
            tracks,
            survey,
        })
    }

    /// Reads what has arrived.
    pub async fn fill(&mut self) -> Result<()> {
        if self.due(u64::MAX).is_none() {
            let (whole, is_full) = (self.whole_through(), self.bytes > BUDGET);
            for (index, track) in self.tracks.iter().enumerate() {
                self.partitions.pause(index, is_full && track.covered > whole)?;
            }
            let enough = self.bytes + STRETCH_BYTES;
            while self.bytes < enough
                && let Some(record) = self.partitions.next()?
            {
                self.take(record)?;
            }
            self.partitions.pass_markers();
        }
        let covered = self.tracks.iter().map(|track| track.covered).max().unwrap_or(0);
        let is_due =
            |(known, at): (u64, Instant)| at.elapsed() >= if covered > known { SURVEY_PAUSE } else { SURVEY_EVERY };
        if self.survey.is_none_or(is_due) {
            self.take_survey(covered).await?;
        }
        Ok(())
    }

    async fn take_survey(&mut self, covered: u64) -> Result<()> {
        for (index, (name, end)) in self.partitions.ends().await?.into_iter().enumerate() {
            match self.tracks.get_mut(index) {
                Some(track) => track.end = end,
                None => self.tracks.push(Track { name: name.to_string().into(), covered: 0, end }),
            }
        }
        self.survey = Some((covered, Instant::now()));
        Ok(())
    }

    fn take(&mut self, mut record: Record) -> Result<()> {
        let (value, track) = (record.value.take().unwrap_or_default(), &mut self.tracks[record.partition]);
        let bytes = value.len() + size_of::<Event>();
        let message = match Message::read(value) {
            Ok(message) => message,
            Err(error) => {
                tracing::debug!(%error, "a record cannot be read");
                // The rest may quote the record.
                return self.partitions.block(&record, error.to_string().split(':').next().unwrap_or_default());
            }
        };
        let at = match &message {
            Message::Watermark(below) => below - 1,
            Message::Row { commit_ts, .. } if *commit_ts <= self.floor => return Ok(()),
            Message::Row { commit_ts, .. } | Message::Ddl { commit_ts, .. } => *commit_ts,
            Message::Unstamped => {
                return Err(Error::Config(format!(
                    "the record at {}, offset {} has no commit-ts, so nothing puts the topics in order; the changefeed \
                     needs enable-tidb-extension=true in its sink URI",
                    track.name, record.offset
                )));
            }
        };
        // A TiCDC that has restarted sends again what it had covered.
        let is_new = at > track.covered.max(self.passed);
        if let Message::Watermark(_) = message {
            track.covered = track.covered.max(at);
        }
        if is_new {
            let Record { partition, offset, millis, .. } = record;
            self.events.entry(at).or_default().push(Event { message, partition, offset, millis, bytes });
            self.bytes += bytes;
        }
        Ok(())
    }

    /// No further event at or below this commit-ts can come.
    fn whole_through(&self) -> u64 {
        let Some((surveyed, _)) = self.survey else { return 0 };
        let unfinished = self.tracks.iter().enumerate().filter(|(index, it)| self.partitions.read_to(*index) < it.end);
        unfinished.map(|(_, track)| track.covered).fold(surveyed, u64::min)
    }

    /// The end of the next whole stretch up to a limit, which has DDLs nowhere else.
    pub fn due(&self, limit: u64) -> Option<u64> {
        let through = self.whole_through().min(limit);
        if through <= self.passed || !self.gaps().is_empty() {
            return None;
        }
        let first_ddl = self.events.range(..=through).find(|(_, events)| events.iter().any(Event::is_ddl));
        Some(first_ddl.map_or(through, |(commit_ts, _)| *commit_ts))
    }

    /// Those of one commit-ts come in no certain order.
    pub fn events_through(&self, through: u64) -> impl Iterator<Item = (u64, &Event)> {
        self.events.range(..=through).flat_map(|(at, events)| events.iter().map(|event| (*at, event)))
    }

    /// Forgets a stretch that has been dealt with.
    pub fn pass(&mut self, through: u64) {
        while let Some(first) = self.events.first_entry().filter(|first| *first.key() <= through) {
            self.bytes -= first.remove().iter().map(|event| event.bytes).sum::<usize>();
        }
        self.passed = through;
    }

    /// Where to begin so that each event above a commit-ts comes again.
    pub fn offsets(&self, after: u64) -> String {
        let mut kept = vec![i64::MAX; self.tracks.len()];
        for event in self.events.range(after + 1..).flat_map(|(_, events)| events) {
            kept[event.partition] = kept[event.partition].min(event.offset);
        }
        let offsets = self.partitions.offsets(|index| kept.get(index).copied());
        serde_json::to_string(&offsets).expect("the names of topics are text")
    }

    pub fn origin(&self, event: &Event, commit_ts: u64) -> Origin {
        let (path, line) = (self.tracks[event.partition].name.clone(), event.offset.unsigned_abs());
        Origin { path, unit: "offset", line, file: (event.partition, 0), commit_ts }
    }

    /// As `--skip-record` takes it.
    pub fn name_of(&self, event: &Event) -> String {
        self.partitions
            .name_of(&Record { partition: event.partition, offset: event.offset, ..Record::default() })
            .to_string()
    }

    /// Where the partitions ended at the last survey.
    pub fn ends(&self) -> Vec<(Partition, i64)> {
        self.partitions.names().iter().cloned().zip(self.tracks.iter().map(|track| track.end)).collect()
    }

    /// What is left of the rows and DDLs before these ends.
    pub fn rest_before(&self, ends: &[(Partition, i64)]) -> Rest {
        let ends = BTreeMap::from_iter(ends.iter().map(|(name, end)| ((&name.topic, name.number), *end)));
        let own = |name: &Partition| ends.get(&(&name.topic, name.number)).copied().unwrap_or(0);
        let ends = Vec::from_iter(self.partitions.names().iter().map(own));
        if ends.iter().enumerate().any(|(index, end)| self.partitions.read_to(index) < *end) {
            return Rest::Unread;
        }
        let is_left =
            |event: &Event| !matches!(event.message, Message::Watermark(_)) && event.offset < ends[event.partition];
        let first = self.events_through(u64::MAX).find(|(_, event)| is_left(event));
        first.map_or(Rest::Nothing, |(commit_ts, _)| Rest::Waiting(commit_ts))
    }

    /// Waits until [`Self::fill`] may have something. It is safe to cancel.
    pub async fn until_ready(&mut self) {
        let _ = tokio::time::timeout(SURVEY_PAUSE, self.partitions.until_record()).await;
    }

    /// Why it does not go on, or not beyond some record.
    pub fn obstacles(&self) -> Vec<Condition> {
        let mut all = self.partitions.obstacles();
        all.extend(self.gaps().into_iter().filter(|_| !self.tracks.is_empty()));
        all
    }

    /// What may have events of any commit-ts, and cannot be read.
    fn gaps(&self) -> Vec<Condition> {
        let exists = |name: &&String| self.partitions.names().iter().any(|known| *known.topic == **name);
        let missing = self.topics.patterns.iter().filter(|name| !name.contains('*') && !exists(name)).map(|name| {
            let cure = "The agent goes on by itself once it does. Check its name in --source.";
            let cause = format!("It waits for a topic: {name} does not exist yet.");
            Condition::new(ConditionKind::Retrying, cause, cure).about(name).needing_person_after(PATIENCE)
        });
        // A record is sent after its commit, so those that were sent before the floor's time are not needed.
        let needed_from = (self.floor >> COUNTER_BITS).saturating_sub(CLOCK_SKEW);
        let lost = Vec::from_iter(self.partitions.unskipped_losses().map(ToString::to_string));
        let lost = (!lost.is_empty() && self.partitions.lost_until().unsigned_abs() > needed_from).then(|| {
            let cause =
                format!("Records that the tier needs are gone, by retention or with their topic, from {} on.", lost[0]);
            let cure = format!(
                "Seed a target from a later snapshot, and give its --start-ts and a new --tier. To go on without them, \
                 start the agent with --skip-record {}.",
                lost.join(",")
            );
            Condition::new(ConditionKind::TableHeld, cause, cure).about(&lost[0]).needing_person()
        });
        missing.chain(lost).collect()
    }
}
