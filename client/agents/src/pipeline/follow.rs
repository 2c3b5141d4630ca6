//! The pipeline's loop: it reads, delivers and reports, and between transactions it sees to snapshots and holds.

use std::time::Duration;

use ddlgate_binlog::{POSITIONS_PER_TRANSACTION, gtid::before_next};
use ddlgate_change::{Fault, Progress, Sink};
use ddlgate_client::{Backoff, Client, Condition, ConditionKind};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until, timeout},
};

use super::{
    Options, Snapshots,
    catch_up::CatchUp,
    delivery::{Delivery, fault_of},
    dispatch::{Dispatcher, Refusal},
    feed::Feed,
    held,
    holds::{Cause, Lane},
    join::{Joined, PlacedBy},
    place::{Place, all_of},
    source::{Source, Step},
    tier::Tier,
};
use crate::{Error, conditions::unreachable, error::Result, shell};

/// Progress is reported this long after it was made, in one call for all that came meanwhile.
const REPORT_AFTER: Duration = Duration::from_millis(200);
/// The same in a snapshot or a backlog, since a report waits for all of the sink's writes.
const REPORT_WHEN_BUSY_AFTER: Duration = Duration::from_secs(2);
/// How often snapshots and holds are seen to, while there are any.
const STEP_EVERY: Duration = Duration::from_millis(200);
/// How often the sink is asked whether it has built a table's indexes.
const ASK_FOR_INDEXES_EVERY: Duration = Duration::from_millis(10);
/// How often it looks for a second run, an approval, or an operator's request.
const LOOK_EVERY: Duration = Duration::from_secs(1);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
/// How long a stop waits for the coordinator to take the last report.
const LAST_REPORT_WITHIN: Duration = Duration::from_secs(8);

/// The source and the options live for `'a`, and the sink for `'s`.
pub(super) struct Follower<'a, 's, S, R: Source<'a>> {
    settings: &'a R::Settings,
    options: &'a Options,
    client: Client,
    /// Where this run began.
    place: Place,
    placed_by: PlacedBy,
    rewound_to: Option<u64>,
    dispatcher: Dispatcher<'s, S>,
    /// `None` at the start, and after a fault of the sink.
    main: Option<R>,
    /// The main reader that a fault has ended, until another succeeds it.
    earlier: Option<R>,
    catch_up: Option<CatchUp<R>>,
    has_started: bool,
    report_due: Option<Instant>,
    step_due: Instant,
    look_due: Instant,
    /// What is said of the tables that stand still.
    held: Vec<Condition>,
    /// Since when nothing has been left but work that does not go on by itself.
    stuck_since: Option<Instant>,
    /// Since when the main reader has had an obstacle, and delivered nothing.
    blocked_since: Option<Instant>,
    /// The pauses between connections, while the sink is away.
    sink_outage: Option<Backoff>,
}

impl<'a: 's, 's, S: Sink, R: Source<'a>> Follower<'a, 's, S, R> {
    pub fn new(
        settings: &'a R::Settings,
        options: &'a Options,
        client: Client,
        joined: Joined,
        sink: &'s mut S,
        writing: &'s Mutex<()>,
    ) -> Result<Self> {
        let Joined { consumer, place, placed_by, rewound_to } = joined;
        let tier = Tier::new(options, client.clone(), consumer, S::HOLDS_TABLES, place.rows_after);
        let dispatcher = Dispatcher::new(options, Delivery::new(options, sink, writing)?, tier);
        let (main, earlier, catch_up, has_started, report_due) = Default::default();
        let ((held, stuck_since, blocked_since, sink_outage), now) = (Default::default(), Instant::now());
        Ok(Self {
            settings,
            earlier,
            options,
            client,
            place,
            placed_by,
            rewound_to,
            dispatcher,
            main,
            catch_up,
            has_started,
            report_due,
            step_due: now,
            look_due: now,
            held,
            stuck_since,
            blocked_since,
            sink_outage,
        })
    }

    pub fn delivered_through(&self) -> u64 {
        self.dispatcher.done.as_ref().map_or(0, |(position, _)| *position)
    }

