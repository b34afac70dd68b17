//! Searches the running thread's stack for a call of a function, or for the frame of a signal. `layout::stack_search`
//! describes the method and its data.

use std::collections::HashMap;

use anyhow::Result;

use super::memos::{Log, Memos, Vacancy};
use super::{Frame, StackTop, Unwinder, marks};
use crate::engine::bound::{Sought, StackSearch};
use crate::engine::codegen::emit::{Emit, Value, Variable};
use crate::engine::codegen::expression::Evaluator;
use crate::engine::codegen::expression::arithmetic::Escape;
use crate::engine::codegen::image::Image;
use crate::engine::codegen::runtime::Runtime;
use crate::engine::codegen::runtime::hash_table::hash_words;
use crate::engine::layout::field::WORD;
use crate::engine::layout::memory::{self, shared};
use crate::engine::layout::stack_search::{OUTSIDE_HANDLER_BITS, answer, header, mark, memos, role, table};
use crate::engine::layout::stacks::rule;
use crate::engine::layout::value::tag;
use crate::engine::machine::Machine;
use crate::target::arch::PAGE_SIZE;
use crate::target::probe::{STACK_POINTER, frame};

/// The most frames that a search passes. Without a limit, a corrupt frame of a signal could lead it in a circle.
const MOST_FRAMES: u64 = 1 << 24;

/// The searches that the expressions of one address space can make.
#[derive(Clone, Default)]
pub struct Searches {
    pub routines: Option<Routines>,
    /// The address of each search's [`header`].
    pub headers: HashMap<Sought, u64>,
}

/// The generated functions and the data that all searches share.
#[derive(Clone, Copy)]
pub struct Routines {
    /// The function `(top, ignored roles, header) -> answer`.
    search: u64,
    /// The function `(table, address) -> roles`.
    find_roles: u64,
    /// The function `(marks, mark) -> place`.
    pub(super) find_mark: u64,
    outside_handler: u64,
}

/// The parameters of one search.
#[derive(Clone, Copy)]
struct Request {
    top: StackTop,
    /// The roles that do not count in the innermost frame.
    ignored: Value,
    header: Value,
}

impl Request {
    const PARAMETERS: usize = 5;

    fn of_parameters(given: &[Value]) -> Request {
        Request { top: StackTop::of_parameters(given), ignored: given[3], header: given[4] }
    }
}

impl Routines {
    pub fn install(
        image: &mut Image,
        machine: &dyn Machine,
        runtime: &Runtime,
        unwinder: Unwinder,
    ) -> Result<Routines> {
        let mut routines = Routines {
            search: 0,
            find_roles: image.helper(machine, 2, |e, given| emit_find_roles(e, given[0], given[1]))?,
            find_mark: image.helper(machine, 2, |e, given| marks::emit_find(e, given[0], given[1]))?,
            outside_handler: image.reserve(machine, 8 << OUTSIDE_HANDLER_BITS)?,
        };
        let memos = Memos { runtime, address: image.reserve(machine, memos::SIZE)? };
        let walk = image.helper(machine, Request::PARAMETERS + Vacancy::PARAMETERS, |e, given| {
            let request = Request::of_parameters(given);
            let log = memos.open(e, request.top, Vacancy::of_parameters(&given[Request::PARAMETERS..]));
            let answer = emit_walk(e, runtime, unwinder, routines, request, &log);
            log.close(e, answer, e.above(answer, answer::ON_GOROUTINE));
            answer
        })?;
        routines.search = image.helper(machine, Request::PARAMETERS, |e, given| {
            let Request { top, ignored, header } = Request::of_parameters(given);
            // The tracer changes the stamp after the table, so an answer from an old table never gets a new stamp.
            let stamp = e.load_acquire_fresh(header, header::STAMP);
            e.when(e.eq(e.load_acquire_fresh(header, header::TABLE), 0), || e.leave(answer::ABSENT));
            let vacancy = memos.recall(e, top, ignored, stamp);
            e.call(walk, &[given, &vacancy.as_arguments()].concat())
        })?;
        Ok(routines)
    }
}

