//! The search in one pass, held to the plain definition of reachability.

use std::ops::Range;

use propmon::internals::target::heap::{Graph, Reach};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// The memory lies across the boundary of two pages.
const BASE: u64 = 0x10_0000 - 256;
const WORDS: usize = 64;
const ADDRESSES: Range<u64> = BASE..BASE + 8 * WORDS as u64;

/// Objects that do not overlap, from the gap before each and its size.
fn laid_out(shapes: &[(u64, u64)]) -> Vec<Range<u64>> {
    let mut end = BASE;
    let place = |&(gap, size): &(u64, u64)| {
        end += gap + size;
        end - size..end
    };
    shapes.iter().map(place).collect()
}

fn naive(objects: &[Range<u64>], dead: &Range<u64>, memory: &[u64]) -> Vec<Reach> {
    let target = |word: u64| {
        let empty_array = || objects.iter().position(|object| object.end == word && object.end - object.start == 8);
        objects.iter().position(|object| object.contains(&word)).or_else(empty_array)
    };
    let mut pointers = Vec::new();
    for (address, &word) in ADDRESSES.step_by(8).zip(memory) {
        let owner = objects.iter().position(|object| object.start <= address && address + 8 <= object.end);
        pointers.extend(target(word).filter(|_| owner.is_some() || !dead.contains(&address)).map(|to| (owner, to)));
    }
    let mut reach = vec![Reach::Lost; objects.len()];
    for _ in objects {
        for &(from, to) in &pointers {
            if from.is_none_or(|from| reach[from] == Reach::Reachable) {
                reach[to] = Reach::Reachable;
            } else if reach[to] == Reach::Lost && from != Some(to) {
                reach[to] = Reach::IndirectlyLost;
            }
        }
    }
    reach
}

fn in_one_pass(objects: &[Range<u64>], dead: Range<u64>, memory: &[u64], split: usize) -> Vec<Reach> {
    let dead = [dead];
    let mut graph = Graph::new(objects.iter().cloned(), &dead).unwrap();
    let bytes = Vec::from_iter(memory.iter().flat_map(|word| word.to_le_bytes()));
    graph.scan(BASE, &bytes[..8 * split]);
    graph.scan(BASE + 8 * split as u64, &bytes[8 * split..]);
    graph.finish()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn one_pass_finds_what_repeated_marking_does(
        shapes in prop::collection::vec((0..12u64, 1..48u64), 0..16),
        dead in (ADDRESSES, 0..400u64),
        memory in prop::collection::vec(prop_oneof![2 => Just(0), 1 => ADDRESSES], WORDS),
        split in 0..WORDS,
    ) {
        let (objects, dead) = (laid_out(&shapes), dead.0..dead.0 + dead.1);
        prop_assert_eq!(in_one_pass(&objects, dead.clone(), &memory, split), naive(&objects, &dead, &memory));
    }
}

#[test]
fn objects_that_overlap_are_reached_together() {
    let objects = [BASE..BASE + 32, BASE + 16..BASE + 24, BASE + 32..BASE + 48];
    let reach = in_one_pass(&objects, 0..0, &[0, 0, 0, 0, 0, 0, BASE + 17], 0);
    assert_eq!(reach, [Reach::Reachable, Reach::Reachable, Reach::Lost]);
}
