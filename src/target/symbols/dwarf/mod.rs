//! Reads DWARF debug information. This file loads a module's compilation units, from whichever files hold them.
//!
//! - `die` reads one debugging information entry (DIE), and `index` finds entries by name.
//! - `scope` finds functions by address and lists their variables, `types` and `variants` describe types, and
//!   `lines` reads line tables.
//! - `overloads` spells the parameters of a C++ function.
//! - `location` finds where a variable is, with `expression`, which translates DWARF expressions.
//! - `cfi` reads the call frame information, by which stacks are unwound.

pub mod cfi;
mod die;
mod expression;
mod index;
mod lines;
mod location;
mod overloads;
mod scope;
mod types;
pub mod variants;

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use gimli::{
    AttributeValue, DebugInfoOffset, DebugTypeSignature, DwarfPackage, IndexSectionId, Reader as _, Section as _,
    SectionId, UnitIndex, UnitOffset, UnitType,
};

pub use self::die::{DEEPEST, Die, DieId};
pub use self::expression::ExpressionContext;
pub use self::index::{CONSTANTS, FUNCTIONS, IndexedEntry, TYPES, VARIABLES};
pub use self::lines::{Row, SourcePosition};
pub use self::location::ProgramPoint;
pub use self::overloads::{Typedefs, parameter_list};
pub use self::scope::Signature;
pub use self::types::RECORDS;
pub use self::variants::VariantPart;
use super::elf::separate::{Locator, Supplement, path_of};
use super::elf::{Elf, Reader, owned};
use crate::base::address::FileAddress;

type Dwarf = gimli::Dwarf<Reader>;

/// The DWARF sections of one file, or one unit's share of the sections of a `.dwp` package.
struct Sections {
    dwarf: Dwarf,
    /// `.debug_loc` and `.debug_loclists`, which hold GCC's location views. gimli does not read those.
    locations: [Reader; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// C or C++, and any language that has no variant of its own.
    C,
    Rust,
    Go,
    Assembly,
}

impl Language {
    /// What [`Language::how_to_stop_inlining`] says, where the language is not known.
    pub const HOW_TO_STOP_INLINING: &str = "mark it `noinline`, `#[inline(never)]` or `//go:noinline`";

    /// The advice that keeps the compiler from inlining a function, which it calls "it".
    pub fn how_to_stop_inlining(self) -> &'static str {
        match self {
            Language::C | Language::Assembly => "mark it `noinline`",
            Language::Rust => "mark it `#[inline(never)]`, or build with opt-level=0",
            Language::Go => "mark it `//go:noinline`, or build with -gcflags=all=-l",
        }
    }

    /// The advice that makes the compiler keep the values of variables.
    pub fn how_to_keep_values(self) -> &'static str {
        match self {
            Language::C | Language::Assembly => "compile the program with -Og, or else -O0",
            Language::Rust => "build the program with opt-level=0",
            Language::Go => "build the program with -gcflags='all=-N -l'",
        }
    }
}

/// A compilation unit or a type unit, with caches of what has been read from it.
pub struct Unit {
    sections: Rc<Sections>,
    unit: gimli::Unit<Reader>,
    /// For split DWARF, the part of the unit that stays in the module. It has the addresses and the line table.
    skeleton: Option<(Rc<Sections>, gimli::Unit<Reader>)>,
    pub language: Language,
    /// Whether the language is C itself, and not C++.
    pub is_plain_c: bool,
    /// The compiler's name and version, followed for some compilers by its options.
    pub producer: String,
    optimised: OnceCell<bool>,
    nodes: OnceCell<Vec<index::Node>>,
    functions: OnceCell<Vec<(Range<FileAddress>, DieId)>>,
    files: OnceCell<Vec<String>>,
    rows: OnceCell<Vec<Row>>,
}

