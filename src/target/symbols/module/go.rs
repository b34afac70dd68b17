//! What a [`Module`] knows from the tables of Go's runtime. Each answer is empty for a module that has no such tables.

use std::ops::Range;

use super::Module;
use crate::base::address::FileAddress;
use crate::target::symbols::go::GoFrame;

impl Module {
    /// The frame of the Go function at `address`, as it is just before the instruction there.
    pub fn go_frame(&self, address: FileAddress) -> Option<GoFrame> {
        self.go_function(address)?.frame(address)
    }

    /// The stack slots of the Go function at `address` that can hold a pointer, as offsets from the stack pointer. A
    /// slot counts if any of the function's stack maps, which describe its frame at calls, marks it.
    pub fn go_pointer_slots(&self, address: FileAddress) -> Option<Vec<u64>> {
        self.go_function(address)?.pointer_slots(address)
    }

    /// Whether the binary has Go's table of functions, in a form that can be read.
    pub fn has_go_table(&self) -> bool {
        self.go().is_some()
    }

    /// The name and the entry address of every Go function.
    pub fn go_functions(&self) -> impl Iterator<Item = (&[u8], FileAddress)> {
        self.go().into_iter().flat_map(|table| table.functions()).map(|function| (function.raw_name(), function.entry))
    }

    /// The range of addresses of the Go function that contains `address`.
    pub fn go_code(&self, address: FileAddress) -> Option<Range<FileAddress>> {
        Some(self.go_function(address)?.range())
    }

    /// Go compiles a `go f(x)` or `defer f(x)` statement to a `wrapper` function that makes the call. This is the entry
    /// address of `f`, if the callee is always the same.
    pub fn go_wrapped(&self, wrapper: FileAddress) -> Option<FileAddress> {
        self.go_function(wrapper)?.wrapped()
    }

    /// Whether Go's runtime counts the function at `address` as a compiler-made wrapper. That includes the wrapper of a
    /// `go` statement, which has a line in the source.
    pub fn is_go_wrapper(&self, address: FileAddress) -> bool {
        self.go_function(address).is_some_and(|function| function.has_wrapper_id())
    }

    /// The Go source files that have contributed code, as the compiler named them.
    pub fn go_files(&self) -> impl Iterator<Item = &[u8]> {
        self.go().into_iter().flat_map(|table| table.file_names())
    }

    /// The word at the address `base + offset` of a Go binary, as it is once the file is loaded without a bias.
    pub fn go_word(&self, base: FileAddress, offset: u64) -> Option<u64> {
        self.go()?.data.word(base, offset)
    }

    /// The pointer at the address `base + offset` of a Go binary.
    pub fn go_pointer(&self, base: FileAddress, offset: u64) -> Option<FileAddress> {
        self.go()?.data.pointer(base, offset)
    }

    /// The name of the Go type whose descriptor is at this address, as `reflect` gives it: `[]main.job`.
    pub fn go_type_name(&self, descriptor: FileAddress) -> Option<String> {
        let table = self.go()?;
        table.data.type_name(table.types, descriptor)
    }

    /// The type descriptor of the elements of a Go pointer, array or slice type.
    pub fn go_element(&self, descriptor: FileAddress) -> Option<FileAddress> {
        self.go()?.data.element(descriptor)
    }

    /// The offset and the type descriptor of the field `name`, in the Go struct that `descriptor` describes.
    pub fn go_field(&self, descriptor: FileAddress, name: &str) -> Option<(u64, FileAddress)> {
        self.go()?.data.field(descriptor, name)
    }
}
