//! What the parser makes of valid files.
use propmon::internals::base::diagnostic::Diagnostic;
use propmon::internals::lang;
use propmon::internals::lang::ir::{Action, Expr, ExprKind, Piece, Property, Transition};

pub fn parse(text: &str) -> Result<Vec<Property>, Diagnostic> {
    lang::parse("p.prop", "p", text)
}

/// The text of a property that has a variable `n`, and `transition` as its only transition.
pub fn around(transition: &str) -> String {
    format!("initialization {{ n = 0 }}\nstate s {{ transition {{\n{transition}\n}} }}")
}

pub fn guarded(guard: &str) -> String {
    around(&format!("after event f() {{ return {guard} }} success s"))
}

fn transition(text: &str) -> Transition {
    parse(text).unwrap_or_else(|error| panic!("{error}"))[0].states[0].transitions[0].clone()
}

fn shape(expr: &Expr) -> String {
    let operands = expr.operands().map(shape).collect::<Vec<_>>().join(" ");
    match &expr.kind {
        ExprKind::Integer(value) => value.to_string(),
        ExprKind::Name(name) => name.clone(),
        ExprKind::Unary(operator, _) => format!("({operator:?} {operands})"),
        ExprKind::Binary(operator, ..) => format!("({operator:?} {operands})"),
        ExprKind::Field(_, field) => format!("{operands}.{}", field.text),
        ExprKind::Is(_, variant) => format!("(Is {operands} {})", variant.text),
        ExprKind::Index(..) => format!("(Index {operands})"),
        ExprKind::Old(_) => format!("(Old {operands})"),
        other => format!("{other:?}"),
    }
}

fn action(action: &Action) -> String {
    let all = |actions: &[Action]| actions.iter().map(self::action).collect::<Vec<_>>().join("; ");
    let piece = |piece: &Piece| match piece {
        Piece::Text(text) => text.clone(),
        Piece::Value(value, format) => format!("<{} {format:?}>", shape(value)),
    };
    match action {
        Action::Assign { variable, value } => format!("{variable} = {}", shape(value)),
        Action::If { condition, then, otherwise } => {
            format!("if {} [{}] [{}]", shape(condition), all(then), all(otherwise))
        }
        Action::Store { place, value } => format!("set {} = {}", shape(place), shape(value)),
        Action::Debugger(order, _) => format!("{order:?}"),
        Action::Order { verb, .. } => format!("{verb:?}"),
        Action::Print(pieces) => pieces.iter().map(piece).collect(),
    }
}

#[test]
fn operators_bind_as_documented() {
    for (text, meant) in [
        ("a - b - c * d", "(Subtract (Subtract a b) (Multiply c d))"),
        ("a & 3 == 1", "(Equal (BitAnd a 3) 1)"),
        ("a | b ^ c & d << 1", "(BitOr a (BitXor b (BitAnd c (ShiftLeft d 1))))"),
        ("0 <= a < 9", "(And (LessOrEqual 0 a) (Less a 9))"),
        ("(a < b) == c", "(Equal (Less a b) c)"),
        ("a => b => c", "(Or (Not a) (Or (Not b) c))"),
        ("not a == b and c || d", "(Or (And (Not (Equal a b)) c) d)"),
        ("!a == b", "(Equal (Not a) b)"),
        ("-*p->q[1].r", "(Negate (Dereference (Index p.q 1).r))"),
        ("a&&&b", "(And a (AddressOf b))"),
        ("old(x) + old", "(Add (Old x) old)"),
        ("arg 0[4] + arg", "(Add (Index Argument(0) 4) arg)"),
        ("ret != thread", "(NotEqual Returned(0) Thread)"),
        ("ret 1.0.1 + ret", "(Add Returned(1).0.1 Returned(0))"),
        ("not *p.Ok is Option::None or b", "(Or (Not (Is (Dereference p.Ok) Option::None)) b)"),
        ("(count is Some) == is", "(Equal (Is count Some) is)"),
        ("a < b and is is Ok", "(And (Less a b) (Is is Ok))"),
        ("old(x) is Ok", "(Old (Is x Ok))"),
        ("max or order or notes", "(Or (Or max order) notes)"),
        ("'a' + 0x10 + 0b11 + 0o17 + NULL", "(Add (Add (Add (Add 97 16) 3) 15) 0)"),
        ("Color::Red < 1.5e1", "(Less Color::Red Float(15.0))"),
        ("a #note\n + \"#x//\\n\" // note\n", "(Add a Text(\"#x//\\n\"))"),
    ] {
        assert_eq!(shape(&transition(&guarded(text)).guard.unwrap()), meant, "{text}");
    }
}

