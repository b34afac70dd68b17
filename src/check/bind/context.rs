//! The built-in names that say who makes a call, and in which thread.

use std::ops::Range;

use anyhow::Result;

use super::errno;
use super::program::{Loaded, Scope};
use crate::engine::bound::{Expr, View};
use crate::lang::ir::BinaryOp;
use crate::target::symbols::{Operator, SiteKind};

/// The only code of glibc that frees memory twice on purpose. It marks the library within a static executable.
const THREAD_CLEANUP: &str = "__malloc_arena_thread_freeres";
const INT: View = View::Integer { bits: 32, signed: true };

pub fn thread() -> Expr {
    Expr::Thread.viewed(View::Integer { bits: 32, signed: false })
}

impl Scope<'_> {
    /// The value of a built-in name, or `None` if the name is not one.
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

    /// Whether a built-in name is also that of a symbol of the program's own, which it then means.
    fn is_shadowed(&self, name: &str) -> bool {
        let has_own = |loaded: &Loaded| loaded.module.symbol(name).is_some() && !loaded.is_c_library();
        !self.uses_exports && (has_own(self.home) || self.libraries.modules.first().is_some_and(has_own))
    }

    fn errno(&self) -> Result<Option<Expr>> {
        // After `dlmopen` there can be two C libraries, and a function of one sets the `errno` of that one.
        for library in std::iter::once(self.home).chain(self.libraries.modules).filter(|loaded| loaded.is_c_library()) {
            if let Some(address) = errno::address(library)? {
                return Ok(Some(Expr::Load(Box::new(address), 4).viewed(INT)));
            }
        }
        Ok(None)
    }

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

    /// Whether the call did not come by way of the dynamic linker's binding of the function's name.
    fn bypassing_call(&self) -> Expr {
        if self.is_interposed() {
            return Expr::Integer(1);
        }
        let Some(site) = self.site.filter(|site| site.kind == SiteKind::Entry && !self.is_executable(self.home)) else {
            return self.internal_call();
        };
        // A direct call ends in the distance from its return address to the function.
        let operand = Expr::word(Operator::Subtract, Expr::ReturnAddress, Expr::Integer(4));
        let callee = Expr::word(Operator::Add, Expr::ReturnAddress, Expr::Load(Box::new(operand), 4).viewed(INT));
        let is_direct = Expr::binary(BinaryOp::Equal, callee, Expr::Integer(self.home.at(site.address).into()));
        Expr::binary(BinaryOp::And, self.internal_call(), is_direct)
    }

    /// Whether the dynamic linker finds a function of this name in another module first.
    fn is_interposed(&self) -> bool {
        let Some(name) = self.function else { return false };
        let soname = self.home.module.soname();
        let mut earlier = self.libraries.modules.iter().take_while(|loaded| loaded.span() != self.home.span());
        // Another copy of the same library is in a namespace of its own, where it interposes nothing.
        earlier.any(|loaded| loaded.module.exports(name) && (soname.is_none() || loaded.module.soname() != soname))
    }
}

fn returns_into(range: Range<u64>) -> Expr {
    let offset = Expr::word(Operator::Subtract, Expr::ReturnAddress, Expr::Integer(range.start.into()));
    Expr::binary(BinaryOp::Less, offset, Expr::Integer((range.end - range.start).into()))
}
