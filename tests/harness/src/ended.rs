//! The result of a process, and the assertions on it.

/// What a process has printed, and how it has ended.
#[derive(Debug, PartialEq)]
pub struct Ended {
    /// The exit status, or minus the number of the signal that killed the process.
    pub status: i32,
    /// Standard output. If the two streams were merged, standard error is here too.
    pub output: String,
    /// Standard error, or nothing if the two streams were merged.
    pub errors: String,
}

impl Ended {
    /// The status as a shell gives it, which is 128 plus the signal's number for a process that was killed.
    pub fn shell_status(&self) -> i32 {
        if self.status < 0 { 128 - self.status } else { self.status }
    }

    #[track_caller]
    pub fn has_status(&self, status: i32) -> &Ended {
        assert_eq!(self.status, status, "\n{}{}", self.output, self.errors);
        self
    }

    /// Asserts the `status`, and that standard error has each of the `messages`, in any order.
    #[track_caller]
    pub fn expect(&self, status: i32, messages: &[&str]) -> &Ended {
        self.has_status(status);
        for message in messages {
            assert!(self.errors.contains(message), "no {message:?} in\n{}", self.errors);
        }
        self
    }

    /// Asserts that the output has the `pieces`, in this order.
    #[track_caller]
    pub fn shows(&self, pieces: &[&str]) -> &Ended {
        let mut rest = self.output.as_str();
        for piece in pieces {
            let Some((_, after)) = rest.split_once(piece) else {
                panic!("no `{piece}` in its place:\n{}", self.output);
            };
            rest = after;
        }
        self
    }

    /// Asserts that the output does not have `piece`.
    #[track_caller]
    pub fn lacks(&self, piece: &str) -> &Ended {
        assert!(!self.output.contains(piece), "`{piece}` in:\n{}", self.output);
        self
    }
}
