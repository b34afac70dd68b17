//! The README and the pages of `docs/`: their examples run, their links lead somewhere, and they leave nothing out.
//!
//! | A block marked | Is |
//! | --- | --- |
//! | `sh` | Run. It may find a violation, but no command may fail |
//! | `sh no-run` | Only given to the parser of `monitor`'s command line, as it needs a terminal, a pid or the network |
//! | `console` | Run, and each `$ command` and `(gdb) command` must print what is shown, as `transcript` compares it |
//! | `console timed` | The same, with any numbers |
//! | `console fails` | The same as `console`, but the last command must fail, as a test runner does |
//! | `prop`, `model`, `dot` | Linted and replayed, verified, or loaded as a choreography |
//! | `json` | Parsed |
//! | `rust` | Run by the suite `api` |
//! | `text` | Left alone: it is a grammar or a diagram |
//!
//! The blocks of a page run in order, and each starts in the page's own copy of `examples/`.

mod coverage;
mod examples;
mod page;
mod transcript;
