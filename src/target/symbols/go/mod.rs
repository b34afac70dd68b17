//! Reads the table of functions that every Go program carries, stripped or not (`runtime.pclntab`, Go 1.18 and later).
//!
//! `moduledata` finds the table, `frames` reads its stack maps, and `data` reads the type descriptors of Go's runtime.
//! `method_sets` finds in those the methods of types and interfaces.

mod data;
mod frames;
mod method_sets;
mod moduledata;

use std::cell::OnceCell;
use std::ops::Range;

use gimli::{EndianSlice, LittleEndian, Reader as _};

use self::data::GoData;
pub use self::frames::GoFrame;
pub use self::method_sets::{Interface, Method, MethodSets, NamedType};
use super::SourceFrame;
use super::elf::{Elf, Reader, c_string, number};
use crate::base::address::FileAddress;

// The magic numbers that Go's function table (`pclntab`) starts with. Go changes the number with the format, so a table
// that has one of these can be read.
const MAGIC_1_18: u64 = 0xffff_fff0;
const MAGIC_1_20: u64 = 0xffff_fff1;
const PCDATA_INLINE_INDEX: usize = 2;
const FUNCDATA_INLINE_TREE: usize = 3;
/// The deepest nesting of inlined calls that is followed in a Go function's inline tree. In a damaged binary, the links
/// from callee to caller can form a cycle.
const DEEPEST_INLINING: usize = 100;

// The offsets of the 32-bit fields of a function's record, `runtime._func`.
const NAME: usize = 4;
const ARGUMENT_AREA: usize = 8;
const FRAME_SIZES: usize = 16;
const FILES: usize = 20;
const LINES: usize = 24;
const PCDATA_COUNT: usize = 28;
const FIRST_UNIT_FILE: usize = 32;

// The flags in a function's record.
const TOP_FRAME: u8 = 1;
const WRITES_STACK_POINTER: u8 = 2;

/// Go's table of functions, `runtime.pclntab`.
pub struct FunctionTable {
    pub data: GoData,
    names: Reader,
    /// Go's `cutab`: for each source file of each compilation unit, the offset of its name in `files`.
    unit_files: Reader,
    files: Reader,
    file_count: usize,
    /// Go's pc-value tables. Each is a compact encoding of a value, such as a line number, for every instruction of one
    /// function.
    values: Reader,
    functions: Reader,
    count: usize,
    /// The start of Go's code (`moduledata.text`). The function table stores each function's entry as an offset from
    /// it.
    text: FileAddress,
    /// The start of Go's type data (`moduledata.types`). A type descriptor stores its name as an offset from it.
    pub types: FileAddress,
    function_data: Reader,
    /// The `funcID` that marks a function as a compiler-made wrapper. It differs between releases.
    wrapper_id: OnceCell<Option<u8>>,
    /// Whether the function table (`pclntab`) has the format of Go 1.20 and later, which added a field to each
    /// function's record and changed the records of inlined calls.
    pub since_1_20: bool,
}

/// One function's record (`runtime._func`) in Go's function table, with the function's entry address.
#[derive(Clone, Copy)]
pub struct GoFunction<'a> {
    pub table: &'a FunctionTable,
    pub entry: FileAddress,
    record: &'a [u8],
}

/// A call that the compiler inlined, from a function's inline tree.
pub struct InlinedCall<'a> {
    pub name: &'a [u8],
    /// The address of an instruction in the caller that has the source position of the inlined call. A traceback looks
    /// it up to find the caller's file and line.
    pub caller: FileAddress,
    pub is_wrapper: bool,
}

/// The code of one inlined call.
pub struct InlinedCopy {
    pub name: String,
    pub code: Vec<Range<FileAddress>>,
    /// The indices in the inline tree of the calls around this one, outermost first, and then its own.
    pub nesting: Vec<u64>,
}

impl FunctionTable {
    /// Finds Go's function table (`pclntab`) in `elf`. Returns `None` if its format is unknown, or if the binary's type
    /// descriptor for `runtime.moduledata` contradicts the layout that is assumed here.
    pub fn find(elf: &Elf) -> Option<FunctionTable> {
        let data = GoData::new(elf);
        let (address, module) = moduledata::locate(&data)?;
        let bytes = elf.bytes(address)?;
        let word = |index: usize| number(bytes, 8 * index, 8);
        let part = |index| Some(elf.window(bytes.get(word(index)? as usize..)?));
        let functions = part(8)?;
        let table = FunctionTable {
            names: part(4)?,
            unit_files: part(5)?,
            files: part(6)?,
            file_count: word(2)? as usize,
            values: part(7)?,
            count: (word(1)? as usize).min(functions.len() / 8),
            functions,
            text: data.pointer(module, moduledata::TEXT)?,
            types: FileAddress::ZERO,
            function_data: elf.window(&[]),
            wrapper_id: OnceCell::new(),
            since_1_20: number(bytes, 0, 4) == Some(MAGIC_1_20),
            data,
        };
        let (types, function_data) = moduledata::bases(&table, module)?;
        Some(FunctionTable { types, function_data: elf.window(elf.bytes(function_data)?), ..table })
    }

