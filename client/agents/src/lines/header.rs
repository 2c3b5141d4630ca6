//! The header by which a reader puts the lines of a topic's partitions back in their order.

/// The header's name.
pub(crate) const NAME: &str = "ddlgate-sequence";

/// A line's header has its number, which is one more than that of the line before. A watermark's has the number of the last
/// line, a space, and the publisher's tier.
pub(crate) fn parse(header: &[u8]) -> Option<(u64, Option<&str>)> {
    let text = str::from_utf8(header).ok()?;
    let (number, tier) = text.split_once(' ').map_or((text, None), |(number, tier)| (number, Some(tier)));
    Some((number.parse().ok()?, tier))
}

pub(crate) fn of_line(number: u64) -> String {
    number.to_string()
}

pub(crate) fn of_watermark(last_line: u64, tier: &str) -> String {
    format!("{last_line} {tier}")
}
