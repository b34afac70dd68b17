//! The two kinds of address, and the load bias that lies between them.
//!
//! The loader may put a module anywhere, so the address of a function in its file differs from its address in a
//! process. The two have separate types, and only a [`LoadBias`] turns one into the other:
//!
//! ```text
//! FileAddress ── bias.to_process ──▶ Address
//!      0x1139 ◀── bias.to_file ───── 0x5555_5555_5139
//! ```
//!
//! Addresses come from files and from the target's memory, either of which may be damaged. So `+` and `-` wrap around,
//! and nothing here panics.
//!
//! A plain `u64` remains for a word that only may be an address: the contents of a register, an argument of a system
//! call, or a word of Go's heap. The engine uses `u64` too, because its memory may be the target's or the tracer's.

use std::fmt;
use std::ops::{Add, AddAssign, Range, Sub};

/// Defines a kind of address. Offsets and lengths are plain `u64`s.
macro_rules! address_type {
    ($(#[$documentation:meta])* $name:ident) => {
        $(#[$documentation])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u64);

        impl $name {
            pub const ZERO: $name = $name(0);
            pub const MAX: $name = $name(u64::MAX);

            pub const fn new(number: u64) -> $name {
                $name(number)
            }

            /// The address as a plain number, for a register, a system call or generated code.
            pub const fn get(self) -> u64 {
                self.0
            }

            pub fn to_le_bytes(self) -> [u8; 8] {
                self.0.to_le_bytes()
            }

            /// The address `offset` bytes on, or back if `offset` is negative. It wraps around.
            pub fn offset_by(self, offset: i64) -> $name {
                $name(self.0.wrapping_add_signed(offset))
            }

            pub fn checked_add(self, offset: u64) -> Option<$name> {
                self.0.checked_add(offset).map($name)
            }

            pub fn saturating_add(self, offset: u64) -> $name {
                $name(self.0.saturating_add(offset))
            }

            pub fn saturating_sub(self, offset: u64) -> $name {
                $name(self.0.saturating_sub(offset))
            }

            /// The number of bytes from `base` up to this address. `None` if this address is below `base`.
            pub fn offset_from(self, base: $name) -> Option<u64> {
                self.0.checked_sub(base.0)
            }

            /// The nearest multiple of `alignment` at or below this address. `alignment` is a power of two.
            pub fn align_down(self, alignment: u64) -> $name {
                $name(self.0 & alignment.wrapping_neg())
            }

            /// This address and those that follow it, in order. It wraps around.
            pub fn upwards(self) -> impl Iterator<Item = $name> {
                (0..u64::MAX).map(move |offset| self + offset)
            }

            /// Every address in `range`. Stable Rust can iterate only over ranges of its own types.
            pub fn each_in(range: Range<$name>) -> impl Iterator<Item = $name> + Clone {
                $name::every(1, range)
            }

            /// Every `step`th address in `range`, from its start.
            pub fn every(step: u64, range: Range<$name>) -> impl Iterator<Item = $name> + Clone {
                (range.start.0..range.end.0).step_by(step.max(1) as usize).map($name)
            }

            /// The addresses that a range of plain numbers stands for.
            pub fn new_range(numbers: Range<u64>) -> Range<$name> {
                $name(numbers.start)..$name(numbers.end)
            }
        }

        impl Add<u64> for $name {
            type Output = $name;

            fn add(self, offset: u64) -> $name {
                $name(self.0.wrapping_add(offset))
            }
        }

        impl AddAssign<u64> for $name {
            fn add_assign(&mut self, offset: u64) {
                *self = *self + offset;
            }
        }

        impl Sub<u64> for $name {
            type Output = $name;

            fn sub(self, offset: u64) -> $name {
                $name(self.0.wrapping_sub(offset))
            }
        }

        impl Sub for $name {
            type Output = u64;

            fn sub(self, base: $name) -> u64 {
                self.0.wrapping_sub(base.0)
            }
        }

        impl fmt::LowerHex for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                fmt::LowerHex::fmt(&self.0, formatter)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                write!(formatter, "{}({:#x})", stringify!($name), self.0)
            }
        }
    };
}

address_type! {
    /// An address as an ELF file and its debug information state it. It is the same in every run, and is not an offset
    /// into the file.
    FileAddress
}

address_type! {
    /// An address in a running process.
    Address
}

impl Address {
    /// The nearest multiple of `alignment` at or above this address. `alignment` is a power of two.
    pub fn align_up(self, alignment: u64) -> Address {
        (self + alignment.wrapping_sub(1)).align_down(alignment)
    }

    /// The ends of `range` as plain numbers.
    pub fn get_range(range: &Range<Address>) -> Range<u64> {
        range.start.0..range.end.0
    }
}

/// An address in the process is an integer to the expressions of a property.
impl From<Address> for i128 {
    fn from(address: Address) -> i128 {
        address.0.into()
    }
}

/// The amount that the loader has added to every address of one module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoadBias(u64);

impl LoadBias {
    /// The bias of a module that lies at the addresses which its file states.
    pub const ZERO: LoadBias = LoadBias(0);

    pub const fn new(amount: u64) -> LoadBias {
        LoadBias(amount)
    }

    /// The bias of a module whose byte at `in_file` has been loaded at `in_process`.
    pub fn between(in_file: FileAddress, in_process: Address) -> LoadBias {
        LoadBias(in_process.0.wrapping_sub(in_file.0))
    }

    /// The bias as a plain number, for generated code.
    pub const fn get(self) -> u64 {
        self.0
    }

    pub fn to_process(self, address: FileAddress) -> Address {
        Address(address.0.wrapping_add(self.0))
    }

    pub fn to_file(self, address: Address) -> FileAddress {
        FileAddress(address.0.wrapping_sub(self.0))
    }
}

impl fmt::LowerHex for LoadBias {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::LowerHex::fmt(&self.0, formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_may_be_loaded_below_the_addresses_in_its_file() {
        let bias = LoadBias::between(FileAddress::new(0x40_0000), Address::new(0x1_0000));
        assert_eq!(bias.to_process(FileAddress::new(0x40_1139)), Address::new(0x1_1139));
        assert_eq!(bias.to_file(Address::new(0x1_1139)), FileAddress::new(0x40_1139));
    }

    #[test]
    fn arithmetic_wraps_around() {
        assert_eq!(Address::MAX + 1, Address::ZERO);
        assert_eq!(Address::ZERO - 1, Address::MAX);
        assert_eq!(Address::ZERO - Address::MAX, 1);
        assert_eq!(Address::ZERO.offset_from(Address::MAX), None);
        assert_eq!(Address::MAX.upwards().nth(1), Some(Address::ZERO));
    }
}
