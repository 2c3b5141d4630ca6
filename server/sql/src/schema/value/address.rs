//! Values in MariaDB's UUID, INET4 and INET6 columns.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::Datum;
use crate::schema::types::Family;

pub(super) fn store(datum: &Datum, family: Family) -> Option<String> {
    match (family, datum) {
        (Family::Inet4, Datum::Text { text, .. }) => Some(text.parse::<Ipv4Addr>().ok()?.to_string()),
        (Family::Inet4, Datum::Bytes { bytes, .. }) => {
            Some(Ipv4Addr::from(<[u8; 4]>::try_from(&bytes[..]).ok()?).to_string())
        }
        (Family::Inet6, Datum::Text { text, .. }) => Some(inet6(text.parse().ok()?)),
        (Family::Inet6, Datum::Bytes { bytes, .. }) => Some(inet6(<[u8; 16]>::try_from(&bytes[..]).ok()?.into())),
        (Family::Uuid, Datum::Text { text, .. }) => uuid(text.replace('-', "").to_ascii_lowercase()),
        (Family::Uuid, Datum::Bytes { bytes, .. }) => uuid(hex::encode(bytes)),
        _ => None,
    }
}

fn uuid(digits: String) -> Option<String> {
    let valid = digits.len() == 32 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    valid.then(|| [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| &digits[range]).join("-"))
}

/// Unlike the standard library, MariaDB shortens even a single zero, and shows an IPv4-compatible address as such.
fn inet6(address: Ipv6Addr) -> String {
    let words = address.segments();
    let zeros_from = |start: usize| words[start..].iter().take_while(|&&word| word == 0).count();
    let start = (0..8).rev().max_by_key(|&start| zeros_from(start)).unwrap_or(0);
    let print = |words: &[u16]| words.iter().map(|word| format!("{word:x}")).collect::<Vec<_>>().join(":");
    match (start, zeros_from(start), address.to_ipv4()) {
        (_, 0, _) => print(&words),
        (0, 6, Some(inner)) => format!("::{inner}"),
        (0, 5, Some(inner)) => format!("::ffff:{inner}"),
        (_, zeros, _) => format!("{}::{}", print(&words[..start]), print(&words[start + zeros..])),
    }
}
