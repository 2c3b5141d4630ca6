//! One table of the file, read as the flags that its keys are named after.

use std::{
    any::TypeId,
    error::Error,
    ffi::OsString,
    fmt::Display,
    ops::Range,
    path::{Path, PathBuf},
};

use clap::{
    Arg, ArgAction, Command,
    error::{ContextKind, ErrorKind},
};
use ddlgate_mysql::Database;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use crate::{Result, login};

/// A table's own name gives the first two, and the others are for a run that is to end.
const NOT_IN_A_FILE: [&str; 4] = ["feed", "tier", "until-caught-up", "give-up-after"];
/// A key that is at least so like a known one is taken for a misspelling of it.
const ALIKE: f64 = 0.8;

/// The text that was read, and where from.
#[derive(Clone, Copy)]
pub struct File<'a> {
    pub path: &'a Path,
    pub text: &'a str,
}

impl<'a> File<'a> {
    pub fn top(self) -> Result<Spanned<DeTable<'a>>> {
        // The parser's own display quotes the line, which may hold a password.
        DeTable::parse(self.text).map_err(|error| {
            let problem = format!("{}; the file must be TOML, in which text has quotes", error.message().trim_end());
            self.mistake(error.span().unwrap_or_default(), problem)
        })
    }

    fn mistake(&self, at: Range<usize>, problem: impl Display) -> Box<dyn Error> {
        let line = 1 + self.text.bytes().take(at.start).filter(|letter| *letter == b'\n').count();
        format!("{}, line {line}: {problem}", self.path.display()).into()
    }
}

/// A table of the file. Its errors name the line, and never quote a value, which may be a password in the wrong place.
pub struct Section<'a> {
    file: File<'a>,
    /// The last part of its name.
    pub name: &'a str,
    at: Range<usize>,
    table: &'a DeTable<'a>,
}

/// The flags of `A` without their variables, which would apply to every table alike.
pub fn flags_of<A: clap::Args>() -> Command {
    let command = Command::new("file").no_binary_name(true).disable_help_flag(true);
    A::augment_args(command).mut_args(|flag| flag.env(None::<&str>))
}

fn flag_named<'a>(command: &'a Command, key: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|flag| flag.get_long() == Some(key))
}

impl<'a> Section<'a> {
    pub fn top(file: File<'a>, table: &'a DeTable<'a>) -> Self {
        Self { file, name: "", at: 0..0, table }
    }

    pub fn mistake(&self, problem: impl Display) -> Box<dyn Error> {
        self.file.mistake(self.at.clone(), problem)
    }

    /// For a mistake among some keys of this table. It names the line of the first.
    pub fn mistake_in(&self, flags: &Command, problem: impl Display) -> Box<dyn Error> {
        let keys = self.table.keys().filter(|key| flag_named(flags, key.get_ref()).is_some());
        self.file.mistake(keys.map(Spanned::span).min_by_key(|at| at.start).unwrap_or(self.at.clone()), problem)
    }

