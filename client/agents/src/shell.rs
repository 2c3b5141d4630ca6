//! Commands that a message gives for pasting.

/// The text as one word of a POSIX shell.
pub fn word(text: &str) -> String {
    let is_plain =
        !text.is_empty() && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.,:".contains(letter));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// `ddlgate tier reset`. The checkpoint is for a tier that is to begin again.
pub fn tier_reset(feed: &str, tier: &str, checkpoint: Option<u64>) -> String {
    let rest = checkpoint.map_or("--reason checked".into(), |at| format!("--checkpoint {at} --reason rebuilt"));
    format!("ddlgate tier reset {} --feed {} {rest}", word(tier), word(feed))
}

pub fn tier_snapshot(feed: &str, tier: &str, table: &impl ToString) -> String {
    format!(
        "ddlgate tier snapshot --feed {} --tier {} --reason lost {}",
        word(feed),
        word(tier),
        word(&table.to_string())
    )
}

pub fn group_settle(group: &str, feed: &str, table: &impl ToString) -> String {
    format!("ddlgate group settle {} {} --feed {} --reason checked", word(group), word(&table.to_string()), word(feed))
}

pub fn ddl_approve(feed: &str, tier: &str, position: u64, ordinal: u32) -> String {
    ddl_override("approve", feed, tier, position, ordinal)
}

pub fn ddl_skip(feed: &str, tier: &str, position: u64, ordinal: u32) -> String {
    ddl_override("skip", feed, tier, position, ordinal)
}

/// An empty name stands for the feed's only producer.
pub fn producer_pass(feed: &str, producer: &str, watermark: u64) -> String {
    let producer = if producer.is_empty() { String::new() } else { format!(" --producer {}", word(producer)) };
    format!("ddlgate producer pass --feed {}{producer} --watermark {watermark} --reason unreadable", word(feed))
}

fn ddl_override(verb: &str, feed: &str, tier: &str, position: u64, ordinal: u32) -> String {
    let ordinal = if ordinal == 0 { String::new() } else { format!(" --ordinal {ordinal}") };
    format!("ddlgate ddl {verb} {position}{ordinal} --feed {} --tier {} --reason checked", word(feed), word(tier))
}

#[test]
fn a_name_stays_one_word() {
    assert_eq!(["0-1-5,1-1-2", "it's $x", ""].map(word), ["0-1-5,1-1-2", r"'it'\''s $x'", "''"]);
}
