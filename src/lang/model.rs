//! The syntax tree of a model, and how it is built. A model shares its expressions, actions and invariants with
//! properties. The names in its expressions are resolved by `crate::analysis::model`.

use super::ast::{Action, Expr, ExprKind, Name, Variable};
use super::automaton::check_names;
use super::expression::Scope;
use super::spec::Specs;
use super::syntax::{Pair, Parsed, Rule, child, children, name, parse_tree_as, part, span};
use super::{MAX_PARAMETERS, MAX_STATES, MAX_VARIABLES};
use crate::base::source::{Source, Span};
use std::sync::Arc;

const MAX_DECLARATIONS: usize = 1000;

pub struct Model {
    pub source: Arc<Source>,
    pub constants: Vec<Variable>,
    pub channels: Vec<Channel>,
    pub machines: Vec<Machine>,
    pub invariants: Vec<Invariant>,
}

/// `low..high`, with both ends.
pub struct Interval {
    pub low: Expr,
    pub high: Expr,
}

pub struct Channel {
    pub name: Name,
    pub fields: Vec<Interval>,
    pub buffer: Option<Expr>,
}

/// A `component`, which has at least one state. The first is the initial one.
pub struct Machine {
    pub name: Name,
    /// There is a copy for each value of this name.
    pub index: Option<(Name, Interval)>,
    pub variables: Vec<Variable>,
    /// One for each variable.
    pub ranges: Vec<Interval>,
    /// With whether each is final.
    pub states: Vec<(Name, bool)>,
    pub moves: Vec<Move>,
}

/// One branch of a transition.
pub struct Move {
    pub from: usize,
    pub to: usize,
    pub choices: Vec<(Name, Interval)>,
    pub deed: Deed,
    /// With the outcome that this branch is for.
    pub guard: Option<(Expr, bool)>,
    pub actions: Vec<Action>,
    pub span: Span,
}

pub enum Deed {
    Internal,
    Event(String, Vec<Expr>),
    /// With an index into [`Model::channels`].
    Send(usize, Vec<Expr>),
    Receive(usize, Vec<Name>),
}

pub struct Invariant {
    pub name: Name,
    /// The steps after which it holds. With none, it always does.
    pub after: Vec<Name>,
    pub condition: Expr,
}

impl Move {
    /// The names of its choices, and then those of the values that it receives.
    pub fn locals(&self) -> impl Iterator<Item = &Name> {
        let received = if let Deed::Receive(_, names) = &self.deed { &names[..] } else { &[] };
        self.choices.iter().map(|(name, _)| name).chain(received)
    }

    pub fn arguments(&self) -> &[Expr] {
        if let Deed::Event(_, arguments) | Deed::Send(_, arguments) = &self.deed { arguments } else { &[] }
    }
}

pub(super) fn build(source: &Arc<Source>) -> Parsed<Model> {
    let mut text = String::new();
    let items: Vec<Pair> = parse_tree_as(Rule::model_file, source, &mut text)?.collect();
    let specs = Specs::default().with(source, &items)?;
    let scope = Scope::new(source, &specs);
    let all = |rule| items.iter().filter(move |item| item.as_rule() == rule);
    let names = |rule| all(rule).map(own_name).collect::<Vec<_>>();
    check_names(source, &[names(Rule::constant), names(Rule::component)].concat(), "name", MAX_DECLARATIONS)?;
    check_names(source, &names(Rule::channel), "channel", MAX_DECLARATIONS)?;
    check_names(source, &names(Rule::invariant), "invariant", MAX_DECLARATIONS)?;
    let constants = all(Rule::constant).map(|pair| scope.definition(pair)).collect::<Parsed<Vec<_>>>()?;
    let channels = all(Rule::channel).map(|pair| scope.channel(pair)).collect::<Parsed<Vec<_>>>()?;
    let machines = all(Rule::component).map(|pair| scope.machine(pair, &channels)).collect::<Parsed<Vec<_>>>()?;
    if machines.is_empty() {
        return Err(scope
            .error(Span::default(), "this model has no components")
            .help("start with `component clock { state on { transition { event tick() success on } } }`"));
    }
    let invariant = |pair: &Pair| {
        let step = |pair| Name { text: pair_text(&pair).to_owned(), span: source.trim(span(&pair)) };
        let condition = scope.guard(&part(pair, Rule::guard))?;
        Ok(Invariant { name: own_name(pair), after: children(pair, Rule::function).map(step).collect(), condition })
    };
    let invariants = all(Rule::invariant).map(invariant).collect::<Parsed<_>>()?;
    Ok(Model { source: Arc::clone(source), constants, channels, machines, invariants })
}