    /// Returns when it has caught up. After an outage it can be called again.
    pub async fn follow(&mut self) -> Result<()> {
        loop {
            let Err(error) = self.run().await else { return Ok(()) };
            self.catch_up = None;
            self.dispatcher.snapshots.forget_all();
            let Some((fault, text)) = fault_of(&error) else {
                self.main.iter_mut().for_each(R::disconnect);
                return Err(error);
            };
            // The sink has gone back to what is durable, and so does the reader.
            self.earlier = self.main.take().or(self.earlier.take());
            self.earlier.iter_mut().for_each(R::disconnect);
            (self.dispatcher.done, self.dispatcher.has_begun) = (None, false);
            match fault {
                Fault::Hold { table: Some(table), position: Some(position), cause } => {
                    tracing::warn!(position, "{table} is held: {text}");
                    self.dispatcher.note_refusal(Refusal { table, position, cause });
                }
                Fault::Hold { table: Some(table), position: None, cause } => {
                    tracing::warn!("the snapshot of {table} cannot go on: {text}");
                    match R::TAKES_SNAPSHOTS {
                        true => self.dispatcher.snapshots.fail(&table, cause, false),
                        // The snapshot has a place in the source, from which a second reader can take it again.
                        false => self.dispatcher.note_refusal(Refusal { table, position: 0, cause }),
                    }
                }
                Fault::Again => tracing::info!("going back to the target's progress: {text}"),
                Fault::Outage => {
                    let backoff =
                        self.sink_outage.get_or_insert_with(|| Backoff::between(RECONNECT_PAUSE, RECONNECT_PAUSE * 2));
                    if backoff.is_news("") {
                        tracing::warn!(cause = text, "no connection to the target; trying again");
                    }
                    self.options.conditions.set(unreachable(ConditionKind::TargetUnreachable, &"the target", &text));
                    backoff.pause().await;
                    self.dispatcher.tier.heartbeat().await?;
                }
                Fault::Hold { table: None, .. } | Fault::Running | Fault::Fatal => return Err(error),
            }
        }
    }

    async fn run(&mut self) -> Result<()> {
        if self.main.is_none() && !self.open().await? {
            return Ok(());
        }
        self.main.as_mut().expect("`open` has set it").connect(&mut self.dispatcher).await?;
        self.between_transactions().await?;
        loop {
            if self.has_reached_end() && self.has_caught_up().await? {
                return Ok(());
            }
            let is_idle = match self.main.as_mut().expect("`open` has set it").step(&mut self.dispatcher).await? {
                Step::Idle => true,
                Step::Busy => false,
                Step::Beyond => return self.has_caught_up().await.map(drop),
                Step::Took(_) | Step::Stopped => {
                    self.note_progress();
                    self.blocked_since = None;
                    false
                }
            };
            let Some(main) = &self.main else { unreachable!("`open` has set it") };
            let (now, has_news) = (Instant::now(), main.at().is_some_and(|at| self.dispatcher.snapshots.has_news(at)));
            if is_idle || has_news || now >= self.step_due || self.report_due.is_some_and(|due| now >= due) {
                self.between_transactions().await?;
            }
            if is_idle && self.catch_up.is_none() {
                self.give_up_if_blocked()?;
                self.wait().await?;
            }
        }
    }

    fn main(&mut self) -> &mut R {
        self.main.as_mut().expect("`open` has set it")
    }

    /// Makes a reader that begins where the tier stands. Says whether there is anything to read.
    async fn open(&mut self) -> Result<bool> {
        let (options, stored) = (self.options, self.dispatcher.delivery.load().await?);
        options.conditions.clear(ConditionKind::TargetUnreachable, "");
        self.sink_outage = None;
        let promised = self.dispatcher.tier.promised().cloned();
        self.ensure_sink_fits(stored.as_ref(), promised.as_ref().map(|(position, _)| *position))?;
        let mut place = promised.map_or(self.place.clone(), |(position, gtids)| self.place.after((position, 0), gtids));
        let mut feed = Feed::open(&self.client, options, &place).await?;
        if !self.has_started {
            if feed.stable == 0 && options.until_caught_up && R::is_empty(self.settings).await? {
                return Ok(false);
            }
            self.until_begun(&mut feed).await?;
            let Place { rows_after, ddls_after, incarnation, .. } = &self.place;
            let has_all_ddls = options.after.is_some() || ddls_after == rows_after;
            self.dispatcher
                .delivery
                .begin(incarnation, if has_all_ddls { all_of(*rows_after) } else { (*rows_after, 0) });
            (place, self.has_started) = (self.place.clone(), true);
        }
        // An operator who has seeded the sink anew says so with a reset and with the option.
        let is_trusted = options.snapshots == Snapshots::Seeded && self.placed_by == PlacedBy::Operator;
        if stored.is_some_and(|stored| stored.position < self.place.rows_after) && !is_trusted {
            self.dispatcher.delivery.void_all("its tier begins beyond what the sink has");
        }
        feed.load_catalog(None).await?;
        let main =
            self.main.insert(R::open(self.settings, options, Lane::Main, (place, feed), &self.dispatcher.delivery)?);
        self.earlier.take().into_iter().for_each(|earlier| main.succeed(earlier));
        Ok(true)
    }

