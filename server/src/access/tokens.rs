//! The access file: the hashes of tokens, and what each may do.

use std::{
    collections::{BTreeSet, HashMap},
    fs::OpenOptions,
    io::{self, Write},
    path::PathBuf,
    sync::Arc,
};

use ddlgate_core::validate;
use ring::{
    digest::{SHA256, digest},
    rand::{SystemRandom, generate},
};
use serde::{Deserialize, Serialize};

use super::{
    Denial,
    grant::{Grant, Role},
    reload::Contents,
};

/// Lets people and secret scanners tell a token from its hash.
const PREFIX: &str = "ddlgate_";

/// Tokens are looked up by their hashes, so the time that a look-up takes says nothing about any token.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn of(token: &str) -> Self {
        Self(digest(&SHA256, token.as_bytes()).as_ref().try_into().expect("SHA-256 has 32 bytes"))
    }
}

/// The grants that one reading of the access file gave, by the hashes of their tokens.
pub struct Tokens(HashMap<Digest, Arc<Grant>>);

// A misspelt limit must not leave a token unlimited.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct AccessFile {
    #[serde(default)]
    token: Vec<Entry>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    roles: Vec<Role>,
    feeds: Option<BTreeSet<String>>,
    tiers: Option<BTreeSet<String>>,
    /// Written last, so that an entry which is cut short before its limits is no entry.
    sha256: String,
}

impl Tokens {
    pub fn load(files: &[Contents]) -> Result<Self, String> {
        let Contents { path, bytes } = &files[0];
        let tokens = Self::parse(bytes).map_err(|problem| format!("in the access file {path:?}, {problem}"))?;
        if tokens.0.is_empty() {
            tracing::warn!(?path, "the access file has no token, so every call is refused");
        }
        Ok(tokens)
    }

    pub fn grant(&self, token: &Digest) -> Result<Arc<Grant>, Denial> {
        let unknown = "the token is not in the coordinator's access file: it is wrong, or was revoked; use another";
        self.0.get(token).cloned().ok_or(Denial::NoCredentials(unknown))
    }

    fn parse(bytes: &[u8]) -> Result<Self, String> {
        let text = str::from_utf8(bytes).map_err(|_| "the text is not UTF-8; save it as that")?;
        let line_at = |offset| 1 + bytes.iter().take(offset).filter(|&&byte| byte == b'\n').count();
        // The parser's messages quote what they find.
        if let Some(offset) = text.match_indices(PREFIX).map(|(at, _)| at).find(|&at| begins_with_token(&text[at..])) {
            return Err(format!("line {} holds a token; put only its SHA-256 there", line_at(offset)));
        }
        let file: AccessFile = toml::from_str(text).map_err(|error| {
            format!("line {}: {}; correct it", line_at(error.span().unwrap_or_default().start), error.message())
        })?;
        let mut tokens = HashMap::new();
        for entry in file.token {
            let name = entry.name.clone();
            let (digest, grant) = entry.check().map_err(|problem| format!("token {name:?}: {problem}"))?;
            if let Some(other) = tokens.insert(digest, Arc::new(grant)) {
                return Err(format!("{:?} and {name:?} have the same sha256; give each its own token", other.name));
            }
        }
        Ok(Self(tokens))
    }
}

fn begins_with_token(text: &str) -> bool {
    text[PREFIX.len()..].bytes().take_while(u8::is_ascii_hexdigit).count() >= 32
}

impl Entry {
    fn check(self) -> Result<(Digest, Grant), String> {
        let Self { name, roles, feeds, tiers, sha256 } = self;
        validate::name("name", &name).map_err(|error| error.to_string())?;
        if roles.is_empty() {
            return Err("roles is empty; give reader, producer, consumer, admin or peer".into());
        }
        for (field, names) in [("feeds", &feeds), ("tiers", &tiers)] {
            if names.as_ref().is_some_and(|names| names.is_empty() || names.contains("") || names.contains("*")) {
                return Err(format!("{field} must be a list of exact names; for all of them, leave it out"));
            }
        }
        let mut digest = Digest([0; 32]);
        hex::decode_to_slice(sha256, &mut digest.0).map_err(|_| "sha256 is not 64 hexadecimal digits; correct it")?;
        if digest == Digest::of("") {
            return Err("sha256 is that of an empty token; hash the real one".into());
        }
        Ok((digest, Grant { name, roles, feeds, tiers }))
    }
}

