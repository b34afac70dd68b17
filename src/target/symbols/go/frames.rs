//! What Go's own tables say about frames: their sizes, and which of their words the collector would follow.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{FunctionTable, GoFunction};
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

impl FunctionTable {
    /// Whether this is the `funcID` of wrappers. The runtime's own `go` statements have some in every program.
    pub(super) fn is_wrapper_id(&self, id: Option<u8>) -> bool {
        let find = || self.functions().find(|function| function.data(FUNCDATA_WRAPPED).is_some())?.id();
        id.is_some() && id == *self.wrapper_id.get_or_init(find)
    }
}

impl<'a> GoFunction<'a> {
    /// The function's frame, as it is just before the instruction at `address`.
    pub fn frame(&self, address: u64) -> Option<GoFrame> {
        let size = self.frame_size(address)?.try_into().ok()?;
        Some(GoFrame {
            function: self.name(),
            size,
            is_outermost: self.is_outermost(),
            pointers: self.pointers(self.map_index(address), size).filter(|_| !self.is_assembly()),
        })
    }

    /// The offsets of all the words that some stack map of the function marks as a pointer. They are counted from the
    /// stack pointer as it is at `address`.
    pub fn pointer_slots(&self, address: u64) -> Option<Vec<u64>> {
        let size = self.frame_size(address)?.try_into().ok()?;
        let count = number(self.data(FUNCDATA_LOCAL_MAPS)?, 0, 4)?;
        let mut slots = BTreeSet::new();
        for map in (0..count).map_while(|index| self.pointers(index, size)) {
            slots.extend(map.live);
            slots.extend(map.objects.into_iter().flat_map(|object| object.step_by(8)));
        }
        Some(slots.into_iter().collect())
    }

    /// The entry of the function that this wrapper of a `go` or `defer` statement calls, if that is always the same.
    pub fn wrapped(&self) -> Option<u64> {
        self.table.text.checked_add(number(self.data(FUNCDATA_WRAPPED)?, 0, 4)?)
    }

    /// Whether the function has the `funcID` of compiler-made wrappers.
    pub fn has_wrapper_id(&self) -> bool {
        self.table.is_wrapper_id(self.id())
    }

    /// Its `funcID`, by which the runtime knows some special kinds of function.
    fn id(&self) -> Option<u8> {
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
        let locals_end = size.saturating_sub(8);
        let arguments = size + 8;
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
