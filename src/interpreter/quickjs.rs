//! The interpreter itself: all that touches QuickJS.

use std::{
    cell::RefCell,
    io::{self, BufRead, Write},
    rc::Rc,
    time::Duration,
};

use rquickjs::{
    CaughtError, Context, Ctx, Function, Module, Object, Promise, Runtime,
    context::{EvalOptions, intrinsic},
    convert::List,
    function::IntoArgs,
};
use rustix::time::{ClockId, clock_gettime};
use serde::de::DeserializeOwned;

use super::{
    Call, CallResult, Delivery, Exit, Form, ProgramLimits, Reaction, Returned, Script,
    errors::{FILE, Thrown, Unhandled},
};
use crate::base::split_chars;

/// The language, without what could differ in a replay: `performance` and weak references.
type Intrinsics = (
    intrinsic::Date,
    intrinsic::Eval,
    intrinsic::RegExpCompiler,
    intrinsic::RegExp,
    intrinsic::Json,
    intrinsic::Proxy,
    intrinsic::MapSet,
    intrinsic::TypedArrays,
    intrinsic::Promise,
);

/// Well within the stack of any thread that this runs on.
const STACK_BYTES: usize = 1 << 20;
const MAX_FRAMES: usize = 3;
const MAX_QUOTED_CHARS: usize = 200;

/// Runs one script to its end, or until the server has no more to say.
pub(super) fn serve(limits: ProgramLimits, mut input: impl BufRead, mut output: impl Write) -> io::Result<()> {
    let Some(script) = read::<Script<'_>>(&mut input)? else { return Ok(()) };
    let runtime = Runtime::new().map_err(io::Error::other)?;
    runtime.set_memory_limit(limits.memory_bytes());
    runtime.set_max_stack_size(STACK_BYTES);
    runtime.set_interrupt_handler(Some(Box::new(move || is_out_of_time(&limits))));
    let unhandled = Rc::new(Unhandled::default());
    let tracker = unhandled.clone();
    runtime.set_host_promise_rejection_tracker(Some(Box::new(move |_, promise, reason, is_handled| {
        tracker.note(&promise, &reason, is_handled);
    })));
    Context::custom::<Intrinsics>(&runtime).map_err(io::Error::other)?.with(|ctx| {
        let mut program = Running::new(ctx, &script, limits).map_err(io::Error::other)?;
        while let Some(delivery) = read(&mut input)? {
            let mut line = serde_json::to_vec(&program.react(&delivery, &unhandled))?;
            line.push(b'\n');
            output.write_all(&line)?;
            output.flush()?;
        }
        Ok(())
    })
}

fn read<T: DeserializeOwned>(input: &mut impl BufRead) -> io::Result<Option<T>> {
    input.lines().next().map(|line| Ok(serde_json::from_str(&line?)?)).transpose()
}

fn is_out_of_time(limits: &ProgramLimits) -> bool {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).is_ok_and(|used| used > limits.cpu_time())
}

struct Running<'js, 'a> {
    ctx: Ctx<'js>,
    script: &'a Script<'a>,
    limits: ProgramLimits,
    /// What `prelude.js` exports.
    prelude: Object<'js>,
    printed: Rc<RefCell<Printed>>,
    /// What the program is going to return. `None` until it has started.
    outcome: Option<Promise<'js>>,
}

impl<'js, 'a> Running<'js, 'a> {
    fn new(ctx: Ctx<'js>, script: &'a Script<'a>, limits: ProgramLimits) -> rquickjs::Result<Self> {
        let (prelude, _) = Module::declare(ctx.clone(), "prelude", include_str!("prelude.js"))?.eval()?;
        let printed = Rc::new(RefCell::new(Printed { text: String::new(), room: Some(output_chars(&limits)) }));
        let buffer = printed.clone();
        let print = Function::new(ctx.clone(), move |line: String| buffer.borrow_mut().add(&line))?;
        let program = Self { ctx, script, limits, prelude: prelude.namespace()?, printed, outcome: None };
        program.invoke::<()>(
            "install",
            (script.tools.to_vec(), script.seed, print, limits.calls.get(), limits.too_many_calls()),
        )?;
        Ok(program)
    }