    /// Refuses a sink whose progress does not fit the tier's, since it would miss changes.
    fn ensure_sink_fits(&self, stored: Option<&Progress>, promised: Option<u64>) -> Result<()> {
        let Some(Progress { incarnation, position, .. }) = stored else { return Ok(()) };
        let stands_at =
            promised.or((self.placed_by == PlacedBy::EarlierRun).then_some(self.place.rows_after)).unwrap_or(0);
        // A new sink gets a snapshot of everything.
        if *position < stands_at && !(*position == 0 && self.options.snapshots == Snapshots::On && S::STORES_TABLES) {
            return Err(Error::UnfitProgress(format!(
                "the sink has got to {position}, and its tier stands at {stands_at}, so the sink is another or an older \
                 one. Give it a new tier, or run `{}`",
                shell::tier_reset(&self.options.feed, self.dispatcher.tier.name(), Some(*position))
            )));
        }
        match self.rewound_to.filter(|to| to < position && *incarnation != self.place.incarnation) {
            None => Ok(()),
            Some(to) => Err(Error::Rewound(format!(
                "the feed was rewound to {to}, and the sink has changes through {position}, which the source has lost; \
                 take those out of the sink and set its progress back, or fill a new sink"
            ))),
        }
    }

    /// A producer may choose where the feed begins only after it has created it. Nothing is delivered until then.
    async fn until_begun(&mut self, feed: &mut Feed) -> Result<()> {
        while feed.stable == 0 {
            feed.wait(LOOK_EVERY).await?;
            self.dispatcher.tier.heartbeat().await?;
        }
        // A tier that has not run stands where somebody put it.
        let (placed_at, beginning, tier) = (self.place.rows_after, feed.beginning, self.dispatcher.tier.name());
        if placed_at > 0
            && self.place.gtids.is_none()
            && beginning.saturating_sub(placed_at) >= POSITIONS_PER_TRANSACTION
        {
            return Err(Error::Config(format!(
                "tier {tier:?} stands at {placed_at}, but the feed begins at {beginning}. For the rows in between, use a \
                 feed that `ddlgate agent binlog --from` begins early enough; to go on without them, run `{}`",
                shell::tier_reset(&feed.name, tier, Some(beginning))
            )));
        }
        if placed_at < beginning {
            self.place = self.place.after(all_of(beginning), None);
            self.dispatcher.tier.skip_to(beginning).await?;
        }
        Ok(())
    }

    fn note_progress(&mut self) {
        let is_behind = self.main.as_ref().is_some_and(|main| main.feed().stable > before_next(main.position()));
        let is_busy = S::STORES_TABLES && (is_behind || self.dispatcher.snapshots.is_reading());
        let due = Instant::now() + if is_busy { REPORT_WHEN_BUSY_AFTER } else { REPORT_AFTER };
        self.report_due = Some(self.report_due.map_or(due, |earlier| earlier.min(due)));
    }

    async fn between_transactions(&mut self) -> Result<()> {
        let (dispatcher, main) = (&mut self.dispatcher, self.main.as_mut().expect("`open` has set it"));
        let (now, ddls_passed) = (Instant::now(), main.feed().order.ddls_passed);
        let _ = dispatcher.take_gaps(main, Lane::Main, before_next(main.position()), None).await?;
        let mut has_moved = main.feed().order.ddls_passed > ddls_passed;
        let is_time_to_look = now >= self.look_due;
        if is_time_to_look {
            self.look_due = now + LOOK_EVERY;
            dispatcher.tier.heartbeat().await?;
            has_moved |= dispatcher.tier.owes_marks();
        }

        let (sink_at, _) = dispatcher.delivery.point(Lane::Main);
        let is_level = main.has_read(sink_at) && main.feed().stable >= sink_at;
        if is_level && before_next(main.position()) >= sink_at {
            dispatcher.delivery.advance(Lane::Main, all_of(main.position()), None).await?;
            if dispatcher.delivery.copies.takes_snapshots() {
                let position = main.position();
                main.feed_mut().0.settle_catalog(position).await?;
                dispatcher.begin(main).await?;
                if is_time_to_look {
                    dispatcher.take_requests(main.feed()).await?;
                }
                has_moved |= main.see_to_snapshots(dispatcher).await?;
                self.options.watcher.iter().for_each(|watcher| _ = watcher.send_replace(dispatcher.snapshots.load()));
            }
            if self.catch_up.is_none() && !dispatcher.delivery.holds.is_empty() {
                self.catch_up = CatchUp::next(self.settings, self.options, main, dispatcher).await?;
            }
            if let Some(catch_up) = &mut self.catch_up
                && !catch_up.turn(main, dispatcher).await?
            {
                self.catch_up = None;
            }
            self.show_held();
        }

        if has_moved {
            self.note_progress();
        }
        if self.report_due.take_if(|due| Instant::now() >= *due).is_some() {
            self.report().await?;
        }
        self.step_due = Instant::now() + STEP_EVERY;
        Ok(())
    }

