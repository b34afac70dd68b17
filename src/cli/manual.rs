//! `monitor completions` and `monitor man`, both made from the definition of the command line.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap_complete::Shell;
use clap_mangen::Man;

use super::{definition, write_stdout};

pub fn completions(shell: Shell) -> Result<i32> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut definition(), "monitor", &mut script);
    write_stdout(&script).map(|()| 0)
}

/// Prints the man page of `monitor`. With a `folder`, it writes that page and one for each subcommand there instead.
pub fn pages(folder: Option<&Path>) -> Result<i32> {
    if let Some(folder) = folder {
        fs::create_dir_all(folder)
            .and_then(|()| clap_mangen::generate_to(definition(), folder))
            .with_context(|| format!("cannot write the manual pages to {}", folder.display()))?;
    } else {
        let mut page = Vec::new();
        Man::new(definition()).render(&mut page)?;
        write_stdout(&page)?;
    }
    Ok(0)
}
