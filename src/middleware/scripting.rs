//! Rhai, for the conditions and hooks of a config. A script sees only the values that it is given,
//! and always ends.

use std::{
    cell::RefCell,
    fmt,
    sync::{Arc, LazyLock},
    time::Duration,
};

use rhai::{AST, Dynamic, Engine, EvalAltResult, ImmutableString, ParseError, Scope};
use serde::Serialize;
use serde_json::Value;

use crate::{
    base::value_weight,
    fairness::{Deadline, TimedOut, offload_if_slow},
};

/// One operation on a long text can take milliseconds, so counting operations does not bound the time.
pub(super) const SCRIPT_TIME: Duration = Duration::from_secs(10);
const MOST_OPERATIONS: u64 = 1_000_000;
/// The interpreter recurses, and must fit the stack of a worker thread.
const DEEPEST_CALL: usize = 16;
const DEEPEST_EXPRESSION: usize = 48;
/// The size caps count all that one value holds, and one value may be a whole conversation.
const MOST_TEXT_BYTES: usize = 64 << 20;
const MOST_ITEMS: usize = 1 << 20;

thread_local! {
    /// That of the script which this thread is running. All scripts share one engine, and so one callback.
    static DEADLINE: RefCell<Option<Deadline>> = const { RefCell::new(None) };
}

/// Built at first use, so that a config without scripts pays nothing.
static ENGINE: LazyLock<Engine> = LazyLock::new(|| {
    let no_sleep = || -> Result<(), Box<EvalAltResult>> { Err("`sleep` is not available".into()) };
    let mut engine = Engine::new();
    engine
        .set_max_operations(MOST_OPERATIONS)
        .on_progress(|_| DEADLINE.with_borrow(|deadline| deadline.as_ref()?.check().err().map(|_| Dynamic::UNIT)))
        .set_max_call_levels(DEEPEST_CALL)
        .set_max_expr_depths(DEEPEST_EXPRESSION, DEEPEST_EXPRESSION)
        .set_max_string_size(MOST_TEXT_BYTES)
        .set_max_array_size(MOST_ITEMS)
        .set_max_map_size(MOST_ITEMS)
        // Without these two, a misspelt name quietly makes a guard false.
        .set_strict_variables(true)
        .set_fail_on_invalid_map_property(true)
        // What it ran would not have been checked at start-up.
        .disable_symbol("eval")
        .on_print(|text| tracing::info!(text, "a script printed"))
        .on_debug(|text, _, at| tracing::debug!(text, line = at.line(), "a script printed"))
        // The built-in ones block the thread, whatever the cap on operations.
        .register_fn("sleep", move |_: rhai::INT| no_sleep())
        .register_fn("sleep", move |_: rhai::FLOAT| no_sleep());
    engine.set_fast_operators(false);
    refuse_to_order::<ImmutableString>(&mut engine);
    refuse_to_order::<()>(&mut engine);
    refuse_to_order::<bool>(&mut engine);
    refuse_to_order::<rhai::Array>(&mut engine);
    refuse_to_order::<rhai::Map>(&mut engine);
    engine
});

/// Rhai calls any comparison of unlike types false, so `amount > 100` would let `"5000"` through.
fn refuse_to_order<NoNumber: Clone + Send + Sync + 'static>(engine: &mut Engine) {
    fn refuse<A, B>(_: A, _: B) -> Result<bool, Box<EvalAltResult>> {
        Err("a number cannot be compared with something that is not one".into())
    }
    for operator in ["<", "<=", ">", ">="] {
        engine
            .register_fn(operator, refuse::<rhai::INT, NoNumber>)
            .register_fn(operator, refuse::<NoNumber, rhai::INT>)
            .register_fn(operator, refuse::<rhai::FLOAT, NoNumber>)
            .register_fn(operator, refuse::<NoNumber, rhai::FLOAT>);
    }
}

/// Runs a script until it ends or the deadline stops it.
pub(super) fn until<T>(
    deadline: &Deadline,
    script: impl FnOnce() -> Result<T, ScriptFault>,
) -> Result<Result<T, ScriptFault>, TimedOut> {
    DEADLINE.set(Some(deadline.clone()));
    let outcome = script();
    DEADLINE.set(None);
    if outcome.is_err() {
        deadline.check()?;
    }
    Ok(outcome)
}

/// Why a script did not compile, or did not finish.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub(crate) struct ScriptFault {
    /// Counted from the script's own first line.
    pub line: Option<usize>,
    pub message: String,
}

impl ScriptFault {
    fn new(message: impl Into<String>) -> Self {
        Self { line: None, message: message.into() }
    }
}

impl fmt::Display for ScriptFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "line {line} of the script: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl From<TimedOut> for ScriptFault {
    fn from(_: TimedOut) -> Self {
        Self::new(format!("it was stopped after {SCRIPT_TIME:?} of processor time"))
    }
}

impl From<ParseError> for ScriptFault {
    fn from(ParseError(kind, at): ParseError) -> Self {
        Self { line: at.line(), message: kind.to_string() }
    }
}

impl From<Box<EvalAltResult>> for ScriptFault {
    fn from(error: Box<EvalAltResult>) -> Self {
        match *error {
            EvalAltResult::ErrorInFunctionCall(_, _, cause, _) => cause.into(),
            mut cause => Self { line: cause.take_position().line(), message: cause.to_string() },
        }
    }
}

