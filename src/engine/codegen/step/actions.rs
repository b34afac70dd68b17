//! The actions of a branch, in generated code. The fast and the slow path share this.
//!
//! For an action that reaches beyond the monitor, the step only computes the values, and the tracer carries it out.

use super::StepContext;
use super::order::Ordering;
use crate::engine::bound::{BoundAction, Piece, Statement, StoreType};
use crate::engine::codegen::emit::Value;
use crate::engine::codegen::expression::arithmetic::{Escape, Tagged};
use crate::engine::codegen::expression::{Evaluator, load_tagged, store_tagged};
use crate::engine::codegen::instances::Table;
use crate::engine::layout::descriptors::intern;
use crate::engine::layout::field::WORD;
use crate::engine::layout::kinds::Kinds;
use crate::engine::layout::memory::shared;
use crate::engine::layout::time::timer;
use crate::engine::layout::upcall::Upcall;
use crate::engine::layout::value::tag;

/// Generates the code for a transition's actions, such as assignments and `print`, on the state of one monitored
/// object.
pub struct Actions<'a> {
    pub step: &'a StepContext<'a>,
    /// The code generator for the expressions in a transition's actions. It reads the property's variables from
    /// `instance`, the monitored object's state.
    pub evaluator: Evaluator<'a>,
    pub instance: Value,
    /// The locked shard of the hash table, whose allocator makes copies of strings. `None` on the lock-free fast path,
    /// which never assigns a string.
    pub shard: Option<Value>,
    /// The error exit, to which generated code jumps if an action's expression fails, as on an unreadable address.
    pub escape: Escape,
    /// A hook that is called before each expression of an action is emitted, such as the right side of an assignment.
    /// It lets the caller record which expression a report should blame if evaluation fails.
    pub before_statement: &'a dyn Fn(&Statement),
}

impl Actions<'_> {
    pub fn perform(&self, actions: &[BoundAction]) {
        for action in actions {
            match action {
                BoundAction::Assign(variable, statement) => self.assign(*variable, self.evaluate(statement)),
                BoundAction::If(condition, then, otherwise) => {
                    (self.before_statement)(condition);
                    let holds = self.evaluator.truth(&condition.value, self.escape);
                    self.step.table.e.either(holds, || self.perform(then), || self.perform(otherwise));
                }
                BoundAction::Store { address, cell, value } => {
                    let value = self.evaluate(value);
                    self.store(self.evaluate(address).word, *cell, value);
                }
                BoundAction::Debugger(action, span) => {
                    let step = self.step;
                    let number = intern(&mut step.descriptors.borrow_mut().debugger_actions, (action.clone(), *span));
                    let Table { e, library, .. } = step.table;
                    let late =
                        step.event.is_timeout().then(|| e.load(step.table.timer_of(self.instance), timer::THREAD));
                    let request = late.map_or(e.word(number), |late| e.or(e.shl(e.add(late, 1), 32), number));
                    library.runtime.upcall(e, Upcall::DebuggerAction, step.storage.number, request);
                }
                BoundAction::Print(pieces) => self.print(pieces),
                BoundAction::Order(action) => Ordering::perform(self, action),
            }
        }
    }

    pub fn evaluate(&self, statement: &Statement) -> Tagged {
        (self.before_statement)(statement);
        self.evaluator.value(&statement.value, self.escape)
    }

    /// Stores `value` in a variable. A variable owns its string, so the new one is copied and the old one is freed.
    fn assign(&self, variable: usize, mut value: Tagged) {
        let Table { e, library, layout, stored_kinds } = self.step.table;
        let field = layout.variable(variable);
        let kinds = stored_kinds.variables[variable];
        if let Some(shard) = self.shard
            && kinds.has(Kinds::TEXT)
        {
            let old = load_tagged(e, self.instance, field, kinds);
            let word = e.variable(value.word);
            e.when(e.eq(value.tag, tag::TEXT), || e.set(word, library.texts.copy(e, shard, value.word)));
            e.when(e.eq(old.tag, tag::TEXT), || library.texts.free(e, shard, old.word));
            value.word = e.word(word);
        }
        store_tagged(e, self.instance, field, value);
    }

    /// Emits a call that has the tracer write `value` to `address` in the target, as the type `cell`. It passes four
    /// words on the stack: the interned number of that type, the address, and the value's payload and type tag.
    fn store(&self, address: Value, cell: StoreType, value: Tagged) {
        let step = self.step;
        let e = step.table.e;
        let cell = intern(&mut step.descriptors.borrow_mut().cells, cell);
        let words = [e.word(cell), address, value.word, value.tag];
        let arguments = e.local_words(words.len());
        for (index, &word) in words.iter().enumerate() {
            e.store(arguments, WORD.nth(index), word);
        }
        let failure = step.table.library.runtime.upcall(e, Upcall::Store, step.storage.number, arguments);
        self.escape.take_if(e, e.ne(failure, 0), failure, address);
    }

    /// Emits a `print` action, which writes to a ring buffer for the tracer to format. The first word is `monitor's
    /// index << 32 | format's index`. Then come the type tag and the payload of each value, and after a string's
    /// payload its bytes.
    fn print(&self, pieces: &[Piece<Statement>]) {
        let Table { e, library, .. } = self.step.table;
        let mut values = Vec::new();
        let mut template = Vec::new();
        for piece in pieces {
            match piece {
                Piece::Text(text) => template.push(Piece::Text(text.clone())),
                Piece::Value(statement, format) => {
                    values.push(self.evaluate(statement));
                    template.push(Piece::Value((), *format));
                }
            }
        }
        let line = intern(&mut self.step.descriptors.borrow_mut().lines, template);
        library.runtime.exclusively(e, shared::LOG_LOCK, || {
            library.runtime.log(e, self.step.storage.number << 32 | line);
            for value in values {
                library.runtime.log(e, value.tag);
                library.runtime.log(e, value.word);
                if value.kinds.has(Kinds::TEXT) {
                    e.when(e.eq(value.tag, tag::TEXT), || library.texts.log(e, value.word));
                }
            }
        });
    }
}
