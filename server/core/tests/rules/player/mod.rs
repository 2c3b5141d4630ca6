//! Plays transcripts against a feed.
//!
//! A line that begins with `>` is a call, and the indented lines after it are its whole answer. A call is
//! `VERB ARGUMENT… OPTION=VALUE… [: TEXT]`, where the text is SQL, run in database `d`, or a list of keys.

mod anchors;
mod catalog;
mod effects;
mod locks;
mod print;
mod repairs;
mod step;

use std::collections::{BTreeMap, HashMap};

use ddlgate_core::*;

use self::step::Step;

/// A feed, and the records that a store would hold for it.
#[derive(Default)]
pub struct Player {
    feed: Option<Feed>,
    pub records: BTreeMap<Vec<u8>, Vec<u8>>,
    /// The epochs that each agent was given, oldest first.
    epochs: HashMap<String, Vec<Epoch>>,
    /// Whether the last call changed a record.
    wrote: bool,
    /// What the last command told the server, beside its reply.
    effects: Vec<String>,
    locks: locks::Locks,
    fullness: Option<Fullness>,
}

impl Player {
    /// None of the calls may be refused.
    pub fn after<'a>(calls: impl IntoIterator<Item = &'a str>) -> Self {
        let mut player = Self::default();
        calls.into_iter().for_each(|call| assert!(!player.call(call).concat().contains("refused"), "{call}"));
        player
    }

    /// Returns a line for each call whose answer is not the one written down.
    pub fn play(&mut self, transcript: &str) -> Vec<String> {
        let mut mistakes = Vec::new();
        let mut lines = transcript.lines().enumerate().peekable();
        while let Some((n, line)) = lines.next() {
            let Some(call) = line.strip_prefix("> ") else {
                assert!(line.is_empty() || line.starts_with('#'), "line {} is neither a call nor a comment", n + 1);
                continue;
            };
            let answer = std::iter::from_fn(|| lines.next_if(|(_, line)| line.starts_with("  ")));
            let expected: Vec<&str> = answer.map(|(_, line)| line.trim()).collect();
            let got = self.call(call);
            if got != expected {
                mistakes.push(format!("line {}: {call}\n  expected {expected:#?}\n  got {got:#?}", n + 1));
            }
        }
        mistakes
    }

    pub fn call(&mut self, call: &str) -> Vec<String> {
        self.wrote = false;
        let step = Step::parse(call);
        let mut answer = self.answer(&step).unwrap_or_else(|error| vec![print::refusal(&error, &step)]);
        if step.has("show-effects") {
            answer.append(&mut self.effects);
        }
        if step.has("show-writes") {
            answer.push(if self.wrote { "wrote" } else { "wrote nothing" }.into());
        }
        answer
    }

    pub fn feed(&self) -> &Feed {
        self.feed.as_ref().expect("a transcript begins with `feed`")
    }

    /// Holds every command to the promises that all share: a restart would give the same state, indexes included,
    /// and so a command that wrote nothing changed nothing.
    pub fn execute<C: Command>(&mut self, command: &C) -> Result<Outcome<C::Reply>, Error> {
        let feed = self.feed.as_mut().expect("a transcript begins with `feed`");
        let is_brief = feed.is_brief(command);
        let result = feed.execute_when(self.fullness.unwrap_or(Fullness::HasRoom), command);
        self.effects = result.iter().flat_map(|outcome| effects::of(is_brief, command.agent(), outcome)).collect();
        self.store(result.as_ref().map_or(&ChangeSet::default(), |outcome| &outcome.changes));
        result
    }

    fn store(&mut self, changes: &ChangeSet) {
        self.wrote = !changes.is_empty();
        for Change { key, value } in changes.iter() {
            let old = match value {
                Some(value) => self.records.insert(key.into(), value.into()),
                None => self.records.remove(key),
            };
            assert_ne!(old.as_deref(), value, "a change must change something");
        }
        assert!(Feed::load(self.records.iter().rev()).unwrap() == *self.feed(), "the records do not give the state");
        self.feed().ensure_consistent().unwrap();
        let bytes = self.records.iter().map(|(key, value)| (key.len() + value.len()) as u64);
        assert_eq!(self.feed().stored_bytes(), bytes.sum::<u64>());
    }

    fn run<C: Command>(&mut self, command: C) -> Result<C::Reply, Error> {
        self.execute(&command).map(|outcome| outcome.reply)
    }

    /// The agent's newest epoch, unless the call says `zombie` or `epoch=N`.
    fn epoch(&self, agent: &str, step: &Step) -> Epoch {
        let epochs = self.epochs.get(agent).map_or(&[][..], Vec::as_slice);
        let usual = epochs.iter().rev().nth(usize::from(step.has("zombie"))).copied().unwrap_or_default();
        step.option("epoch").map_or(usual, |epoch| Epoch(epoch.parse().unwrap()))
    }

    fn producer(&self, step: &Step) -> ProducerId {
        ProducerId { name: step.name("by"), epoch: self.epoch(&step.name("by"), step) }
    }

    /// The first argument is `TIER` or `TIER/CONSUMER`.
    fn consumer(&self, step: &Step) -> ConsumerId {
        let (tier, name) = step.argument(0).split_once('/').unwrap_or((step.argument(0), ""));
        ConsumerId { tier: tier.into(), name: name.into(), epoch: self.epoch(step.argument(0), step) }
    }

    pub fn only_producer(&self) -> ProducerId {
        self.producer(&Step::parse("watermark"))
    }

    pub fn check(&self, call: &str) -> CheckKeys {
        self.check_of(&Step::parse(call))
    }

    fn check_of(&self, step: &Step) -> CheckKeys {
        let (consumer, keys) = (self.consumer(step), step.keys());
        CheckKeys {
            consumer,
            keys,
            seen_through: step.position("seen"),
            dry_run: step.has("dry"),
            will_wait: step.has("show-awaited"),
            resumed: step.has("resumed"),
            ..Default::default()
        }
    }

    fn joined(&mut self, agent: &str, epoch: Epoch) {
        assert!(self.epochs.values().flatten().all(|earlier| *earlier != epoch), "an epoch was reused");
        self.epochs.entry(agent.into()).or_default().push(epoch);
    }

    fn answer(&mut self, step: &Step) -> Result<Vec<String>, Error> {
        let at = |n| Position(step.argument(n).parse().unwrap());
        let statement = || step.statement(step.text);
        let producer = self.producer(step);
        // The clock stands still, so epochs must differ without its help.
        let now = Timestamp::default();
        let nothing = |()| Vec::new();
        match step.verb {
            "feed" => self.create_feed(step).map(nothing),
            "tier" => {
                let mode = if step.has("replica") { TierMode::Replica } else { TierMode::Gated };
                let (consumers, initial_checkpoint) = (step.names("consumers"), step.position("from"));
                self.run(CreateTier { tier: step.argument(0).into(), mode, consumers, initial_checkpoint }).map(nothing)
            }
            "join-producer" => {
                let joined = self.run(JoinProducer { producer: producer.name.clone(), now })?;
                self.joined(&producer.name, joined.epoch);
                Ok(vec![format!("watermark {}, token {:?}", joined.watermark, joined.resume_token)])
            }
            "ddl" => {
                let id = DdlId { position: at(0), ordinal: step.position("ordinal").0 as u32 };
                let also_changes = step.names("also").iter().map(|name| step::table(name)).collect();
                let is_repeat = self.run(RegisterDdl { producer, id, statement: statement(), also_changes })?;
                Ok(is_repeat.then(|| "already registered".into()).into_iter().collect())
            }
            "gap" => {
                let tables = (!step.has("all")).then(|| step.tables());
                let (id, gap) = (
                    DdlId { position: at(0), ordinal: 0 },
                    Gap::new(GapKind::StatementNotKept, "it is too long", tables),
                );
                self.run(RegisterGap { producer, id, gap, source_position: Name::default() }).map(nothing)
            }
            "pass-gap" => self
                .run(PassGap { consumer: self.consumer(step), id: DdlId { position: at(1), ordinal: 0 } })
                .map(nothing),
            "start" => {
                let origin_server = step.option("on").unwrap_or("1").into();
                let start = StartAlter { producer, position: at(0), statement: statement(), origin_server };
                if step.has("older") { self.run(StartOlderAlter(start)) } else { self.run(start) }.map(nothing)
            }
            "commit" => self
                .run(CommitAlter { producer, position: at(0), start: step.position("of"), statement: statement() })
                .map(nothing),
            "rollback" => {
                self.run(RollbackAlter { producer, position: at(0), start: step.position("of") }).map(nothing)
            }
            "crash" => {
                let origin_server = step.option("on").unwrap_or("1").into();
                self.run(ReportCrash { origin_server, last_position: at(0) }).map(|report| vec![print::crash(&report)])
            }
            "watermark" => {
                let (resume_token, source_position) = (step.name("token"), Name::default());
                let (watermark, anchors) = (at(0), anchors::anchors_of(step));
                let stable =
                    self.run(AdvanceWatermark { producer, watermark, resume_token, source_position, anchors })?;
                Ok((stable != at(0)).then(|| format!("stable {stable}")).into_iter().collect())
            }
            "join" => {
                let ConsumerId { tier, name, .. } = self.consumer(step);
                let joined = self.run(JoinConsumer { tier, consumer: name, now })?;
                self.joined(step.argument(0), joined.epoch);
                Ok(vec![format!("seen through {}", joined.seen_through)])
            }
            "check" => {
                let checked = self.run(self.check_of(step))?;
                let awaited =
                    step.has("show-awaited").then(|| format!("awaits {}", effects::signals(&checked.awaited)));
                let blockers = checked.decisions.iter().flat_map(|decision| &decision.blockers);
                let messages = blockers.filter(|_| step.has("show-message")).map(Blocker::to_string);
                let decisions = checked.decisions.iter().map(|decision| print::decision(decision, step));
                Ok(decisions.chain(messages).chain(awaited).collect())
            }
            "mark" => {
                let checkpoint = self.run(MarkApplied { consumer: self.consumer(step), keys: step.keys() })?;
                Ok(vec![format!("checkpoint {checkpoint}")])
            }
            "pending" => {
                let ConsumerId { tier, name: consumer, .. } = self.consumer(step);
                let list = |paging| {
                    self.feed().list_pending_keys(&ListPendingKeys {
                        tier: tier.clone(),
                        consumer: consumer.clone(),
                        paging,
                    })
                };
                pages(step, list, print::key)
            }
            "alters" => {
                let state = step.has("orphaned").then_some(AlterState::Orphaned);
                let list = |paging| self.feed().list_alters(&ListAlters { from: step.position("from"), state, paging });
                pages(step, list, print::alter)
            }
            "ddls" => pages(
                step,
                |paging| self.feed().list_ddls(&ListDdls { from: step.position("from"), paging }),
                print::ddl,
            ),
            "source" => {
                let servers = Servers { own: step.name("server"), source: step.name("of") };
                self.run(ReportSource { consumer: self.consumer(step), servers }).map(nothing)
            }
            // The text lists `UID@POSITION` for a complete snapshot, and `UID` for a void one.
            "snapshotted" => {
                let (mut complete, mut voided) = (Vec::new(), Vec::new());
                for item in step.text.split(", ") {
                    match item.split_once('@') {
                        Some((uid, at)) => complete.push((uid.parse().unwrap(), Position(at.parse().unwrap()))),
                        None => voided.push(item.parse().unwrap()),
                    }
                }
                self.run(ReportSnapshots { consumer: self.consumer(step), complete, voided }).map(nothing)
            }
            "snapshots" => {
                let (tier, only_requested) = (Name::from(step.argument(0)), step.has("requested"));
                let list =
                    |paging| self.feed().list_snapshots(&ListSnapshots { tier: tier.clone(), only_requested, paging });
                pages(step, list, |(uid, state)| match state {
                    SnapshotState::Complete(at) => format!("{uid}@{at}"),
                    SnapshotState::Requested => format!("{uid} requested"),
                })
            }
            "resolve" => Ok(vec![self.resolve(step)?]),
            "count-anchors" => Ok(vec![self.stored_anchors().to_string()]),
            "request-counts" => self
                .run(RequestRowCounts { consumer: self.consumer(step), offsets: step.names("offsets") })
                .map(nothing),
            // The text is the mark. The offset `placed` gets the mark's position, and `unplaced` gets none.
            "counts" => {
                let answers = [("placed", Ok(at(1))), ("unplaced", Err("it is purged".into()))];
                let offsets =
                    answers.map(|(option, answer)| PlacedOffset { offset: step.name(option), answer: Some(answer) });
                let (tier, marks) = (step.argument(0).into(), vec![(at(1), step.text.as_bytes().into())]);
                let marks = self.run(ReportRowCounts { producer, tier, marks, offsets: offsets.into() })?;
                Ok(vec![format!("marks {marks}")])
            }
            "clear" => Ok(print::clearance(&self.feed().tier_state(&step.argument(0).into())?.clearance)),
            "status" => Ok(print::status(&self.feed().status())),
            "metrics" => Ok(effects::metrics(self.feed())),
            "watch" => Ok(vec![effects::tier_state(&self.feed().tier_state(&step.argument(0).into())?)]),
            "lock" | "grant" | "finish" | "unlock" | "locks" | "stored-locks" | "same" => self.answer_on_locks(step),
            _ => self.answer_on_repairs(step),
        }
    }

    fn create_feed(&mut self, step: &Step) -> Result<(), Error> {
        let dialects = [("mysql", Dialect::MySql), ("mariadb", Dialect::MariaDb), ("tidb", Dialect::TiDb)];
        let settings = FeedSettings {
            dialect: dialects.into_iter().find(|(name, _)| *name == step.argument(0)).unwrap().1,
            producers: step.names("producers"),
            ignore_name_case: step.has("ignore-case"),
            initial_watermark: step.position("from"),
        };
        if step.has("again") {
            return self.run(CreateFeed { settings, incarnation: "second".into() });
        }
        let created = Feed::create(&settings, "first".into())?;
        *self = Self { feed: Some(created.reply), ..Self::default() };
        self.store(&created.changes);
        Ok(())
    }
}

/// A line for each page.
fn pages<Item>(
    step: &Step,
    list: impl Fn(Paging) -> Result<Page<Item>, Error>,
    print: impl Fn(&Item) -> String,
) -> Result<Vec<String>, Error> {
    let (mut lines, mut after) = (Vec::new(), None);
    loop {
        let page = list(Paging { size: step.position("page").0 as usize, after })?;
        lines.push(print::list(page.items.iter().map(&print)));
        after = page.next;
        if after.is_none() {
            return Ok(lines);
        }
    }
}
