//! The built-in names that say who makes a call, and in which thread, and the built-in functions that say what that
//! thread is doing.

use std::ops::Range;

use anyhow::{Result, bail};

use super::program::{LoadedModule, Scope};
use super::{Binder, Phase, errno};
use crate::base::address::Address;
use crate::base::source::Span;
use crate::engine::bound::{Expr, Sought, StackSearch, View, stack_top};
use crate::lang::ir::{BinaryOp, Context};
use crate::target::arch::go::ThreadLocalOffset;
use crate::target::probe::frame;
use crate::target::symbols::{GoroutineLayout, Operator, SiteKind, goroutine_layout};

/// The only function of glibc that frees memory twice on purpose. Properties test the built-in name `internal_call` to
/// recognise a library's calls to itself. In a static executable glibc has no address range of its own, so there only
/// calls from this function count as internal.
const THREAD_CLEANUP: &str = "__malloc_arena_thread_freeres";
const INT: View = View::Integer { bits: 32, signed: true };

pub fn thread() -> Expr {
    Expr::Thread.viewed(View::Integer { bits: 32, signed: false })
}

fn follow(pointer: Expr, offset: u64) -> Expr {
    Expr::Follow(Box::new(pointer), Box::new(Expr::Integer(offset.into())))
}

impl Scope<'_> {
    /// Resolves `inside(f)`, `in_handler()` or `goroutine()` in a running program.
    pub(super) fn ask_about_thread(&self, asked: &Context, span: Span, binder: &mut Binder) -> Result<Expr> {
        let search =
            |sought| StackSearch { sought, top: stack_top(&binder.origin), is_in_own_copy: false, goroutine_top: None };
        match asked {
            Context::Inside { function, .. } => {
                let is_inlined = self.site.is_some_and(|site| site.kind == SiteKind::Inlined);
                let found = Expr::StackSearch(Box::new(StackSearch {
                    is_in_own_copy: is_inlined && self.function == Some(function.name.as_str()),
                    goroutine_top: self.goroutine().map(|(g, it)| it.resumption.map(|at| follow(g.clone(), at))),
                    ..search(Sought::call(binder.property, function))
                }));
                // The same calls are open around a return as around its entry. But the stack at a `ret` cannot tell the
                // calls that end there, after tail calls, from those that enclose them.
                let is_at_return = binder.is_return && binder.phase != Phase::Entry;
                Ok(if is_at_return { Expr::Saved(binder.saved.insert_full(found).0) } else { found })
            }
            Context::InHandler => Ok(Expr::StackSearch(Box::new(search(Sought::Handler)))),
            Context::Goroutine => match self.goroutine() {
                Some((goroutine, layout)) => Ok(follow(goroutine, layout.id)),
                // Every process has system calls, also the shell that a Go program starts.
                None if self.is_system_call && !self.libraries.modules.iter().any(|loaded| loaded.module.is_go()) => {
                    Ok(Expr::Integer(0))
                }
                None => {
                    let error = binder.error(span, "the program has no Go runtime whose goroutines can be found");
                    bail!(error.help("for the thread, write `thread`"))
                }
            },
            Context::Now | Context::Elapsed => bail!(binder.error(span, "the time is not known here")),
        }
    }

    /// The address of the goroutine that the thread runs or works for, which is zero if there is none, with its layout.
    /// This does not rely on the register that Go keeps it in, since the event may be in C or in assembly.
    fn goroutine(&self) -> Option<(Expr, GoroutineLayout)> {
        let mut modules = self.libraries.modules.iter().filter(|loaded| loaded.module.is_go());
        let (loaded, layout) = modules.find_map(|loaded| Some((loaded, goroutine_layout(&loaded.module)?)))?;
        let offset = match layout.pointer {
            ThreadLocalOffset::Constant(offset) => Expr::Integer(offset.into()),
            ThreadLocalOffset::StoredAt(slot) => follow(Expr::Integer(loaded.at(slot).into()), 0),
        };
        let running = Expr::Follow(Box::new(Expr::Frame(frame::THREAD_POINTER)), Box::new(offset));
        Some((follow(follow(running, layout.thread), layout.current), layout))
    }

    /// The expression for a name that the property language has built in, such as `errno` or `internal_call`, or `None`
    /// if `name` is not one.
    pub(super) fn context_value(&self, name: &str) -> Result<Option<Expr>> {
        Ok(match name {
            "internal_call" => Some(self.internal_call()),
            "bypassing_call" if !self.is_shadowed(name) => Some(self.bypassing_call()),
            "errno" if !self.is_shadowed(name) => self.errno()?,
            "vfork_child" if !self.is_shadowed(name) => {
                Some(Expr::word(Operator::ShiftRight, Expr::Thread, Expr::Integer(32)).viewed(INT))
            }
            _ => None,
        })
    }

    /// Whether the program has a symbol of its own called `name`, which then hides the built-in name.
    fn is_shadowed(&self, name: &str) -> bool {
        let has_own = |loaded: &LoadedModule| loaded.module.symbol(name).is_some() && !loaded.is_c_library();
        !self.uses_exports && (has_own(self.home) || self.libraries.modules.first().is_some_and(has_own))
    }

    fn errno(&self) -> Result<Option<Expr>> {
        // After `dlmopen` a process can have two copies of the C library, each with its own `errno`. So the copy that
        // contains the monitored function is tried first.
        for library in std::iter::once(self.home).chain(self.libraries.modules).filter(|loaded| loaded.is_c_library()) {
            if let Some(address) = errno::address(library)? {
                return Ok(Some(Expr::Load(Box::new(address), 4).viewed(INT)));
            }
        }
        Ok(None)
    }

    /// The value of the built-in name `internal_call`: whether the monitored function was called from within its own
    /// library.
    fn internal_call(&self) -> Expr {
        let module = &self.home.module;
        let library = if self.is_executable(self.home) { module.symbol(THREAD_CLEANUP) } else { Some(module.span()) };
        match (library.map(|range| self.home.range(range)), self.site) {
            (Some(range), Some(site)) if matches!(site.kind, SiteKind::Inlined | SiteKind::Line) => {
                Expr::Integer(range.contains(&self.home.at(site.address)).into())
            }
            (Some(range), Some(_)) => returns_into(range),
            _ => Expr::Integer(0),
        }
    }

    /// The value of the built-in name `bypassing_call`: whether the call of the monitored function bypassed the dynamic
    /// linker. That is so if a library calls its own function directly, or if another library interposes the function
    /// and passes the call on, as a `malloc` wrapper does.
    fn bypassing_call(&self) -> Expr {
        if self.is_interposed() {
            return Expr::Integer(1);
        }
        let Some(site) = self.site.filter(|site| site.kind == SiteKind::Entry && !self.is_executable(self.home)) else {
            return self.internal_call();
        };
        // The last four bytes of a direct `call` instruction are the distance from its return address to the callee.
        let operand = Expr::word(Operator::Subtract, Expr::ReturnAddress, Expr::Integer(4));
        let callee = Expr::word(Operator::Add, Expr::ReturnAddress, Expr::Load(Box::new(operand), 4).viewed(INT));
        let is_direct = Expr::binary(BinaryOp::Equal, callee, Expr::Integer(self.home.at(site.address).into()));
        Expr::binary(BinaryOp::And, self.internal_call(), is_direct)
    }

    /// Whether the monitored function is interposed, as by `LD_PRELOAD`: a module that comes earlier in the dynamic
    /// linker's search order exports the same name.
    fn is_interposed(&self) -> bool {
        let Some(name) = self.function else { return false };
        let soname = self.home.module.soname();
        let mut earlier = self.libraries.modules.iter().take_while(|loaded| loaded.span() != self.home.span());
        // An earlier module with the same soname is a second copy of this library. It is in another linker namespace,
        // as after `dlmopen`, so it does not interpose this one's functions.
        earlier.any(|loaded| loaded.module.exports(name) && (soname.is_none() || loaded.module.soname() != soname))
    }
}

/// The condition that the return address lies in `range`.
fn returns_into(range: Range<Address>) -> Expr {
    let offset = Expr::word(Operator::Subtract, Expr::ReturnAddress, Expr::Integer(range.start.into()));
    Expr::binary(BinaryOp::Less, offset, Expr::Integer((range.end - range.start).into()))
}
