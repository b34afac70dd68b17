//! The API's one error type.

use std::fmt;

/// Why a property could not be loaded, an event could not be checked, or `monitor` could not run a program.
///
/// A violation is not an error: it is in the [`Report`](crate::Report). Both `Display` and `Debug` give the message
/// that the `monitor` command would print, so `unwrap` shows a mistake in a property with its line underlined.
#[derive(Clone)]
pub struct Error {
    message: String,
}

impl Error {
    /// Makes an error from the text of `cause` and of its chain of underlying errors, as the command line prints them.
    pub(super) fn new(cause: impl fmt::Display) -> Error {
        Error { message: format!("{cause:#}") }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
