//! Builds a model from the parse tree.

use super::check_names;
use super::expression::Scope;
use super::spec::Specs;
use crate::base::source::{Source, Span};
use crate::base::text::count;
use crate::lang::ir::{Action, Expr, ExprKind, Name, Variable};
use crate::lang::model::{Channel, Interaction, Invariant, Machine, Model, ModelBranch, ModelState, RangeExpr};
use crate::lang::parse::{Pair, Parsed, Rule, child, children, name, parse_tree_as, part, span};
use crate::lang::{MAX_PARAMETERS, MAX_STATES, MAX_VARIABLES};
use std::sync::Arc;

const MAX_DECLARATIONS: usize = 1000;

pub fn build(source: &Arc<Source>) -> Parsed<Model> {
    let mut text = String::new();
    let items: Vec<Pair> = parse_tree_as(Rule::model_file, source, &mut text)?.collect();
    let specs = Specs::of(Scope::new(source, &Specs::default()), &items)?;
    let scope = Scope::new(source, &specs);
    let all = |rule| items.iter().filter(move |item| item.as_rule() == rule);
    let names = |rule| all(rule).map(own_name).collect::<Vec<_>>();
    check_names(source, &[names(Rule::constant), names(Rule::component)].concat(), "name", MAX_DECLARATIONS)?;
    check_names(source, &names(Rule::channel), "channel", MAX_DECLARATIONS)?;
    check_names(source, &names(Rule::invariant), "invariant", MAX_DECLARATIONS)?;
    let constants = all(Rule::constant).map(|pair| lower_definition(scope, pair)).collect::<Parsed<Vec<_>>>()?;
    let channels = all(Rule::channel).map(|pair| lower_channel(scope, pair)).collect::<Parsed<Vec<_>>>()?;
    let machines =
        all(Rule::component).map(|pair| lower_machine(scope, pair, &channels)).collect::<Parsed<Vec<_>>>()?;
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

fn lower_definition(scope: Scope, pair: &Pair) -> Parsed<Variable> {
    Ok(Variable { name: own_name(pair), initial: scope.expression(&part(pair, Rule::expression))? })
}

fn lower_interval(scope: Scope, pair: &Pair) -> Parsed<RangeExpr> {
    let mut ends = children(pair, Rule::expression).map(|end| scope.expression(&end));
    let mut end = || ends.next().expect("the grammar requires both ends");
    Ok(RangeExpr { low: end()?, high: end()? })
}

fn lower_bounded(scope: Scope, pair: &Pair) -> Parsed<(Name, RangeExpr)> {
    Ok((own_name(pair), lower_interval(scope, &part(pair, Rule::interval))?))
}

fn lower_channel(scope: Scope, pair: &Pair) -> Parsed<Channel> {
    let fields =
        children(pair, Rule::interval).map(|field| lower_interval(scope, &field)).collect::<Parsed<Vec<_>>>()?;
    if let Some(extra) = fields.get(MAX_PARAMETERS) {
        return Err(scope.error(extra.low.span, format!("too many values: the limit is {MAX_PARAMETERS}")));
    }
    let buffer = child(pair, Rule::expression).map(|size| scope.expression(&size)).transpose()?;
    Ok(Channel { name: own_name(pair), fields, buffer })
}

fn lower_machine(scope: Scope, pair: &Pair, channels: &[Channel]) -> Parsed<Machine> {
    let index = child(pair, Rule::bounded).map(|index| lower_bounded(scope, &index)).transpose()?;
    let mut variables = Vec::new();
    let mut ranges = Vec::new();
    for declaration in children(pair, Rule::declaration) {
        let (name, range) = lower_bounded(scope, &part(&declaration, Rule::bounded))?;
        let initial = child(&declaration, Rule::expression).map(|initial| scope.expression(&initial)).transpose()?;
        variables.push(Variable { name, initial: initial.unwrap_or_else(|| range.low.clone()) });
        ranges.push(range);
    }
    let state = |pair| ModelState { name: own_name(&pair), is_final: child(&pair, Rule::is_final).is_some() };
    let states: Vec<_> = children(pair, Rule::model_state).map(state).collect();
    let own_values = || index.iter().map(|(name, _)| name).chain(variables.iter().map(|variable| &variable.name));
    check_names(scope.source, own_values(), "variable", MAX_VARIABLES)?;
    check_names(scope.source, states.iter().map(|state| &state.name), "state", MAX_STATES)?;
    check_names(scope.source, own_values().chain(states.iter().map(|state| &state.name)), "name", usize::MAX)?;
    if states.is_empty() {
        return Err(scope.error(own_name(pair).span, "this component has no states"));
    }
    let scope = Scope { variables: &variables, ..scope };
    let mut moves = Vec::new();
    for (from, state) in children(pair, Rule::model_state).enumerate() {
        for transition in children(&state, Rule::model_transition) {
            moves.extend(lower_moves(scope, &transition, from, &states, channels)?);
        }
    }
    for each in &moves {
        let named = each.locals().filter(|local| local.text != "_");
        check_names(scope.source, own_values().chain(named), "name", usize::MAX)?;
    }
    Ok(Machine { name: own_name(pair), index, variables, ranges, states, moves })
}

fn lower_moves(
    scope: Scope,
    pair: &Pair,
    from: usize,
    states: &[ModelState],
    channels: &[Channel],
) -> Parsed<Vec<ModelBranch>> {
    let span = span(&part(pair, Rule::kw_transition));
    let mut moves = Vec::new();
    for (outcome, wanted) in [(Rule::success, true), (Rule::failure, false)] {
        let Some(branch) = scope.branch_for(pair, outcome)? else { continue };
        let guard = child(pair, Rule::guard).map(|guard| scope.guard(&guard)).transpose()?;
        if guard.is_none() && !wanted {
            return Err(scope.error(span, "this transition has no guard that could fail"));
        }
        let actions = child(&branch, Rule::block).map_or(Ok(Vec::new()), |block| lower_model_actions(scope, &block))?;
        moves.push(ModelBranch {
            from,
            to: scope.target(&branch, states.iter().map(|state| &state.name))?,
            choices: children(pair, Rule::bounded)
                .map(|choice| lower_bounded(scope, &choice))
                .collect::<Parsed<_>>()?,
            interaction: child(pair, Rule::interaction)
                .map_or(Ok(Interaction::Internal), |interaction| lower_interaction(scope, &interaction, channels))?,
            guard: guard.map(|guard| (guard, wanted)),
            actions,
            span,
        });
    }
    if moves.is_empty() { Err(scope.leads_nowhere(span)) } else { Ok(moves) }
}

fn lower_model_actions(scope: Scope, block: &Pair) -> Parsed<Vec<Action>> {
    for pair in block.clone().into_inner().flatten() {
        if matches!(pair.as_rule(), Rule::print | Rule::store | Rule::order) {
            return Err(scope.error(span(&pair), "the actions of a model are assignments and `if`"));
        }
        let names = || scope.variables.iter().map(|variable| &variable.name.text);
        if pair.as_rule() != Rule::assignment {
            continue;
        }
        let target = own_name(&pair);
        if names().all(|name| *name != target.text) {
            return Err(scope
                .error(target.span, format!("`{}` is not a variable of this component", target.text))
                .suggest(&target.text, names())
                .help(format!("declare it with its range: `initialization {{ {} : 0..9 = 0 }}`", target.text)));
        }
    }
    scope.actions(block, 0)
}

fn lower_interaction(scope: Scope, pair: &Pair, channels: &[Channel]) -> Parsed<Interaction> {
    let Name { text, span } = own_name(pair);
    let arguments = children(pair, Rule::group).flat_map(|group| children(&group, Rule::expression));
    let arguments = arguments.map(|argument| scope.expression(&argument)).collect::<Parsed<Vec<_>>>()?;
    let channel = channels.iter().position(|channel| channel.name.text == text);
    let channel = match (channel, child(pair, Rule::kw_event)) {
        (Some(channel), None) => channel,
        (None, Some(_)) => return Ok(Interaction::Event(text, arguments)),
        (Some(_), Some(_)) => {
            return Err(scope.error(span, format!("`{text}` is a channel")).help("write `send` or `receive`"));
        }
        (None, None) => {
            return Err(scope
                .error(span, format!("there is no channel `{text}`"))
                .suggest(&text, channels.iter().map(|channel| &channel.name.text))
                .help(format!("declare it with the range of each value: `channel {text}(0..9)`")));
        }
    };
    let wanted = channels[channel].fields.len();
    let given = arguments.len();
    if wanted != given {
        return Err(scope.error(span, format!("`{text}` carries {}, not {given}", count(wanted as u64, "value"))));
    }
    if child(pair, Rule::kw_send).is_some() {
        return Ok(Interaction::Send(channel, arguments));
    }
    let named = |argument: Expr| match argument.kind {
        ExprKind::Name(text) => Ok(Name { text, span: argument.span }),
        _ => Err(scope
            .error(argument.span, "expected a name for the value that is received")
            .help("to take only some messages, test the name in a guard")),
    };
    Ok(Interaction::Receive(channel, arguments.into_iter().map(named).collect::<Parsed<_>>()?))
}
