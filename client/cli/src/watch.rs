//! `ddlgate status --watch`.

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal, Write},
    process::ExitCode,
    time::Duration,
};

use ddlgate_client::{
    Client, Reason, Watch,
    proto::{GetStatusResponse, ListConditionsResponse},
};
use futures_util::future::select_all;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    Result, conditions,
    output::{Report, printable},
    signals, status,
};

/// Faster than this, nobody can read it.
const SHOW_EVERY: Duration = Duration::from_millis(200);
/// No watch tells of a new feed.
const LIST_FEEDS_EVERY: Duration = Duration::from_secs(5);
/// Nor of a condition.
const LIST_CONDITIONS_EVERY: Duration = Duration::from_secs(1);
const NOTICE_OUTAGE_WITHIN: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

type Watches = BTreeMap<String, Watch<GetStatusResponse>>;
/// By feed, each with when it was listed.
type Conditions = BTreeMap<String, (ListConditionsResponse, Instant)>;

pub async fn run(client: Client, feed: Option<String>, as_json: bool) -> Result<ExitCode> {
    let stop = signals::stop()?;
    tokio::select! {
        () = stop => {}
        ended = show_changes(client, feed, as_json) => ended?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn show_changes(client: Client, only_feed: Option<String>, as_json: bool) -> Result<()> {
    // A mistyped address is an error at once. Later outages are ridden out.
    let mut feeds = match &only_feed {
        Some(feed) => client.status(feed).await.map(|_| vec![feed.clone()])?,
        None => client.feeds().await?,
    };
    let patient = client.clone().with_patience(Duration::MAX);
    let (mut watches, mut screen) = (Watches::new(), Screen::new(as_json));
    let (mut listed, mut conditions) = (Instant::now(), Conditions::new());
    loop {
        for feed in feeds.drain(..) {
            watches.entry(feed).or_insert_with_key(|feed| patient.watch_feed(feed));
        }
        refresh(&mut conditions, &client, &watches).await;
        // Until the first states are in, there is nothing true to show.
        if let Some(report) = report(&watches, &conditions, only_feed.is_some())
            && !screen.show(&report, watches.values().all(Watch::is_connected))?
        {
            return Ok(());
        }
        sleep(SHOW_EVERY).await;
        if let Ok(Some((feed, error))) = timeout(NOTICE_OUTAGE_WITHIN, next_change(&mut watches)).await {
            if only_feed.is_some() || error.reason() != Some(Reason::FeedNotFound) {
                return Err(error.into());
            }
            watches.remove(&feed);
        }
        if only_feed.is_none() && listed.elapsed() >= LIST_FEEDS_EVERY && watches.values().all(Watch::is_connected) {
            (feeds, listed) = (client.feeds().await.unwrap_or_default(), Instant::now());
        }
    }
}

/// Gives the feed and the error if the change is that a watch ended.
async fn next_change(watches: &mut Watches) -> Option<(String, ddlgate_client::Error)> {
    if watches.is_empty() {
        return std::future::pending().await;
    }
    // A busy feed must not hide the end of another's watch.
    let has_ended = watches.values().any(Watch::has_ended);
    let due = watches.iter_mut().filter(|(_, watch)| watch.has_ended() || !has_ended);
    let changes = due.map(|(feed, watch)| Box::pin(async { watch.next().await.err().map(|end| (feed.clone(), end)) }));
    select_all(changes).await.0
}

/// Ages are left out, since they would make every second a new state.
async fn refresh(known: &mut Conditions, client: &Client, watches: &Watches) {
    known.retain(|feed, _| watches.contains_key(feed));
    for (feed, watch) in watches {
        if known.get(feed).is_none_or(|(_, at)| watch.is_connected() && at.elapsed() >= LIST_CONDITIONS_EVERY)
            && let Ok(Ok(mut listed)) = timeout(NOTICE_OUTAGE_WITHIN, conditions::fetch(client, feed, None)).await
        {
            listed.conditions.iter_mut().filter_map(|one| one.condition.as_mut()).for_each(|one| one.age = None);
            known.insert(feed.clone(), (listed, Instant::now()));
        }
    }
}

fn report(watches: &Watches, conditions: &Conditions, is_of_one_feed: bool) -> Option<Report> {
    let reports =
        watches.iter().map(|(feed, watch)| Some(status::report_on(feed, &*watch.latest()?, &conditions.get(feed)?.0)));
    let mut reports = reports.collect::<Option<Vec<_>>>()?;
    if is_of_one_feed { reports.pop() } else { Some(status::report_on_all(reports)) }
}

struct Screen {
    as_json: bool,
    shown: String,
    was_connected: bool,
}

impl Screen {
    fn new(as_json: bool) -> Self {
        Self { as_json, shown: String::new(), was_connected: true }
    }

    /// False once nobody reads the output.
    fn show(&mut self, report: &Report, is_connected: bool) -> io::Result<bool> {
        let was_connected = std::mem::replace(&mut self.was_connected, is_connected);
        if was_connected && !is_connected {
            eprintln!("The coordinator does not answer, so this is its last known state. Trying again.");
        }
        let text = match self.as_json {
            true => format!("{}\n", report.json),
            false => report.lines.iter().map(|line| printable(line) + "\n").chain(["\n".into()]).collect(),
        };
        let is_back = is_connected && !was_connected;
        if text == self.shown && !is_back {
            return Ok(true);
        }
        let clear = if io::stdout().is_terminal() && !self.as_json { CLEAR_SCREEN } else { "" };
        let written = write!(io::stdout(), "{clear}{text}");
        self.shown = text;
        match written {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
            written => written.map(|()| true),
        }
    }
}
