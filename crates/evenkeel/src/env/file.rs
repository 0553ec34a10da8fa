//! Reading a file that may be far larger than it should be, or endless.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

pub(crate) fn read_at_most(path: &Path, mebibytes: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if File::open(path)?.take((mebibytes << 20) + 1).read_to_end(&mut bytes)? as u64 > mebibytes << 20 {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("it is over the limit of {mebibytes} MiB")));
    }
    Ok(bytes)
}
