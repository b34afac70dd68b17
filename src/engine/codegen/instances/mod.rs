//! The table of a property's instances, in generated code: finding, creating and discarding them.
//!
//! `bias` lets a thread move an instance without a lock. `joins` finds the instances of an event that binds only some
//! slice names. `findings` keeps what a report needs of an instance that has ended, and reports one that has failed.
//! `timers` queues the instances that wait for a timeout.

pub mod bias;
pub mod findings;
pub mod joins;
pub mod timers;

use super::emit::{Block, Emit, Value};
use super::expression::arithmetic::Tagged;
use super::expression::{Library, load_tagged};
use super::runtime::hash_table::{bucket, bucket_hash, hash_words, is_small, locality_hash, push, remove_entry};
use crate::engine::layout::field::{Field, WORD};
use crate::engine::layout::instance_layout::{Domain, InstanceLayout};
use crate::engine::layout::kinds::{Kinds, StoredKinds};
use crate::engine::layout::memory::shared;
use crate::engine::layout::table::{CACHE_LINE, entry, instance, shard};
use crate::engine::layout::value::tag;

/// A monitored object's state is initialised by copying a template or another object. A copy of up to this many words
/// is unrolled, and a longer one is a loop.
const UNROLLED_WORDS: usize = 16;

/// The key that identifies a monitored object, in generated code: values for some or all of the names in the property's
/// `slice on` clause.
#[derive(Clone)]
pub struct Binding {
    /// One word for each name in the property's `slice on` clause: its value, or zero if this key leaves the name out.
    pub keys: Vec<Value>,
    /// Bit masks that say which of `keys` are present, and which of those are strings or floats, in the format of
    /// [`entry::IDENTITY`].
    pub identity: Value,
    /// Bit masks that say which of `keys` a report prints as addresses or as negative numbers, in the format of
    /// [`instance::KEY_FORMATS`].
    pub key_formats: Value,
}

/// Generates the code that finds, creates and frees entries in a property's hash table, which holds one instance of its
/// state machine for each monitored object.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    pub e: &'a Emit,
    pub library: Library<'a>,
    pub layout: &'a InstanceLayout,
    pub stored_kinds: &'a StoredKinds,
}

