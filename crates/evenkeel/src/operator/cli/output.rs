//! Standard output.

use crate::model::{Error, Result};
use std::io::{self, Write};

/// A reader that has gone, such as `head`, is no failure.
pub(super) fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::config(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}
