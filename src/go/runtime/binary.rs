//! A Go executable, as one process has loaded it.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, ensure};
use rustc_hash::FxHashMap;

use super::build_info::BuildInfo;
use super::code::Code;
use super::goroutine::{CONDITION_WAIT, SEMAPHORE_WAIT};
use super::layout::Layout;
use super::points::Points;
use super::specials::Specials;
use super::status::Statuses;
use super::types::Type;
use crate::target::symbols::{GoFrame, Module, SourceFrame};

const OLDEST_RELEASE: u32 = 19;

/// Addresses are those in the process, except in `points`.
pub struct Binary {
    pub module: Rc<Module>,
    pub bias: u64,
    pub layout: Layout,
    pub points: Points,
    /// The slices of all goroutines and of all processors.
    pub(super) goroutines: u64,
    pub(super) processors: u64,
    pub(super) specials: Specials,
    pub(super) statuses: Statuses,
    /// Where in its frame the function that parks on a semaphore has that, and the one that parks on a `Cond`.
    pub(super) semaphore_slot: u64,
    pub(super) condition_slot: Option<u64>,
    pub(super) main: Option<u64>,
    pub(super) info: BuildInfo,
    frames: RefCell<FxHashMap<u64, Option<Rc<GoFrame>>>>,
}

impl Binary {
    pub fn read(module: Rc<Module>, bias: u64) -> Result<Binary> {
        let advice = "the default check needs Go 1.19 or later; properties can be given with --prop";
        let info = BuildInfo::read(&module).map_err(|error| anyhow!("{error}, and {advice}"))?;
        let version = info.version.clone();
        ensure!(info.release().is_none_or(|it| it >= OLDEST_RELEASE), "it was built by {version}, and {advice}");
        Binary::examine(module, bias, info)
            .with_context(|| format!("it was built by {version}, whose runtime this monitor cannot read"))
    }

    fn examine(module: Rc<Module>, bias: u64, info: BuildInfo) -> Result<Binary> {
        ensure!(module.has_go_table(), "its table of functions is missing or has an unknown format");
        let (code, at) = (Code::new(&module), |address: u64| address.wrapping_add(bias));
        code.check_names()?;
        let layout = Layout::read(&code)?;
        let slot =
            |function| code.first_argument(function).with_context(|| format!("its {function} keeps no argument"));
        Ok(Binary {
            semaphore_slot: slot(SEMAPHORE_WAIT)?,
            condition_slot: code.entry(CONDITION_WAIT).map(|_| slot(CONDITION_WAIT)).transpose()?,
            points: Points::find(&code, &layout)?,
            goroutines: at(code.ranged_slice("runtime.forEachG")?),
            processors: at(code.ranged_slice("runtime.preemptall")?),
            specials: Specials::read(&code, &layout)?,
            statuses: Statuses::read(&code)?,
            main: code.entry("main.main").map(at),
            info,
            module: module.clone(),
            bias,
            layout,
            frames: RefCell::default(),
        })
    }

    fn in_file(&self, address: u64) -> u64 {
        address.wrapping_sub(self.bias)
    }

    pub(super) fn frame(&self, address: u64) -> Option<Rc<GoFrame>> {
        let mut frames = self.frames.borrow_mut();
        frames.entry(address).or_insert_with(|| self.read_frame(self.in_file(address)).map(Rc::new)).clone()
    }

    /// The variables of `main.main` count until the program ends, whether or not it will use them again.
    fn read_frame(&self, address: u64) -> Option<GoFrame> {
        let mut frame = self.module.go_frame(address)?;
        if let Some(pointers) = frame.pointers.as_mut().filter(|_| frame.function == "main.main") {
            pointers.live.extend(self.module.go_pointer_slots(address).unwrap_or_default());
        }
        Some(frame)
    }

    pub(super) fn is_function(&self, address: u64) -> bool {
        self.module.go_code(self.in_file(address)).is_some_and(|code| code.start == self.in_file(address))
    }

    /// The innermost source position of an instruction.
    pub(super) fn position(&self, address: u64) -> SourceFrame {
        self.module.source_frames(self.in_file(address)).into_iter().next().unwrap_or_default()
    }

    /// Where the function that starts here is. Its first instruction may be that of an inlined call.
    pub(super) fn entry_position(&self, entry: u64) -> SourceFrame {
        self.module.source_frames(self.in_file(entry)).pop().unwrap_or_default()
    }

    /// Whether an instruction is from the main module, and not from a library.
    pub(super) fn is_in_module(&self, address: u64) -> bool {
        let function = self.position(address).function.unwrap_or_default();
        let is_in = |package: &str| function.strip_prefix(package).is_some_and(|rest| rest.starts_with(['.', '/']));
        is_in("main") || self.info.module_path().is_some_and(is_in)
    }

    /// The names that its goroutines could have, if they start at the addresses that are `wanted`.
    pub(super) fn participants(&self, wanted: impl Fn(u64) -> bool) -> impl Iterator<Item = String> {
        let functions = self.module.go_functions().filter(move |(_, entry)| wanted(entry.wrapping_add(self.bias)));
        functions.map(|(name, _)| participant(&String::from_utf8_lossy(name)))
    }

    /// As `reflect` gives it. `None` for a type that the program has made up itself.
    pub fn type_name(&self, address: u64) -> Option<String> {
        Type { module: &self.module, address: self.in_file(address) }.name()
    }

    /// Whether goroutines that start here go on to a function that is chosen at run time, as in `go service.Run()`.
    pub(super) fn hides_entry(&self, start: u64) -> bool {
        // The wrapper of a method has that method's name, and that of a `go` statement has a number.
        self.frame(start).is_some_and(|frame| frame.function.ends_with(char::is_numeric))
            && self.module.go_wrapped(self.in_file(start)).is_none()
            && self.module.is_go_wrapper(self.in_file(start))
    }

    /// An address in a goroutine's entry function, as far as its return addresses show it.
    pub fn entry(&self, start: u64, calls: &[u64]) -> u64 {
        let wrapper = self.module.go_code(self.in_file(start)).filter(|_| self.hides_entry(start)).unwrap_or_default();
        calls
            .windows(2)
            .rfind(|pair| wrapper.contains(&self.in_file(pair[1])))
            .map_or(start, |pair| pair[0].wrapping_sub(1))
    }

    /// The participant whose goroutines start at this address: `main`, `worker`, `tree.Walk`, `ledger.run`.
    pub fn participant(&self, start: u64) -> String {
        let wrapped = self.module.go_wrapped(self.in_file(start)).map(|entry| entry.wrapping_add(self.bias));
        match self.frame(wrapped.unwrap_or(start)) {
            Some(frame) => participant(&frame.function),
            None => format!("{start:#x}"),
        }
    }
}

/// A function's name without its import path, the decoration of its receiver and its type arguments.
pub(super) fn plain_name(function: &str) -> String {
    let mut depth = 0usize;
    let is_outside = |next: &char| {
        let before = depth;
        depth = (depth + usize::from(*next == '[')).saturating_sub(usize::from(*next == ']'));
        before == 0 && depth == 0 && !matches!(next, '(' | '*' | ')')
    };
    let name: String = function.chars().filter(is_outside).collect();
    name.rsplit('/').next().unwrap_or_default().trim_end_matches("-fm").to_owned()
}

fn participant(function: &str) -> String {
    match plain_name(function) {
        name if name == "runtime.main" => "main".to_owned(),
        name => name.strip_prefix("main.").unwrap_or(&name).to_owned(),
    }
}