    fn show_held(&mut self) {
        let mut held = self.main.as_ref().map(R::obstacles).unwrap_or_default();
        held.extend(held::conditions(&self.dispatcher.delivery.holds, &self.dispatcher.snapshots));
        if held != self.held {
            held.iter().filter(|one| !self.held.contains(one)).for_each(held::log);
            self.options.conditions.replace(&held::KINDS, held.clone());
            self.held = held;
        }
    }

    /// Lets readers see what the sink has, and waits until there may be something to do.
    async fn wait(&mut self) -> Result<()> {
        let (dispatcher, main) = (&mut self.dispatcher, self.main.as_mut().expect("`open` has set it"));
        let (snapshots, is_done) = (&dispatcher.snapshots, self.options.until_caught_up && main.has_reached_end());
        let has_work = !snapshots.pending().is_empty() || !dispatcher.delivery.holds.is_empty();
        dispatcher.delivery.flush().await?;
        if is_done && !has_work {
            return Ok(());
        }
        let is_indexing = dispatcher.delivery.holds.all().any(|(_, hold)| hold.cause == Cause::Indexing);
        let due = match has_work {
            true if is_indexing => Instant::now() + ASK_FOR_INDEXES_EVERY,
            true => self.step_due,
            false => self.look_due,
        };
        tokio::select! {
            () = main.until_ready() => {}
            () = snapshots.until_news() => {}
            () = sleep_until(self.report_due.map_or(due, |report| report.min(due))) => {}
        }
        Ok(())
    }

    /// Whether a run that is to catch up has read all that it must.
    fn has_reached_end(&self) -> bool {
        self.options.until_caught_up && self.main.as_ref().is_some_and(R::has_reached_end)
    }

    /// A run that is to catch up fails once an obstacle has stopped it for too long.
    fn give_up_if_blocked(&mut self) -> Result<()> {
        let is_blocked = self.options.until_caught_up && !self.main().obstacles().is_empty();
        self.blocked_since = is_blocked.then(|| self.blocked_since.unwrap_or_else(Instant::now));
        match self.blocked_since.is_some_and(|since| since.elapsed() >= self.options.give_up_after) {
            true => Err(self.unfinished()),
            false => Ok(()),
        }
    }

    fn unfinished(&self) -> Error {
        let causes = Vec::from_iter(self.held.iter().map(|held| held.cause.as_str())).join(" ");
        Error::Unfinished(format!("it has not caught up, and nothing but held work is left. {causes}"))
    }

    /// Whether all is durably in the sink. It fails once nothing but held work has been left for too long.
    async fn has_caught_up(&mut self) -> Result<bool> {
        let is_all_done = |Dispatcher { delivery, snapshots, .. }: &Dispatcher<S>| {
            delivery.holds.is_empty() && snapshots.pending().is_empty()
        };
        if is_all_done(&self.dispatcher) {
            self.main().feed_mut().0.refresh().await?;
            self.between_transactions().await?;
            self.dispatcher.delivery.sync().await?;
            let has_looked = self.dispatcher.has_begun || !self.dispatcher.delivery.copies.takes_snapshots();
            if !has_looked {
                self.main().feed_mut().0.wait(STEP_EVERY).await?;
            }
            return Ok(has_looked && is_all_done(&self.dispatcher));
        }
        let Dispatcher { delivery, snapshots, .. } = &self.dispatcher;
        let is_stuck =
            |table| delivery.holds.has(table) || snapshots.failures.of(table).is_some_and(|failure| !failure.passes);
        if !(delivery.holds.all().all(|(_, hold)| hold.is_stuck()) && snapshots.pending().iter().all(is_stuck)) {
            self.stuck_since = None;
        } else if self.stuck_since.get_or_insert_with(Instant::now).elapsed() >= self.options.give_up_after {
            return Err(self.unfinished());
        }
        Ok(false)
    }

    async fn report(&mut self) -> Result<()> {
        let Some(main) = &self.main else { return Ok(()) };
        self.dispatcher.report(&main.feed().catalog).await
    }

    /// Makes durable and reports what was delivered. A sink that stores its progress loses nothing if it is away.
    pub async fn finish(&mut self) -> Result<()> {
        let Some(main) = &self.main else { return Ok(()) };
        match self.dispatcher.delivery.sync().await {
            Err(error) if fault_of(&error).is_some() => return Ok(()),
            synced => synced?,
        }
        let unreported = "the coordinator did not take the last report, so the next run repeats some changes; check it";
        let report = timeout(LAST_REPORT_WITHIN, self.dispatcher.report_synced(&main.feed().catalog));
        report.await.map_err(|_| Error::Unfinished(unreported.into()))?
    }
}
