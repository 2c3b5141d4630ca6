use ddlgate_core::*;

use super::{
    network::Network,
    upstream::{Act, Event, Upstream},
};

/// One process. It makes one call in each step.
pub struct Producer {
    id: ProducerId,
    /// It reports the events whose ids leave this remainder by this divisor.
    share: (u64, u64),
    /// It has reported all up to here. `None` until it has joined.
    read: Option<Position>,
    pub is_fenced: bool,
}

impl Producer {
    pub fn new(name: &str, share: (u64, u64)) -> Self {
        Self { id: ProducerId { name: name.into(), ..Default::default() }, share, read: None, is_fenced: false }
    }

    pub fn successor(&self) -> Self {
        Self::new(&self.id.name, self.share)
    }

    pub fn has_joined(&self) -> bool {
        self.read.is_some()
    }

    pub fn step(&mut self, network: &mut Network, upstream: &mut Upstream) {
        let Some(read) = self.read else {
            let join = JoinProducer { producer: self.id.name.clone(), now: upstream.now() };
            if let Some(joined) = network.call_once(&join).map(Result::unwrap) {
                (self.id.epoch, self.read) = (joined.epoch, Some(joined.watermark));
            }
            return;
        };
        let reply = match upstream.at(Position(read.0 + 1)).filter(|_| network.rng.u8(..3) > 0) {
            Some(event) => self.report(network, event).inspect(|_| self.read = Some(event.position)),
            None => {
                let (producer, resume_token, source_position) = (self.id.clone(), Name::default(), Name::default());
                let advance =
                    AdvanceWatermark { producer, watermark: read, resume_token, source_position, anchors: Vec::new() };
                network.call(advance).map(|reply| reply.map(drop))
            }
        };
        match reply {
            Some(Err(Error::Fenced { .. })) => self.is_fenced = true,
            Some(Err(error)) => panic!("a_sound_call_is_taken: {error}"),
            _ => {}
        }
    }

    fn report(&self, network: &mut Network, event: &Event) -> Option<Result<(), Error>> {
        let (producer, position, origin_server) = (self.id.clone(), event.position, Name::from("1"));
        match event.act.as_ref().filter(|_| event.id % self.share.1 == self.share.0) {
            Some(&Act::Ddl { commits: Some(start), .. }) => {
                network.call(CommitAlter { producer, position, start, statement: event.statement() })
            }
            Some(Act::Ddl { .. }) => {
                let (id, statement) = (DdlId { position, ordinal: 0 }, event.statement());
                network
                    .call(RegisterDdl { producer, id, statement, also_changes: Vec::new() })
                    .map(|reply| reply.map(drop))
            }
            Some(Act::Start { .. }) => {
                network.call(StartAlter { producer, position, statement: event.statement(), origin_server })
            }
            Some(&Act::Rollback { start }) => network.call(RollbackAlter { producer, position, start }),
            Some(Act::Crash { is_seen: true }) => {
                network.call(ReportCrash { origin_server, last_position: position }).map(|reply| reply.map(drop))
            }
            _ => Some(Ok(())),
        }
    }
}