/// An expression that is true or false.
#[derive(Debug, Clone)]
pub(crate) struct Condition(AST);

impl Condition {
    /// `variables` are the only names that it may use.
    pub fn compile(source: &str, variables: &[&str]) -> Result<Self, ScriptFault> {
        let mut scope = Scope::new();
        for name in variables {
            scope.push(*name, ());
        }
        Ok(Self(ENGINE.compile_expression_with_scope(&scope, source)?))
    }

    /// Like [`Self::holds`], and off the async workers if it is slow.
    pub async fn holds_in_time(self: &Arc<Self>, variables: Value) -> Result<bool, ScriptFault> {
        let (condition, bytes) = (self.clone(), value_weight(&variables));
        let evaluate = move |deadline: &Deadline| until(deadline, || condition.holds(&variables));
        offload_if_slow(bytes, SCRIPT_TIME, evaluate).await?
    }

    /// `variables` serializes as an object with a field for each name that it was compiled with.
    pub fn holds(&self, variables: impl Serialize) -> Result<bool, ScriptFault> {
        let variables = rhai::serde::to_dynamic(variables)?.try_cast::<rhai::Map>().unwrap_or_default();
        let value: Dynamic = ENGINE.eval_ast_with_scope(&mut variables.into_iter().collect(), &self.0)?;
        let kind = ENGINE.map_type_name(value.type_name());
        value.as_bool().map_err(|_| ScriptFault::new(format!("the condition must be true or false, not a {kind}")))
    }
}

/// A script whose functions each take a JSON value and give one.
pub(crate) struct Program(AST);

impl Program {
    pub fn compile(source: &str) -> Result<Self, ScriptFault> {
        Ok(Self(ENGINE.compile(source)?))
    }

    /// The names of the functions that are not `private`, and how many parameters each has.
    pub fn functions(&self) -> impl Iterator<Item = (&str, usize)> {
        // The name that Rhai makes up for a closure has a `$`.
        let public = self.0.iter_functions().filter(|found| found.access.is_public() && !found.name.contains('$'));
        public.map(|function| (function.name, function.params.len()))
    }

    /// A function that gives nothing gives null.
    pub fn call(&self, function: &str, input: &Value) -> Result<Value, ScriptFault> {
        let input = rhai::serde::to_dynamic(input)?;
        let output: Dynamic = ENGINE.call_fn(&mut Scope::new(), &self.0, function, (input,))?;
        Ok(rhai::serde::from_dynamic(&output)?)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn holds(source: &str) -> Result<bool, ScriptFault> {
        Condition::compile(source, &["args"])?.holds(json!({ "args": { "amount": 150, "to": "ann@example.com" } }))
    }

    fn run(body: &str) -> Result<Value, ScriptFault> {
        Program::compile(&format!("fn main(input) {{\n{body}\n}}"))?.call("main", &json!({ "n": 2 }))
    }

    #[test]
    fn a_condition_reads_its_variables() {
        assert_eq!(holds(r#"args.amount > 100 && args.to.ends_with("@example.com")"#), Ok(true));
        assert_eq!(holds("args.amount > 150.5"), Ok(false));
        assert_eq!(holds(r#""note" in args && args.note == "x""#), Ok(false));
    }

    #[test]
    fn a_mistake_in_a_condition_is_never_just_false() {
        assert!(Condition::compile("arg.amount > 1", &["args"]).unwrap_err().message.contains("arg"));
        assert!(holds("args.amonut > 100").unwrap_err().message.contains("amonut"));
        assert!(holds("args.amount").unwrap_err().message.contains("true or false"));
        assert!(holds("let x = 1; x > 0").is_err());
        assert!(holds("args.to > 100").unwrap_err().message.contains("cannot be compared"));
        assert!(holds("1.5 <= args.to").is_err());
    }

    #[test]
    fn a_function_takes_and_gives_json() {
        assert_eq!(run("#{ twice: [input.n * 2, 0.5, ()] }"), Ok(json!({ "twice": [4, 0.5, null] })));
        assert_eq!(run(r#"print("hello");"#), Ok(Value::Null));
    }

    #[test]
    fn a_fault_gives_its_line() {
        assert_eq!(run("let a = 1;\nlet b = ;").unwrap_err().line, Some(3));
        assert_eq!(run("let a = 1;\n\ninput.missing").unwrap_err().line, Some(4));
    }

    #[test]
    fn a_script_cannot_catch_its_deadline() {
        let endless = || run("loop { try { loop {} } catch {} }");
        assert_eq!(until(&Deadline::after(Duration::ZERO), endless), Err(TimedOut));
        assert_eq!(run("1"), Ok(json!(1)));
    }

    #[test]
    fn a_script_always_ends() {
        for (body, cause) in [
            ("loop {}", "Too many operations"),
            ("loop { try { loop {} } catch {} }", "Too many operations"),
            ("main(input)", "Stack overflow"),
            (r#"let text = "x"; loop { text += text; }"#, "too large"),
            ("sleep(1000)", "not available"),
            ("sleep(1000.0)", "not available"),
            (r#"eval("1")"#, "eval"),
        ] {
            let fault = run(body).unwrap_err();
            assert!(fault.message.contains(cause), "{body}: {fault}");
        }
    }
}
