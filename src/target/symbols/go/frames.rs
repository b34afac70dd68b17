//! What Go's own tables say about frames: their sizes, and which of their words the collector would follow.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{Function, Table};
use crate::target::symbols::Module;
use crate::target::symbols::elf::number;

const PCDATA_STACK_MAP_INDEX: usize = 1;
const FUNCDATA_ARGUMENT_MAPS: usize = 0;
const FUNCDATA_LOCAL_MAPS: usize = 1;
const FUNCDATA_STACK_OBJECTS: usize = 2;
const FUNCDATA_WRAPPED: usize = 7;
const ABSENT: u64 = u32::MAX as u64;

/// A Go function's frame, at one instruction.
#[derive(Clone, Debug)]
pub struct GoFrame {
    pub function: String,
    /// How far the stack pointer is below the return address.
    pub size: u64,
    /// Whether it starts a stack or switches to another, so that it has no caller to find.
    pub is_outermost: bool,
    /// Holds only at a call. Assembly has none.
    pub pointers: Option<GoPointers>,
}

/// Offsets from the stack pointer.
#[derive(Clone, Debug, Default)]
pub struct GoPointers {
    /// The locals and arguments that hold pointers and will be used again.
    pub live: Vec<u64>,
    /// The variables whose addresses are taken. Each is live if a live pointer leads to it.
    pub objects: Vec<Range<u64>>,
}

impl Table {
    /// Whether this is the `funcID` of wrappers. The runtime's own `go` statements have some in every program.
    pub(super) fn is_wrapper_id(&self, id: Option<u8>) -> bool {
        let find = || self.functions().find(|function| function.data(FUNCDATA_WRAPPED).is_some())?.id();
        id.is_some() && id == *self.wrapper_id.get_or_init(find)
    }
}

impl<'a> Function<'a> {
    /// Its `funcID`, by which the runtime knows some special kinds of function.
    pub(super) fn id(&self) -> Option<u8> {
        self.record.get(self.header_size() - 4).copied()
    }

    fn data_offset(&self, index: usize) -> Option<u64> {
        self.record.get(self.header_size() - 1).filter(|&&count| usize::from(count) > index)?;
        self.field(self.header_size() + 4 * (self.field(28)? as usize + index)).filter(|&offset| offset != ABSENT)
    }

    pub(super) fn data(&self, index: usize) -> Option<&'a [u8]> {
        self.table.function_data.get(self.data_offset(index)? as usize..)
    }

    /// The table that gives each instruction a value of this kind.
    pub(super) fn values(&self, index: usize) -> Option<u64> {
        self.field(28).filter(|&count| count as usize > index)?;
        self.field(self.header_size() + 4 * index)
    }

    /// The number of words that one bitmap of a list covers, and those of them that are set.
    fn bitmap(&self, list: usize, index: u64) -> Option<(u64, Vec<u64>)> {
        let maps = self.data(list)?;
        let words = number(maps, 4, 4)?;
        if words == 0 {
            return Some((0, Vec::new()));
        }
        number(maps, 0, 4).filter(|&count| index < count)?;
        let length = words.div_ceil(8) as usize;
        let bits = maps.get(8 + index as usize * length..)?.get(..length)?;
        Some((words, (0..words).filter(|word| bits[*word as usize / 8] >> (word % 8) & 1 != 0).collect()))
    }

    fn map_index(&self, address: u64) -> u64 {
        // Before the first change of the index, the map is that of the entry.
        self.value_at(self.values(PCDATA_STACK_MAP_INDEX), address).unwrap_or(0).max(0) as u64
    }

    fn pointers(&self, index: u64, size: u64) -> Option<GoPointers> {
        // The locals end at the saved frame pointer, and the arguments start behind the return address.
        let (locals_end, arguments) = (size.saturating_sub(8), size + 8);
        let (_, live_arguments) = self.bitmap(FUNCDATA_ARGUMENT_MAPS, index)?;
        let mut live: Vec<_> = live_arguments.iter().map(|word| arguments + 8 * word).collect();
        if locals_end > 0 {
            let (words, live_locals) = self.bitmap(FUNCDATA_LOCAL_MAPS, index)?;
            let start = locals_end.checked_sub(8 * words)?;
            live.extend(live_locals.iter().map(|word| start + 8 * word));
        }
        let records = self.data(FUNCDATA_STACK_OBJECTS).unwrap_or(&[0; 8]);
        let records = records.get(8..)?.as_chunks::<16>().0.iter().take(number(records, 0, 8)? as usize);
        let object = |record: &[u8; 16]| {
            let offset = i64::from(number(record, 0, 4)? as i32);
            let start = if offset < 0 { locals_end } else { arguments }.checked_add_signed(offset)?;
            Some(start..start + number(record, 4, 4)?)
        };
        Some(GoPointers { live, objects: records.filter_map(object).collect() })
    }
}

impl Module {
    pub fn go_frame(&self, address: u64) -> Option<GoFrame> {
        let function = self.go_function(address)?;
        let size = function.frame_size(address)?.try_into().ok()?;
        Some(GoFrame {
            function: function.name(),
            size,
            is_outermost: function.is_outermost(),
            pointers: function.pointers(function.map_index(address), size).filter(|_| !function.is_assembly()),
        })
    }

    /// The offsets from the stack pointer of all the words that hold a pointer at some call of the function.
    pub fn go_pointer_slots(&self, address: u64) -> Option<Vec<u64>> {
        let function = self.go_function(address)?;
        let size = function.frame_size(address)?.try_into().ok()?;
        let maps =
            (0..number(function.data(FUNCDATA_LOCAL_MAPS)?, 0, 4)?).map_while(|index| function.pointers(index, size));
        let words = |map: GoPointers| map.live.into_iter().chain(map.objects.into_iter().flat_map(|it| it.step_by(8)));
        Some(maps.flat_map(words).collect::<BTreeSet<_>>().into_iter().collect())
    }

    /// Whether the binary has Go's table of functions, in a form that can be read.
    pub fn has_go_table(&self) -> bool {
        self.go().is_some()
    }

    /// The name and the entry of every Go function.
    pub fn go_functions(&self) -> impl Iterator<Item = (&[u8], u64)> {
        self.go().into_iter().flat_map(|table| table.functions()).map(|function| (function.raw_name(), function.entry))
    }

    /// The code of the Go function at an address.
    pub fn go_code(&self, address: u64) -> Option<Range<u64>> {
        Some(self.go_function(address)?.range())
    }

    /// The function that the wrapper of a `go` or `defer` statement calls, if that is always the same.
    pub fn go_wrapped(&self, wrapper: u64) -> Option<u64> {
        let function = self.go_function(wrapper)?;
        function.table.text.checked_add(number(function.data(FUNCDATA_WRAPPED)?, 0, 4)?)
    }

    /// Whether the runtime counts this function as a wrapper. That of a `go` statement has a line in the source.
    pub fn is_go_wrapper(&self, address: u64) -> bool {
        self.go_function(address).is_some_and(|function| function.table.is_wrapper_id(function.id()))
    }

    /// The files that have contributed code, as the compiler named them.
    pub fn go_files(&self) -> impl Iterator<Item = &[u8]> {
        self.go().into_iter().flat_map(|table| table.files.split(|&byte| byte == 0).take(table.file_count))
    }

    /// The addresses of a section that is loaded.
    pub fn section(&self, name: &str) -> Option<Range<u64>> {
        Some(self.elf.section(name)?.addresses.clone())
    }
}
