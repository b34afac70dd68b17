//! What a step does with a finding before it calls the tracer: it adds the former life of the key, and it counts a
//! copy of a violation that the tracer knows, so that the thread need not stop.

use super::Table;
use crate::engine::codegen::emit::Value;
use crate::engine::codegen::runtime::hash_table::hash_words;
use crate::engine::codegen::stacks::{StackTop, Unwinder};
use crate::engine::layout::field::Field;
use crate::engine::layout::findings::{copies, former_life};
use crate::engine::layout::history::HistoryLayout;
use crate::engine::layout::table::{HASH_MULTIPLIER, Storage, finding, instance};
use crate::engine::layout::upcall::Upcall;

/// Notes the former life of `instance`, which is about to end, in the table at `lives`. `last` is the header of the
/// move that ends it.
pub fn keep_former_life(table: Table, lives: u64, instance: Value, last: Value) {
    let e = table.e;
    let history = &table.layout.history;
    let key = digest_of_keys(table, instance);
    let slot = former_life_slot(table, lives, key);
    let entered = history.entered.map_or_else(|| e.word(0), |entered| e.load(instance, entered));
    let moves = [e.load(instance, history.first), entered, last];
    for (index, &header) in moves.iter().enumerate() {
        e.store(slot, former_life::MOVES.nth(index), header);
    }
    e.store(slot, former_life::CHECK, check_word(table, key, moves));
}

/// One word that stands for the keys of `instance`. A single key that is no string stands for itself.
fn digest_of_keys(table: Table, instance: Value) -> Value {
    match table.digests(&table.comparable_at(instance))[..] {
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

/// Emits the function that reports the finding in `shard`, which concerns an instance, and returns the tracer's answer.
/// With an `unwinder`, it counts a violation that the tracer already knows, and then returns zero.
pub fn emit_report(table: Table, storage: Storage, unwinder: Option<Unwinder>, shard: Value, top: StackTop) -> Value {
    let e = table.e;
    let runtime = table.library.runtime;
    let instance = e.load(shard, finding::INSTANCE);
    if let Some((unwinder, known)) = unwinder.zip(storage.copies) {
        let backtrace = unwinder.digest(e, runtime, top);
        let signature = e.select(backtrace, e.or(signature(table, shard, instance, backtrace), 1), 0);
        e.store(shard, finding::SIGNATURE, signature);
        let first = e.shr(signature, 64 - copies::INDEX_BITS);
        e.count_up(e.select(signature, copies::PROBES, 0), |probe| {
            let entry = e.add(e.shl(e.add(first, probe), copies::ENTRY_BITS), runtime.shared + known);
            e.when(e.eq(e.load_acquire_fresh(entry, copies::SIGNATURE), signature), || {
                e.increase_atomically(entry, copies::COUNT, 1);
                e.leave(0);
            });
        });
    }
    if let Some(lives) = storage.former_lives {
        let key = digest_of_keys(table, instance);
        let slot = former_life_slot(table, lives, key);
        let moves = std::array::from_fn(|index| e.load_fresh(slot, former_life::MOVES.nth(index)));
        let is_own = e.eq(e.load_fresh(slot, former_life::CHECK), check_word(table, key, moves));
        for (index, &header) in moves.iter().enumerate() {
            e.store(shard, finding::FORMER_LIFE.nth(index), e.select(is_own, header, 0));
        }
    }
    runtime.upcall(e, Upcall::ReportFinding, storage.number, shard)
}

/// A hash of all that decides whether a finding is a violation, whether that is suppressed, and in which group it is
/// listed. Of the latest moves, only the set of their headers counts, so that a loop soon stops making new signatures.
fn signature(table: Table, shard: Value, instance: Value, backtrace: Value) -> Value {
    let e = table.e;
    let HistoryLayout { first, entered, entry_size, .. } = table.layout.history;
    let header = |position: Value| e.load(e.add(instance, e.mul(position, entry_size)), first);
    let used = e.min(e.load(instance, instance::CURSOR), table.layout.history.entries());
    let set = e.variable(0);
    e.count_up(used, |position| {
        let is_repeated = e.block();
        e.count_up(position, |earlier| e.jump_if(e.eq(header(earlier), header(position)), is_repeated));
        e.set(set, e.add(set, hash_words(e, [header(position), backtrace])));
        e.place(is_repeated);
    });
    let of_instance = |field: Field| e.load(instance, field);
    let mut words = vec![backtrace, e.word(set), e.select(used, of_instance(first), 0)];
    words.extend([instance::STATE, instance::LEFT_INITIAL].into_iter().chain(entered).map(of_instance));
    words.extend([finding::CAUSE, finding::FAILURE].map(|field| e.load(shard, field)));
    hash_words(e, words)
}
