use std::path::Path;

use ddlgate_core::{ChangeSet, Dialect, Feed, FeedSettings};
use openraft::{
    EntryPayload, RaftLogReader,
    storage::{RaftLogStorage, RaftLogStorageExt, RaftStateMachine},
    testing::{StoreBuilder, Suite},
};
use tempfile::TempDir;

use super::{
    types::{Entry, LeaderId, LogId, Proposal, Stored, Types},
    *,
};
use crate::{
    commit::Writer,
    coordinator::key_prefix,
    store::{Group, tests::reopen_with},
};

/// Closes the store when it is dropped.
struct Closer(Option<Writer>);

impl Drop for Closer {
    fn drop(&mut self) {
        self.0.take().unwrap().finish();
    }
}

fn open(directory: &Path) -> (Closer, Log, StateMachine) {
    let store = reopen_with(directory, ddlgate_migrations::Upgrades::RELEASED).unwrap();
    let records = store.records.clone();
    let (commits, writer) = CommitLog::start(store).unwrap();
    let new_disk = || Disk::new(commits.clone(), records.clone());
    let machine = records.read(|database| StateMachine::load(database, new_disk())).unwrap();
    let log = records.read(|database| Log::load(database, new_disk(), machine.clone())).unwrap();
    (Closer(Some(writer)), log, machine)
}

struct OnDisk;

impl StoreBuilder<Types, Log, StateMachine, (Closer, TempDir)> for OnDisk {
    async fn build(&self) -> Stored<((Closer, TempDir), Log, StateMachine)> {
        let directory = TempDir::new().unwrap();
        let (closer, log, machine) = open(directory.path());
        Ok(((closer, directory), log, machine))
    }
}

#[test]
fn the_store_passes_openrafts_own_suite() {
    Suite::test_all(OnDisk).unwrap();
}

fn new_feed(name: &str) -> ChangeSet {
    let (producers, ignore_name_case, initial_watermark) = Default::default();
    let settings = FeedSettings { dialect: Dialect::MySql, producers, ignore_name_case, initial_watermark };
    let mut changes = ChangeSet::default();
    let created = Feed::create(&settings, "first".into()).unwrap().changes;
    created.iter().for_each(|change| changes.push_under(&key_prefix(name), change));
    changes
}

fn entry(index: u64, decided_in_term: u64, group: Option<Group>) -> Entry {
    let proposal = Proposal { leader: LeaderId::new(decided_in_term, 1), group: group.map(Arc::new) };
    Entry { log_id: LogId::new(LeaderId::new(2, 1), index), payload: EntryPayload::Normal(proposal) }
}

async fn feed_names(machine: &StateMachine) -> Vec<String> {
    machine.take_feeds().await.into_iter().map(|(name, _)| name.into()).collect()
}

#[tokio::test]
async fn what_an_earlier_term_decided_or_left_unfinished_is_not_applied() {
    let directory = TempDir::new().unwrap();
    let (_closer, _, mut machine) = open(directory.path());
    let whole = |name| Some(Group::new(&new_feed(name), None));
    let first_part = Group::split(&new_feed("cut off"), 10).next();
    let entries = [entry(1, 1, whole("old")), entry(2, 2, first_part), entry(3, 2, whole("new")), entry(4, 2, None)];
    assert_eq!(machine.apply(entries).await.unwrap(), [false, true, true, true]);
    assert_eq!(feed_names(&machine).await, ["new"]);
}

#[tokio::test]
async fn a_start_in_the_middle_of_a_staged_change_set_goes_back_to_before_it() {
    let directory = TempDir::new().unwrap();
    let parts: Vec<_> = (2..).zip(Group::split(&new_feed("f"), 30)).map(|(n, part)| entry(n, 2, Some(part))).collect();
    {
        let (_closer, _, mut machine) = open(directory.path());
        machine.apply([entry(1, 2, None), parts[0].clone()]).await.unwrap();
    }
    let (_closer, _, mut machine) = open(directory.path());
    assert_eq!(machine.applied_state().await.unwrap().0.unwrap().index, 1);
    machine.apply(parts).await.unwrap();
    assert_eq!(feed_names(&machine).await, ["f"]);
}

#[tokio::test]
async fn entries_stay_on_the_disk_until_the_state_has_passed_them() {
    let (directory, entries) = (TempDir::new().unwrap(), [1, 2, 3].map(|index| entry(index, 2, None)));
    for (applied, kept) in [(0, 3), (2, 1)] {
        {
            let (_closer, mut log, mut machine) = open(directory.path());
            log.blocking_append(entries.clone()).await.unwrap();
            machine.apply(entries[..applied].to_vec()).await.unwrap();
            log.purge(entries[1].log_id).await.unwrap();
        }
        assert_eq!(open(directory.path()).1.try_get_log_entries(..).await.unwrap().len(), kept);
    }
}
