//! Adding and retiring producers and consumers.

use crate::{
    DdlId, Epoch, Error, Name, Timestamp, limits,
    state::{
        Consumer, DdlProgress, HighestMark, Holder, LaneNames, PendingFile, PendingRows, Producer, RowLane, Stage,
        State, TierAlter,
    },
    validate,
};

/// A consumer that is retired, and what becomes of its pending rows and files.
#[derive(Debug, Clone, Default)]
pub struct Retirement {
    /// Its tier.
    pub tier: Name,
    /// Its name.
    pub consumer: Name,
    /// The consumer that takes over its share, or empty if none does.
    pub successor: Name,
    /// Without a successor: count its pending rows and files as applied, instead of refusing.
    pub dismiss_pending: bool,
    /// The time, from which the successor's new epoch is made.
    pub now: Timestamp,
}

impl State {
    /// It begins where the slowest producer stands, since the stable watermark cannot go back.
    pub(super) fn add_producer(&mut self, name: &Name) -> Result<String, Error> {
        validate::name("producer", name)?;
        if !self.producers.contains_key(name) {
            validate::at_most("producer", self.producers.len() + 1, limits::AGENTS, "producers", "retire one")?;
            let (_, slowest) = self.index().watermarks.first(&()).expect("a feed has a producer");
            self.put(name.clone(), Producer { epoch: Epoch::default(), ..self.producers[slowest].clone() });
        }
        Ok(format!("The stable watermark waits for producer {name:?}, which is at {}.", self.producers[name].watermark))
    }

    /// What it registered stays: nobody else may have read that.
    pub(super) fn retire_producer(&mut self, name: &Name) -> Result<String, Error> {
        validate::name("producer", name)?;
        if !self.producers.contains_key(name) {
            return Err(Error::AgentNotFound { role: "producer", name: name.clone() });
        }
        let Some(&(stable, _)) = self.index().watermarks.all(&()).find(|(_, other)| other != name) else {
            return Err(Error::invalid("producer", "is the feed's last; add another first, or delete the feed"));
        };
        let before = self.stable_watermark();
        self.stabilize_through(stable);
        self.delete::<Producer>(name.clone());
        Ok(format!("Producer {name:?} is retired. The stable watermark goes from {before} to {stable}."))
    }

    /// It begins where the slowest consumer stands, since DDLs up to there may have run.
    pub(super) fn add_consumer(&mut self, tier: &Name, name: &Name) -> Result<String, Error> {
        validate::name("consumer", name)?;
        self.gated_tier(tier)?;
        let key = (tier.clone(), name.clone());
        if !self.consumers.contains_key(&key) {
            let count = self.index().seen_through.count(tier);
            validate::at_most("consumer", count + 1, limits::AGENTS, "consumers in a tier", "retire one")?;
            let (slowest, _) = self.index().seen_through.first(tier).expect("a tier has a consumer");
            let seen_through = self.stable_watermark().min(*slowest);
            self.put(key.clone(), Consumer { seen_through, ..Consumer::default() });
        }
        let seen_through = self.consumers[&key].seen_through;
        Ok(format!("Tier {tier:?} waits for consumer {name:?}, whose rows begin above {seen_through}."))
    }

    pub(super) fn retire_consumer(&mut self, retirement: &Retirement) -> Result<String, Error> {
        let Retirement { tier, consumer: name, successor, .. } = retirement;
        validate::name("consumer", name)?;
        let seen_through = self.caller(tier, name)?.seen_through;
        let Some((other, _)) = self.consumers_of(tier).find(|(other, _)| *other != name) else {
            return Err(Error::invalid("consumer", "is the tier's last; add another first, or delete the tier"));
        };
        let new_owner = if successor.is_empty() { other.clone() } else { self.caller(tier, successor)?.consumer };
        if new_owner == *name || (retirement.dismiss_pending && !successor.is_empty()) {
            return Err(Error::invalid("successor", "must be another consumer, and rules out dismiss_pending"));
        }

        let pending = self.pass_on_rows_and_files(retirement)?;
        let statements = self.pass_on_statements(tier, name, &new_owner);
        self.delete::<Consumer>((tier.clone(), name.clone()));
        let mut summary = format!("Consumer {name:?} of tier {tier:?} is retired, having seen through {seen_through}.");
        if successor.is_empty() {
            summary += &format!(" Pending rows and files that are dismissed: {pending}.");
        } else {
            let key = (tier.clone(), new_owner.clone());
            let seen_through = seen_through.min(self.consumers[&key].seen_through);
            let epoch = self.new_epoch(retirement.now);
            self.put(key, Consumer { epoch, seen_through, ..Consumer::default() });
            summary +=
                &format!(" {new_owner:?} is fenced, and reads on from {seen_through}. Keys that it takes: {pending}.");
        }
        if statements > 0 {
            summary +=
                &format!(" Statements that pass to {new_owner:?}, in doubt if they were released: {statements}.");
        }
        Ok(summary)
    }

    fn pass_on_rows_and_files(&mut self, retirement: &Retirement) -> Result<usize, Error> {
        let Retirement { tier, consumer, successor, dismiss_pending, .. } = retirement;
        let is_its = |lane: &RowLane| lane.tier == *tier && lane.consumer == *consumer;
        let rows = self.take_where::<PendingRows>(|(lane, _), _| is_its(lane));
        let marks = self.take_where::<HighestMark>(|lane, _| is_its(lane));
        let files = self.take_where::<PendingFile>(|(lane, _), file| lane.tier == *tier && file.owner == *consumer);
        let count = rows.len() + files.len();
        if successor.is_empty() {
            if count > 0 && !dismiss_pending {
                return Err(Error::invalid("consumer", "has pending keys; name a successor, or set dismiss_pending"));
            }
            files.into_iter().for_each(|((lane, sequence), _)| self.record_file_applied(lane, sequence));
            return Ok(count);
        }
        let inherited = |lane: &LaneNames| RowLane::from(LaneNames { consumer: successor.clone(), ..lane.clone() });
        for ((lane, first), run) in rows {
            self.add_run(&inherited(&lane), first, run);
        }
        for (lane, mark) in marks {
            self.raise_highest_mark(inherited(&lane), mark.0);
        }
        for (key, file) in files {
            self.put(key, PendingFile { owner: successor.clone(), ..file });
        }
        Ok(count)
    }

    fn pass_on_statements(&mut self, tier: &Name, from: &Name, new_owner: &Name) -> usize {
        let in_doubt = || Holder::in_doubt(new_owner);
        let ddls = self.revise::<DdlProgress>(|(of, _): &(Name, DdlId), progress| match progress {
            DdlProgress::Released(holder) if of == tier && holder.consumer == *from => {
                Some(DdlProgress::Released(in_doubt()))
            }
            _ => None,
        });
        let alters = self.revise::<TierAlter>(|(_, of), one| {
            let stage = match one.stage {
                _ if of != tier || one.stage.owner() != Some(from) => return None,
                Stage::StartReleased(_) => Stage::StartReleased(in_doubt()),
                Stage::AbortReleased(_) => Stage::AbortReleased(in_doubt()),
                Stage::Started { .. } => Stage::Started { owner: new_owner.clone() },
                _ => Stage::AbortOwed { owner: None },
            };
            Some(TierAlter { stage, ..one.clone() })
        });
        ddls + alters
    }
}
