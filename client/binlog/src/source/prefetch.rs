//! Holds a DDL back until the source has said what the bytes of its character set mean. Listing a large set takes the
//! server too long to ask for them all in advance.

use ddlgate_mysql::{Database, Result, charsets::Charsets};
use futures_util::{FutureExt, future::BoxFuture};

use crate::event::{Event, RawEvent, kind};

#[derive(Default)]
pub(super) struct Prefetch {
    /// `None` where no DDL is decoded.
    source: Option<(Database, Charsets)>,
    held: Option<(RawEvent, BoxFuture<'static, Result<()>>)>,
}

impl Prefetch {
    pub fn new(database: Database, charsets: Charsets) -> Self {
        Self { source: Some((database, charsets)), held: None }
    }

    /// `None` if it keeps the event.
    pub fn pass(&mut self, event: RawEvent) -> Option<RawEvent> {
        let Some(fetch) = self.fetch_for(&event) else { return Some(event) };
        self.held = Some((event, fetch));
        None
    }

    /// The event that it has kept, if any. Loses nothing if it is cancelled.
    pub async fn release(&mut self) -> Result<Option<RawEvent>> {
        let Some((_, fetch)) = &mut self.held else { return Ok(None) };
        let fetched = fetch.await;
        let event = self.held.take().map(|(event, _)| event);
        fetched.map(|()| event)
    }

    fn fetch_for(&self, event: &RawEvent) -> Option<BoxFuture<'static, Result<()>>> {
        let is_query = matches!(event.header().event_type_raw(), kind::QUERY | kind::COMPRESSED_QUERY);
        let (database, charsets) = self.source.as_ref().filter(|_| is_query)?;
        let Ok(Event::Query(query)) = Event::decode(event) else { return None };
        let collation = query.client_collation();
        if query.text.is_ascii() || !charsets.lacks_table_for(collation) || !query.is_ddl() {
            return None;
        }
        let (database, charsets) = (database.clone(), charsets.clone());
        Some(async move { charsets.fetch_table_for(collation, &mut database.connect_to_any().await?.0).await }.boxed())
    }
}