    fn function(&self, index: usize) -> Option<GoFunction<'_>> {
        let entry = self.text.checked_add(number(&self.functions, 8 * index, 4)?)?;
        let record = self.functions.get(number(&self.functions, 8 * index + 4, 4)? as usize..)?;
        Some(GoFunction { table: self, entry, record })
    }

    pub fn functions(&self) -> impl Iterator<Item = GoFunction<'_>> {
        (0..self.count).filter_map(|index| self.function(index))
    }

    /// The number of functions whose entries are at or before `address`.
    fn count_up_to(&self, address: FileAddress) -> usize {
        let Some(offset) = address.offset_from(self.text) else { return 0 };
        self.functions.as_chunks::<8>().0[..self.count].partition_point(|it| number(it, 0, 4) <= Some(offset))
    }

    pub fn function_at(&self, address: FileAddress) -> Option<GoFunction<'_>> {
        self.function(self.count_up_to(address).checked_sub(1)?).filter(|function| function.range().contains(&address))
    }

    /// The functions that may have code in `range`.
    pub fn functions_in(&self, range: Range<FileAddress>) -> impl Iterator<Item = GoFunction<'_>> {
        let indices = self.count_up_to(range.start).saturating_sub(1)..self.count_up_to(range.end);
        indices.filter_map(|index| self.function(index))
    }

    /// The source files that have contributed code, as the compiler named them.
    pub fn file_names(&self) -> impl Iterator<Item = &[u8]> {
        self.files.bytes().split(|&byte| byte == 0).take(self.file_count)
    }

    fn name(&self, offset: Option<u64>) -> &[u8] {
        offset.and_then(|offset| self.names.get(offset as usize..)).map(c_string).unwrap_or_default()
    }
}

impl<'a> GoFunction<'a> {
    fn field(&self, offset: usize) -> Option<u64> {
        number(self.record, offset, 4)
    }

