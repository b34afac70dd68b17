//! DWARF: the units of a module, wherever they are kept.

pub mod cfi;
mod die;
mod expression;
mod index;
mod lines;
mod location;
mod scope;
mod types;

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
pub use self::index::{CONSTANTS, FUNCTIONS, VARIABLES};
pub use self::lines::Row;
pub use self::location::ProgramPoint;
use super::elf::separate::{Locator, Supplement, path_of};
use super::elf::{Elf, Reader, owned};

type Dwarf = gimli::Dwarf<Reader>;

/// The sections of one file, or of one unit of a package.
struct Sections {
    dwarf: Dwarf,
    /// `.debug_loc` and `.debug_loclists`, which hold GCC's location views. gimli does not read those.
    locations: [Reader; 2],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Language {
    /// Also C++.
    C,
    Rust,
    Go,
    Assembly,
}

pub struct Unit {
    sections: Rc<Sections>,
    unit: gimli::Unit<Reader>,
    /// The part of a split unit that stays in the module, with its addresses and its line table.
    skeleton: Option<(Rc<Sections>, gimli::Unit<Reader>)>,
    pub language: Language,
    /// C, and not C++.
    pub is_plain_c: bool,
    producer: String,
    optimised: OnceCell<bool>,
    nodes: OnceCell<Vec<index::Node>>,
    functions: OnceCell<Vec<(Range<u64>, DieId)>>,
    files: OnceCell<Vec<String>>,
    rows: OnceCell<Vec<Row>>,
}

pub struct DebugInfo {
    /// The units of one file are adjacent, and in order.
    units: Vec<Unit>,
    main: Range<usize>,
    supplement: Range<usize>,
    signatures: HashMap<DebugTypeSignature, DieId>,
    code: Vec<Range<u64>>,
    unit_ranges: OnceCell<Vec<(Range<u64>, usize)>>,
}

/// Fills a cache with the result of work that can fail.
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

    /// The sections of the unit in a row of a package's index.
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
        let (optimised, nodes, functions, files, rows) = Default::default();
        Ok(Unit {
            sections,
            unit,
            skeleton: None,
            language,
            is_plain_c,
            producer,
            optimised,
            nodes,
            functions,
            files,
            rows,
        })
    }

    pub fn reader(&self) -> gimli::UnitRef<'_, Reader> {
        self.unit.unit_ref(&self.sections.dwarf)
    }

    /// The part that has the line table and the ranges.
    fn linked(&self) -> gimli::UnitRef<'_, Reader> {
        self.skeleton.as_ref().map_or(self.reader(), |(sections, unit)| unit.unit_ref(&sections.dwarf))
    }

    /// Type units share the line table of the unit that they came from.
    pub fn has_code(&self) -> bool {
        matches!(self.linked().header.type_(), UnitType::Compilation | UnitType::Skeleton(_))
    }

    pub fn is_from_gcc(&self) -> bool {
        self.producer.starts_with("GNU ") && self.language == Language::C
    }

    /// Whether the compiler marks where inlined copies are entered, as GCC does whenever it numbers views.
    pub fn marks_inlined_entries(&self) -> bool {
        let mut abbreviations = (1..).map_while(|code| self.unit.abbreviations.get(code));
        abbreviations.any(|it| it.attributes().iter().any(|it| it.name() == gimli::DW_AT_GNU_locviews))
    }

    /// If not, a variable is said to be in one register throughout, whatever that holds at the moment.
    fn tracks_variables(&self) -> bool {
        self.producer.split(' ').all(|flag| flag != "-fno-var-tracking")
    }

    /// Replaces a skeleton by its split unit, and returns the type units that come with that. A skeleton whose file
    /// is gone stays, and describes nothing but lines.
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
    /// `elf`, at `path`, is the file with the `.debug_info` section. Without the file that it shares names and
    /// types with, it describes nothing.
    pub fn load(elf: &Elf, path: &Path, locator: &Locator, code: Vec<Range<u64>>) -> Result<Option<DebugInfo>> {
        let supplement = match locator.supplement(elf, path) {
            Supplement::NotNeeded => None,
            Supplement::Found(supplement) => Some(supplement),
            Supplement::Missing => return Ok(None),
        };
        let mut sections = Sections::load(elf, false)?;
        let mut shared = Vec::new();
        if let Some(supplement) = supplement {
            let supplement = Sections::load(&supplement, false)?;
            // FrameTable of the supplement are read through its own units; only its strings are reached from here.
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

    fn is_code(&self, address: u64) -> bool {
        address != 0 && self.code.iter().any(|code| code.contains(&address))
    }

    pub fn die(&self, id: DieId) -> Result<Die<'_>> {
        let unit = self.units.get(id.unit as usize).context("a reference leads to no unit")?;
        Ok(Die { info: self, unit, id, entry: unit.unit.entry(UnitOffset(id.offset as usize))? })
    }

    /// The entry that an attribute of the unit `from` refers to.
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
