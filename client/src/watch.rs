//! Following the state of a feed or a tier.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use ddlgate_proto::v1::{self as proto, watch_response::State};
use tokio::{sync::watch, task::JoinHandle, time::timeout};

use crate::{Client, Error, Result, Table, connection::call};

/// How often a waiter is sent to look for itself while its watch has no connection.
const LOOK_WITHOUT_WATCH_EVERY: Duration = Duration::from_secs(1);

/// The latest state of a feed or a tier. It resumes by itself after a restart of the coordinator.
///
/// A task reads the stream, since one that is left unread would use up the window of the client's whole connection.
#[derive(Debug)]
pub struct Watch<T> {
    news: watch::Receiver<News<T>>,
    reader: JoinHandle<()>,
}

#[derive(Debug)]
struct News<T> {
    state: Option<Arc<T>>,
    is_connected: bool,
    end: Option<Error>,
}

/// A tier as its consumers need to know it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TierState {
    /// Changes when the feed is rewound or made anew: whatever was cached is then void.
    pub incarnation: String,
    /// The lowest watermark of the feed's producers.
    pub stable_watermark: u64,
    /// The tier has applied everything at or below this.
    pub checkpoint: u64,
    /// How many dead ALTERs the tier has yet to abort.
    pub owed_aborts: u64,
    /// The tier gets nothing until an operator resets it.
    pub is_held: bool,
    /// Goes up whenever a consumer may have been fenced, or have a pending key that it did not declare itself.
    pub work_revision: u64,
    clear_through: u64,
    /// An empty table name stands for every table of the database.
    held_tables: HashMap<Table, u64>,
    ignore_name_case: bool,
}

impl TierState {
    /// A consumer of an ordered stream may apply the table's rows up to here without asking. Above it, ask: a
    /// [`crate::Decision`] may allow more.
    pub fn clear_through(&self, table: &Table) -> u64 {
        if self.held_tables.is_empty() {
            return self.clear_through;
        }
        let fold = |name: &str| -> String { if self.ignore_name_case { crate::fold_case(name) } else { name.into() } };
        let database = fold(&table.database);
        let names = [Table::new(database.clone(), fold(&table.name)), Table::new(database, "")];
        names.iter().filter_map(|name| self.held_tables.get(name).copied()).fold(self.clear_through, u64::min)
    }

    fn from_wire(state: proto::TierState) -> Self {
        let held = state.held_tables.into_iter().map(|one| (Table::new(one.database, one.name), one.clear_through));
        Self {
            incarnation: state.incarnation,
            stable_watermark: state.stable_watermark,
            checkpoint: state.checkpoint,
            owed_aborts: state.owed_aborts,
            is_held: state.held,
            work_revision: state.work_revision,
            clear_through: state.clear_through,
            held_tables: held.collect(),
            ignore_name_case: state.ignore_name_case,
        }
    }
}

impl Client {
    /// Follows what [`Client::status`] gives.
    pub fn watch_feed(&self, feed: &str) -> Watch<proto::GetStatusResponse> {
        Watch::open(
            self.clone(),
            proto::WatchRequest { feed: feed.into(), tier: String::new() },
            |state, _| match state {
                State::Feed(status) => Some(status),
                _ => None,
            },
        )
    }

    /// Follows the state of a tier.
    pub fn watch_tier(&self, feed: &str, tier: &str) -> Watch<TierState> {
        // Each stream counts for itself, and anything may have happened between two of them.
        let (mut earlier_streams, mut revision) = (0, 0);
        let request = proto::WatchRequest { feed: feed.into(), tier: tier.into() };
        Watch::open(self.clone(), request, move |state, is_first| {
            let State::Tier(state) = state else { return None };
            if is_first {
                earlier_streams = revision;
            }
            revision = earlier_streams + state.work_revision;
            Some(TierState { work_revision: revision, ..TierState::from_wire(state) })
        })
    }
}

impl<T: Send + Sync + 'static> Watch<T> {
    /// `convert` is also told whether the state is the first of a stream.
    fn open(
        client: Client,
        request: proto::WatchRequest,
        convert: impl FnMut(State, bool) -> Option<T> + Send + 'static,
    ) -> Self {
        let (sender, news) = watch::channel(News { state: None, is_connected: false, end: None });
        let reader = tokio::spawn(async move {
            let Err(error) = follow(&client, request, convert, &sender).await;
            sender.send_modify(|news| news.end = Some(error));
        });
        Self { news, reader }
    }

    /// The current state at first, and from then on the latest, once there is a newer one. After a break in the
    /// connection the same state may come again. It is safe to cancel.
    ///
    /// An error is the end of the watch: its feed or tier has gone, or the client's patience ran out.
    pub async fn next(&mut self) -> Result<Arc<T>> {
        loop {
            let is_open = self.news.changed().await.is_ok();
            match &*self.news.borrow_and_update() {
                News { end: Some(error), .. } => return Err(error.clone()),
                _ if !is_open => return Err(Error::Unexpected("the watch's task ended".into())),
                News { state: Some(state), is_connected: true, .. } => return Ok(state.clone()),
                _ => {}
            }
        }
    }

    /// The last state that arrived, however long ago. `None` before the first, and once the watch has ended.
    pub fn latest(&self) -> Option<Arc<T>> {
        let news = self.news.borrow();
        news.state.clone().filter(|_| news.end.is_none())
    }

    /// Whether [`Watch::latest`] is being kept up to date.
    pub fn is_connected(&self) -> bool {
        let news = self.news.borrow();
        news.is_connected && news.end.is_none()
    }

    /// Whether an error has ended the watch. [`Watch::next`] returns it.
    pub fn has_ended(&self) -> bool {
        self.news.borrow().end.is_some()
    }

    /// Waits until the state may be one that is wanted. While the watch cannot tell, that is after a second: for
    /// callers that then ask the coordinator themselves, and so hear of any error from that call.
    pub async fn until_perhaps(&self, is_wanted: impl Fn(&T) -> bool) {
        let mut news = self.news.clone();
        loop {
            news.mark_unchanged();
            if self.latest().is_some_and(|state| is_wanted(&state)) {
                return;
            }
            let changed = async {
                if news.changed().await.is_err() {
                    std::future::pending::<()>().await;
                }
            };
            let patience = if self.is_connected() { Duration::MAX } else { LOOK_WITHOUT_WATCH_EVERY };
            if timeout(patience, changed).await.is_err() {
                return;
            }
        }
    }
}

impl<T> Drop for Watch<T> {
    fn drop(&mut self) {
        self.reader.abort();
    }
}

async fn follow<T>(
    client: &Client,
    request: proto::WatchRequest,
    mut convert: impl FnMut(State, bool) -> Option<T>,
    sender: &watch::Sender<News<T>>,
) -> Result<Infallible> {
    loop {
        let mut stream = call!(client.connection, query.watch, request.clone()).await?;
        let mut is_first = true;
        let status = loop {
            match stream.message().await {
                Ok(Some(message)) => {
                    let state = message.state.and_then(|state| convert(state, std::mem::take(&mut is_first)));
                    let state =
                        state.ok_or_else(|| Error::Unexpected("the watch sent another kind of state".into()))?;
                    sender.send_replace(News { state: Some(state.into()), is_connected: true, end: None });
                }
                // A proxy may end a stream that is quiet.
                Ok(None) => break tonic::Status::unavailable("the watch ended"),
                Err(status) => break status,
            }
        };
        sender.send_if_modified(|news| std::mem::take(&mut news.is_connected));
        client.connection.pause_after_broken_stream(&status).await?;
    }
}
