//! Finds the result of an inlined call.
//!
//! Debug information never says where that is, and the code may not compute it at all, as when `f(x) + 1` becomes one
//! instruction. But it does say where the caller's variables are. So a result is known where the source gives it to a
//! variable, and that variable can be shown to hold it.

use anyhow::Result;
use indexmap::IndexMap;

use crate::base::address::FileAddress;
use crate::target::symbols::dwarf::{Die, Language, ProgramPoint};
use crate::target::symbols::flow::FlowGraph;
use crate::target::symbols::module::Module;
use crate::target::symbols::sites::describe::expression_context;
use crate::target::symbols::source::{Assignment, may_change};
use crate::target::symbols::{Ending, Location, Object, ReturnProbe, ReturnRole, Site, TypeShape};

/// The variables of a caller that receive the results of one inlined call.
pub struct Receivers<'a> {
    module: &'a Module,
    copy: Die<'a>,
    caller: Die<'a>,
    /// For each result, the name of its variable, and whether that keeps its first value for good.
    variables: Vec<(String, bool)>,
    /// The line of the declaration, if the statement is one.
    declared_on: Option<u64>,
    /// The line and column at which the next statement starts.
    next_statement: Option<(u32, u32)>,
}

impl<'a> Receivers<'a> {
    /// Reads the statement of the inlined call `copy`. `None` if the source is gone, or does more with the result.
    pub fn of(module: &'a Module, copy: &Die<'a>) -> Result<Option<Receivers<'a>>> {
        let (file, line) = (copy.file(gimli::DW_AT_call_file)?, copy.call_position().line);
        let (Some(file), Some(line), Some(caller), Some(name)) = (file, line, copy.parent()?, copy.name()?) else {
            return Ok(None);
        };
        let language = copy.unit.language;
        let name = match language {
            Language::Go => name.trim_end_matches(']').rsplit('.').next(),
            _ => name.split('<').next(),
        };
        let (tokens, is_whole) = module.sources.rest_of_block(file, line);
        let Some(statement) = Assignment::parse(&tokens, name.unwrap_or_default(), language == Language::Go) else {
            return Ok(None);
        };
        let rest = &tokens[statement.end..];
        let mut variables = Vec::new();
        for name in statement.names {
            // C++ and Rust can change a variable that is only passed on, by a reference.
            let shows_changes = is_whole && (copy.unit.is_plain_c || language == Language::Go);
            let is_unchanged = shows_changes && !may_change(rest, name, !is_pointer(module, &caller, copy, name)?);
            variables.push((name.to_owned(), statement.declares && (statement.is_constant || is_unchanged)));
        }
        Ok(Some(Receivers {
            module,
            copy: copy.clone(),
            caller,
            variables,
            declared_on: statement.declares.then_some(line),
            next_statement: rest.first().map(|token| (token.line, token.column)),
        }))
    }

    /// The results of the call that started at `entry`, as they are before the instruction `node`.
    pub fn results_at(&self, flow: &FlowGraph, entry: FileAddress, node: usize) -> Result<Vec<Object>> {
        let address = flow.address(node);
        let mut results = Vec::new();
        for (name, is_constant) in &self.variables {
            let Some(variable) = self.variable(name, address)? else {
                results.push(Object { location: Location::OptimisedOut, type_id: None });
                continue;
            };
            let at = |point| variable.location(point, &expression_context(self.module, &self.caller, point)?);
            let now = at(ProgramPoint::last(address))?;
            let location = match self.next_mark(flow, address) {
                // Where paths join, the mark may belong to only one of them.
                Some(mark) if !flow.is_target(node) || at(mark)? == now => at(mark)?,
                // A variable that already has a location at the entry may still hold an earlier call's result.
                None if *is_constant && at(ProgramPoint::first(entry))? == Location::OptimisedOut => now,
                _ => Location::OptimisedOut,
            };
            results.push(variable.object(location)?);
        }
        Ok(results)
    }

    /// The point at `address` at which GCC says that the next statement begins.
    fn next_mark(&self, flow: &FlowGraph, address: FileAddress) -> Option<ProgramPoint> {
        let rows = flow.rows[flow.rows.partition_point(|row| row.address < address)..].iter();
        let files = self.copy.unit.files().ok().filter(|_| self.copy.unit.marks_inlined_entries())?;
        let file = self.copy.file(gimli::DW_AT_call_file).ok()?;
        let mut marks = rows.take_while(|row| row.address == address).filter(|row| row.is_statement);
        let next = marks.find(|row| {
            Some((row.line, row.column)) == self.next_statement
                && files.get(row.file as usize).map(String::as_str) == file
        });
        next.map(|row| row.point())
    }

    /// The statement's variable `name`, if it is in scope at `address` and can be trusted to show the result.
    fn variable(&self, name: &str, address: FileAddress) -> Result<Option<Die<'a>>> {
        for variable in self.caller.variables(Some(address))? {
            let line = variable.inherited_number(gimli::DW_AT_decl_line)?;
            if variable.name()?.as_deref() != Some(name) || self.declared_on.is_some() && line != self.declared_on {
                continue;
            }
            // A fixed place in memory is said to hold the variable even before anything is stored there.
            let is_tracked = variable.attribute(gimli::DW_AT_location).is_none_or(|it| it.exprloc_value().is_none());
            let type_of = |die: &Die| Ok::<_, anyhow::Error>(die.target_definition()?.map(|it| it.id));
            let has_same_type = self.copy.unit.language == Language::Go || type_of(&variable)? == type_of(&self.copy)?;
            return Ok((is_tracked && has_same_type).then_some(variable));
        }
        Ok(None)
    }
}

/// Whether the variable `name` of `caller`, which is in scope around the inlined call `copy`, is a pointer.
fn is_pointer(module: &Module, caller: &Die, copy: &Die, name: &str) -> Result<bool> {
    for variable in caller.variables(copy.entry_address()?)? {
        if variable.name()?.as_deref() == Some(name)
            && let (Some(type_), Some(info)) = (variable.type_()?, module.debug_info()?)
        {
            return Ok(matches!(info.describe(type_.type_id())?.shape, TypeShape::Pointer(_)));
        }
    }
    Ok(false)
}

impl Site {
    /// Splits the site of an inlined call so that all the exits of each part have their results in the same places, which
    /// are that part's `results`. Any other site is returned as it is.
    pub fn by_results(&self) -> Vec<Site> {
        let results_of = |probe: &ReturnProbe| match &probe.role {
            ReturnRole::Exit { ending: Ending::Return(results), .. } => Some(results.clone()),
            ReturnRole::Exit { .. } => Some(Vec::new()),
            _ => None,
        };
        let key = |results: &[Object]| Vec::from_iter(results.iter().map(|it| (it.location.clone(), it.type_id)));
        let groups =
            IndexMap::<_, _>::from_iter(self.return_probes.iter().filter_map(results_of).map(|it| (key(&it), it)));
        let parts = groups.into_iter().map(|(own, results)| {
            let mut site = self.clone();
            for ((_, result), found) in site.results.iter_mut().zip(results) {
                *result = Object { type_id: found.type_id.or(result.type_id), ..found };
            }
            for probe in site.return_probes.iter_mut().filter(|it| results_of(it).is_some_and(|it| key(&it) != own)) {
                if let ReturnRole::Exit { ending, .. } = &mut probe.role {
                    *ending = Ending::Elsewhere;
                }
            }
            site
        });
        Some(Vec::from_iter(parts)).filter(|parts| !parts.is_empty()).unwrap_or_else(|| vec![self.clone()])
    }
}
