//! Holds a position that a person gives against what is known of the log.
//!
//! A feed's position is only a count of transactions. Any GTID set has such a count, and so one that is incomplete, or is
//! another cluster's, would pass for some other place in the feed.

use super::{DomainGtid, Gtid, GtidPosition, GtidSet, POSITIONS_PER_TRANSACTION, Spelling};

/// The places in its log that a feed can name as the source does.
#[derive(Debug, Default)]
pub struct KnownPositions {
    /// The feed has no history below this.
    pub beginning: u64,
    /// How far the producer has read.
    pub end: Option<GtidPosition>,
    /// That, and where the gated tiers stand.
    pub places: Vec<GtidPosition>,
    /// The position and the GTID of each DDL.
    pub ddls: Vec<(u64, Gtid)>,
    /// The ids of the replicas and their sources, any of which may have been the primary.
    pub servers: Vec<u32>,
}

impl KnownPositions {
    /// The place that is meant, or a sentence that says why that is not sure. `is_whole` says that a server printed it,
    /// so that it leaves nothing out by mistake.
    pub fn place(&self, given: GtidPosition, is_whole: bool) -> Result<GtidPosition, String> {
        let of_a_ddl = self.ddls.last().map(|(_, gtid)| GtidPosition::default().through(*gtid));
        self.end
            .iter()
            .chain(&self.places)
            .chain(&of_a_ddl)
            .take(1)
            .try_for_each(|known| given.ensure_spelled_as(known))?;
        let spelled = given.without_holes(self.end.as_ref())?;
        let given = spelled.without_empty_domains();
        if let Some(end) = self.end.as_ref().filter(|end| !end.contains_all(&given) && !given.contains_all(end)) {
            return Err(format!(
                "it has GTIDs that the feed lacks, and lacks others, so it is another cluster's or history's; the feed \
                 stands at {:.200}",
                end.to_string()
            ));
        }
        let is_misplaced = |(position, gtid): &&(u64, Gtid)| given.contains(*gtid) != (*position <= given.position);
        if let Some((position, gtid)) = self.ddls.iter().find(is_misplaced) {
            return Err(format!(
                "its GTIDs add up to position {}, but the feed has the DDL {gtid} at {position}, on the other side of \
                 it. Give all that the producer's source had logged, in every domain and from every server",
                given.position
            ));
        }
        let if_sure = format!("If it is right as it stands, give the number {}", given.position);
        if let Some(gtid) = given.gtids().find(|gtid| !self.may_have_written(*gtid)) {
            return Err(format!(
                "the feed has not seen server {} write there, so GTID {gtid} may be another cluster's. {if_sure}",
                gtid.server
            ));
        }
        match self.end.as_ref().and_then(|end| spelled.first_left_out_of(end)) {
            Some(left_out) if !is_whole && !self.has_seen_nothing_else_at(&given) => Err(format!(
                "it has no GTID of {left_out}, which the feed counts too; give the whole position. {if_sure}"
            )),
            _ => Ok(given),
        }
    }

    fn may_have_written(&self, gtid: DomainGtid) -> bool {
        let of_ddls = self.ddls.iter().filter_map(|(_, gtid)| gtid.in_domain());
        let known: Vec<_> = self.places.iter().flat_map(GtidPosition::gtids).chain(of_ddls).collect();
        let in_domain = || known.iter().filter(|known| known.domain == gtid.domain);
        let before = in_domain().filter(|known| known.sequence <= gtid.sequence).max_by_key(|known| known.sequence);
        let after = in_domain().filter(|known| known.sequence >= gtid.sequence).min_by_key(|known| known.sequence);
        match (before, after) {
            (Some(before), Some(after)) => [before.server, after.server].contains(&gtid.server),
            _ => {
                known.is_empty()
                    || known.iter().map(|known| &known.server).chain(&self.servers).any(|id| *id == gtid.server)
            }
        }
    }

    /// Whether the log is known to have had only the domains or servers of this position when it got there.
    fn has_seen_nothing_else_at(&self, given: &GtidPosition) -> bool {
        let adds_up = |&(position, gtid): &(u64, Gtid)| {
            given
                .clone()
                .through(gtid)
                .position
                .checked_sub(position)
                .is_some_and(|more| more < POSITIONS_PER_TRANSACTION)
        };
        given.position == self.beginning
            || self.places.iter().any(|place| place.contains_all(given) && given.first_left_out_of(place).is_none())
            || self.ddls.iter().any(adds_up)
    }
}

impl GtidPosition {
    /// As the place to begin in a log with this end. The server itself refuses GTIDs that it does not have.
    pub fn as_start_before(&self, end: &Self) -> Result<Self, String> {
        let given = self.clone().without_holes(Some(end))?;
        match end.gtids().find(|last| !given.has_domain(last.domain)).filter(|_| !given.is_of_mysql()) {
            Some(DomainGtid { domain, server, .. }) => Err(format!(
                "it has no GTID of domain {domain}, which the source has too; give the whole position. If that domain \
                 had no transaction yet, add {domain}-{server}-0"
            )),
            None => Ok(given.without_empty_domains()),
        }
    }

    fn ensure_spelled_as(&self, known: &Self) -> Result<(), String> {
        let problem = match (self.as_offset(), known.as_offset()) {
            (Some(_), None) => "it is a file and an offset, but the feed goes by GTIDs",
            (None, Some(_)) => "it is a GTID set, but the feed goes by files and offsets",
            (Some(own), Some(known)) if own.beginning_of_file_at(0) != known.beginning_of_file_at(0) => {
                "the feed's files have another name, so it is another server's"
            }
            _ => return Ok(()),
        };
        Err(format!("{problem}; give one like {:.200}", known.to_string()))
    }