    /// Refuses any key that is neither one of these flags nor one of these tables.
    pub fn allow_only(&self, flags: &[&Command], tables: &[&str]) -> Result<()> {
        let flags = flags.iter().flat_map(|command| command.get_arguments()).filter_map(Arg::get_long);
        let known = Vec::from_iter(flags.filter(|flag| !NOT_IN_A_FILE.contains(flag)).chain(tables.iter().copied()));
        let unknown = self.table.keys().filter(|key| !known.contains(&key.get_ref().as_ref()));
        let Some(key) = unknown.min_by_key(|key| key.span().start) else { return Ok(()) };
        let spelling = key.get_ref().to_lowercase().replace('_', "-");
        let likeness = known.iter().map(|name| (strsim::jaro(name, &spelling), name));
        let advice = match likeness.filter(|(likeness, _)| *likeness >= ALIKE).max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((_, name)) => format!("did you mean {name}?"),
            None => format!("the keys of this table are {}", known.join(", ")),
        };
        Err(self.file.mistake(key.span(), format!("unknown key {:?}; {advice}", key.get_ref())))
    }

    pub fn has_any_of(&self, flags: &Command) -> bool {
        self.table.keys().any(|key| flag_named(flags, key.get_ref()).is_some())
    }

    /// The tables `[THIS.key.NAME]`, in the file's order. `form` shows such a header to a person.
    pub fn tables(&self, key: &str, form: &str) -> Result<Vec<Self>> {
        let Some(value) = self.table.get(key) else { return Ok(Vec::new()) };
        let wrong = |at| self.file.mistake(at, format!("each {key} is a table of its own; begin it with {form}"));
        let mut sections = Vec::new();
        for (name, value) in value.get_ref().as_table().ok_or_else(|| wrong(value.span()))? {
            let table = value.get_ref().as_table().ok_or_else(|| wrong(name.span()))?;
            sections.push(Self { file: self.file, name: name.get_ref(), at: name.span(), table });
        }
        sections.sort_by_key(|section| section.at.start);
        Ok(sections)
    }

    /// Reads the keys that are flags of `A`. `defaults` stand in for keys that are missing.
    pub fn flags<A: clap::Args>(&self, defaults: &[(&str, &str)]) -> Result<A> {
        let command = flags_of::<A>();
        let is_wanted = |name: &str| flag_named(&command, name).is_some() && !self.table.contains_key(name);
        let defaults = defaults.iter().filter(|(name, _)| is_wanted(name));
        let mut words = Vec::from_iter(defaults.map(|(name, value)| OsString::from(format!("--{name}={value}"))));
        for (key, value) in self.table {
            let Some(flag) = flag_named(&command, key.get_ref()) else { continue };
            let mistake = |problem| self.file.mistake(key.span(), format!("{}: {problem}", key.get_ref()));
            let own = self.words_for(flag, key.get_ref(), value.get_ref()).map_err(mistake)?;
            let alone = command.clone().mut_args(|flag| flag.required(false)).try_get_matches_from(&own);
            alone.map_err(|error| mistake(problem_in(&error).into()))?;
            words.extend(own);
        }
        let parsed = command.try_get_matches_from(words).and_then(|matches| A::from_arg_matches(&matches));
        parsed.map_err(|error| self.mistake(problem_in(&error)))
    }

    fn words_for(&self, flag: &Arg, key: &str, value: &DeValue) -> Result<Vec<OsString>> {
        let values = match (flag.get_action(), value) {
            (ArgAction::SetTrue, DeValue::Boolean(is_on)) => {
                return Ok(Vec::from_iter(is_on.then(|| format!("--{key}").into())));
            }
            (ArgAction::SetTrue, _) => return Err("give true or false, without quotes".into()),
            (ArgAction::Append, DeValue::Array(all)) => all.iter().map(Spanned::get_ref).collect(),
            (_, one) => vec![one],
        };
        let word = |value: &DeValue| {
            let text = match value {
                DeValue::String(text) => text.to_string(),
                DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())?.to_string(),
                other => {
                    return Err(
                        format!("give a text in quotes or a whole number, not a TOML {}", other.type_str()).into()
                    );
                }
            };
            let mut word = OsString::from(format!("--{key}="));
            if flag.get_value_parser().type_id() == TypeId::of::<PathBuf>() {
                let path = self.file.path.parent().unwrap_or(Path::new("")).join(text);
                if key.ends_with("password-file") {
                    login::password_in(&path)?;
                }
                word.push(path);
            } else {
                check_url(flag, &text)?;
                word.push(text);
            }
            Ok(word)
        };
        values.into_iter().map(word).collect()
    }
}

/// The agent would refuse it too, but without the line.
fn check_url(flag: &Arg, text: &str) -> Result<()> {
    let is_url = flag.get_value_names().is_some_and(|names| names.iter().any(|name| name == "URL"));
    let is_of_another_kind = ["kafka:", "http:", "https:"].iter().any(|scheme| text.trim_start().starts_with(scheme));
    if is_url && !is_of_another_kind {
        for url in login::urls_in(text) {
            Database::new(url, None)?;
        }
    }
    Ok(())
}

fn problem_in(error: &clap::Error) -> String {
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    match (error.kind(), error.source()) {
        (ErrorKind::MissingRequiredArgument, _) => {
            let flags = context(ContextKind::InvalidArg);
            let keys = Vec::from_iter(flags.split([' ', ',']).filter_map(|word| word.strip_prefix("--")));
            format!("this table lacks {}; add that", keys.join(" and "))
        }
        (_, Some(cause)) => format!("the value will not do: {cause}"),
        _ => match context(ContextKind::ValidValue) {
            none if none.is_empty() => "the value will not do; give one that is not empty".into(),
            choices => format!("give one of {choices}"),
        },
    }
}
