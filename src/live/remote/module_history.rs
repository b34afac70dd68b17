//! Every module that a process has had, since a stack can outlive the libraries that it leads through.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use indexmap::IndexMap;

use crate::base::address::Address;
use crate::base::report::StackFrame;
use crate::check::bind::program::LoadedModule;
use crate::engine::{LoadedRow, TakenFrame};
use crate::target::symbols::{self, FrameRule, Module};

/// A file at one address. The pointer is never reused, because the history keeps the module.
type Identity = (*const Module, Address);

type NamedFrames = HashMap<(Identity, Address), Rc<[StackFrame]>>;

/// The modules that have been loaded in a process, unloaded ones included. Each has a number from 1 up, which generated
/// code stores with every frame. A file that comes back at the same address keeps its number.
#[derive(Clone, Default)]
pub struct ModuleHistory {
    modules: IndexMap<Identity, LoadedModule>,
    /// The frames at each return address that has been named. Forked processes share them.
    named: Rc<RefCell<NamedFrames>>,
}

fn identity(loaded: &LoadedModule) -> Identity {
    (Rc::as_ptr(&loaded.module), loaded.span().start)
}

impl ModuleHistory {
    pub fn add(&mut self, loaded: &LoadedModule) {
        self.modules.entry(identity(loaded)).or_insert_with(|| loaded.clone());
    }

    /// The number of a module. It is zero if the process has had more than 65,535.
    pub fn number(&self, loaded: &LoadedModule) -> u16 {
        self.modules.get_index_of(&identity(loaded)).and_then(|index| (index + 1).try_into().ok()).unwrap_or(0)
    }

    /// The rows of the unwind table for `chunk`, from the modules that are `present` in it, in order.
    pub fn unwind_rows(&self, present: &[&LoadedModule], chunk: &Range<Address>) -> Vec<LoadedRow> {
        let mut rows = Vec::new();
        for loaded in present {
            let module = self.number(loaded);
            let span = loaded.span();
            let range = loaded.in_file(span.start.max(chunk.start))..loaded.in_file(span.end.min(chunk.end));
            for row in symbols::unwind_table(&loaded.module, range) {
                rows.push(LoadedRow { start: loaded.at(row.start), rule: row.rule, module });
            }
            if span.end < chunk.end {
                rows.push(LoadedRow { start: span.end, rule: FrameRule::Undescribed, module: 0 });
            }
        }
        rows
    }

    /// The source-level frames for a frame that a step has taken, innermost first. If that does not say which module it
    /// was in, it is named only if just one has ever been at its address.
    pub fn frames_of(&self, taken: TakenFrame) -> Rc<[StackFrame]> {
        let address = taken.return_address;
        let home = match usize::from(taken.module).checked_sub(1) {
            Some(index) => self.modules.get_index(index).map(|(_, loaded)| loaded),
            None => {
                let mut candidates = self.modules.values().filter(|loaded| loaded.span().contains(&(address - 1)));
                candidates.next().filter(|_| candidates.next().is_none())
            }
        };
        let Some(loaded) = home else { return name_frames(None, address, true).into() };
        let mut named = self.named.borrow_mut();
        named.entry((identity(loaded), address)).or_insert_with(|| name_frames(home, address, true).into()).clone()
    }
}

/// The source-level frames at an `address` in the module `home`, innermost first. A return address stands for the call
/// before it. A frame in a file that has been overwritten since has only its module, offset and build id.
pub fn name_frames(home: Option<&LoadedModule>, address: Address, is_return_address: bool) -> Vec<StackFrame> {
    let Some(loaded) = home else { return vec![StackFrame { address: address.get(), ..StackFrame::default() }] };
    let inside = loaded.in_file(address - u64::from(is_return_address));
    let is_readable = !loaded.module.is_overwritten();
    let mut frames = if is_readable { loaded.module.source_frames(inside) } else { Vec::new() };
    frames.resize(frames.len().max(1), Default::default());
    let is_signal = is_readable && loaded.module.is_signal_frame(inside);
    let frame = |symbols::SourceFrame { function, file, line, column }| StackFrame {
        address: address.get(),
        function,
        file,
        line,
        column,
        is_signal,
        module: Some(loaded.module.path().to_string_lossy().into_owned()),
        offset: Some(inside.get()),
        build_id: loaded.module.build_id(),
        built: loaded.module.built,
    };
    frames.into_iter().map(frame).collect()
}