    /// One MySQL GTID stands for all up to it, where one server wrote the whole log.
    fn without_holes(self, end: Option<&Self>) -> Result<Self, String> {
        let Some(set) = self.as_set() else { return Ok(self) };
        let (is_one, of_log) = (self.position == POSITIONS_PER_TRANSACTION, end.and_then(Self::as_set));
        let is_in_log = |tsid, number| of_log.map_or(is_one, |log| log.contains(tsid, number));
        let only_tsid = of_log.and_then(GtidSet::only_tsid);
        let Some((tsid, numbers)) = set.ranges().find(|(tsid, numbers)| {
            numbers.start > 1 && (is_in_log(*tsid, numbers.start - 1) || only_tsid == Some(*tsid))
        }) else {
            return Ok(self);
        };
        match is_one && only_tsid == Some(tsid) {
            true => GtidSet::first_of(tsid, numbers.start).try_into().map_err(|invalid| format!("{invalid}")),
            false => Err(format!(
                "it leaves out the GTID {tsid}:{}. Give the whole set of all that came before, as @@gtid_executed \
                 showed it, or the \"position\" of one of tail's lines",
                numbers.start - 1
            )),
        }
    }

    /// A sequence number of 0 says that a domain had no transaction yet.
    fn without_empty_domains(&self) -> Self {
        match self.spelling {
            Spelling::Domains(_) => {
                Self::default().with(&self.gtids().filter(|gtid| gtid.sequence > 0).collect::<Vec<_>>())
            }
            _ => self.clone(),
        }
    }

    /// A domain or a server that the other has, and of which this says nothing.
    fn first_left_out_of(&self, other: &Self) -> Option<String> {
        let domain = other.gtids().find(|last| !self.has_domain(last.domain));
        let is_left_out = |(tsid, _): &_| self.as_set().is_none_or(|own| !own.has_tsid(*tsid));
        let tsid = other.as_set().and_then(|set| set.by_tsid().find(is_left_out));
        domain.map(|last| format!("domain {}", last.domain)).or(tsid.map(|(tsid, _)| format!("server {tsid}")))
    }

    /// With a transaction, and all before it in its domain or TSID.
    fn through(mut self, gtid: Gtid) -> Self {
        if let Gtid::MySql(tsid, number) = gtid {
            let mut set = self.as_set().cloned().unwrap_or_default();
            set.insert(tsid, 1..number + 1);
            return set.try_into().unwrap_or(self);
        }
        let _ = self.raise_to(gtid);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::tests::{at, gtid},
        *,
    };

    fn feed(end: &str, ddls: &[(u64, &str)]) -> KnownPositions {
        let ddls = ddls.iter().map(|(position, text)| (*position, gtid(text))).collect();
        KnownPositions { end: Some(at(end)), places: vec![at(end)], ddls, ..KnownPositions::default() }
    }

    #[test]
    fn a_position_is_the_place_that_was_meant_or_is_refused() {
        let one = feed("A:1-900", &[]);
        let two = feed("A:1-100,B:1-9", &[(50, "A:5"), (599, "A:60")]);
        let domains = feed("0-2-20,1-1-3", &[(40, "0-1-4"), (130, "0-2-12")]);
        let files = feed("bin.000007:900", &[]);
        for (feed, given, expected) in [
            (&one, "A:859", Ok("A:1-859")),
            (&one, "A:1-999,B:1", Ok("A:1-999,B:1")),
            (&one, "A:5-10", Err("leaves out")),
            (&one, "B:1-4", Err("another cluster's")),
            (&one, "B:4", Err("another cluster's")),
            (&one, "bin.000001:4", Err("goes by GTIDs")),
            (&two, "A:1-60", Ok("A:1-60")),
            (&two, "A:1-100,B:1", Ok("A:1-100,B:1")),
            (&two, "B:7", Err("leaves out")),
            (&two, "B:1-7", Err("on the other side")),
            (&two, "A:1-70", Err("no GTID of server")),
            (&domains, "0-1-3", Ok("0-1-3")),
            (&domains, "0-1-6,1-1-0", Ok("0-1-6")),
            (&domains, "0-2-15,1-1-2", Ok("0-2-15,1-1-2")),
            (&domains, "0-2-12", Err("on the other side")),
            (&domains, "0-2-15", Err("no GTID of domain 1")),
            (&domains, "0-1-15,1-1-2", Err("has not seen server 1")),
            (&domains, "0-9-3", Err("has not seen server 9")),
            (&domains, "0-2-15,7-1-2", Err("another cluster's")),
            (&files, "bin.000006:120", Ok("bin.000006:120")),
            (&files, "other.000006:120", Err("another name")),
            (&files, "A:1-4", Err("goes by files")),
            (&KnownPositions::default(), "A:859", Err("leaves out")),
            (&KnownPositions::default(), "0-1-5", Ok("0-1-5")),
        ] {
            match (feed.place(at(given), false), expected) {
                (Ok(place), Ok(expected)) => assert_eq!(place, at(expected)),
                (Err(refusal), Err(part)) => assert!(refusal.contains(part), "{given}: {refusal}"),
                (got, _) => panic!("{given}: {got:?}"),
            }
        }
        assert_eq!(domains.place(at("0-2-15"), true), Ok(at("0-2-15")));
    }
}