/// All the DWARF of one module.
pub struct DebugInfo {
    /// All the compilation units and type units. Those that come from one file are adjacent, and in order of their
    /// offset in it.
    units: Vec<Unit>,
    /// The indices in `units` of the units in the module's own DWARF.
    main: Range<usize>,
    /// The indices in `units` of the units in the file that `dwz` shares between modules.
    supplement: Range<usize>,
    /// The type that each type unit defines, by the signature with which other units refer to it.
    signatures: HashMap<DebugTypeSignature, DieId>,
    code: Vec<Range<FileAddress>>,
    unit_ranges: OnceCell<Vec<(Range<FileAddress>, usize)>>,
}

/// The value in `cell`, which `compute` fills in on first use. A failure is not cached.
fn cached<T>(cell: &OnceCell<T>, compute: impl FnOnce() -> Result<T>) -> Result<&T> {
    if let Some(value) = cell.get() {
        return Ok(value);
    }
    let value = compute()?;
    Ok(cell.get_or_init(|| value))
}

fn section(elf: &Elf, id: SectionId, split: bool) -> Result<Reader> {
    let unused = [SectionId::DebugMacinfo, SectionId::DebugMacro, SectionId::DebugNames, SectionId::DebugAranges];
    match if split { id.dwo_name() } else { Some(id.name()) } {
        Some(name) if !unused.contains(&id) => elf.contents(name),
        _ => Ok(owned(Vec::new())),
    }
}

impl Sections {
    fn load(elf: &Elf, split: bool) -> Result<Sections> {
        let locations = [section(elf, SectionId::DebugLoc, split)?, section(elf, SectionId::DebugLocLists, split)?];
        let dwarf = Dwarf::load(|id| match id {
            SectionId::DebugLoc => Ok(locations[0].clone()),
            SectionId::DebugLocLists => Ok(locations[1].clone()),
            _ => section(elf, id, split),
        })?;
        Ok(Sections { dwarf, locations })
    }

    /// The sections of the unit that is in `row` of the `index` of a `.dwp` package.
    fn packaged(
        package: &DwarfPackage<Reader>,
        index: &UnitIndex<Reader>,
        row: u32,
        parent: &Dwarf,
    ) -> Result<Sections> {
        let mut locations = [package.debug_loc.reader().clone(), package.debug_loclists.reader().clone()];
        for part in index.sections(row)? {
            match part.section {
                IndexSectionId::DebugLoc => locations[0].skip(part.offset as usize)?,
                IndexSectionId::DebugLocLists => locations[1].skip(part.offset as usize)?,
                _ => {}
            }
        }
        Ok(Sections { dwarf: package.sections(index.sections(row)?, parent)?, locations })
    }

    fn units(self) -> Result<Vec<Unit>> {
        let sections = Rc::new(self);
        let mut units = Vec::new();
        let mut headers = sections.dwarf.units();
        let mut type_headers = sections.dwarf.type_units();
        while let Some(header) = headers.next().transpose().or_else(|| type_headers.next().transpose()) {
            units.push(Unit::new(sections.clone(), sections.dwarf.unit(header?)?)?);
        }
        Ok(units)
    }
}

impl Unit {
    fn new(sections: Rc<Sections>, unit: gimli::Unit<Reader>) -> Result<Unit> {
        ensure!(u32::try_from(unit.header.length_including_self()).is_ok(), "a unit is larger than 4 GiB");
        let root = unit.entry(unit.header.root_offset())?;
        let stated = match root.attr_value(gimli::DW_AT_language) {
            Some(gimli::AttributeValue::Language(language)) => Some(language),
            _ => None,
        };
        let is_plain_c = matches!(
            stated,
            Some(gimli::DW_LANG_C | gimli::DW_LANG_C89 | gimli::DW_LANG_C99 | gimli::DW_LANG_C11 | gimli::DW_LANG_C17)
        );
        let language = match stated {
            Some(gimli::DW_LANG_Rust) => Language::Rust,
            Some(gimli::DW_LANG_Go) => Language::Go,
            Some(gimli::DW_LANG_Mips_Assembler) => Language::Assembly,
            _ => Language::C,
        };
        let producer =
            root.attr_value(gimli::DW_AT_producer).map(|it| sections.dwarf.attr_string(&unit, it)).transpose()?;
        let producer = String::from_utf8_lossy(producer.as_deref().unwrap_or_default()).into_owned();

        Ok(Unit {
            sections,
            unit,
            skeleton: None,
            language,
            is_plain_c,
            producer,
            optimised: OnceCell::new(),
            nodes: OnceCell::new(),
            functions: OnceCell::new(),
            files: OnceCell::new(),
            rows: OnceCell::new(),
        })
    }