    fn invoke<T: rquickjs::FromJs<'js>>(&self, name: &str, args: impl IntoArgs<'js>) -> rquickjs::Result<T> {
        self.prelude.get::<_, Function<'js>>(name)?.call(args)
    }

    fn react(&mut self, delivery: &Delivery<'_>, unhandled: &Unhandled) -> Reaction {
        let failure = |error| Reaction { exit: Some(Exit::Failed(error)), ..Reaction::default() };
        let reaction = self.advance(delivery).unwrap_or_else(|error| failure(self.describe(error)));
        if matches!(reaction.exit, Some(Exit::Returned(_))) {
            for thrown in unhandled.take() {
                let line = format!("Nothing awaited or caught this: {}{}", thrown.summary, self.trace(&thrown, "at"));
                self.printed.borrow_mut().add(&line);
            }
        }
        Reaction { printed: std::mem::take(&mut self.printed.borrow_mut().text), ..reaction }
    }

    fn advance(&mut self, delivery: &Delivery<'_>) -> rquickjs::Result<Reaction> {
        self.invoke::<()>("setClock", (delivery.now as f64,))?;
        if self.outcome.is_none() {
            self.outcome = Some(self.start()?);
        }
        let mut exit = self.run_jobs()?;
        for CallResult { call, form, text } in &delivery.results {
            if exit.is_some() {
                break;
            }
            match form {
                Form::Error | Form::UnknownOutcome => {
                    self.invoke::<()>("fail", (*call, &**text, *form == Form::UnknownOutcome))?
                }
                Form::Text | Form::ValueOrText => {
                    self.invoke::<()>("succeed", (*call, &**text, *form == Form::ValueOrText, has_long_number(text)))?
                }
            }
            exit = self.run_jobs()?;
        }
        self.invoke::<()>("checkMemory", ())?;
        if exit.is_none() && !self.invoke::<bool>("isWaiting", ())? {
            exit = Some(Exit::Failed("It awaits a promise that nothing will ever settle.".to_owned()));
        }
        let calls: Vec<List<(String, String)>> = self.invoke("takeCalls", ())?;
        Ok(Reaction {
            calls: calls.into_iter().map(|List((tool, args))| Call { tool, args }).collect(),
            cancelled: self.invoke("takeCancels", ())?,
            unsettled: if exit.is_some() { self.invoke("unsettledCalls", ())? } else { Vec::new() },
            printed: String::new(),
            exit,
        })
    }

    fn start(&self) -> rquickjs::Result<Promise<'js>> {
        let source = &*self.script.source;
        if let Some(input) = &self.script.input {
            let (module, evaluation) = Module::declare(self.ctx.clone(), FILE, source)?.eval()?;
            return self.invoke("finishWorkflow", (evaluation, module.namespace()?, &**input));
        }
        let evaluation = match self.evaluate(source).map_err(|error| CaughtError::from_error(&self.ctx, error)) {
            // Models often end with `return`. None of the code has run, and the wrapper moves no line.
            Err(CaughtError::Exception(error)) if error.message().as_deref() == Some("return not in a function") => {
                self.evaluate(&format!("(async () => {{ {source}\n}})()"))?
            }
            evaluation => evaluation.map_err(|error| error.throw(&self.ctx))?,
        };
        self.invoke("finishEval", (evaluation,))
    }

    fn evaluate(&self, source: &str) -> rquickjs::Result<Promise<'js>> {
        let mut options = EvalOptions::default();
        (options.promise, options.strict, options.filename) = (true, false, Some(FILE.to_owned()));
        self.ctx.eval_with_options(source, options)
    }

    /// Runs the program as far as it gets without another result.
    fn run_jobs(&self) -> rquickjs::Result<Option<Exit>> {
        if let Err(error) = self.ctx.drain_jobs() {
            return Err(self.ctx.throw(error.into_value(&self.ctx)?));
        }
        if is_out_of_time(&self.limits) {
            return self.settled().and(Ok(Some(Exit::Failed(self.limits.out_of_time()))));
        }
        Ok(self.settled()?.map(Exit::Returned))
    }

    fn settled(&self) -> rquickjs::Result<Option<Returned>> {
        let Some(outcome) = self.outcome.as_ref().and_then(Promise::result::<Option<Object<'js>>>) else {
            return Ok(None);
        };
        let Some(value) = outcome? else { return Ok(Some(Returned::Nothing)) };
        let mut text: String = value.get("text")?;
        // A workflow's answer is for a client, which has room for all of it.
        if self.script.input.is_none() {
            text = cut(&text, output_chars(&self.limits));
        }
        Ok(Some(if value.get("isJson")? { Returned::Json(text) } else { Returned::Text(text) }))
    }

    fn describe(&self, error: rquickjs::Error) -> String {
        let thrown = Thrown::from(CaughtError::from_error(&self.ctx, error));
        if is_out_of_time(&self.limits) {
            // When QuickJS interrupts a function, it knows only the last call that this made.
            return self.limits.out_of_time() + self.trace(&thrown, "at or after").as_str();
        }
        // With a full heap, an error may lack its message, or be a later one that followed from it.
        if thrown.is_out_of_memory() || self.invoke::<()>("checkMemory", ()).is_err() {
            return self.limits.out_of_memory() + self.trace(&thrown, "at").as_str();
        }
        let code = thrown.places.first().and_then(|(line, _)| self.line(*line)).unwrap_or_default();
        let hint: String = self.invoke("hintAbout", (&*thrown.summary, code)).unwrap_or_default();
        format!("{}{}{hint}", thrown.summary, self.trace(&thrown, "at"))
    }

    fn trace(&self, thrown: &Thrown, at: &str) -> String {
        // A workflow's errors reach clients, who may not be meant to read its code.
        let may_quote = self.script.input.is_none();
        // The wrapper that allows a `return` ends on a line that the source does not have.
        let lines = thrown.places.iter().filter_map(|&(line, _)| Some((line, self.line(line)?)));
        let frames = lines.take(MAX_FRAMES).map(|(line, code)| match may_quote {
            true => format!("\n  {at} line {line}: {}", split_chars(code, MAX_QUOTED_CHARS).0),
            false => format!("\n  {at} line {line}"),
        });
        frames.collect()
    }

    fn line(&self, number: usize) -> Option<&str> {
        self.script.source.lines().nth(number.checked_sub(1)?).map(str::trim)
    }
}

