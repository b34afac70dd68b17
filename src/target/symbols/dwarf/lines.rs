//! Reads line tables, which map each instruction to a position in the source.

use std::path::PathBuf;

use anyhow::Result;
use gimli::ColumnType;

use super::{DebugInfo, ProgramPoint, Unit, cached};
use crate::base::address::FileAddress;
use crate::target::symbols::elf::separate::path_of;

/// One row of a line table: a range of instructions and their source position.
#[derive(Clone, Copy)]
pub struct Row {
    pub address: FileAddress,
    /// The address at which the next row starts. A row without code of its own ends where it starts.
    pub end: FileAddress,
    /// The row's location view number: how many rows of the line table come before it at the same address. GCC's
    /// location lists use it to tell apart statements that begin at one instruction.
    pub view: u32,
    pub file: u32,
    pub line: u32,
    pub column: u32,
    pub is_statement: bool,
    pub ends_prologue: bool,
}

/// A position in the source. `file` is an index into the unit's files. Line 0 is for code that the compiler ascribes to
/// no line, and column 0 means that the column is not known.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct SourcePosition {
    pub file: u32,
    pub line: u32,
    pub column: u32,
}

impl Row {
    pub fn position(&self) -> SourcePosition {
        SourcePosition { file: self.file, line: self.line, column: self.column }
    }

    pub fn point(&self) -> ProgramPoint {
        ProgramPoint { address: self.address, view: self.view.into() }
    }
}

impl Unit {
    /// Whether the path of one of the unit's source files may end in `name`. This is much quicker than building the
    /// paths.
    pub fn may_have_file(&self, name: &[u8]) -> bool {
        let unit = self.linked();
        let mut files = unit.line_program.iter().flat_map(|program| program.header().file_names());
        files.any(|file| unit.attr_string(file.path_name()).ok().is_none_or(|path| path.ends_with(name)))
    }

    /// The paths of the unit's source files, indexed by the file numbers that rows and entries use.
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

    /// The rows of a unit's line table, sorted by address, without those of code that the linker discarded.
    pub fn rows<'a>(&self, unit: &'a Unit) -> Result<&'a [Row]> {
        let rows = cached(&unit.rows, || {
            let Some(program) = unit.linked().line_program.clone() else { return Ok(Vec::new()) };
            let mut program = program.rows();
            let mut rows = Vec::new();
            let mut sequence = Vec::<Row>::new();
            while let Some((_, row)) = program.next_row()? {
                let address = FileAddress::new(row.address());
                let mut view = 0;
                if let Some(previous) = sequence.last_mut() {
                    previous.end = address;
                    view = if previous.address == address { previous.view + 1 } else { 0 };
                }
                if row.end_sequence() {
                    if sequence.first().is_some_and(|first| self.is_code(first.address)) {
                        // A row at the very end of a sequence describes no instruction.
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
    pub fn rows_within<'a>(&self, unit: &'a Unit, range: &std::ops::Range<FileAddress>) -> Result<&'a [Row]> {
        let rows = self.rows(unit)?;
        let rows = &rows[rows.partition_point(|row| row.address < range.start)..];
        Ok(&rows[..rows.partition_point(|row| row.address < range.end)])
    }

    /// The source file of the instruction at `address`, and its position there.
    pub fn position(&self, address: FileAddress) -> Result<Option<(&str, SourcePosition)>> {
        for unit in self.units_at(address)? {
            let unit = &self.units[unit];
            if let Some(row) = self
                .rows_within(unit, &(FileAddress::ZERO..address.saturating_add(1)))?
                .last()
                .filter(|row| address < row.end)
            {
                return Ok(unit.files()?.get(row.file as usize).map(|file| (file.as_str(), row.position())));
            }
        }
        Ok(None)
    }
}
