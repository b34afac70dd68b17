//! What the names in a model's expressions stand for.

use super::{Family, INDEX, VARIABLES};
use crate::base::diagnostic::Diagnostic;
use crate::check::bind::model::ModelPlace;
use crate::lang::ir::{Expr, ExprKind};
use crate::lang::model::{Machine, Model, ModelBranch};

/// Whose names an expression can use, besides the constants.
#[derive(Clone, Copy)]
pub enum Within<'a> {
    Nothing,
    /// A component's index and so many of its variables, and the locals of one of its moves.
    Component(&'a Machine, usize, Option<&'a ModelBranch>),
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
        let (name, names) = (self.model.source.excerpt(base.span), self.model.machines.iter().map(|it| &it.name.text));
        let Some(number) = names.clone().position(|known| known == name) else {
            return Err(error(base.span, format!("there is no component `{name}`")).suggest(name, names));
        };
        let (machine, family) = (&self.model.machines[number], &self.families[number]);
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

    /// The place of a name, or else the names that there are.
    fn plain(&self, within: Within, name: &str) -> Result<ModelPlace<'static>, Vec<String>> {
        let mut own = Vec::new();
        if let Within::Component(machine, variables, step) = within {
            let variables = machine.variables[..variables].iter().map(|variable| &variable.name);
            own.extend(machine.index.iter().map(|(name, _)| (name, INDEX)));
            own.extend(variables.chain(step.into_iter().flat_map(ModelBranch::locals)).zip(VARIABLES..));
        }
        let cell = own.iter().find(|(known, _)| known.text == name).map(|&(_, cell)| ModelPlace::Cell(cell));
        let constant =
            || self.constants.iter().find(|(known, _)| known == name).map(|&(_, value)| ModelPlace::Constant(value));
        let names = || own.iter().map(|(name, _)| &name.text).chain(self.constants.iter().map(|(name, _)| name));
        cell.or_else(constant).ok_or_else(|| names().cloned().collect())
    }

    fn unknown(&self, within: Within, expr: &Expr, mut names: Vec<String>) -> Diagnostic {
        let (source, name) = (&self.model.source, self.model.source.excerpt(expr.span));
        let message = match within {
            Within::Nothing => format!("`{name}` is not a constant that is defined above"),
            _ => format!("there is no `{name}` here"),
        };
        for machine in self.model.machines.iter().filter(|_| matches!(within, Within::Invariant)) {
            names.extend(machine.members().map(|member| format!("{}.{member}", machine.name_of(0))));
        }
        Diagnostic::new(source, expr.span, message).suggest(name, names)
    }
}