/// What `console` has been given since the last reaction.
struct Printed {
    text: String,
    /// How many more characters the program may print. `None` once its output has been cut.
    room: Option<usize>,
}

impl Printed {
    fn add(&mut self, line: &str) {
        let Some(room) = self.room else { return };
        let line = format!("{line}\n");
        self.text += &cut(&line, room);
        self.room = room.checked_sub(line.chars().count());
    }
}

/// Whether it has as many digits in a row as the least integer that a JavaScript number may round.
fn has_long_number(text: &str) -> bool {
    text.as_bytes().split(|byte| !byte.is_ascii_digit()).any(|digits| digits.len() >= 16)
}

fn output_chars(limits: &ProgramLimits) -> usize {
    limits.output_chars.get() as usize
}

fn cut(text: &str, chars: usize) -> String {
    match split_chars(text, chars) {
        (whole, "") => whole.to_owned(),
        (start, _) => format!("{start}\n[The rest is cut off (`limits.programs.output_chars`).]"),
    }
}

/// Why a workflow's source cannot run.
#[derive(Debug, PartialEq)]
pub(crate) struct SourceFault {
    pub message: String,
    /// Its line and column, if it has one place.
    pub place: Option<(usize, usize)>,
}

/// Only parses it. An author's code is trusted that far, so this needs no process.
pub(crate) fn check_workflow(source: &str) -> Result<(), SourceFault> {
    parse(source)?;
    // A second default export is a syntax error, which shows that there is a first without running anything.
    match parse(&format!("{source}\n;export default 0")) {
        Ok(()) => Err(SourceFault {
            message: "it exports nothing to run; write `export default async function ({ text }) { … }`".to_owned(),
            place: None,
        }),
        Err(_) => Ok(()),
    }
}

fn parse(source: &str) -> Result<(), SourceFault> {
    let context = Runtime::new().and_then(|runtime| Context::custom::<Intrinsics>(&runtime));
    context.map_err(|fault| SourceFault { message: fault.to_string(), place: None })?.with(|ctx| {
        let Err(error) = Module::declare(ctx.clone(), FILE, source) else { return Ok(()) };
        let Thrown { summary, places } = CaughtError::from_error(&ctx, error).into();
        let message = match summary.contains("could not load module") {
            true => "a workflow is one file, so it can import nothing".to_owned(),
            false => summary,
        };
        Err(SourceFault { message, place: places.first().copied() })
    })
}