    pub fn reader(&self) -> gimli::UnitRef<'_, Reader> {
        self.unit.unit_ref(&self.sections.dwarf)
    }

    /// The part of the compilation unit that has its line table and address ranges. With split DWARF, that is the
    /// skeleton unit in the linked binary, and not the unit in the `.dwo` file.
    fn linked(&self) -> gimli::UnitRef<'_, Reader> {
        self.skeleton.as_ref().map_or(self.reader(), |(sections, unit)| unit.unit_ref(&sections.dwarf))
    }

    /// Whether this is a compilation unit. A type unit has no code, though it shares the line table of a unit that has.
    pub fn has_code(&self) -> bool {
        matches!(self.linked().header.type_(), UnitType::Compilation | UnitType::Skeleton(_))
    }

    pub fn is_from_gcc(&self) -> bool {
        self.producer.starts_with("GNU ") && self.language == Language::C
    }

    /// Whether the compiler records the exact point at which each inlined call begins (`DW_AT_GNU_entry_view`), as GCC
    /// does whenever it emits location views.
    pub fn marks_inlined_entries(&self) -> bool {
        let mut abbreviations = (1..).map_while(|code| self.unit.abbreviations.get(code));
        abbreviations.any(|it| it.attributes().iter().any(|it| it.name() == gimli::DW_AT_GNU_locviews))
    }

    /// Whether the compiler tracked variables as they move. With `-fno-var-tracking`, GCC says that a variable is in
    /// one register throughout, whatever that register holds at the moment.
    fn tracks_variables(&self) -> bool {
        self.producer.split(' ').all(|flag| flag != "-fno-var-tracking")
    }

    /// If this is a split-DWARF skeleton unit, replaces it by the full unit from its `.dwo` file or from the `.dwp`
    /// `package`, and returns the type units that come with that. If the file is gone, the skeleton stays, and provides
    /// only a line table.
    fn join_split(&mut self, package: Option<&DwarfPackage<Reader>>, locator: &Locator) -> Result<Vec<Unit>> {
        let (Some(id), Some(name)) = (self.unit.dwo_id, self.unit.dwo_name()?) else { return Ok(Vec::new()) };
        let name = self.reader().attr_string(name)?;
        let parent = self.sections.clone();
        let directory = self.unit.comp_dir.clone();
        let packaged =
            package.and_then(|it| Some(Sections::packaged(it, &it.cu_index, it.cu_index.find(id.0)?, &parent.dwarf)));
        let loose = locator.split_files(path_of(directory.as_deref().unwrap_or_default()), path_of(&name)).map(|elf| {
            let mut sections = Sections::load(&elf?, true)?;
            sections.dwarf.make_dwo(&parent.dwarf);
            Ok(sections)
        });
        for sections in packaged.into_iter().chain(loose) {
            let mut units = sections.and_then(Sections::units).with_context(|| path_of(&name).display().to_string())?;
            if let Some(at) = units.iter().position(|unit| unit.unit.dwo_id == Some(id)) {
                let skeleton = std::mem::replace(self, units.remove(at));
                self.unit.copy_relocated_attributes(&skeleton.unit);
                self.skeleton = Some((skeleton.sections, skeleton.unit));
                return Ok(units);
            }
        }
        Ok(Vec::new())
    }
}

