//! A row of every type, in each way that TiCDC can write it.

use crate::targets::data_file::VERSION;

const COLUMNS: &str = "Abcdefghijk";
const VALUES: [&str; 11] =
    ["-7", "1.5", "1e300", "0.10", "2031-04-09 17:05:00.5", "-838:59:59", "2", "3", "YWJj", "/w==", "ü"];
const NUMBERS: usize = 4;
/// The byte that chooses a configuration, and the terminator of its files.
const TERMINATORS: [(u8, &str); 3] = [(0, "\r\n"), (1, "\n"), (2, "<>")];

fn seed(config: u8, text: &str) -> Vec<u8> {
    [&[config, 0, 30], COLUMNS.as_bytes(), b"\n", text.as_bytes()].concat()
}

pub fn csv() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (config, terminator) in TERMINATORS {
        for (quote, delimiter) in [("\"", ","), ("'", "|@|"), ("", "\t"), ("", "||")] {
            for options in 0..8 {
                let [has_header, is_stamped, flags_updates] = [1, 2, 4].map(|bit| options & bit != 0);
                let text = csv_lines(quote, has_header, is_stamped, flags_updates);
                let text: String = text.iter().map(|fields| fields.join(delimiter) + terminator).collect();
                seeds.push(seed(config, &text));
            }
        }
    }
    seeds.push(seed(0, "\u{feff}I,t,d,1,NULL,NULL,NULL,NULL,NULL,a,b,616263,ff,\\\\\n"));
    seeds
}

fn csv_lines(quote: &str, has_header: bool, is_stamped: bool, flags_updates: bool) -> Vec<Vec<String>> {
    let quoted = |text: &str| format!("{quote}{text}{quote}");
    let leading = |names: [String; 3], stamp: String, flag: String| {
        names.into_iter().chain(is_stamped.then_some(stamp)).chain(flags_updates.then_some(flag))
    };
    let row = |operation, values: Vec<String>| {
        leading([operation, "t", "d"].map(quoted), (VERSION + 1).to_string(), "false".into()).chain(values).collect()
    };
    let meta = |name| format!("ticdc-meta${name}");
    let header = leading(["operation", "table", "schema"].map(meta), meta("commit-ts"), meta("is-update"));
    let header = header.chain((0..VALUES.len()).map(|place| format!("c{place}"))).collect();
    let values = (0..).zip(VALUES).map(|(place, text)| if place < NUMBERS { text.into() } else { quoted(text) });
    let mut nulls = vec!["\\N".to_owned(); VALUES.len()];
    (nulls[0], nulls[VALUES.len() - 1]) = ("1".into(), quoted(&format!("a{quote}{quote}\\n")));
    has_header.then_some(header).into_iter().chain([row("I", values.collect()), row("D", nulls)]).collect()
}

pub fn canal_json() -> Vec<Vec<u8>> {
    let values: Vec<_> = (0..).zip(VALUES).map(|(place, text)| format!(r#""c{place}":"{text}""#)).collect();
    let data = format!(r#""data":[{{{}}}]"#, values.join(","));
    let rows = [
        format!(r#""type":"INSERT","es":1,"sqlType":{{"c0":4}},"old":null,{data}"#),
        format!(r#""type":"UPDATE","es":1,"ts":2,"old":[{{"C10":null,"c9":"\u0041"}}],{data}"#),
        r#""type":"DELETE","es":1,"data":[{"c0":"7"},{"c0":"8"}]"#.into(),
    ];
    let stamp = format!(r#","_tidb":{{"commitTs":{},"onlyHandleKey":false,"claimCheckLocation":null}}"#, VERSION + 1);
    let mut seeds = Vec::new();
    for (config, terminator) in TERMINATORS {
        for (row, stamp) in rows.iter().flat_map(|row| [(row, ""), (row, &stamp)]) {
            let line = |row| format!(r#"{{"database":"d","table":"t","isDdl":false,{row}{stamp}}}{terminator}"#);
            seeds.push(seed(config, &(line(row) + &line(&rows[2]))));
        }
    }
    seeds
}
