//! What the names in a model's expressions stand for.

use super::{Family, INDEX, VARIABLES};
use crate::base::diagnostic::Diagnostic;
use crate::check::bind::model::ModelPlace;
use crate::lang::ir::{Expr, ExprKind};
use crate::lang::model::{Machine, Model, ModelBranch};

/// Where in a model file an expression stands, which decides the names that it can use besides the constants.
#[derive(Clone, Copy)]
pub enum Within<'a> {
    /// The expression can use only constants.
    Nothing,
    /// The expression is inside the given component of the model, and can use that component's index and its first `n`
    /// variables, where `n` is the second field. If it is inside a transition, the third field, it can also use the
    /// values which that transition chooses or receives.
    Component(&'a Machine, usize, Option<&'a ModelBranch>),
    /// The expression can read the variables and states of all components.
    Invariant,
}

#[derive(Clone, Copy)]
pub struct Names<'a> {
    pub model: &'a Model,
    pub constants: &'a [(String, i64)],
    pub families: &'a [Family],
}

impl Names<'_> {
    pub fn resolve<'e>(&self, within: Within, expr: &'e Expr) -> Result<ModelPlace<'e>, Diagnostic> {
        let error = |span, message: String| Diagnostic::new(&self.model.source, span, message);
        let (base, member) = match (&expr.kind, within) {
            (ExprKind::Name(name), _) => {
                return self.plain(within, name).map_err(|names| self.unknown(within, expr, names));
            }
            (ExprKind::Field(base, member), Within::Invariant) => (base, member),
            (ExprKind::Field(..), _) => {
                return Err(error(expr.span, "only an invariant can read another component".into())
                    .help("send the value on a channel"));
            }
            _ => return Err(error(expr.span, "a model has only integers: no pointers, arrays or threads".into())),
        };
        let (base, index) =
            if let ExprKind::Index(base, index) = &base.kind { (base, Some(index)) } else { (base, None) };
        let name = self.model.source.excerpt(base.span);
        let names = self.model.machines.iter().map(|machine| &machine.name.text);
        let Some(number) = names.clone().position(|known| known == name) else {
            return Err(error(base.span, format!("there is no component `{name}`")).suggest(name, names));
        };
        let machine = &self.model.machines[number];
        let family = &self.families[number];
        let Some(position) = machine.members().position(|known| known == member.text) else {
            return Err(error(member.span, format!("`{name}` has no variable or state `{}`", member.text))
                .suggest(&member.text, machine.members()));
        };
        let first = family.first_cell + position * family.initial.len();
        match (index, &machine.index) {
            (None, None) => Ok(ModelPlace::Cell(first)),
            (Some(index), Some(_)) => Ok(ModelPlace::Element { first, index, indices: family.indices.clone() }),
            (Some(index), None) => Err(error(index.span, format!("there is only one `{name}`"))),
            (None, Some(_)) => Err(error(
                base.span,
                format!(
                    "there are several of `{name}`; say which, as in `{}`",
                    machine.name_of(*family.indices.start())
                ),
            )),
        }
    }

    /// Resolves a bare `name`, one that is not written `component.name`, to a variable or a constant of the model. The
    /// error lists the names that are in scope.
    fn plain(&self, within: Within, name: &str) -> Result<ModelPlace<'static>, Vec<String>> {
        let mut own = Vec::new();
        if let Within::Component(machine, variables, step) = within {
            let variables = machine.variables[..variables].iter().map(|variable| &variable.name);
            if let Some((index, _)) = &machine.index {
                own.push((index, INDEX));
            }
            own.extend(variables.chain(step.into_iter().flat_map(ModelBranch::locals)).zip(VARIABLES..));
        }
        if let Some(&(_, cell)) = own.iter().find(|(known, _)| known.text == name) {
            return Ok(ModelPlace::Cell(cell));
        }
        if let Some(&(_, value)) = self.constants.iter().find(|(known, _)| known == name) {
            return Ok(ModelPlace::Constant(value));
        }
        let names = own.iter().map(|(name, _)| &name.text).chain(self.constants.iter().map(|(name, _)| name));
        Err(names.cloned().collect())
    }

    fn unknown(&self, within: Within, expr: &Expr, mut names: Vec<String>) -> Diagnostic {
        let source = &self.model.source;
        let name = source.excerpt(expr.span);
        let message = match within {
            Within::Nothing => format!("`{name}` is not a constant that is defined above"),
            _ => format!("there is no `{name}` here"),
        };
        if let Within::Invariant = within {
            for machine in &self.model.machines {
                names.extend(machine.members().map(|member| format!("{}.{member}", machine.name_of(0))));
            }
        }
        Diagnostic::new(source, expr.span, message).suggest(name, names)
    }
}