/// Evaluates `search` to 0 or 1. If the stack cannot be followed far enough to tell, the code takes `escape`.
pub fn evaluate(evaluator: &Evaluator, search: &StackSearch, escape: Escape) -> Value {
    let e = evaluator.e;
    let Searches { routines, headers } = evaluator.library.searches;
    let Some((routines, &header)) = routines.zip(headers.get(&search.sought)) else {
        escape.take(e, tag::OPAQUE_STACK, 0);
        return e.word(0);
    };
    let word = |expr| evaluator.whole(expr, escape).word;
    let run = |top: [Value; 3], ignored: u8| {
        e.call(routines.search, &[&top[..], &[e.word(ignored), e.word(header)]].concat())
    };
    let result = e.variable(answer::ABSENT);
    let walk = || {
        let top = search.top.each_ref().map(word);
        e.set(result, run(top, if search.is_in_own_copy { role::INLINED } else { 0 }));
        e.rarely(e.eq(result, answer::ON_GOROUTINE), || {
            e.set(result, top[0]);
            let Some([pc, stack_pointer]) = search.goroutine_top.as_ref().map(|top| top.each_ref().map(word)) else {
                return;
            };
            e.when(e.eq(pc, 0), || e.set(result, answer::ABSENT));
            // Adding 1 makes the address at which the goroutine will go on look like a return address.
            e.when(stack_pointer, || e.set(result, run([e.add(pc, 1), stack_pointer, e.word(1)], 0)));
        });
    };
    match search.sought {
        Sought::Call { .. } => walk(),
        Sought::Handler => unless_outside_handler(e, evaluator.library.runtime, routines, header, result, walk),
    }
    escape.take_if(e, e.above(result, answer::FOUND), tag::OPAQUE_STACK, e.word(result));
    e.word(result)
}

/// Emits `walk`, which sets `result`, to run only if the thread can be in a signal handler. It cannot if the process has
/// had no signal at all, or none since this thread was last found outside with its stack pointer in the same page. The
/// page tells the stacks of coroutines apart, since one of them may rest in a handler.
fn unless_outside_handler(
    e: &Emit,
    runtime: &Runtime,
    routines: Routines,
    header: u64,
    result: Variable,
    walk: impl FnOnce(),
) {
    let signals = e.load_fresh(header, header::SIGNALS);
    e.when(signals, || {
        let page = e.shr(e.frame_word(frame::register(STACK_POINTER)), PAGE_SIZE.ilog2());
        let thread = hash_words(e, [e.frame_word(frame::THREAD_POINTER), page]);
        let place = e.add(e.shl(e.shr(thread, 64 - OUTSIDE_HANDLER_BITS), 3), routines.outside_handler);
        let token = e.add(thread, signals);
        let are_threads_alike = e.and(e.load(runtime.shared, shared::FAST_PATH_RULES), memory::rule::DISABLED);
        e.when(e.or(e.xor(e.load_fresh(place, WORD), token), are_threads_alike), || {
            walk();
            e.when(e.eq(result, answer::ABSENT), || e.store(place, WORD, token));
        });
    });
}

/// The roles, in the table `roles`, of the instruction that ends at `return_address`.
pub(super) fn roles_at(e: &Emit, routines: Routines, roles: Value, return_address: Value) -> Value {
    let address = e.sub(return_address, 1);
    let found = e.variable(0);
    let block = e.and(e.shr(address, table::BLOCK_BITS), table::FILTER_SIZE - 1);
    e.rarely(e.load(e.add(roles, block), table::FILTER), || {
        e.set(found, e.call(routines.find_roles, &[roles, address]));
    });
    e.word(found)
}

