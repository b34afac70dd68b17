//! Lowers the declaration `acyclic`, and the actions that build its order.

use std::collections::BTreeSet;

use super::expression::Scope;
use super::message;
use crate::lang::ir::{Action, Acyclic, ExprKind, OrderVerb, Property};
use crate::lang::parse::{Pair, Parsed, Rule, child, children, part, span};

pub fn action(scope: &Scope, pair: &Pair) -> Parsed<Action> {
    let written = part(pair, Rule::order_verb);
    let known = OrderVerb::ALL.into_iter().find(|(_, name, _)| *name == written.as_str());
    let (verb, name, forms) = known.expect("the grammar has only these verbs");
    let group = part(pair, Rule::group);
    let operands = children(&group, Rule::expression).map(|it| scope.expression(&it)).collect::<Parsed<Vec<_>>>()?;
    if forms.iter().all(|form| form.len() != operands.len()) {
        let forms = Vec::from_iter(forms.iter().map(|form| format!("`{name}({})`", form.join(", "))));
        return Err(scope
            .error(span(pair), format!("`{name}` has the wrong number of arguments"))
            .help(format!("write {}", forms.join(" or "))));
    }
    Ok(Action::Order { verb, operands, span: span(pair) })
}

/// Gives `property` the `acyclic` that is among the parse nodes `items`, from which it was built. Refuses a property
/// that has only one of the declaration and its actions.
pub fn attach(scope: Scope, items: &[Pair], property: &mut Property) -> Parsed<()> {
    let actions = Vec::from_iter(property.actions().into_iter().filter_map(|action| match action {
        Action::Order { verb, span, .. } => Some((*verb, *span)),
        _ => None,
    }));
    let mut declarations = items.iter().filter(|item| item.as_rule() == Rule::acyclic);
    let Some(declaration) = declarations.next() else {
        let Some(&(_, span)) = actions.first() else { return Ok(()) };
        return Err(scope
            .error(span, "this action works on an order, but the property has none")
            .help("declare one with `acyclic \"MESSAGE\"`"));
    };
    if let Some(second) = declarations.next() {
        return Err(scope.error(span(second), "a property has only one `acyclic`"));
    }
    let needs_instances =
        |item: &&Pair| matches!(item.as_rule(), Rule::slice | Rule::state | Rule::initialization | Rule::pattern);
    if let Some(keyword) = items.iter().find(needs_instances).and_then(|item| item.clone().into_inner().next()) {
        return Err(scope
            .error(span(&keyword), format!("a property that is `acyclic` cannot have `{}`", keyword.as_str()))
            .help("it has one order for the whole process, and only `on` rules; put the rest in another `property`"));
    }
    let keyword = span(&part(declaration, Rule::kw_acyclic));
    if !actions.iter().any(|(verb, _)| verb.adds_edges()) {
        return Err(scope
            .error(keyword, "no rule adds to this order, so it can never have a cycle")
            .help("add one such as `on link(a, b) { order(a, b) }`, or one with `request(thread, lock)`"));
    }
    let names = BTreeSet::from(Acyclic::ENDS);
    let message = child(declaration, Rule::message).map(|it| message::lower(scope, &it, &names)).transpose()?;
    property.acyclic = Some(Acyclic { message, are_holders_threads: are_holders_threads(property) });
    Ok(())
}

fn are_holders_threads(property: &Property) -> bool {
    // In an event's list, `thread` can be a parameter of the function.
    let mut parameters = property.transitions().flat_map(|transition| &transition.event.parameters);
    let is_other = |action: &&Action| matches!(action, Action::Order { verb, operands, .. } if verb.has_holder() && !matches!(operands[0].kind, ExprKind::Thread));
    parameters.all(|parameter| parameter.name.text != "thread") && !property.actions().iter().any(is_other)
}