#[derive(Debug, Clone, clap::Args)]
pub struct NewToken {
    /// Who holds it, for logs and errors. An old and a new token may share a name
    name: String,

    /// What it may do. Every role reads
    #[arg(long, required = true, value_delimiter = ',', value_name = "ROLE")]
    role: Vec<Role>,

    /// Limit it to this feed. May be repeated
    #[arg(long, value_name = "NAME")]
    feed: Vec<String>,

    /// Limit it to this tier. May be repeated
    #[arg(long, value_name = "NAME")]
    tier: Vec<String>,

    /// The file that gets the token's hash. It is created if it is missing
    #[arg(long, env = "DDLGATE_ACCESS_FILE", value_name = "FILE")]
    access_file: PathBuf,
}

impl NewToken {
    /// Appends to the access file, and returns the token, which is kept nowhere.
    pub fn add(&self) -> Result<String, String> {
        let Self { name, role: roles, feed, tier, access_file: path } = self.clone();
        let secret = generate::<[u8; 32]>(&SystemRandom::new()).map_err(|_| "the system gives no random bytes")?;
        let token = format!("{PREFIX}{}", hex::encode(secret.expose()));
        let limit = |names: Vec<String>| (!names.is_empty()).then(|| names.into_iter().collect());
        let sha256 = hex::encode(Digest::of(&token).0);
        let entry = Entry { name, roles, feeds: limit(feed), tiers: limit(tier), sha256 };
        let entry = toml::to_string(&AccessFile { token: vec![entry] }).map_err(|error| error.to_string())?;
        Tokens::parse(entry.as_bytes())?;

        let mut whole = if path.exists() { Contents::read(&path)? } else { Contents { path, bytes: Vec::new() } };
        let entry = if whole.bytes.is_empty() { entry } else { format!("\n{entry}") };
        whole.bytes.extend(entry.as_bytes());
        let path = whole.path.clone();
        Tokens::load(&[whole])?;
        let append = || -> io::Result<()> {
            let mut file = OpenOptions::new().append(true).create(true).open(&path)?;
            file.write_all(entry.as_bytes())?;
            file.sync_all()
        };
        append().map_err(|error| format!("cannot write to {path:?}: {error}; check the path and its mode"))?;
        Ok(token)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(lines: &str) -> String {
        format!("[[token]]\nname = 'ops'\n{lines}\nsha256 = '{}'\n", hex::encode(Digest::of("secret").0))
    }

    #[test]
    fn a_file_from_a_windows_editor_is_read() {
        let text = format!("\u{feff}# ours\n{}", entry("roles = ['reader']")).replace('\n', "\r\n");
        assert_eq!(Tokens::parse(text.as_bytes()).unwrap().grant(&Digest::of("secret")).unwrap().name, "ops");
    }

    #[test]
    fn a_mistake_is_named_and_never_widens_a_token() {
        let (good, pasted) = (entry("roles = ['reader']"), format!("{PREFIX}{}", "5e".repeat(32)));
        for (text, expected) in [
            (entry("roles = ['reader']\nfeed = ['a']"), "line 4: unknown field `feed`"),
            (entry("roles = ['root']"), "line 3: unknown variant `root`"),
            (entry("roles = []"), "roles is empty"),
            (entry("roles = ['admin']\nfeeds = []"), "feeds must be a list of exact names"),
            (entry("roles = ['admin']\ntiers = ['']"), "tiers must be a list of exact names"),
            (entry("roles = ['admin']\nfeeds = ['*']"), "leave it out"),
            (entry(&format!("roles = ['{pasted}']")), "line 3 holds a token"),
            (good.repeat(2), "the same sha256"),
            (good.replace("sha256 = '", "sha256 = '00"), "not 64 hexadecimal digits"),
            (good.replace("[[token]]", "[[tokens]]"), "unknown field `tokens`"),
        ] {
            let problem = Tokens::parse(text.as_bytes()).err().unwrap();
            assert!(problem.contains(expected) && !problem.contains("5e5e"), "{problem}");
        }
    }
}
