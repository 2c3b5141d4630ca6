//! The loop: it takes one whole stretch of the topics after another to the target, and tries the holds again in between.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ddlgate_change::Table;
use ddlgate_client::{Backoff, Client, Condition, ConditionKind, Statement};
use ddlgate_kafka::Partition;
use ddlgate_mysql::sink::{ApplyError, without_values};
use ddlgate_ticdc::{
    Message,
    names::{claims, tables_of},
};
use tokio::time::Instant;

use super::{
    Job, ddls,
    replica::Replica,
    rows::{self, Row},
    statements::{self, Upstream, changed_by},
    stream::{Rest, Stream},
};
use crate::{
    Error,
    pipeline::{
        held,
        holds::{Assignment, Cause, Lane},
        order::Ddl,
        place::{Point, all_of},
        tier::{Release, Tier},
    },
    shell,
    storage::{
        error::{Result, WorkError},
        producer::role::{self, Role, may_pass},
    },
};

/// A second reader works for so long before the main one goes on.
const TURN: Duration = Duration::from_millis(500);

/// The tier's options live for `'t`.
pub(super) struct Follower<'a, 't> {
    job: &'a Job<'a>,
    client: &'a Client,
    tier: &'a mut Tier<'t>,
    role: &'a mut Role,
    replica: Replica<'a>,
    /// The feed's, as last seen.
    watermark: u64,
    /// What is said of all that stands still.
    held: Vec<Condition>,
}

/// What came of one stretch.
#[derive(PartialEq)]
enum Step {
    /// None is whole yet.
    Idle,
    Took,
    /// The second reader's hold has stopped again, or has become part of another.
    Stopped,
}

impl<'a, 't> Follower<'a, 't> {
    pub async fn open(
        job: &'a Job<'a>,
        client: &'a Client,
        tier: &'a mut Tier<'t>,
        role: &'a mut Role,
    ) -> Result<Self> {
        let replica = Replica::open(job).await?;
        job.options.conditions.clear(ConditionKind::TargetUnreachable, "");
        let status = client.status(&job.options.feed).await?;
        let mut follower =
            Self { job, client, tier, role, replica, watermark: status.stable_watermark, held: Vec::new() };
        let checkpoint = status.tiers.iter().find(|own| own.tier == job.tier).map_or(0, |own| own.checkpoint);
        follower.mark_what_it_has(checkpoint).await?;
        Ok(follower)
    }

    /// A process may have ended between a DDL and its mark, and a seeded target has DDLs that it never ran.
    async fn mark_what_it_has(&mut self, from: u64) -> Result<()> {
        for ddl in self.client.kept_ddls(&self.job.options.feed, from).await? {
            let ddl = ddl_at(ddl.position, ddl.ordinal, ddl.statement.unwrap_or_default().into());
            let lacks_it = |name: &Table| self.replica.holds.point_of(name).is_some_and(|own| own < ddl.point());
            if ddl.point() <= self.replica.point(Lane::Main) && !changed_by(&ddl.statement).iter().any(lacks_it) {
                self.tier.defer(&ddl);
            }
        }
        Ok(())
    }

    /// Returns when it has caught up with `ends`, which the run's first follower sets.
    pub async fn follow(mut self, ends: &mut Vec<(Partition, i64)>) -> Result<()> {
        let (options, mut main) = (self.job.options, self.stream(Lane::Main)?);
        let (mut second, mut busy_at) = (None, Instant::now());
        loop {
            let step = self.step(Lane::Main, &mut main, u64::MAX).await?;
            options.conditions.clear(ConditionKind::SourceUnreachable, "");
            self.catch_up(&mut second).await?;
            self.report().await?;
            let obstacles = main.obstacles();
            self.show(&obstacles);
            if options.until_caught_up {
                // A topic that is waited for counts as it is when it comes.
                if ends.is_empty() && obstacles.is_empty() {
                    *ends = main.ends();
                }
                let (rest, holds) = (main.rest_before(ends), &self.replica.holds);
                let is_reading = match rest {
                    Rest::Unread => true,
                    Rest::Waiting(_) => step == Step::Took,
                    Rest::Nothing => main.due(u64::MAX).is_some(),
                };
                let is_busy = obstacles.is_empty() && (is_reading || holds.all().any(|(_, hold)| !hold.is_stuck()));
                if is_busy {
                    busy_at = Instant::now();
                } else if rest == Rest::Nothing && obstacles.is_empty() && holds.is_empty() {
                    return Ok(());
                } else if busy_at.elapsed() >= options.give_up_after {
                    return Err(self.unfinished(rest).into());
                }
            }
            if step == Step::Idle && second.is_none() {
                main.until_ready().await;
            }
        }
    }

