//! Page tokens. Each carries a checksum that ties it to its list, so a stray token is refused, not misread.

use std::fmt::Debug;

use ddlgate_core::{Error, Paging};

/// Makes and checks the page tokens of one list.
pub struct Pager {
    list: crc32fast::Hasher,
}

impl Pager {
    /// `list` is the method and the fields of the request that say which items are listed.
    pub fn new(list: impl Debug) -> Self {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(format!("{list:?}").as_bytes());
        Self { list: hasher }
    }

    pub fn paging(&self, page_size: i32, page_token: &str) -> Result<Paging, Error> {
        let size = page_size.try_into().map_err(|_| Error::invalid("page_size", "is negative; give 0 or more"))?;
        if page_token.is_empty() {
            return Ok(Paging { size, after: None });
        }
        match hex::decode(page_token).unwrap_or_default().split_last_chunk() {
            Some((after, checksum)) if *checksum == self.checksum(after) => {
                Ok(Paging { size, after: Some(after.into()) })
            }
            _ => Err(Paging::invalid_token()),
        }
    }

    pub fn token(&self, next: Option<Vec<u8>>) -> String {
        next.map_or_else(String::new, |after| hex::encode([&after[..], &self.checksum(&after)].concat()))
    }

    fn checksum(&self, after: &[u8]) -> [u8; 4] {
        let mut hasher = self.list.clone();
        hasher.update(after);
        hasher.finalize().to_be_bytes()
    }
}
