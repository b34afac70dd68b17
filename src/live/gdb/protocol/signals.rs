//! Translates between Linux's signal numbers and those of the remote protocol, which are the same on every system.

use gdbstub::common::Signal;

const UNKNOWN: u8 = 143;
/// The numbers that GDB's remote protocol uses for Linux's signals 1 to 31.
const CLASSIC: [u8; 31] = [
    1, 2, 3, 4, 5, 6, 10, 8, 9, 30, 11, 31, 13, 14, 15, UNKNOWN, 20, 19, 17, 18, 21, 22, 16, 24, 25, 26, 27, 28, 23,
    32, 12,
];

pub fn to_gdb(signal: i32) -> Signal {
    Signal(match signal {
        0 => 0,
        1..=31 => CLASSIC[signal as usize - 1],
        32 => 77,
        33..=63 => signal as u8 + 12,
        64 => 78,
        _ => UNKNOWN,
    })
}

/// Linux's number for `signal`. It is 0 for no signal, and for one that Linux lacks.
pub fn from_gdb(signal: Option<Signal>) -> i32 {
    (1..=64).find(|&number| Some(to_gdb(number)) == signal).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_signal_keeps_its_name_and_comes_back() {
        for signal in (1..=64).filter(|&signal| signal != libc::SIGSTKFLT) {
            let name = to_gdb(signal).to_string();
            assert_eq!(name.split(' ').next(), Some(crate::target::process::signal_name(signal).as_str()));
            assert_eq!(from_gdb(Some(to_gdb(signal))), signal);
        }
    }
}