    fn stream(&self, lane: Lane) -> Result<Stream<'a>> {
        Ok(Stream::open(self.job.topics, self.replica.holds.offsets(lane), self.replica.point(lane).0)?)
    }

    /// Gives a turn to the second reader, which takes the topics again for one hold until it stands where the main one does.
    async fn catch_up(&mut self, second: &mut Option<(u32, Stream<'a>)>) -> Result<()> {
        let goal @ (position, _) = self.replica.point(Lane::Main);
        // The main reader has yet to finish the DDLs at which an earlier process ended.
        if goal != all_of(position) {
            return Ok(());
        }
        let (id, mut stream) = match second.take() {
            Some(second) => second,
            None => match self.next_hold().await? {
                Some(id) => (id, self.stream(Lane::CatchUp(id))?),
                None => return Ok(()),
            },
        };
        let (lane, deadline) = (Lane::CatchUp(id), Instant::now() + TURN);
        while self.replica.point(lane) < goal {
            if Instant::now() >= deadline {
                *second = Some((id, stream));
                return Ok(());
            }
            match (self.step(lane, &mut stream, position).await?, stream.obstacles().pop()) {
                (Step::Stopped, _) => return Ok(()),
                (Step::Took, _) => {}
                (Step::Idle, None) => stream.until_ready().await,
                (Step::Idle, Some(obstacle)) => {
                    self.replica.holds.stop(id, Cause::Refused(None, with_cure(&obstacle)));
                    return Ok(());
                }
            }
        }
        let tables = Vec::from_iter(self.replica.holds.tables_of(id).iter().take(3).map(ToString::to_string));
        tracing::info!(position, "the hold of {} has ended", tables.join(", "));
        self.replica.holds.end(id);
        Ok(self.replica.commit(Lane::Main, goal).await?)
    }

    /// The hold that has waited longest of those that are worth another try.
    async fn next_hold(&mut self) -> Result<Option<u32>> {
        let due = self.replica.holds.all().filter(|(_, hold)| hold.is_due()).min_by_key(|(_, hold)| hold.retry_at);
        let Some((id, cause)) = due.map(|(id, hold)| (id, hold.cause.clone())) else { return Ok(None) };
        if let Cause::Unreleased(position, ordinal, _) = cause
            && let Some(why) = self.tier.wait_at(position, ordinal).await?
        {
            self.replica.holds.stop(id, Cause::Unreleased(position, ordinal, why));
            return Ok(None);
        }
        Ok(Some(id))
    }

    /// Takes the next whole stretch up to a commit-ts: its rows, and then the DDLs at its end.
    async fn step(&mut self, lane: Lane, stream: &mut Stream<'_>, limit: u64) -> Result<Step> {
        stream.fill().await?;
        let Some(through) = stream.due(limit) else { return Ok(Step::Idle) };
        let before = self.replica.point(lane);
        let statements = statements::at(through, stream, &mut self.replica).await?;
        self.produce(through, &statements).await?;
        if !self.write_rows(lane, stream, through).await? {
            return Ok(Step::Stopped);
        }
        if !statements.is_empty() {
            self.replica.holds.set_offsets(lane, stream.offsets(through - 1));
            self.replica.commit(lane, (through, 0)).await?;
            if all_of(through) <= before {
                self.mark_what_it_has(through).await?;
            }
        }
        for (ordinal, upstream) in (0..).zip(&statements) {
            let ddl = ddl_at(through, ordinal, upstream.statement.clone());
            if ddl.point() > before {
                if !self.take_ddl(lane, &ddl, upstream).await? {
                    return Ok(Step::Stopped);
                }
                self.replica.commit(lane, ddl.point()).await?;
            }
        }
        self.replica.holds.set_offsets(lane, stream.offsets(through));
        self.replica.commit(lane, all_of(through)).await?;
        stream.pass(through);
        if let Lane::CatchUp(id) = lane
            && !statements.is_empty()
        {
            self.replica.holds.note_progress(id);
        }
        Ok(Step::Took)
    }

    /// Makes the feed final through a commit-ts, which has these DDLs, unless another tier's process has.
    async fn produce(&mut self, through: u64, statements: &[Upstream]) -> Result<()> {
        let (client, feed, mut backoff) = (self.client, &self.job.options.feed, Backoff::new());
        while self.watermark < through {
            let attempt = async {
                let mut producer = self.role.take(client, feed).await?;
                if producer.watermark() < through {
                    role::register(&mut producer, through, statements.iter().map(Upstream::report).collect()).await?;
                    producer.advance_watermark(through, "").await?;
                }
                self.watermark = producer.watermark();
                self.role.keep(producer);
                Ok(())
            };
            match attempt.await {
                Ok(()) => continue,
                Err(WorkError::Fatal(Error::Coordinator(error))) if may_pass(&error) => {}
                Err(WorkError::Apply(refusal)) => {
                    let (cause, cure) =
                        (format!("No table goes on beyond {refusal}."), "The agent tries again by itself.");
                    let obstacle = Condition::new(ConditionKind::TableHeld, cause, cure).about(through.to_string());
                    self.show(&[obstacle.needing_person()]);
                    if self.job.options.until_caught_up {
                        return Err(self.unfinished(Rest::Unread).into());
                    }
                }
                Err(error) => return Err(error),
            }
            backoff.pause().await;
            self.tier.heartbeat().await?;
            self.watermark = client.status(feed).await?.stable_watermark;
        }
        Ok(())
    }

    /// Writes a stretch's rows in one open transaction, and holds the tables that fail. Says whether the reader may go on.
    async fn write_rows(&mut self, lane: Lane, stream: &Stream<'_>, through: u64) -> Result<bool> {
        let (reached, mut tables) = (self.replica.point(lane), BTreeMap::<&Table, Vec<Row>>::new());
        for (commit_ts, event) in stream.events_through(through).filter(|(commit_ts, _)| (*commit_ts, 0) > reached) {
            if let Message::Row { table, row, .. } = &event.message {
                tables.entry(table).or_default().push((commit_ts, event, row));
            }
        }
        tables.retain(|table, rows| {
            let name = table.folded();
            rows.retain(|(commit_ts, ..)| lane.has(&self.replica.holds, &name, (*commit_ts, 0)));
            let Some((first, ..)) = rows.first() else { return false };
            let is_admitted = self.job.admits(&name);
            if !is_admitted {
                self.replica.leave_out(&name, all_of(first - 1));
            }
            is_admitted
        });
        'again: loop {
            for (table, rows) in &tables {
                let (table, cause) = match rows::write(&mut self.replica, stream, table, rows).await {
                    Ok(()) => continue,
                    Err(error) => (*table, cause_of(table, error)?),
                };
                self.replica.session.run("ROLLBACK").await?;
                if !self.hold(lane, [table.folded()].into(), reached, Cause::Refused(Some(table.folded()), cause)) {
                    return Ok(false);
                }
                tables.remove(table);
                continue 'again;
            }
            return Ok(true);
        }
    }

    /// Runs a DDL, leaves it to another reader, or holds its tables. Says whether the reader may go on.
    async fn take_ddl(&mut self, lane: Lane, ddl: &Ddl, upstream: &Upstream) -> Result<bool> {
        let mut changed = changed_by(&ddl.statement);
        changed.extend((!upstream.table.database.is_empty()).then(|| upstream.table.folded()));
        let names = self.bound_to(&changed, &ddl.statement);
        match self.replica.holds.assign(lane, &names, ddl.before(), ddl.point()) {
            Assignment::Mine => {}
            Assignment::Others => return Ok(true),
            Assignment::Merged => return Ok(false),
        }
        if !changed.iter().any(|name| self.job.admits(name)) {
            changed.iter().for_each(|name| self.replica.leave_out(name, ddl.before()));
            self.tier.defer(ddl);
            return Ok(true);
        }
        if lane == Lane::Main {
            self.tier.promise(ddl.position, None, &self.replica.holds).await?;
        }
        self.tier.mark(&self.replica.holds, self.replica.point(Lane::Main).0).await?;
        let applied = match self.tier.ask(ddl, Duration::ZERO).await? {
            Release::Apply(replacement) => ddls::apply(&mut self.replica, ddl.before(), upstream, replacement).await,
            Release::Skip => self.replica.store.pass_ddl(&self.replica.target, ddl.before()).await,
            Release::Gap => Err(ApplyError::held("the feed has a gap in its place")),
            Release::Wait(why) => {
                return Ok(self.hold(lane, names, ddl.before(), Cause::Unreleased(ddl.position, ddl.ordinal, why)));
            }
        };
        if let Err(error) = applied {
            let skip = shell::ddl_skip(&self.job.options.feed, self.job.tier, ddl.position, ddl.ordinal);
            let (position, cause) = (ddl.position, cause_of(&upstream.table, error)?);
            let cause =
                format!("the DDL at {position} fails: {cause}. Mend that, or do its work by hand and run `{skip}`");
            return Ok(self.hold(lane, names, ddl.before(), Cause::Refused(Some(upstream.table.folded()), cause)));
        }
        for dropped in claims(&ddl.statement.sql, &ddl.statement.database).dropped_databases {
            self.replica.forget_database(&Table::new(dropped, "").folded(), ddl.point());
        }
        self.tier.defer(ddl);
        Ok(true)
    }

    /// The names that one reader must have for a DDL: what it changes and reads, and what is held in or around those.
    fn bound_to(&self, changed: &BTreeSet<Table>, statement: &Statement) -> BTreeSet<Table> {
        let (holds, read) = (&self.replica.holds, tables_of(&claims(&statement.sql, &statement.database).reads));
        let mut names = changed.clone();
        names.extend(read.iter().map(Table::folded));
        let meets = |held: &Table| {
            changed.iter().any(|own| own.database == held.database && (own.name.is_empty() || held.name.is_empty()))
        };
        names.extend(holds.all().flat_map(|(id, _)| holds.tables_of(id)).filter(meets));
        names
    }

    /// Holds names that have everything through a point. Says whether the reader may go on.
    fn hold(&mut self, lane: Lane, names: BTreeSet<Table>, at: Point, cause: Cause) -> bool {
        match lane {
            Lane::Main => self.replica.holds.begin(&names, at, None, cause),
            Lane::CatchUp(id) => self.replica.holds.stop(id, cause),
        }
        lane == Lane::Main
    }

    /// Tells the coordinator how far the target has got, and that this process is alive.
    async fn report(&mut self) -> Result<()> {
        let (position, _) = self.replica.point(Lane::Main);
        self.tier.heartbeat().await?;
        self.role.heartbeat(self.client, &self.job.options.feed).await?;
        self.tier.promise(position.min(self.watermark), None, &self.replica.holds).await?;
        Ok(self.tier.mark(&self.replica.holds, position).await?)
    }

    fn show(&mut self, obstacles: &[Condition]) {
        let mut held = obstacles.to_vec();
        held.extend(held::conditions(&self.replica.holds, &Default::default()));
        if held != self.held {
            held.iter().filter(|one| !self.held.contains(one)).for_each(|new| tracing::warn!("{}", with_cure(new)));
            self.job.options.conditions.replace(&held::KINDS, held.clone());
            self.held = held;
        }
    }

    fn unfinished(&self, rest: Rest) -> Error {
        let causes = match rest {
            Rest::Waiting(commit_ts) if self.held.is_empty() => {
                format!("No watermark has passed the change at {commit_ts}; check that the changefeed runs")
            }
            _ => Vec::from_iter(self.held.iter().map(with_cure)).join(" "),
        };
        Error::Unfinished(format!("it has not caught up, and nothing but held work is left. {causes}"))
    }
}

fn ddl_at(position: u64, ordinal: u32, statement: Statement) -> Ddl {
    Ddl { position, ordinal, statement, gap: None, is_understood: true }
}

fn with_cure(condition: &Condition) -> String {
    format!("{} {}", condition.cause, condition.cure)
}

/// The cause of a hold for everyone who may see the tier's status, or the error if it concerns no single table. Only the
/// log gets the values that it quotes.
fn cause_of(table: &Table, error: ApplyError) -> Result<String> {
    if matches!(error, ApplyError::Disconnected(_) | ApplyError::Fatal(_)) || error.is_read_only() {
        return Err(error.into());
    }
    const HELD: &str = " is held: ";
    tracing::warn!("{table}{HELD}{error}");
    Ok(without_values(&format!("{HELD}{error}"))[HELD.len()..].into())
}