    pub fn raw_name(&self) -> &'a [u8] {
        self.table.name(self.field(NAME))
    }

    pub fn name(&self) -> String {
        String::from_utf8_lossy(self.raw_name()).into_owned()
    }

    /// Decodes the pc-value table at `offset`, which gives a value to each range of the function's instructions.
    fn runs(&self, offset: Option<u64>) -> impl Iterator<Item = (Range<FileAddress>, i64)> + use<'a> {
        let bytes = offset.filter(|&offset| offset != 0).and_then(|offset| self.table.values.get(offset as usize..));
        let mut input = EndianSlice::new(bytes.unwrap_or_default(), LittleEndian);
        let entry = self.entry;
        let mut address = self.entry;
        let mut value = -1i64;
        std::iter::from_fn(move || {
            let step = input.read_uleb128().ok().filter(|&step| step != 0 || address == entry)?;
            value = value.wrapping_add((step >> 1) as i64 ^ -((step & 1) as i64));
            let start = address;
            address = address.checked_add(input.read_uleb128().ok()?)?;
            Some((start..address, value))
        })
    }

    fn value_at(&self, offset: Option<u64>, address: FileAddress) -> Option<i64> {
        self.runs(offset).find(|(range, _)| range.contains(&address)).map(|(_, value)| value)
    }

    /// The addresses of the function's code, without the padding that follows it.
    pub fn range(&self) -> Range<FileAddress> {
        self.entry..self.runs(self.field(FRAME_SIZES)).last().map_or(self.entry, |(range, _)| range.end)
    }

    /// The distance from the stack pointer up to the return address, just before the instruction at `address`.
    pub fn frame_size(&self, address: FileAddress) -> Option<i64> {
        self.value_at(self.field(FRAME_SIZES), address)
    }

    /// Each range of the function's instructions, with the distance from the stack pointer up to the return address.
    pub fn frame_sizes(&self) -> impl Iterator<Item = (Range<FileAddress>, i64)> + use<'a> {
        self.runs(self.field(FRAME_SIZES))
    }

    /// The size of the stack area that callers reserve for the function's arguments.
    pub fn argument_area(&self) -> Option<u64> {
        self.field(ARGUMENT_AREA)
    }

    fn header_size(&self) -> usize {
        if self.table.since_1_20 { 44 } else { 40 }
    }

    /// Whether a stack trace must end at this Go function, because it is the first on its stack or switches to another
    /// stack.
    pub fn is_outermost(&self) -> bool {
        self.has_flag(TOP_FRAME | WRITES_STACK_POINTER)
    }

    /// Whether this Go function is the first on its stack.
    pub fn is_top_frame(&self) -> bool {
        self.has_flag(TOP_FRAME)
    }

    fn has_flag(&self, any_of: u8) -> bool {
        self.record.get(self.header_size() - 3).is_some_and(|flags| flags & any_of != 0)
    }

    pub fn file(&self, address: FileAddress) -> Option<String> {
        let index = self.field(FIRST_UNIT_FILE)?.checked_add_signed(self.value_at(self.field(FILES), address)?)?;
        let offset = number(&self.table.unit_files, (index as usize).checked_mul(4)?, 4)?;
        Some(String::from_utf8_lossy(c_string(self.table.files.get(offset as usize..)?)).into_owned())
    }

    /// Whether the function is written in assembly, and so takes its arguments on the stack instead of in registers.
    pub fn is_assembly(&self) -> bool {
        self.file(self.entry).is_some_and(|file| file.ends_with(".s"))
    }

    /// Each range of the function's instructions, with its source line.
    pub fn lines(&self) -> impl Iterator<Item = (Range<FileAddress>, i64)> + use<'a> {
        self.runs(self.field(LINES))
    }

    fn inline_indices(&self) -> Option<u64> {
        self.values(PCDATA_INLINE_INDEX)
    }

    /// The index in the inline tree of the innermost inlined call that the instruction at `address` belongs to.
    pub fn inline_index(&self, address: FileAddress) -> Option<usize> {
        self.value_at(self.inline_indices(), address)?.try_into().ok()
    }

    fn inlined_call(&self, index: usize) -> Option<InlinedCall<'a>> {
        let (size, id, name, caller) = if self.table.since_1_20 { (16, 0, 4, 8) } else { (20, 2, 12, 16) };
        let record = self.data(FUNCDATA_INLINE_TREE)?.get(index.checked_mul(size)?..)?;
        let caller = self.entry.checked_add(number(record, caller, 4)?)?;
        let is_wrapper = self.table.is_wrapper_id(record.get(id).copied());
        Some(InlinedCall { name: self.table.name(number(record, name, 4)), caller, is_wrapper })
    }

    /// The inlined call at `index` in this Go function's inline tree, followed by the inlined calls that enclose it,
    /// innermost first. Each comes with its own index.
    pub fn inlined_calls(&self, index: Option<usize>) -> impl Iterator<Item = (usize, InlinedCall<'a>)> {
        let numbered = |index: Option<usize>| Some((index?, self.inlined_call(index?)?));
        std::iter::successors(numbered(index), move |(_, call)| numbered(self.inline_index(call.caller)))
            .take(DEEPEST_INLINING)
    }

    /// Each address range of this Go function that holds inlined code, with the index in the function's inline tree of
    /// the innermost call that it belongs to.
    fn inlined_runs(&self) -> impl Iterator<Item = (Range<FileAddress>, usize)> + use<'a> {
        self.runs(self.inline_indices()).filter_map(|(range, index)| Some((range, index.try_into().ok()?)))
    }

    /// All the calls that were inlined into this function, with their indices.
    pub fn calls(&self) -> impl Iterator<Item = (usize, InlinedCall<'a>)> {
        let count = self.inlined_runs().map(|(_, index)| index + 1).max().unwrap_or(0);
        (0..count).map_while(|index| Some((index, self.inlined_call(index)?)))
    }

    /// The calls inlined in this Go function whose callee's name passes `wanted`. Calls of compiler-made wrappers are left out.
    pub fn inlined_copies(&self, wanted: impl Fn(&[u8]) -> bool) -> Vec<InlinedCopy> {
        let copies = self.calls().filter(|(_, call)| !call.is_wrapper && wanted(call.name)).map(|(copy, call)| {
            let runs = self.inlined_runs();
            let inside = runs.filter(|(_, index)| self.inlined_calls(Some(*index)).any(|(outer, _)| outer == copy));
            let mut nesting = Vec::from_iter(self.inlined_calls(Some(copy)).map(|(index, _)| index as u64));
            nesting.reverse();
            let name = String::from_utf8_lossy(call.name).into_owned();
            InlinedCopy { name, code: inside.map(|(range, _)| range).collect(), nesting }
        });
        copies.collect()
    }

    /// The names of the functions that were inlined into this one.
    pub fn inlined_names(&self) -> impl Iterator<Item = &'a [u8]> {
        self.calls().filter(|(_, call)| !call.is_wrapper).map(|(_, call)| call.name)
    }

    pub fn source_frames(&self, mut address: FileAddress) -> Vec<SourceFrame> {
        let frame = |name, address| SourceFrame {
            column: None,
            function: Some(String::from_utf8_lossy(name).into_owned()),
            file: self.file(address),
            line: self.value_at(self.field(LINES), address).and_then(|line| line.try_into().ok()),
        };
        let mut frames = Vec::new();
        for (_, call) in self.inlined_calls(self.inline_index(address)) {
            frames.push(frame(call.name, address));
            address = call.caller;
        }
        frames.push(frame(self.raw_name(), address));
        frames
    }
}
