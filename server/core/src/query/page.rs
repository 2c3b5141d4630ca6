//! Cutting a list into pages that stay right while the list changes.

use std::ops::Bound;

use serde::{Serialize, de::DeserializeOwned};

use crate::{Error, limits};

/// Which page of a list is wanted. The default is the first.
#[derive(Debug, Clone, Default)]
pub struct Paging {
    /// Zero: the default.
    pub size: usize,
    /// The `next` of the previous page.
    pub after: Option<Vec<u8>>,
}

/// One page of a list.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Page<Item> {
    /// Its items, in the list's order.
    pub items: Vec<Item>,
    /// Names the last item, so the next page is right whatever changed meanwhile. `None` on the last page.
    pub next: Option<Vec<u8>>,
}

impl Paging {
    /// The refusal of a page token that this list did not give.
    pub fn invalid_token() -> Error {
        Error::invalid("page_token", "is not from this list; pass the previous next_page_token, or none")
    }

    pub(crate) fn most_items(&self) -> usize {
        if self.size == 0 { limits::DEFAULT_PAGE_ITEMS } else { self.size.min(limits::PAGE_ITEMS) }
    }

    /// Where the page begins. `first_page` is where the whole list does.
    pub fn start<Id: DeserializeOwned>(&self, first_page: Bound<Id>) -> Result<Bound<Id>, Error> {
        match &self.after {
            None => Ok(first_page),
            Some(bytes) => postcard::from_bytes(bytes).map(Bound::Excluded).map_err(|_| Self::invalid_token()),
        }
    }

    /// Fills a page from ids in order. `view` gives an id's item, and the bytes of text in it.
    pub fn fill<Id: Serialize, Item>(
        &self,
        ids: impl Iterator<Item = Id>,
        view: impl Fn(&Id) -> (Item, usize),
    ) -> Page<Item> {
        let (mut items, mut bytes, mut last) = (Vec::new(), 0, None);
        for id in ids {
            let (item, item_bytes) = view(&id);
            bytes += item_bytes;
            if let Some(last) = last.filter(|_| items.len() == self.most_items() || bytes > limits::PAGE_BYTES) {
                return Page { items, next: Some(postcard::to_stdvec(&last).expect("ids can be encoded")) };
            }
            items.push(item);
            last = Some(id);
        }
        Page { items, next: None }
    }
}
