//! Reads what Go's function table says about stack frames: their sizes, and which of their words hold pointers.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{FunctionTable, GoFunction, PCDATA_COUNT};
use crate::base::address::FileAddress;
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
    /// The size of the Go function's stack frame in bytes: the distance from the stack pointer up to the return
    /// address.
    pub size: u64,
    /// Whether a stack trace must end at this frame, because its Go function is the first on its stack or switches to
    /// another stack.
    pub is_outermost: bool,
    /// Where the frame holds pointers, according to Go's stack maps. Those are right only if the instruction is a call,
    /// and an assembly function has none.
    pub pointers: Option<GoPointers>,
}

/// Where a Go frame holds pointers, as offsets from the stack pointer.
#[derive(Clone, Debug, Default)]
pub struct GoPointers {
    /// The offsets from the stack pointer of the locals and arguments that hold pointers and will be used again,
    /// according to Go's stack map.
    pub live: Vec<u64>,
    /// Go's stack objects, the variables in the frame whose addresses are taken, as ranges of offsets from the stack
    /// pointer. Each is live if a live pointer leads to it.
    pub objects: Vec<Range<u64>>,
}

impl FunctionTable {
    /// Whether `id` is the `funcID` with which Go marks compiler-made wrappers. The number differs between releases, so
    /// it is read from the wrapper of a `go` statement, of which the runtime has some in every program.
    pub(super) fn is_wrapper_id(&self, id: Option<u8>) -> bool {
        let find = || self.functions().find(|function| function.data(FUNCDATA_WRAPPED).is_some())?.id();
        id.is_some() && id == *self.wrapper_id.get_or_init(find)
    }
}

impl<'a> GoFunction<'a> {
    /// The function's frame, as it is just before the instruction at `address`.
    pub fn frame(&self, address: FileAddress) -> Option<GoFrame> {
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
    pub fn pointer_slots(&self, address: FileAddress) -> Option<Vec<u64>> {
        let size = self.frame_size(address)?.try_into().ok()?;
        let count = number(self.data(FUNCDATA_LOCAL_MAPS)?, 0, 4)?;
        let mut slots = BTreeSet::new();
        for map in (0..count).map_while(|index| self.pointers(index, size)) {
            slots.extend(map.live);
            slots.extend(map.objects.into_iter().flat_map(|object| object.step_by(8)));
        }
        Some(slots.into_iter().collect())
    }

    /// Go compiles a `go f(x)` or `defer f(x)` statement to a wrapper function that makes the call. For such a wrapper,
    /// this is the entry address of `f`, if the callee is always the same.
    pub fn wrapped(&self) -> Option<FileAddress> {
        self.table.text.checked_add(number(self.data(FUNCDATA_WRAPPED)?, 0, 4)?)
    }

    /// Whether the function has the `funcID` of compiler-made wrappers.
    pub fn has_wrapper_id(&self) -> bool {
        self.table.is_wrapper_id(self.id())
    }

    /// The function's `funcID`, by which the runtime recognises some special kinds of function.
    fn id(&self) -> Option<u8> {
        self.record.get(self.header_size() - 4).copied()
    }

    fn data_offset(&self, index: usize) -> Option<u64> {
        self.record.get(self.header_size() - 1).filter(|&&count| usize::from(count) > index)?;
        self.field(self.header_size() + 4 * (self.field(PCDATA_COUNT)? as usize + index))
            .filter(|&offset| offset != ABSENT)
    }

    /// The function's `FUNCDATA` with this index, such as its stack maps or its inline tree.
    pub(super) fn data(&self, index: usize) -> Option<&'a [u8]> {
        self.table.function_data.get(self.data_offset(index)? as usize..)
    }

    /// The offset of the function's `PCDATA` table with this index, which gives a value to each instruction.
    pub(super) fn values(&self, index: usize) -> Option<u64> {
        self.field(PCDATA_COUNT).filter(|&count| count as usize > index)?;
        self.field(self.header_size() + 4 * index)
    }

    /// Reads the stack map `index` from the `FUNCDATA` list `list`. Returns the number of words that it covers, and the
    /// positions of those that hold pointers.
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

    fn map_index(&self, address: FileAddress) -> u64 {
        // Go's stack map index is -1 until the function's `PCDATA` table first sets it. Map 0, which is that of the
        // function's entry, applies there.
        self.value_at(self.values(PCDATA_STACK_MAP_INDEX), address).unwrap_or(0).max(0) as u64
    }

    fn pointers(&self, index: u64, size: u64) -> Option<GoPointers> {
        // In a Go stack frame of `size` bytes, the locals end just below the saved frame pointer, and the arguments
        // start just above the return address. Both offsets are from the stack pointer.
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
