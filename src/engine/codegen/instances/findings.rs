//! What a step does with a finding before it calls the tracer: it adds the former life of the key, and it counts a
//! copy of a violation that the tracer knows, so that the thread need not stop.

use super::{Binding, Table};
use crate::engine::codegen::emit::{Emit, Value};
use crate::engine::codegen::runtime::hash_table::hash_words;
use crate::engine::codegen::stacks::{IS_PARTIAL, StackTop, Unwinder};
use crate::engine::layout::field::Field;
use crate::engine::layout::findings::{copies, former_life};
use crate::engine::layout::table::{HASH_MULTIPLIER, Storage, finding, instance};
use crate::engine::layout::upcall::Upcall;
use crate::target::symbols::MOST_FRAMES;

/// Notes the former life of `instance`, which is about to end, in the table at `lives`. The move that ends it has
/// been recorded, and leaves the state `from`.
pub fn keep_former_life(table: Table, lives: u64, instance: Value, from: usize) {
    let e = table.e;
    let history = &table.layout.history;
    let key = digest_of_keys(table, &table.comparable_at(instance));
    let slot = former_life_slot(table, lives, key);
    let [before, last] = latest_headers(table, instance);
    let entered = match history.entered {
        _ if !table.layout.loops[from] => before,
        Some(entered) => e.load(instance, entered),
        None => e.word(0),
    };
    let moves = [e.load(instance, history.first), entered, last];
    for (index, &header) in moves.iter().enumerate() {
        e.store(slot, former_life::MOVES.nth(index), header);
    }
    e.store(slot, former_life::CHECK, check_word(table, key, moves));
}

/// Starts to fetch the memory that [`keep_former_life`] will need for the `instance` with the key `binding`, so that its
/// cache misses overlap with that of the lookup.
pub fn prefetch_former_life(table: Table, lives: u64, binding: &Binding, instance: Value) {
    let history = &table.layout.history;
    table.e.prefetch(instance, (history.first.offset + history.entry_size) as u64);
    if !table.stored_kinds.text_keys {
        table.e.prefetch(former_life_slot(table, lives, digest_of_keys(table, binding)), 0);
    }
}

/// The headers of the last two moves of `instance`, the older first. A move that it has not made yet is its first one
/// again, and with no moves at all, both are garbage.
fn latest_headers(table: Table, instance: Value) -> [Value; 2] {
    let e = table.e;
    let history = &table.layout.history;
    let cursor = e.load(instance, instance::CURSOR);
    let last = e.sub(e.and(cursor, !instance::WRAPPED), e.flag(e.ne(cursor, 0)));
    let has_just_wrapped = e.eq(cursor, instance::WRAPPED | 2);
    let before = e.select(has_just_wrapped, history.depth, e.sub(last, e.flag(e.ne(last, 0))));
    [before, last].map(|position| e.load(e.add(instance, e.mul(position, history.entry_size)), history.first))
}

/// One word that stands for the keys in `binding`. A single key that is no string stands for itself.
fn digest_of_keys(table: Table, binding: &Binding) -> Value {
    match table.digests(binding)[..] {
        [only] => only,
        ref several => hash_words(table.e, several.iter().copied()),
    }
}

/// The address of the slot for `key`. Numbers below 131,072 all get different slots, and so do the 16-byte-aligned
/// addresses in one aligned range of 2 MiB. Nearby addresses get nearby slots, which saves cache misses.
fn former_life_slot(table: Table, lives: u64, key: Value) -> Value {
    const ALIGNMENT: u32 = 4;
    const BITS: u32 = former_life::SLOT_BITS;
    let e = table.e;
    let rotated = e.xor(e.shr(key, ALIGNMENT), e.shl(key, BITS - ALIGNMENT));
    let rest = e.shr(e.mul(e.shr(key, BITS + ALIGNMENT), HASH_MULTIPLIER), 64 - BITS);
    let index = e.and(e.xor(rotated, rest), (1u64 << BITS) - 1);
    e.add(e.shl(index, former_life::SIZE_BITS), lives)
}

fn check_word(table: Table, key: Value, moves: [Value; former_life::MOVE_COUNT]) -> Value {
    let e = table.e;
    moves.into_iter().fold(e.mul(key, HASH_MULTIPLIER), |check, header| e.add(e.rotate(check, 7), header))
}

/// What the function of [`emit_report`] is given.
pub struct Reported {
    pub top: StackTop,
    /// The shard that holds the finding, which concerns an instance.
    pub shard: Value,
    /// A word that tells apart the sites of the event, where `top` does not.
    pub site: Value,
    /// Nonzero if the state in which the instance failed has a self-loop.
    pub loops: Value,
}

impl Reported {
    pub const PARAMETERS: usize = 6;

    pub fn of_parameters(given: &[Value]) -> Reported {
        Reported { top: StackTop::of_parameters(given), shard: given[3], site: given[4], loops: given[5] }
    }

