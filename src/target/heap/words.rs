//! Reads words at addresses that come from the program's memory, and so may be wrong.

use std::ops::Range;

use crate::base::address::Address;
use crate::target::process::MemoryImage;

/// The number of bytes that a [`Window`] reads at once.
const WINDOW_SIZE: u64 = 32 << 10;

pub fn words<const N: usize>(image: &MemoryImage, address: u64) -> Option<[u64; N]> {
    let mut words = [[0; 8]; N];
    image.read(Address::new(address), words.as_flattened_mut()).ok()?;
    Some(words.map(u64::from_le_bytes))
}

pub fn words_in(image: &MemoryImage, range: Range<u64>) -> Option<Vec<u64>> {
    let mut words = vec![[0; 8]; (range.end.checked_sub(range.start)? / 8) as usize];
    image.read(Address::new(range.start), words.as_flattened_mut()).ok()?;
    Some(words.into_iter().map(u64::from_le_bytes).collect())
}

/// Each two adjacent words in the `ranges`, with the address of the first.
pub fn pairs(image: &MemoryImage, ranges: &[Range<u64>]) -> impl Iterator<Item = (u64, [u64; 2])> {
    ranges.iter().flat_map(move |range| {
        let mut window = Window::new(image, range.end);
        range.clone().step_by(8).filter_map(move |address| Some((address, window.pair(address)?)))
    })
}

/// Reads ahead, for a walk that goes upwards in small steps.
pub struct Window<'a> {
    image: &'a MemoryImage,
    /// The address at which the walk ends.
    end: u64,
    start: u64,
    bytes: Vec<u8>,
}

impl<'a> Window<'a> {
    pub fn new(image: &'a MemoryImage, end: u64) -> Window<'a> {
        Window { image, end, start: 0, bytes: Vec::new() }
    }

    pub fn pair(&mut self, address: u64) -> Option<[u64; 2]> {
        if address < self.start || address - self.start + 16 > self.bytes.len() as u64 {
            self.start = address;
            self.bytes.resize(self.end.saturating_sub(address).min(WINDOW_SIZE) as usize, 0);
            if self.image.read(Address::new(address), &mut self.bytes).is_err() {
                self.bytes.clear();
            }
        }
        let (first, rest) = self.bytes[(address - self.start) as usize..].split_first_chunk()?;
        Some([u64::from_le_bytes(*first), u64::from_le_bytes(*rest.first_chunk()?)])
    }
}