impl DebugInfo {
    /// Loads the DWARF units of `elf`, which is at `path` and has a `.debug_info` section. `code` has the address
    /// ranges of the module's instructions. Returns `None` if `dwz` moved part of the DWARF to a supplementary file
    /// that is missing, since that file has the names and types.
    pub fn load(elf: &Elf, path: &Path, locator: &Locator, code: Vec<Range<FileAddress>>) -> Result<Option<DebugInfo>> {
        let supplement = match locator.supplement(elf, path) {
            Supplement::NotNeeded => None,
            Supplement::Found(supplement) => Some(supplement),
            Supplement::Missing => return Ok(None),
        };
        let mut sections = Sections::load(elf, false)?;
        let mut shared = Vec::new();
        if let Some(supplement) = supplement {
            let supplement = Sections::load(&supplement, false)?;
            // The `dwz` supplementary file's entries are read through its own units. So gimli is given only that file's
            // string section, which the main file's attributes refer to.
            let mut strings = Dwarf::load(|_| anyhow::Ok(owned(Vec::new())))?;
            strings.debug_str = supplement.dwarf.debug_str.clone();
            #[expect(clippy::arc_with_non_send_sync, reason = "gimli asks for an Arc")]
            let strings = Arc::new(strings);
            sections.dwarf.sup = Some(strings);
            shared = supplement.units()?;
        }
        let mut units = sections.units()?;
        let main = 0..units.len();
        units.extend(shared);
        let supplement = main.end..units.len();

        if let Some(skeleton) = units.iter().find(|unit| unit.unit.dwo_id.is_some()) {
            let parent = skeleton.sections.clone();
            let load = |elf: Elf| DwarfPackage::load(|id| section(&elf, id, true), owned(Vec::new()));
            let package = locator.package()?.map(load).transpose()?;
            for index in main.clone() {
                let types = units[index].join_split(package.as_ref(), locator)?;
                units.extend(types);
            }
            if let Some(package) = package {
                for index in 1..=package.tu_index.unit_count() {
                    units.extend(Sections::packaged(&package, &package.tu_index, index, &parent.dwarf)?.units()?);
                }
            }
        }
        let signatures = units.iter().enumerate().filter_map(|(index, unit)| match unit.unit.header.type_() {
            UnitType::Type { type_signature, type_offset } | UnitType::SplitType { type_signature, type_offset } => {
                Some((type_signature, DieId::new(index, type_offset)))
            }
            _ => None,
        });
        let signatures = signatures.collect();
        Ok(Some(DebugInfo { signatures, units, main, supplement, code, unit_ranges: OnceCell::new() }))
    }

    /// Whether the executable or library has instructions at `address`. The DWARF of a function that the linker
    /// discarded gives an address that has none, often zero.
    fn is_code(&self, address: FileAddress) -> bool {
        address != FileAddress::ZERO && self.code.iter().any(|code| code.contains(&address))
    }

    pub fn die(&self, id: DieId) -> Result<Die<'_>> {
        let unit = self.units.get(id.unit as usize).context("a reference leads to no unit")?;
        Ok(Die { info: self, unit, id, entry: unit.unit.entry(UnitOffset(id.offset as usize))? })
    }

    /// The DWARF entry that the reference attribute `value` points to. `from` is the index of the compilation unit that
    /// has the attribute.
    fn target(&self, from: usize, value: AttributeValue<Reader>) -> Result<DieId> {
        let within = |units: Range<usize>, offset: DebugInfoOffset| {
            let start = |unit: &Unit| unit.linked().header.debug_info_offset();
            let count =
                self.units[units.clone()].partition_point(|unit| start(unit).is_some_and(|start| start <= offset));
            let index = units.start + count.checked_sub(1)?;
            Some(DieId::new(index, offset.to_unit_offset(&self.units[index].unit.header)?))
        };
        match value {
            AttributeValue::UnitRef(offset) => Some(DieId::new(from, offset)),
            AttributeValue::DebugInfoRef(offset)
                if self.main.contains(&from) && self.units[from].skeleton.is_none() =>
            {
                within(self.main.clone(), offset)
            }
            AttributeValue::DebugInfoRef(offset) if self.supplement.contains(&from) => {
                within(self.supplement.clone(), offset)
            }
            AttributeValue::DebugInfoRef(offset) => {
                offset.to_unit_offset(&self.units[from].unit.header).map(|it| DieId::new(from, it))
            }
            AttributeValue::DebugInfoRefSup(offset) => within(self.supplement.clone(), offset),
            AttributeValue::DebugTypesRef(signature) => self.signatures.get(&signature).copied(),
            _ => None,
        }
        .context("a reference leads to no entry")
    }
}
