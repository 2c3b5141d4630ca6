//! Numbers and users' text, as the page shows them.

use std::time::Duration;

use ddlgate_core::{Dialect, Position};
use maud::{Markup, html};

/// A MariaDB feed has this many for each transaction.
const POSITIONS_PER_TRANSACTION: u64 = 10;
const LONGEST_TEXT: usize = 240;

/// Text from a user. The template escapes it; this keeps it short, and from reordering or hiding what stands near it.
pub fn text(text: &str) -> Markup {
    cut_at(LONGEST_TEXT, text)
}

/// An agent's sentences, whole and with their line breaks, since they may hold commands to paste.
pub fn prose(text: &str) -> Markup {
    html! { @for (n, line) in text.lines().enumerate() { @if n > 0 { br; } (cut_at(usize::MAX, line)) } }
}

fn cut_at(longest: usize, text: &str) -> Markup {
    let steers =
        |letter: char| letter.is_control() || matches!(letter, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    let mut letters = text.chars();
    let mut shown = String::new();
    for letter in letters.by_ref().take(longest) {
        match letter {
            '\n' | '\r' | '\t' => shown.push(' '),
            _ if steers(letter) => shown.extend(letter.escape_unicode()),
            _ => shown.push(letter),
        }
    }
    shown.extend(letters.next().map(|_| '…'));
    html! { bdi { (shown) } }
}

/// In the source's own form too, if an agent gave that.
pub fn position(position: Position, own_form: &str) -> Markup {
    html! { span.position { (position) @if !own_form.is_empty() { " (" (text(own_form)) ")" } } }
}

pub fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        0 => "<1 s".into(),
        seconds @ ..60 => format!("{seconds} s"),
        seconds @ ..3_600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{} h {} min", seconds / 3_600, seconds / 60 % 60),
        seconds => format!("{} d {} h", seconds / 86_400, seconds / 3_600 % 24),
    }
}

pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `None` where a difference of positions means nothing to a person.
pub fn distance(dialect: Dialect, positions: u64) -> Option<String> {
    match dialect {
        Dialect::MariaDb => Some(count(positions.div_ceil(POSITIONS_PER_TRANSACTION) as usize, "transaction")),
        Dialect::MySql => Some(count(positions as usize, "position")),
        Dialect::TiDb => None,
    }
}
