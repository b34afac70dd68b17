//! Line tables.

use std::path::PathBuf;

use anyhow::Result;
use gimli::ColumnType;

use super::{DebugInfo, ProgramPoint, Unit, cached};
use crate::target::symbols::elf::separate::path_of;

#[derive(Clone, Copy)]
pub struct Row {
    pub address: u64,
    /// Where the next row starts. Rows without code of their own end where they start.
    pub end: u64,
    /// How many rows come before this one at its address. GCC's location lists count in these.
    pub view: u32,
    pub file: u32,
    pub line: u32,
    pub column: u32,
    pub is_statement: bool,
    pub ends_prologue: bool,
}

impl Row {
    pub fn point(&self) -> ProgramPoint {
        ProgramPoint { address: self.address, view: self.view.into() }
    }
}

impl Unit {
    /// Whether a source file's name may end in `name`. Much quicker than building all the paths.
    pub fn may_have_file(&self, name: &[u8]) -> bool {
        let unit = self.linked();
        let mut files = unit.line_program.iter().flat_map(|program| program.header().file_names());
        files.any(|file| unit.attr_string(file.path_name()).ok().is_none_or(|path| path.ends_with(name)))
    }

    /// The paths of the source files, by their numbers.
    pub fn files(&self) -> Result<&[String]> {
        let files = cached(&self.files, || {
            let unit = self.linked();
            let Some(header) = unit.line_program.as_ref().map(|program| program.header()) else {
                return Ok(Vec::new());
            };
            let path = |index| {
                let Some(file) = header.file(index) else { return Ok(String::new()) };
                let mut path = PathBuf::from(path_of(unit.comp_dir.as_deref().unwrap_or_default()));
                if let Some(directory) = file.directory(header).filter(|_| file.directory_index() != 0) {
                    path.push(path_of(&unit.attr_string(directory)?));
                }
                path.push(path_of(&unit.attr_string(file.path_name())?));
                Ok(path.components().collect::<PathBuf>().to_string_lossy().into_owned())
            };
            (0..=header.file_names().len() as u64).map(path).collect()
        });
        Ok(files?)
    }
}

impl DebugInfo {
    pub fn units(&self) -> impl Iterator<Item = (usize, &Unit)> {
        self.units.iter().enumerate()
    }

    /// The rows of a unit, by address.
    pub fn rows<'a>(&self, unit: &'a Unit) -> Result<&'a [Row]> {
        let rows = cached(&unit.rows, || {
            let Some(program) = unit.linked().line_program.clone() else { return Ok(Vec::new()) };
            let mut program = program.rows();
            let mut rows = Vec::new();
            let mut sequence = Vec::<Row>::new();
            while let Some((_, row)) = program.next_row()? {
                let address = row.address();
                let mut view = 0;
                if let Some(previous) = sequence.last_mut() {
                    previous.end = address;
                    view = if previous.address == address { previous.view + 1 } else { 0 };
                }
                if row.end_sequence() {
                    if sequence.first().is_some_and(|first| self.is_code(first.address)) {
                        // What follows the last instruction belongs to no code.
                        rows.extend(sequence.iter().filter(|row| row.address < address));
                    }
                    sequence.clear();
                    continue;
                }
                sequence.push(Row {
                    address,
                    end: address,
                    view,
                    file: row.file_index() as u32,
                    line: row.line().map_or(0, |line| line.get() as u32),
                    column: if let ColumnType::Column(column) = row.column() { column.get() as u32 } else { 0 },
                    is_statement: row.is_stmt(),
                    ends_prologue: row.prologue_end(),
                });
            }
            rows.sort_by_key(|row: &Row| row.address);
            Ok(rows)
        });
        Ok(rows?)
    }

    /// The rows of a unit that start within `range`.
    pub fn rows_within<'a>(&self, unit: &'a Unit, range: &std::ops::Range<u64>) -> Result<&'a [Row]> {
        let rows = self.rows(unit)?;
        let rows = &rows[rows.partition_point(|row| row.address < range.start)..];
        Ok(&rows[..rows.partition_point(|row| row.address < range.end)])
    }

    /// The file and line of an instruction.
    pub fn position(&self, address: u64) -> Result<Option<(&str, u32)>> {
        for unit in self.units_at(address)? {
            let unit = &self.units[unit];
            if let Some(row) =
                self.rows_within(unit, &(0..address.saturating_add(1)))?.last().filter(|row| address < row.end)
            {
                return Ok(unit.files()?.get(row.file as usize).map(|file| (file.as_str(), row.line)));
            }
        }
        Ok(None)
    }
}
