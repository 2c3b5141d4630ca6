//! Comments, and which of the versioned ones a server runs as code.

use std::ops::RangeInclusive;

use crate::Dialect;

/// MariaDB forked before MySQL 5.7, and takes these versions to mean syntax that it does not have.
const MYSQL_ONLY_VERSIONS: RangeInclusive<u32> = 50_700..=99_999;

/// Dump tools use these to address the client alone.
const UNREACHED_VERSIONS: [u32; 2] = [99_999, 999_999];

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Comment {
    /// A whole comment of this many bytes.
    Ignored(usize),
    /// The opening of a versioned comment, of this many bytes. What follows is code.
    OpensCode(usize),
    Unterminated,
}

/// The comment with which `text` starts, if any.
pub(crate) fn read(text: &[u8], dialect: Dialect) -> Option<Comment> {
    Some(match text {
        [b'#', ..] | [b'-', b'-'] | [b'-', b'-', 0..=b' ' | 0x7f, ..] => {
            Comment::Ignored(text.iter().take_while(|&&byte| byte != b'\n').count())
        }
        [b'/', b'*', b'!', ..] => versioned(text, 3, dialect, |version| match dialect {
            Dialect::MySql => !UNREACHED_VERSIONS.contains(&version),
            Dialect::MariaDb => !UNREACHED_VERSIONS.contains(&version) && !MYSQL_ONLY_VERSIONS.contains(&version),
            Dialect::TiDb => true,
        }),
        [b'/', b'*', b'M', b'!', ..] if dialect == Dialect::MariaDb => {
            versioned(text, 4, dialect, |version| version != 999_999)
        }
        // Every release knows other features, and TiCDC writes only those of its upstream, so all of them count.
        [b'/', b'*', b'T', b'!', rest @ ..] if dialect == Dialect::TiDb => Comment::OpensCode(4 + features_len(rest)),
        [b'/', b'*', ..] => ignored(text, false),
        _ => return None,
    })
}

/// The server's exact version is not needed: it blanks the marker of a comment that it skips before it logs the text.
fn versioned(text: &[u8], marker_len: usize, dialect: Dialect, runs: impl Fn(u32) -> bool) -> Comment {
    let rest = &text[marker_len..];
    let digits = match rest.iter().take(6).take_while(|byte| byte.is_ascii_digit()).count() {
        6 if dialect == Dialect::MariaDb || rest.get(6).is_some_and(u8::is_ascii_whitespace) => 6,
        5 | 6 => 5,
        _ => 0,
    };
    let version = rest[..digits].iter().fold(0, |version, digit| version * 10 + u32::from(digit - b'0'));
    if runs(version) { Comment::OpensCode(marker_len + digits) } else { ignored(text, true) }
}

fn features_len(text: &[u8]) -> usize {
    let [b'[', list @ ..] = text else { return 0 };
    let len = list.iter().take_while(|&&byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b',')).count();
    if list.get(len) == Some(&b']') { len + 2 } else { 0 }
}

/// A skipped versioned comment may hold plain comments, one level deep. A plain one ends at the first `*/`.
fn ignored(text: &[u8], may_hold_comments: bool) -> Comment {
    let mut in_inner_comment = false;
    let mut at = 2;
    while let Some(pair) = text.get(at..at + 2) {
        match pair {
            b"*/" if !in_inner_comment => return Comment::Ignored(at + 2),
            b"*/" => (in_inner_comment, at) = (false, at + 2),
            b"/*" if may_hold_comments && !in_inner_comment => (in_inner_comment, at) = (true, at + 2),
            _ => at += 1,
        }
    }
    Comment::Unterminated
}
