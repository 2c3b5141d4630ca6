//! What each target makes of its input.

pub mod backup;
pub mod binlog;
pub mod data_file;
pub mod ddl;
mod feed;

/// Parts of an input are set apart by a mark and not by lengths, so that a mutation can make one longer or shorter.
fn split<'a>(input: &'a [u8], mark: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    let mut start = 0;
    memchr::memmem::find_iter(input, mark).chain([input.len()]).map(move |end| {
        let part = &input[start..end];
        start = end + mark.len();
        part
    })
}

fn pick<T: Copy>(choices: &[T], choice: u8) -> T {
    choices[usize::from(choice) % choices.len()]
}
