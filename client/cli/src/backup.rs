//! `ddlgate backup`.

use std::{
    fs::File,
    io::{self, IsTerminal, Read, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use ddlgate_client::Client;
use serde_json::json;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::{Result, output::Report};

const FIRST_LINE: &[u8] = b"ddlgate backup\n";

#[derive(clap::Args)]
pub struct Args {
    /// Where to put it, or - for standard output. An older backup there is replaced once the new one is whole
    file: PathBuf,
}

pub async fn run(client: &Client, Args { file }: Args, as_json: bool) -> Result<ExitCode> {
    if file == Path::new("-") {
        if io::stdout().is_terminal() {
            return Err("a backup is not text; give a file's name, or pipe it somewhere".into());
        }
        download(client, &mut io::stdout()).await?;
        return Ok(ExitCode::SUCCESS);
    }
    let unwritable = |error: io::Error| format!("cannot write {file:?}: {error}; check the path and the free space");
    if !may_replace(&file).map_err(unwritable)? {
        return Err(format!("{file:?} exists, and is no ddlgate backup; give another name").into());
    }
    let folder = file.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    // Only its owner can read it, which suits a file that holds every statement.
    let mut draft = NamedTempFile::new_in(folder).map_err(unwritable)?;
    let bytes = tokio::select! {
        bytes = download(client, &mut draft) => bytes?,
        () = crate::signals::stop()? => return Err("interrupted; no backup was written".into()),
    };
    draft.as_file().sync_all().map_err(unwritable)?;
    draft.persist(&file).map_err(|failed| unwritable(failed.error))?;
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(unwritable)?;
    let lines = vec![format!("Wrote {bytes} bytes to {}.", file.display())];
    Report { lines, json: json!({ "file": file.to_string_lossy(), "bytes": bytes }) }.print(as_json)?;
    Ok(ExitCode::SUCCESS)
}

fn may_replace(file: &Path) -> io::Result<bool> {
    match file.metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(true),
        Ok(found) if !found.is_file() => Ok(false),
        _ => {
            let mut beginning = Vec::new();
            File::open(file)?.take(FIRST_LINE.len() as u64).read_to_end(&mut beginning)?;
            Ok(beginning.is_empty() || beginning == FIRST_LINE)
        }
    }
}

/// Returns the file's size.
async fn download(client: &Client, output: &mut impl Write) -> Result<usize> {
    let unwritable = |error: io::Error| format!("cannot write the backup: {error}; check the free space");
    let mut backup = client.backup().await?;
    // The file ends with its checksum, so the last bytes are always held back from that.
    let (mut checksum, mut last_bytes, mut size) = (Sha256::new(), Vec::new(), 0);
    while let Some(piece) = backup.next_piece().await? {
        output.write_all(&piece).map_err(unwritable)?;
        size += piece.len();
        last_bytes.extend(piece);
        checksum.update(last_bytes.drain(..last_bytes.len().saturating_sub(Sha256::output_size())));
    }
    if checksum.finalize()[..] != last_bytes {
        return Err("the backup arrived cut short or damaged; take it again".into());
    }
    output.flush().map_err(unwritable)?;
    Ok(size)
}