#[test]
fn events_are_named_as_their_languages_name_them() {
    for (written, shown) in [
        ("before event ns::Stack::push()", "ns::Stack::push"),
        ("after event main.(*Queue).Push (n)", "after main.(*Queue).Push"),
        ("event github.com/a/b-c.F()", "github.com/a/b-c.F"),
        ("event \"Box<int, 2>::put\"()", "Box<int, 2>::put"),
        ("optional event \"libfoo.so\":f()", "\"libfoo.so\":f"),
        ("event write(arg 0 as fd : int)", "write"),
        ("event write slots[2].n(old, new)", "write slots[2].n"),
        ("event read x()", "read x"),
        ("event line \"a.c\":3 (i, label : str)", "line a.c:3"),
    ] {
        assert_eq!(transition(&around(&format!("{written} success s"))).event.trigger.to_string(), shown);
    }
}

#[test]
fn a_parameter_hides_a_built_in_name() {
    let found = transition(&around("event f(arg 0 as thread, arg 1 as ret) { return thread == ret } failure s"));
    assert_eq!(shape(&found.guard.unwrap()), "(Equal thread ret)");
}

#[test]
fn a_variable_can_be_called_is() {
    let found = transition("initialization { n = 0 \n is = 1 } on f() { n = is \n is += n \n is = is \n n = 2 }");
    let actions = Vec::from_iter(found.success.unwrap().actions.iter().map(action));
    assert_eq!(actions, ["0 = is", "1 = (Add is n)", "1 = is", "0 = 2"]);
}

#[test]
fn actions_are_taken_apart() {
    for (text, meant) in [
        ("n += 2 * a\n n = 1;", "0 = (Add n (Multiply 2 a)) | 0 = 1"),
        ("if a { n = 1 } else if (b) { n = 2 } else { n = 3 }", "if a [0 = 1] [if b [0 = 2] [0 = 3]]"),
        ("print(\"n: \" + str(n + 1) + '!')", "n: <(Add n 1) Natural>!"),
        ("print(\"%d%% of %.2f\"\n % (n, a))", "<n Decimal>% of <a Fixed { decimals: 2 }>"),
        ("print(\"%lx\" % p->n, n + 1)", "<p.n Hex> <(Add n 1) Natural>"),
    ] {
        let branch = transition(&around(&format!("event f() success {{ {text} }} s"))).success.unwrap();
        assert_eq!(branch.actions.iter().map(action).collect::<Vec<_>>().join(" | "), meant);
    }
}

#[test]
fn blocks_hooks_and_windows_text() {
    let text = "\u{feff}property a-1 {\r\n\tstate s non-accepting { transition { event f() success t failure u } }\r\n\
                state t final state u non-accepting reached() }\r\nproperty b { slice on x, y state s }";
    let [first, second] = &parse(text).unwrap()[..] else { panic!("expected two properties") };
    assert_eq!((first.name.as_str(), second.slice.len()), ("a-1", 2));
    assert_eq!([0, 1, 2].map(|state| first.is_trap(state)), [false, false, true]);
    assert_eq!(first.reachable_from(1), [false, true, false]);
    assert_eq!(first.source.location(first.states[2].name.span), "p.prop:3");
}