fn emit_find_roles(e: &Emit, roles: Value, address: Value) -> Value {
    let row = |index: Value| e.load(e.add(roles, e.shl(index, 3)), table::ROWS);
    let found =
        super::last_row_up_to(e, e.load(roles, table::ROW_COUNT), address, |index| e.shr(row(index), table::ROLE_BITS));
    e.and(row(found), (1u64 << table::ROLE_BITS) - 1)
}

/// Answers `request` by walking the stack, and tells `log` what the answer depends on.
fn emit_walk(
    e: &Emit,
    runtime: &Runtime,
    unwinder: Unwinder,
    routines: Routines,
    request: Request,
    log: &Log,
) -> Value {
    let roles = e.load_acquire_fresh(request.header, header::TABLE);
    let result = e.variable(answer::ABSENT);
    let decided = e.block();
    e.jump_unless(roles, decided);
    let end = unwinder.walk(e, runtime, request.top, e.word(MOST_FRAMES), |frame| {
        // This stays the result unless the frame decides the search, or the walk reaches the next.
        e.set(result, e.select(e.above(frame.return_address, answer::ON_GOROUTINE), frame.return_address, u64::MAX));
        let decide_if = |condition: Value, answer: u64| {
            e.when(condition, || {
                e.set(result, answer);
                e.jump(decided);
            });
        };
        log.follow(e, &frame);
        let here = roles_at(e, routines, roles, frame.return_address);
        e.rarely(here, || {
            let here = e.xor(here, e.and(here, e.select(frame.index, 0, request.ignored)));
            decide_if(e.and(here, role::SOUGHT | role::INLINED), answer::FOUND);
            e.when(e.and(here, role::CALLER), || {
                let cleared = marks::cleared(e, e.sub(frame.stack_pointer, 8), frame.return_address);
                let place = e.call(routines.find_mark, &[e.load(roles, table::MARKS), cleared]);
                e.jump_unless(place, decided);
                let word = e.load_fresh(place, WORD);
                log.expect(e, place, word);
                let is_set = e.eq(word, e.or(cleared, mark::IS_SET));
                e.jump_if(e.select(is_set, e.and(here, role::UNPROBED), 0), decided);
                decide_if(is_set, answer::FOUND);
                // The probe on the call instruction has not seen this call.
                e.when(e.ne(word, cleared), || {
                    decide_if(e.and(here, role::WAS_CALLING), answer::FOUND);
                    e.jump_if(e.and(here, role::MAY_HAVE_CALLED), decided);
                });
            });
            decide_if(e.and(here, role::BOTTOM), answer::ABSENT);
            decide_if(e.and(here, role::LEFT_GOROUTINE), answer::ON_GOROUTINE);
        });
        e.rarely(e.and(frame.rule, rule::SIGNAL | rule::OUTERMOST), || {
            decide_if(e.select(e.and(frame.rule, rule::SIGNAL), e.load(roles, table::SEEKS_SIGNAL), 0), answer::FOUND);
            decide_if(is_outermost(e, &frame), answer::ABSENT);
        });
    });
    // Libraries of coroutines end their stacks with a return address of zero. The log lacks that last word.
    e.when(end.is_at_zero, || {
        e.set(result, answer::ABSENT);
        log.spoil(e);
    });
    e.place(decided);
    e.word(result)
}

/// Nonzero if `frame` is known to be the first of its stack. The code that starts a process or a thread often has no
/// unwind rules, in musl for one, but it zeroes the frame pointer as the ABI asks. Code outside any module may well keep
/// other things in that register.
fn is_outermost(e: &Emit, frame: &Frame) -> Value {
    let is_declared = e.eq(e.and(frame.rule, rule::OUTERMOST | rule::UNDESCRIBED), rule::OUTERMOST);
    let is_in_module = e.ne(e.and(frame.rule, rule::MODULE), 0);
    let is_undescribed = e.ne(e.and(frame.rule, rule::UNDESCRIBED), 0);
    e.or(is_declared, e.and(e.and(is_undescribed, is_in_module), e.eq(frame.frame_pointer, 0)))
}