    pub fn as_arguments(&self) -> Vec<Value> {
        [self.top.as_arguments(), [self.shard, self.site, self.loops]].concat()
    }
}

/// Emits the function that reports a finding, and returns the tracer's answer. With an `unwinder`, it counts a violation
/// that the tracer already knows, and then returns zero.
pub fn emit_report(table: Table, storage: Storage, unwinder: Option<Unwinder>, reported: &Reported) -> Value {
    let e = table.e;
    let runtime = table.library.runtime;
    let shard = reported.shard;
    let instance = e.load(shard, finding::INSTANCE);
    if let Some((unwinder, known)) = unwinder.zip(storage.copies) {
        let try_signature = |hash: Value, field: Field| {
            let signature = e.or(hash, 1);
            e.store(shard, field, signature);
            count_if_known(e, runtime.shared + known, signature, || e.leave(0));
        };
        // A timeout has no stack of its own.
        let digest = e.variable(0);
        e.when(reported.top.stack_pointer, || e.set(digest, unwinder.digest(e, reported.top, e.word(MOST_FRAMES))));
        let backtrace = e.word(digest);
        e.store(shard, finding::COARSE_SIGNATURE, 0);
        e.when(e.eq(e.and(backtrace, IS_PARTIAL), 0), || {
            let coarse = coarse_hash(table, reported, instance, backtrace);
            try_signature(coarse, finding::COARSE_SIGNATURE);
            try_signature(fine_hash(table, instance, coarse), finding::FINE_SIGNATURE);
        });
    }
    if let Some(lives) = storage.former_lives {
        let key = digest_of_keys(table, &table.comparable_at(instance));
        let slot = former_life_slot(table, lives, key);
        let moves = std::array::from_fn(|index| e.load_fresh(slot, former_life::MOVES.nth(index)));
        let is_own = e.eq(e.load_fresh(slot, former_life::CHECK), check_word(table, key, moves));
        for (index, &header) in moves.iter().enumerate() {
            e.store(shard, finding::FORMER_LIFE.nth(index), e.select(is_own, header, 0));
        }
    }
    runtime.upcall(e, Upcall::ReportFinding, storage.number, shard)
}

/// Counts a violation if its `signature` is in the table of copies at the address `known`, and then runs `leave`, which
/// must end in a jump.
pub fn count_if_known(e: &Emit, known: u64, signature: Value, leave: impl FnOnce()) {
    let first = e.shr(signature, 64 - copies::INDEX_BITS);
    e.count_up(copies::PROBES, |probe| {
        let entry = e.add(e.shl(e.add(first, probe), copies::ENTRY_BITS), known);
        e.when(e.eq(e.load_acquire_fresh(entry, copies::SIGNATURE), signature), || {
            e.increase_atomically(entry, copies::COUNT, 1);
            leave();
        });
    });
}

/// A hash of all that decides whether a finding is a violation, and in which group that is listed. The history of a
/// property without keys counts for nothing: see `Violation::own_moves`.
fn coarse_hash(table: Table, reported: &Reported, instance: Value, backtrace: Value) -> Value {
    let e = table.e;
    let history = &table.layout.history;
    let of_instance = |field: Field| e.load(instance, field);
    let mut words = vec![backtrace, reported.site];
    words.extend([instance::STATE, instance::LEFT_INITIAL].map(of_instance));
    words.extend([finding::CAUSE, finding::FAILURE].map(|field| e.load(reported.shard, field)));
    if table.layout.keys > 0 {
        let has_moved = of_instance(instance::CURSOR);
        words.push(e.select(has_moved, of_instance(history.first), 0));
        words.extend(history.entered.map(of_instance));
        // A state without a self-loop was entered by one of the last two moves, as the violation may be a move itself.
        let latest = hash_words(e, latest_headers(table, instance));
        words.push(e.select(reported.loops, 0, e.select(has_moved, latest, 0)));
    }
    hash_words(e, words)
}

/// A hash of the `coarse` one and of all moves that a suppression could match. Their order and number are left out, so
/// that a loop soon stops making new hashes.
fn fine_hash(table: Table, instance: Value, coarse: Value) -> Value {
    let e = table.e;
    let history = &table.layout.history;
    let header = |position: Value| e.load(e.add(instance, e.mul(position, history.entry_size)), history.first);
    let set = e.variable(0);
    if table.layout.keys > 0 {
        e.count_up(e.min(e.load(instance, instance::CURSOR), history.entries()), |position| {
            let is_repeated = e.block();
            e.count_up(position, |earlier| e.jump_if(e.eq(header(earlier), header(position)), is_repeated));
            e.set(set, e.add(set, hash_words(e, [header(position), coarse])));
            e.place(is_repeated);
        });
    }
    hash_words(e, [coarse, e.word(set)])
}
