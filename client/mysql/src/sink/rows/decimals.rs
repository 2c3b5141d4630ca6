//! The exact numbers within a JSON document.
//!
//! MySQL keeps a DECIMAL that was put into a document, and prints all of its digits. But it reads every number with a
//! point as a double, so writing the printed document would turn `1.50` into `1.5`, and round a long number.

const MOST_DIGITS: usize = 65;
const MOST_AFTER_POINT: usize = 30;

/// Where the scan stands within an object or an array.
enum Within<'a> {
    /// With the last key, in its quotes. `None` where a key comes next.
    Object(Option<&'a str>),
    Array(usize),
}

/// The path and the digits of each number in a valid document that a double would not print in the same way.
pub(super) fn in_document(text: &str) -> Vec<(String, &str)> {
    let (bytes, mut at) = (text.as_bytes(), 0);
    let (mut way, mut found) = (Vec::new(), Vec::new());
    while let Some(&byte) = bytes.get(at) {
        let start = at;
        at += 1;
        match (byte, way.last_mut()) {
            (b'{', _) => way.push(Within::Object(None)),
            (b'[', _) => way.push(Within::Array(0)),
            (b'}' | b']', _) => _ = way.pop(),
            (b',', Some(Within::Object(key))) => *key = None,
            (b',', Some(Within::Array(index))) => *index += 1,
            (b'"', within) => {
                while let Some(&letter) = bytes.get(at).filter(|letter| **letter != b'"') {
                    at += if letter == b'\\' { 2 } else { 1 };
                }
                at += 1;
                if let Some(Within::Object(key @ None)) = within {
                    *key = text.get(start..at);
                }
            }
            (b'-' | b'0'..=b'9', _) => {
                at += bytes[at..]
                    .iter()
                    .take_while(|letter| letter.is_ascii_digit() || b".eE+-".contains(letter))
                    .count();
                found.extend(
                    Some(&text[start..at]).filter(|number| needs_decimal(number)).map(|number| (path(&way), number)),
                );
            }
            _ => {}
        }
    }
    found
}

fn needs_decimal(number: &str) -> bool {
    let digits = number.strip_prefix('-').unwrap_or(number);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let is_plain = [whole, fraction].iter().all(|part| part.bytes().all(|letter| letter.is_ascii_digit()));
    let fits = !whole.is_empty() && whole.len() + fraction.len() <= MOST_DIGITS && fraction.len() <= MOST_AFTER_POINT;
    let is_kept = || match fraction {
        "" => number.parse::<i64>().is_ok() || number.parse::<u64>().is_ok(),
        _ => {
            number.parse::<f64>().is_ok_and(|double| double.to_string() == number.strip_suffix(".0").unwrap_or(number))
        }
    };
    is_plain && fits && !is_kept()
}

fn path(way: &[Within]) -> String {
    let legs = way.iter().map(|within| match within {
        Within::Object(key) => format!(".{}", key.unwrap_or_default()),
        Within::Array(index) => format!("[{index}]"),
    });
    legs.fold("$".into(), |path, leg| path + &leg)
}

#[test]
fn only_numbers_that_a_double_would_change_are_found() {
    let text = r#"{"a\"1.10": [1.5, 2.0, -0.0, 1e-7, "3.10", {"é": 1.50}], "b": 18446744073709551616, "c": 7}"#;
    let expected = [(r#"$."a\"1.10"[5]."é""#.into(), "1.50"), (r#"$."b""#.into(), "18446744073709551616")];
    assert_eq!(in_document(text), expected);
    assert_eq!(in_document("0.10"), [("$".into(), "0.10")]);
}