impl Table<'_> {
    /// Builds an object's lookup key from `values`, which has one element for each name in the property's `slice on`
    /// clause, or `None` where the event does not supply that name.
    pub fn binding(&self, values: &[Option<Tagged>]) -> Binding {
        let e = self.e;
        let mut identity = e.word(0);
        let mut key_formats = e.word(0);
        for (key, value) in values.iter().enumerate().filter_map(|(key, value)| Some((key, (*value)?))) {
            identity = e.or(identity, 1u64 << key);
            for (kind, tag, shift) in
                [(Kinds::TEXT, tag::TEXT, entry::TEXT_KEYS), (Kinds::FLOAT, tag::FLOAT, entry::FLOAT_KEYS)]
            {
                if value.kinds.has(kind) {
                    identity = e.or(identity, e.shl(e.flag(e.eq(value.tag, tag)), shift as usize + key));
                }
            }
            let negative = e.shl(e.flag(e.eq(value.tag, tag::NEGATIVE)), instance::NEGATIVE_KEYS);
            key_formats = e.or(key_formats, e.shl(e.or(e.flag(e.eq(value.tag, tag::ADDRESS)), negative), key));
        }
        let keys = values.iter().map(|value| value.map_or_else(|| e.word(0), |value| value.word)).collect();
        Binding { keys, identity, key_formats }
    }

    /// The fork depth of this process, as an instance holds it.
    pub fn generation(&self) -> Value {
        self.e.and(self.e.load(self.library.runtime.shared, shared::GENERATION), u32::from(u16::MAX))
    }

    /// Loads the key values of the instance at `address`, or those that [`Table::spill`] wrote there.
    pub fn binding_at(&self, address: Value) -> Binding {
        Binding { key_formats: self.e.load(address, instance::KEY_FORMATS), ..self.comparable_at(address) }
    }

    /// Loads the key of the hash table entry at `address`, for a comparison. Unlike `binding_at`, it skips the flags
    /// that say how a report prints the key, since Cranelift would not drop that unused load.
    pub fn comparable_at(&self, address: Value) -> Binding {
        let e = self.e;
        let keys = (0..self.layout.keys).map(|key| e.load(address, entry::KEYS.nth(key))).collect();
        Binding { keys, identity: e.load(address, entry::IDENTITY), key_formats: e.word(0) }
    }

    /// Reserves stack space to which [`Table::spill`] can write an object's key values, and returns its address.
    pub fn binding_slot(&self) -> Value {
        self.e.local_words(entry::KEYS.nth(self.layout.keys).offset as usize / 8)
    }

    /// Writes the key values `binding` to the stack space `slot`, at the offsets that they have in an instance, so that
    /// they can be passed to a function by address. Returns `slot`.
    pub fn spill(&self, binding: &Binding, slot: Value) -> Value {
        let e = self.e;
        for (key, &word) in binding.keys.iter().enumerate() {
            e.store(slot, entry::KEYS.nth(key), word);
        }
        e.store(slot, entry::IDENTITY, binding.identity);
        e.store(slot, instance::KEY_FORMATS, binding.key_formats);
        slot
    }

    /// Keeps only those key values of `binding` whose bits are set in the mask `domain`, and zeroes the others.
    pub fn project(&self, binding: &Binding, domain: Value) -> Binding {
        let e = self.e;
        let kept = |(key, &word): (usize, &Value)| e.select(e.and(domain, 1u64 << key), word, 0);
        Binding {
            keys: binding.keys.iter().enumerate().map(kept).collect(),
            identity: e.and(binding.identity, e.mul(domain, 1 | 1 << entry::TEXT_KEYS | 1 << entry::FLOAT_KEYS)),
            key_formats: binding.key_formats,
        }
    }

    /// Merges two partial keys, which must agree where they overlap. The values whose bits are set in the mask `domain`
    /// come from `binding`, and the rest from `other`.
    pub fn join(&self, binding: &Binding, domain: Domain, other: &Binding) -> Binding {
        let pick = |key: usize| if domain >> key & 1 == 1 { binding.keys[key] } else { other.keys[key] };
        Binding {
            keys: (0..self.layout.keys).map(pick).collect(),
            identity: self.e.or(binding.identity, other.identity),
            key_formats: self.e.or(binding.key_formats, other.key_formats),
        }
    }

    /// Emits a branch on the type of the key with the index `key`: `text` runs if the type bits in `identity` say that
    /// it is a string, and `other` runs if not.
    fn by_key_kind(&self, identity: Value, key: usize, text: impl FnOnce(), other: impl FnOnce()) {
        if self.stored_kinds.text_keys {
            self.e.either(self.e.and(identity, 1u64 << (entry::TEXT_KEYS as usize + key)), text, other);
        } else {
            other();
        }
    }

    /// One word to hash for each part of the composite key `binding`: the value itself, or for a string the hash of its
    /// bytes.
    pub fn digests(&self, binding: &Binding) -> Vec<Value> {
        let e = self.e;
        let digest = |(key, &word): (usize, &Value)| {
            let digest = e.variable(word);
            self.by_key_kind(binding.identity, key, || e.set(digest, self.library.texts.hash(e, word)), || ());
            e.word(digest)
        };
        binding.keys.iter().enumerate().map(digest).collect()
    }

    pub fn hash(&self, binding: &Binding) -> Value {
        self.hash_of(&self.digests(binding))
    }

    pub fn hash_of(&self, digests: &[Value]) -> Value {
        match digests {
            &[digest] if self.layout.is_short_lived => locality_hash(self.e, digest),
            _ => bucket_hash(self.e, hash_words(self.e, digests.iter().copied())),
        }
    }

    /// Emits a comparison of the composite keys `left` and `right`, with strings compared by content. It falls through
    /// if they are equal, and else jumps to `otherwise`.
    pub fn require_equal(&self, left: &Binding, right: &Binding, otherwise: Block) {
        let e = self.e;
        e.jump_if(e.ne(left.identity, right.identity), otherwise);
        for (key, (&one, &other)) in left.keys.iter().zip(&right.keys).enumerate() {
            self.by_key_kind(
                left.identity,
                key,
                || e.jump_if(self.library.texts.compare(e, one, other), otherwise),
                || e.jump_if(e.ne(one, other), otherwise),
            );
        }
    }

    /// Searches the hash chain for `hash` in `shard` for the entry whose key is exactly `binding`. The result is its
    /// address, or zero.
    pub fn find(&self, shard: Value, binding: &Binding, hash: Value) -> Value {
        let e = self.e;
        let cursor = e.variable(e.load(bucket(e, shard, hash), WORD));
        e.repeat(|done| {
            let candidate = e.word(cursor);
            let different = e.cold_block();
            e.jump_unless(candidate, done);
            self.require_equal(binding, &self.comparable_at(candidate), different);
            e.jump(done);
            e.place(different);
            e.set(cursor, e.load(candidate, entry::NEXT));
        });
        e.word(cursor)
    }

    /// Writes the key `binding` into the entry `new`, with its own copies of any strings, and inserts the entry into
    /// the hash table of `shard`.
    pub fn insert(&self, shard: Value, new: Value, binding: &Binding) {
        let e = self.e;
        for (key, &word) in binding.keys.iter().enumerate() {
            let field = entry::KEYS.nth(key);
            let copy = || e.store(new, field, self.library.texts.copy(e, shard, word));
            self.by_key_kind(binding.identity, key, copy, || e.store(new, field, word));
        }
        e.store(new, entry::IDENTITY, binding.identity);
        e.store(new, entry::HASH, self.hash(binding));
        self.library.runtime.insert(e, shard, new);
    }

    /// Takes the entry `old` out of the table of `shard`, and frees those of its keys that are strings.
    pub fn remove(&self, shard: Value, old: Value) {
        let e = self.e;
        let binding = self.binding_at(old);
        remove_entry(e, shard, old);
        for (key, &word) in binding.keys.iter().enumerate() {
            self.by_key_kind(binding.identity, key, || self.library.texts.free(e, shard, word), || ());
        }
    }

    /// Emits `body` for each variable of the instance `holder` that holds a string. `body` gets the variable's field
    /// and the string.
    fn each_text_variable(&self, holder: Value, body: impl Fn(Field, Value)) {
        for (index, &kinds) in
            self.stored_kinds.variables.iter().enumerate().filter(|(_, kinds)| kinds.has(Kinds::TEXT))
        {
            let field = self.layout.variable(index);
            let value = load_tagged(self.e, holder, field, kinds);
            self.e.when(self.e.eq(value.tag, tag::TEXT), || body(field, value.word));
        }
    }

    /// Replaces each string in the variables of the instance `holder` by a new copy. The old strings are not freed.
    fn copy_texts(&self, shard: Value, holder: Value) {
        let e = self.e;
        self.each_text_variable(holder, |field, text| e.store(holder, field, self.library.texts.copy(e, shard, text)));
    }

    pub fn free_texts(&self, shard: Value, holder: Value) {
        self.each_text_variable(holder, |_, text| self.library.texts.free(self.e, shard, text));
    }

    /// Keeps the present strings in a monitored object's variables alive, so that a report can show them after
    /// assignments have replaced them. The originals move to the stack, and the object `holder` gets copies. Pass the
    /// result to [`Table::free_texts`].
    pub fn set_texts_aside(&self, shard: Value, holder: Value) -> Value {
        let e = self.e;
        let layout = self.layout;
        let aside = e.local_words(layout.lineage().offset as usize / 8);
        for field in (0..2 * layout.variables).map(|word| layout.variable(0).nth(word)) {
            e.store(aside, field, e.load(holder, field));
        }
        self.copy_texts(shard, holder);
        aside
    }

    /// Emits the function that creates an instance for a new key: it clones the instance `source`, gives the clone the
    /// key values at `binding_at`, and inserts it into the hash table. It returns the clone, or zero if memory has run
    /// out. The caller updates the per-state counts.
    pub fn emit_create(&self, shard: Value, source: Value, binding_at: Value) -> Value {
        let e = self.e;
        let layout = self.layout;
        let binding = self.binding_at(binding_at);
        // While the table is small, each instance gets whole cache lines, to avoid false sharing between threads.
        let size = layout.instance_size() as u64;
        let size = e.select(is_small(e, shard), size.next_multiple_of(CACHE_LINE), size);
        let new = self.library.runtime.allocate(e, shard, e.add(shard, shard::FREE_INSTANCES.offset), size);
        e.rarely(e.eq(new, 0), || e.leave(0));
        let copy_word = |field, offset| e.store(e.add(new, offset), field, e.load(e.add(source, offset), field));
        let copy_words = |from: Field, count: Value| e.count_up(count, |index| copy_word(from, e.shl(index, 3)));
        copy_word(Field::word(instance::STATE.offset), e.word(0));
        e.store(new, instance::KEY_FORMATS, binding.key_formats);
        let words = (layout.history.first.offset - layout.variable(0).offset) as usize / 8;
        if words <= UNROLLED_WORDS {
            for word in 0..words {
                copy_word(layout.variable(0).nth(word), e.word(0));
            }
        } else {
            copy_words(layout.variable(0), e.word(words));
        }
        // Past transitions need copying only if `source` can be a live object, as when the state for `(table,
        // iterator)` is cloned from that for `(table)`. Without such `joins`, `source` is always the blank template.
        if layout.joins {
            let entries = e.min(e.load(source, instance::CURSOR), layout.history.entries());
            copy_words(layout.history.first, e.mul(entries, layout.history.entry_size / 8));
        }
        if layout.joins && !layout.queues.is_empty() {
            self.copy_timer(source, new);
        }
        self.copy_texts(shard, new);
        if layout.joins {
            e.when(binding.identity, || self.extend_lineage(shard, new));
        }
        self.insert(shard, new, &binding);
        new
    }

    /// Appends the next tick of the shard's logical clock to the lineage of the instance `new`: the times at which it
    /// and its ancestors were cloned. A lookup compares lineages to choose among instances that each have part of a
    /// key.
    fn extend_lineage(&self, shard: Value, new: Value) {
        let e = self.e;
        let done = e.block();
        e.increase(shard, shard::CLOCK, 1);
        for field in (0..self.layout.lineage_length()).map(|place| self.layout.lineage().nth(place)) {
            e.when(e.eq(e.load(new, field), u64::MAX), || {
                e.store(new, field, e.load(shard, shard::CLOCK));
                e.jump(done);
            });
        }
        e.place(done);
    }

    /// Emits the function that removes the instance `old` from the hash table and frees it. The caller must already
    /// have subtracted it from its state's count.
    pub fn emit_discard(&self, shard: Value, old: Value) -> Value {
        let e = self.e;
        self.free_texts(shard, old);
        self.remove(shard, old);
        push(e, e.add(shard, shard::FREE_INSTANCES.offset), old);
        e.word(0)
    }
}
