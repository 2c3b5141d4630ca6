//! Writes batches on several connections, and commits them in their order.
//!
//! A transaction of the target has whole transactions of the source, and the progress after them. It runs beside earlier
//! ones only as far as its `footprint` allows. So the target is always as the source once was.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use ddlgate_change::{Fault, Progress};
use ddlgate_sql::Dialect;
use tokio::{
    sync::{mpsc, watch},
    task::JoinHandle,
};

use super::{
    batch::{Batch, Step},
    error::{Result, SinkError},
    footprint::{self, Footprint, Steps},
    place::Place,
    shape::Shape,
    steps,
    stored::Epoch,
};
use crate::sink::{self, ProgressStore, Target, TargetSession};

const CONNECTIONS: usize = 4;
/// After transactions of its own may have waited for each other, it runs one at a time for so long.
const ONE_AT_A_TIME_FOR: Duration = Duration::from_secs(60);

pub(super) struct Writers {
    dialect: Dialect,
    epoch: Epoch,
    idle: Vec<TargetSession>,
    /// The transactions that are not known to have committed, oldest first.
    running: VecDeque<Transaction>,
    /// Where the batches of the last of them go, until it has been given its end.
    open: Option<mpsc::Sender<Part>>,
    /// Whether one of the running transactions has run beside another.
    has_overlapped: bool,
    pub one_at_a_time_until: Option<Instant>,
}

struct Transaction {
    task: JoinHandle<Result<TargetSession>>,
    footprint: Footprint,
    has_committed: watch::Receiver<bool>,
}