fn own_name(pair: &Pair) -> Name {
    name(&part(pair, Rule::name))
}

fn pair_text<'a>(pair: &Pair<'a>) -> &'a str {
    pair.clone().into_inner().next_back().map_or("", |word| word.as_str().trim_matches('"'))
}

impl Scope<'_> {
    fn definition(&self, pair: &Pair) -> Parsed<Variable> {
        Ok(Variable { name: own_name(pair), initial: self.expression(&part(pair, Rule::expression))? })
    }

    fn interval(&self, pair: &Pair) -> Parsed<Interval> {
        let mut ends = children(pair, Rule::expression).map(|end| self.expression(&end));
        let mut end = || ends.next().expect("the grammar requires both ends");
        Ok(Interval { low: end()?, high: end()? })
    }

    fn bounded(&self, pair: &Pair) -> Parsed<(Name, Interval)> {
        Ok((own_name(pair), self.interval(&part(pair, Rule::interval))?))
    }

    fn channel(&self, pair: &Pair) -> Parsed<Channel> {
        let fields = children(pair, Rule::interval).map(|field| self.interval(&field)).collect::<Parsed<Vec<_>>>()?;
        if let Some(extra) = fields.get(MAX_PARAMETERS) {
            return Err(self.error(extra.low.span, format!("too many values: the limit is {MAX_PARAMETERS}")));
        }
        let buffer = child(pair, Rule::expression).map(|size| self.expression(&size)).transpose()?;
        Ok(Channel { name: own_name(pair), fields, buffer })
    }

    fn machine(&self, pair: &Pair, channels: &[Channel]) -> Parsed<Machine> {
        let index = child(pair, Rule::bounded).map(|index| self.bounded(&index)).transpose()?;
        let (mut variables, mut ranges) = (Vec::new(), Vec::new());
        for declaration in children(pair, Rule::declaration) {
            let (name, range) = self.bounded(&part(&declaration, Rule::bounded))?;
            let initial = child(&declaration, Rule::expression).map(|initial| self.expression(&initial)).transpose()?;
            variables.push(Variable { name, initial: initial.unwrap_or_else(|| range.low.clone()) });
            ranges.push(range);
        }
        let states: Vec<_> =
            children(pair, Rule::model_state).map(|it| (own_name(&it), child(&it, Rule::is_final).is_some())).collect();
        let own_values = || index.iter().map(|(name, _)| name).chain(variables.iter().map(|variable| &variable.name));
        check_names(self.source, own_values(), "variable", MAX_VARIABLES)?;
        check_names(self.source, states.iter().map(|(name, _)| name), "state", MAX_STATES)?;
        check_names(self.source, own_values().chain(states.iter().map(|(name, _)| name)), "name", usize::MAX)?;
        if states.is_empty() {
            return Err(self.error(own_name(pair).span, "this component has no states"));
        }
        let (scope, mut moves) = (Scope { variables: &variables, ..*self }, Vec::new());
        for (from, state) in children(pair, Rule::model_state).enumerate() {
            for transition in children(&state, Rule::model_transition) {
                moves.extend(scope.moves(&transition, from, &states, channels)?);
            }
        }
        for each in &moves {
            let named = each.locals().filter(|local| local.text != "_");
            check_names(self.source, own_values().chain(named), "name", usize::MAX)?;
        }
        Ok(Machine { name: own_name(pair), index, variables, ranges, states, moves })
    }

    fn moves(&self, pair: &Pair, from: usize, states: &[(Name, bool)], channels: &[Channel]) -> Parsed<Vec<Move>> {
        let (span, mut moves) = (span(&part(pair, Rule::kw_transition)), Vec::new());
        for (outcome, wanted) in [(Rule::success, true), (Rule::failure, false)] {
            let Some(branch) = self.branch_for(pair, outcome)? else { continue };
            let guard = child(pair, Rule::guard).map(|guard| self.guard(&guard)).transpose()?;
            if guard.is_none() && !wanted {
                return Err(self.error(span, "this transition has no guard that could fail"));
            }
            let actions = child(&branch, Rule::block).map_or(Ok(Vec::new()), |block| self.model_actions(&block))?;
            moves.push(Move {
                from,
                to: self.target(&branch, states.iter().map(|(name, _)| name))?,
                choices: children(pair, Rule::bounded).map(|choice| self.bounded(&choice)).collect::<Parsed<_>>()?,
                deed: child(pair, Rule::deed).map_or(Ok(Deed::Internal), |deed| self.deed(&deed, channels))?,
                guard: guard.map(|guard| (guard, wanted)),
                actions,
                span,
            });
        }
        if moves.is_empty() { Err(self.leads_nowhere(span)) } else { Ok(moves) }
    }

    fn model_actions(&self, block: &Pair) -> Parsed<Vec<Action>> {
        for pair in block.clone().into_inner().flatten() {
            if matches!(pair.as_rule(), Rule::print | Rule::store | Rule::order) {
                return Err(self.error(span(&pair), "the actions of a model are assignments and `if`"));
            }
            let names = || self.variables.iter().map(|variable| &variable.name.text);
            if let Some(target) = (pair.as_rule() == Rule::assignment).then(|| own_name(&pair))
                && names().all(|name| *name != target.text)
            {
                return Err(self
                    .error(target.span, format!("`{}` is not a variable of this component", target.text))
                    .suggest(&target.text, names())
                    .help(format!("declare it with its range: `initialization {{ {} : 0..9 = 0 }}`", target.text)));
            }
        }
        self.actions(block, 0)
    }

    fn deed(&self, pair: &Pair, channels: &[Channel]) -> Parsed<Deed> {
        let Name { text, span } = own_name(pair);
        let arguments = children(pair, Rule::group).flat_map(|group| children(&group, Rule::expression));
        let arguments = arguments.map(|argument| self.expression(&argument)).collect::<Parsed<Vec<_>>>()?;
        let channel = channels.iter().position(|channel| channel.name.text == text);
        let channel = match (channel, child(pair, Rule::kw_event)) {
            (Some(channel), None) => channel,
            (None, Some(_)) => return Ok(Deed::Event(text, arguments)),
            (Some(_), Some(_)) => {
                return Err(self.error(span, format!("`{text}` is a channel")).help("write `send` or `receive`"));
            }
            (None, None) => {
                return Err(self
                    .error(span, format!("there is no channel `{text}`"))
                    .suggest(&text, channels.iter().map(|channel| &channel.name.text))
                    .help(format!("declare it with the range of each value: `channel {text}(0..9)`")));
            }
        };
        let (wanted, given) = (channels[channel].fields.len(), arguments.len());
        if wanted != given {
            let plural = if wanted == 1 { "" } else { "s" };
            return Err(self.error(span, format!("`{text}` carries {wanted} value{plural}, not {given}")));
        }
        if child(pair, Rule::kw_send).is_some() {
            return Ok(Deed::Send(channel, arguments));
        }
        let named = |argument: Expr| match argument.kind {
            ExprKind::Name(text) => Ok(Name { text, span: argument.span }),
            _ => Err(self
                .error(argument.span, "expected a name for the value that is received")
                .help("to take only some messages, test the name in a guard")),
        };
        Ok(Deed::Receive(channel, arguments.into_iter().map(named).collect::<Parsed<_>>()?))
    }
}
