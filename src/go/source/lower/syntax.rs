//! Questions about the parser's syntax tree that need no names to be resolved.

use gosyn::ast::{self, Expression, Statement};
use gosyn::token::Operator;

/// The `T` of an expression `*T`, which the parser represents in three ways.
pub fn pointee(expression: &Expression) -> Option<&Expression> {
    match expression {
        Expression::TypePointer(pointer) => Some(&pointer.typ),
        Expression::Star(star) => Some(&star.right),
        Expression::Operation(ast::Operation { op: Operator::Star, x, y: None, .. }) => Some(x),
        _ => None,
    }
}

/// Splits an expression `T[A, B]` into `T` and its arguments.
pub fn instantiation(expression: &Expression) -> Option<(&Expression, &[Expression])> {
    match expression {
        Expression::IndexList(list) => Some((&list.left, &list.indices)),
        Expression::Index(index) => match &*index.index {
            Expression::List(arguments) => Some((&index.left, arguments)),
            argument => Some((&index.left, std::slice::from_ref(argument))),
        },
        _ => None,
    }
}

pub fn unparen(mut expression: &Expression) -> &Expression {
    while let Expression::Paren(inner) = expression {
        expression = &inner.expr;
    }
    expression
}

/// The bare name of a type: `T` for `*pkg.T[A]`.
pub fn base_name(expression: &Expression) -> &str {
    match unparen(expression) {
        Expression::Ident(name) => &name.name,
        Expression::Selector(selector) => &selector.sel.name,
        other => pointee(other).or(instantiation(other).map(|(generic, _)| generic)).map_or("", base_name),
    }
}

pub fn is_variadic(signature: &ast::FuncType) -> bool {
    signature.params.list.last().is_some_and(|last| matches!(last.typ, Expression::Ellipsis(_)))
}

/// The source text of `expression`, which is a type or a name, as `gofmt` would write it on one line.
pub fn written(expression: &Expression) -> String {
    let fields = |fields: &[ast::Field], separator| {
        let field = |field: &ast::Field| {
            let names: Vec<&str> = field.name.iter().map(|name| &*name.name).collect();
            format!("{} {}", names.join(", "), written(&field.typ)).trim_start().to_owned()
        };
        fields.iter().map(field).collect::<Vec<_>>().join(separator)
    };
    if let Some(pointee) = pointee(expression) {
        return format!("*{}", written(pointee));
    }
    if let Some((generic, arguments)) = instantiation(expression) {
        return format!("{}[{}]", written(generic), arguments.iter().map(written).collect::<Vec<_>>().join(", "));
    }
    match expression {
        Expression::Ident(name) => name.name.clone(),
        Expression::BasicLit(literal) => literal.value.clone(),
        Expression::Selector(selector) => format!("{}.{}", written(&selector.x), selector.sel.name),
        Expression::Paren(inner) => format!("({})", written(&inner.expr)),
        Expression::Call(call) => format!("{}()", written(&call.func)),
        Expression::Ellipsis(rest) => format!("...{}", rest.elt.as_deref().map(written).unwrap_or_default()),
        Expression::TypeSlice(slice) => format!("[]{}", written(&slice.typ)),
        Expression::TypeArray(array) => format!("[{}]{}", written(&array.len), written(&array.typ)),
        Expression::TypeMap(map) => format!("map[{}]{}", written(&map.key), written(&map.val)),
        Expression::TypeChannel(channel) => match channel.dir {
            None => format!("chan {}", written(&channel.typ)),
            Some(ast::ChanMode::Send) => format!("chan<- {}", written(&channel.typ)),
            Some(ast::ChanMode::Recv) => format!("<-chan {}", written(&channel.typ)),
        },
        Expression::TypeStruct(record) if record.fields.is_empty() => "struct{}".to_owned(),
        Expression::TypeStruct(record) => format!("struct{{ {} }}", fields(&record.fields, "; ")),
        Expression::TypeInterface(interface) if interface.methods.list.is_empty() => "interface{}".to_owned(),
        Expression::TypeInterface(interface) => format!("interface{{ {} }}", fields(&interface.methods.list, "; ")),
        Expression::TypeFunction(signature) => {
            let params = fields(&signature.params.list, ", ");
            let results = fields(&signature.result.list, ", ");
            match &signature.result.list[..] {
                [] => format!("func({params})"),
                [only] if only.name.is_empty() => format!("func({params}) {results}"),
                _ => format!("func({params}) ({results})"),
            }
        }
        _ => "…".to_owned(),
    }
}

/// The character offset at which `statement` starts, exact enough to give its line. Returns `None` for the kinds of
/// statement whose line is not needed to locate a channel operation.
pub fn start(statement: &Statement) -> Option<usize> {
    let of = |expression: &Expression| {
        let mut leftmost = expression;
        loop {
            leftmost = match leftmost {
                Expression::Call(call) => &call.func,
                Expression::Selector(selector) => &selector.x,
                Expression::Index(index) => &index.left,
                Expression::Operation(operation) if operation.y.is_some() => &operation.x,
                Expression::Operation(operation) => return operation.pos,
                other => return end(other),
            }
        }
    };
    Some(match statement {
        Statement::Go(ast::GoStmt { pos, .. })
        | Statement::If(ast::IfStmt { pos, .. })
        | Statement::For(ast::ForStmt { pos, .. })
        | Statement::Defer(ast::DeferStmt { pos, .. })
        | Statement::Range(ast::RangeStmt { pos: (pos, _), .. })
        | Statement::IncDec(ast::IncDecStmt { pos, .. })
        | Statement::Return(ast::ReturnStmt { pos, .. })
        | Statement::Switch(ast::SwitchStmt { pos, .. })
        | Statement::Select(ast::SelectStmt { pos, .. })
        | Statement::TypeSwitch(ast::TypeSwitchStmt { pos, .. }) => *pos,
        Statement::Send(send) => of(&send.chan),
        Statement::Expr(statement) => of(&statement.expr),
        Statement::Assign(assignment) => of(assignment.left.first()?),
        _ => return None,
    })
}

/// The character offset at which `expression` ends in its file, exact enough to give its last line.
pub fn end(expression: &Expression) -> usize {
    match expression {
        Expression::Call(call) => call.pos.1,
        Expression::Index(index) => index.pos.1,
        Expression::Slice(slice) => slice.pos.1,
        Expression::Paren(inner) => inner.pos.1,
        Expression::TypeAssert(assertion) => assertion.pos.1,
        Expression::CompositeLit(literal) => literal.val.pos.1,
        Expression::FuncLit(literal) => literal.body.pos.1,
        Expression::Selector(selector) => selector.sel.pos,
        Expression::Operation(operation) => end(operation.y.as_ref().unwrap_or(&operation.x)),
        Expression::List(_) => 0,
        other => other.pos(),
    }
}

/// The syntax node of the unary operation, if `expression` is a channel receive, `<-channel`.
pub fn as_receive(expression: &Expression) -> Option<&ast::Operation> {
    match unparen(expression) {
        Expression::Operation(operation @ ast::Operation { op: Operator::Arrow, y: None, .. }) => Some(operation),
        _ => None,
    }
}

/// The operator of a compound assignment: `+` for `+=`.
pub fn compound(operator: Operator) -> Option<Operator> {
    <&str>::from(operator).strip_suffix('=').filter(|_| operator != Operator::Define)?.parse().ok()
}
