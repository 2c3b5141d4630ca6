//! Taking records from the format that they have to the newest.

use crate::{Format, Records, UnreadableFormat, format_2};

/// Gives the records of the next format, or says what is wrong with these.
pub type Step = fn(&Records) -> Result<Records, String>;

/// A step from each format to the next, beginning with the first.
#[derive(Clone, Copy)]
pub struct Upgrades(pub &'static [Step]);

/// What one step changes. It must be stored together with its format, all or none. Then a kill at any moment leaves
/// whole records of one format, and the next start goes on from that.
pub struct Stage<'a> {
    /// The format that the records have after this step.
    pub format: Format,
    /// Records to put, and to delete if they have no value.
    pub changes: Vec<(&'a [u8], Option<&'a [u8]>)>,
}

impl Upgrades {
    /// The steps of this release.
    pub const RELEASED: Self = Self(&[format_2::upgrade]);

    /// The format that the last step leads to.
    pub const fn newest(self) -> Format {
        Format(self.0.len() as u32 + 1)
    }

    /// Refuses a format that these steps cannot take to the newest.
    pub fn ensure_readable(self, format: Format) -> Result<(), UnreadableFormat> {
        match format {
            Format(0) => Err(UnreadableFormat::NeverWritten(format)),
            _ if format > self.newest() => Err(UnreadableFormat::Newer(format)),
            _ => Ok(()),
        }
    }

    /// Hands each stage to `store` before it works out the next.
    pub fn run<Error: From<UnreadableFormat>>(
        self,
        from: Format,
        mut records: Records,
        mut store: impl FnMut(Stage) -> Result<(), Error>,
    ) -> Result<Records, Error> {
        self.ensure_readable(from)?;
        for (format, step) in (1..).zip(self.0).skip(from.0 as usize - 1) {
            let next = step(&records).map_err(|problem| UnreadableFormat::NotUpgradable(Format(format), problem))?;
            let gone = records.keys().filter(|key| !next.contains_key(*key)).map(|key| (&key[..], None));
            let put = next.iter().filter(|(key, value)| records.get(*key) != Some(value));
            let changes = gone.chain(put.map(|(key, value)| (&key[..], Some(&value[..])))).collect();
            store(Stage { format: Format(format + 1), changes })?;
            records = next;
        }
        Ok(records)
    }
}