struct Part {
    steps: Steps,
    /// With this the transaction commits.
    end: Option<Progress>,
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Writers {
    /// Ends the connections on which this or an earlier process has written, and reads the progress that they left.
    pub async fn open(target: &Target, store: &ProgressStore) -> sink::Result<(Self, Progress)> {
        let mut idle = Vec::new();
        for number in 1..=CONNECTIONS {
            idle.push(Epoch::connection(target, store, number).await?);
        }
        let (epoch, progress) = Epoch::take(&mut idle[0], store).await?;
        let (running, open, has_overlapped, one_at_a_time_until) = Default::default();
        Ok((
            Self { dialect: target.dialect, epoch, idle, running, open, has_overlapped, one_at_a_time_until },
            progress,
        ))
    }

    /// Whether a transaction has been given batches, and not its end.
    pub fn is_within_transaction(&self) -> bool {
        self.open.is_some()
    }

    /// Hands over a batch, and with `end` commits after it. It waits only while all connections are busy.
    pub async fn send(&mut self, batch: Batch, end: Option<Progress>) -> Result<()> {
        let parts = match self.open.take() {
            Some(parts) => parts,
            None => self.begin().await?,
        };
        let earlier = self.running.iter().rev().skip(1).filter(|earlier| !*earlier.has_committed.borrow());
        let (earlier, is_last) = (Vec::from_iter(earlier.map(|earlier| &earlier.footprint)), end.is_some());
        let (mut steps, footprint) = footprint::sort(batch, &earlier);
        if self.one_at_a_time_until.is_some_and(|until| Instant::now() < until) {
            steps.later.splice(..0, steps.at_once.drain(..));
        }
        self.has_overlapped |= !earlier.is_empty() && !steps.at_once.is_empty();
        if let Some(own) = self.running.back_mut() {
            own.footprint.add(footprint);
        }
        if parts.send(Part { steps, end }).await.is_err() {
            return self.until_at_most(0).await;
        }
        self.open = (!is_last).then_some(parts);
        Ok(())
    }

    /// Waits until no more than so many transactions are running. It fails with the first that has failed, and nothing
    /// commits after that.
    pub async fn until_at_most(&mut self, running: usize) -> Result<()> {
        loop {
            let is_over = self.running.len() > running;
            let Some(oldest) = self.running.front_mut().filter(|oldest| is_over || oldest.task.is_finished()) else {
                return Ok(());
            };
            let ended =
                (&mut oldest.task).await.unwrap_or_else(|panic| Err(SinkError::new(Fault::Fatal, panic.to_string())));
            self.running.pop_front();
            match ended {
                Ok(session) => self.idle.push(session),
                Err(error) => return Err(self.fail(error)),
            }
            self.has_overlapped &= !self.running.is_empty();
        }
    }

    /// Waits for the transactions that are running now, and says whether they have all committed.
    pub fn until_all_committed(&self) -> impl Future<Output = bool> + use<> {
        let last = self.running.back().map(|last| last.has_committed.clone());
        async move {
            let Some(mut last) = last else { return true };
            last.wait_for(|has_committed| *has_committed).await.is_ok()
        }
    }

    fn fail(&mut self, error: SinkError) -> SinkError {
        (self.running, self.idle, self.open) = Default::default();
        if !(self.has_overlapped && error.is_lock_wait) {
            return error;
        }
        self.one_at_a_time_until = Some(Instant::now() + ONE_AT_A_TIME_FOR);
        SinkError::new(Fault::Again, error.to_string())
    }

    /// Whether it is of no more use, since a transaction has failed.
    pub fn has_failed(&self) -> bool {
        self.idle.is_empty() && self.running.is_empty()
    }

    async fn begin(&mut self) -> Result<mpsc::Sender<Part>> {
        self.until_at_most(CONNECTIONS - 1).await?;
        let session =
            self.idle.pop().ok_or_else(|| SinkError::new(Fault::Again, "an earlier transaction has failed"))?;
        let ((parts, received), (committed, has_committed)) = (mpsc::channel(1), watch::channel(false));
        let earlier = self.running.back().map(|earlier| earlier.has_committed.clone());
        let (dialect, epoch) = (self.dialect, self.epoch.clone());
        let task = tokio::spawn(async move {
            let session = write(session, dialect, &epoch, received, earlier).await?;
            committed.send_replace(true);
            Ok(session)
        });
        self.running.push_back(Transaction { task, footprint: Footprint::default(), has_committed });
        Ok(parts)
    }
}

/// One transaction. `earlier` says when the one before it has committed, and closes if that has failed.
async fn write(
    mut session: TargetSession,
    dialect: Dialect,
    epoch: &Epoch,
    mut parts: mpsc::Receiver<Part>,
    mut earlier: Option<watch::Receiver<bool>>,
) -> Result<TargetSession> {
    let given_up = || SinkError::new(Fault::Again, "the transaction was given up");
    let mut shards = Shards::default();
    loop {
        let Part { steps: Steps { at_once, later }, end } = parts.recv().await.ok_or_else(given_up)?;
        for step in at_once {
            shards.apply(&mut session, dialect, step).await?;
        }
        if let Some(earlier) = earlier.as_mut().filter(|_| !later.is_empty() || end.is_some()) {
            earlier.wait_for(|has_committed| *has_committed).await.map_err(|_| given_up())?;
        }
        for step in later {
            shards.apply(&mut session, dialect, step).await?;
        }
        if let Some(progress) = end {
            shards.ensure_current(&mut session).await?;
            for note in shards.places().filter_map(Place::note) {
                session.run(note).await.map_err(|error| SinkError::of_progress(error.into()))?;
            }
            epoch.commit(&mut session, &progress).await.map_err(SinkError::of_progress)?;
            shards.places().for_each(Place::note_commit);
            return Ok(session);
        }
    }
}

/// The shapes of the shards that one transaction has written, by their addresses.
#[derive(Default)]
struct Shards(BTreeMap<usize, Arc<Shape>>);

impl Shards {
    fn places(&self) -> impl Iterator<Item = &Place> {
        self.0.values().filter_map(|shape| shape.place.as_ref())
    }

    /// A row is not at fault if its merged table has changed.
    async fn apply(&mut self, session: &mut TargetSession, dialect: Dialect, step: Step) -> Result<()> {
        let of_shards = step.shapes().into_iter().filter(|shape| shape.place.is_some());
        self.0.extend(of_shards.map(|shape| (Arc::as_ptr(shape).addr(), shape.clone())));
        match steps::apply(session, dialect, step).await {
            Err(error) if matches!(error.fault, Fault::Hold { .. }) => {
                self.ensure_current(session).await.and(Err(error))
            }
            applied => applied,
        }
    }

    async fn ensure_current(&self, session: &mut TargetSession) -> Result<()> {
        let distinct = BTreeMap::from_iter(self.places().map(|place| ((&place.merged, place.step), place)));
        for place in distinct.into_values() {
            place.ensure_current(session).await?;
        }
        Ok(())
    }
}
