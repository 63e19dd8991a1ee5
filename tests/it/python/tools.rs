//! What a function's signature tells the model, what it is given, and what becomes of what it returns.

use super::*;

const TYPED: &str = r#"
import dataclasses, datetime, enum
from typing import Annotated, Literal, Optional, TypedDict

class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"

@dataclasses.dataclass
class Address:
    city: str
    floor: int = 0

class Extra(TypedDict, total=False):
    note: str

def order(item: str, size: Size, to: "list[Address]", on: Optional[datetime.date] = None,
          speed: Annotated[Literal["slow", "fast"], "How fast."] = "slow", extra: Extra | None = None, runtime=None):
    """Order an item.

    Args:
        item (str): What to order,
            by its name.
    """
    return {"given": repr((item, size, to, on, speed, extra)), "on": on, "to": to[0], "size": size}

async def later(n: float):
    "Waits."
    await asyncio.sleep(0)
    return n * 2
"#;

#[tokio::test]
async fn a_signature_becomes_a_schema_and_arguments_get_their_types() {
    let config = "tools: {buy: {python: 'shop:order'}, later: {python: 'shop:later', description: Doubles.}}
agents: {a: {model: 'mock:plain', tools: [buy, later]}}";
    let Some(site) = site_with(TYPED, "", config).await else { return };
    let rig = Rig::on(site).await;
    let tools = rig.get("/agents/a").await.ok()["tools"].take();
    let [.., buy, later] = &tools.as_array().unwrap()[..] else { panic!("{tools}") };
    assert_eq!([&buy["name"], &buy["description"], &later["description"]], ["buy", "Order an item.", "Doubles."]);
    let record = |properties, required| json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false });
    let or_null = |schema| json!({ "anyOf": [schema, { "type": "null" }], "default": null });
    let address = record(json!({ "city": { "type": "string" }, "floor": { "type": "integer" } }), json!(["city"]));
    let properties = json!({
        "item": { "type": "string", "description": "What to order, by its name." },
        "size": { "type": "string", "enum": ["s", "l"] },
        "to": { "type": "array", "items": address },
        "on": or_null(json!({ "type": "string", "format": "date" })),
        "speed": { "type": "string", "enum": ["slow", "fast"], "description": "How fast.", "default": "slow" },
        "extra": or_null(record(json!({ "note": { "type": "string" } }), json!([]))),
    });
    assert_eq!(buy["parameters"], record(properties, json!(["item", "size", "to"])));

    let args = json!({ "item": "thé", "size": "l", "to": [{ "city": "Oslo" }], "on": "2027-01-02", "extra": null });
    let given = "('thé', <Size.LARGE: 'l'>, [Address(city='Oslo', floor=0)], datetime.date(2027, 1, 2), 'slow', None)";
    assert_eq!(
        serde_json::from_str::<Value>(&success(&rig, "buy", args).await).unwrap(),
        json!({ "given": given, "on": "2027-01-02", "to": { "city": "Oslo", "floor": 0 }, "size": "l" })
    );
    assert_eq!(success(&rig, "later", json!({ "n": "2" })).await, "4.0");
    let no_date = json!({ "item": "x", "size": "s", "to": [], "on": "2027-02-31" });
    assert!(error(&rig, "buy", no_date).await.contains("`on`: day"));
    let forged = json!({ "item": "x", "size": "s", "to": [], "runtime": "mine" });
    assert!(error(&rig, "buy", forged).await.contains("Bad arguments"));
}

const ODD: &str = r#"
def give(what: str):
    "Gives something odd."
    print("printed by the tool")
    os.system("echo printed by a child")
    sys.stderr.write("key " + os.environ["SHOP_KEY"] + "\n")
    deep = []
    for _ in range(300):
        deep = [deep]
    if what == "exit":
        sys.exit(3)
    return {
        "nan": lambda: [float("nan")], "half": lambda: "a\ud800b", "png": lambda: b"\x89PNG\r\n\x1a\n\0",
        "huge": lambda: "x" * (17 << 20), "deep": lambda: deep, "raise": lambda: 1 / 0, "input": input,
        "rows": lambda: [{"type": "file", "name": "a"}], "pid": os.getpid,
        "posts": lambda: iter([{"type": "text", "text": "hi", "by": "bob"}]),
        "env": lambda: [os.environ.get(name) for name in ("HARNESSD_DATABASE_URL", "FROM_FILE", "SHOP_KEY")],
    }[what]()

async def leave():
    "Exits from the event loop."
    sys.exit(4)

tools = [give, leave]
"#;

#[tokio::test]
async fn nothing_that_a_function_returns_raises_or_prints_costs_its_host() {
    let Some(site) = site_with(ODD, "hosts: 1, env: {SHOP_KEY: not-for-the-log}, env_file: .env", LIST).await else {
        return;
    };
    site.write("config/.env", "\u{feff}# A comment\r\nFROM_FILE=\"a b\"\r\nSHOP_KEY=replaced\r\n");
    let rig = Rig::on(site).await;
    let what = |what: &str| json!({ "what": what });
    let pid = success(&rig, "give", what("pid")).await;
    let results = [
        ("nan", "[null]"),
        ("half", "a?b"),
        ("posts", r#"[{"type": "text", "text": "hi", "by": "bob"}]"#),
        ("rows", r#"[{"type": "file", "name": "a"}]"#),
        ("env", r#"[null, "a b", "not-for-the-log"]"#),
    ];
    for (odd, result) in results {
        assert_eq!(success(&rig, "give", what(odd)).await, result);
    }
    assert!(success(&rig, "give", what("deep")).await.starts_with("[[[["));
    assert_eq!(result_of(&rig, "give", what("png")).await["content"][0]["mime_type"], "image/png");
    for (odd, cause) in [
        ("raise", "ZeroDivisionError: division by zero"),
        ("exit", "SystemExit: 3"),
        ("huge", "at most 16 MiB"),
        ("input", "EOFError"),
    ] {
        assert!(error(&rig, "give", what(odd)).await.contains(cause), "{odd}");
    }
    assert_eq!(error(&rig, "leave", json!({})).await, "SystemExit: 4");
    assert_eq!(success(&rig, "give", what("pid")).await, pid);
    let logged = ["printed by the tool", "printed by a child", "key ***", "shop.py"];
    eventually("all is logged", async || logged.iter().all(|line| rig.node.log().contains(line)).then_some(())).await;
    assert!(!rig.node.log().contains("not-for-the-log"));
}

const WITH_RUNTIME: &str = r#"
def about(runtime):
    "Says what it knows."
    runtime.emit({"progress": runtime.context["token"]})
    runtime.files.write("/token.txt", runtime.context.token)
    return [runtime.user, runtime.tenant, runtime.thread_id, runtime.context.team, len(runtime.idempotency_key), runtime.context.token]

async def copy(source: str, target: str, runtime, hold: str = ""):
    "Copies a file in capitals."
    runtime.files.write(target, runtime.files.read(source).upper())
    if hold:
        await asyncio.to_thread(record, hold)
    return runtime.files.read_text(target)

def draw(name: str):
    "Draws."
    return b"\x89PNG\r\n\x1a\n" + name.encode()

def fails(runtime):
    "Raises with a secret."
    raise OSError("401 for ?key=" + runtime.context.token)

tools = [about, copy, fails]
"#;

const GUARDED: &str = "tools: {all: {python: 'shop:tools'}, draw: {python: 'shop:draw', save_to: '/out/{name}.png'}}
agents:
  a:
    model: mock:plain
    tools: [all, draw]
    context_schema: {properties: {token: {secret: true}}}
    permissions:
      - {operations: [read, write], paths: ['/private/**'], mode: deny}
      - {operations: [write], paths: ['/gated/**', /out/gated.png], mode: interrupt}";

async fn rig_with_runtime() -> Option<Rig> {
    let mut site = site_with(WITH_RUNTIME, "", GUARDED).await?;
    site.env.push(("HARNESSD_SECRET_KEY".into(), "0".repeat(64)));
    Some(Rig::on(site).await)
}

#[tokio::test]
async fn the_runtime_has_the_run_and_keeps_its_secrets() {
    let Some(rig) = rig_with_runtime().await else { return };
    let (thread, script) = (rig.thread().await, rig.mock.script([call("about", json!({})), echo()]));
    let context = json!({ "team": "red", "token": "a-secret-token" });
    let request = json!({ "assistant_id": "a", "input": user(script), "context": context, "stream_mode": "custom" });
    assert_eq!(payloads(&rig.stream(&thread, request).await.all().await, "custom"), [&json!({ "progress": "***" })]);
    let values = rig.values(&thread).await;
    assert_eq!(answer(&values), format!(r#"["local", null, "{thread}", "red", 36, "***"]"#));
    assert_eq!(values["files"]["/token.txt"]["content"], "***");

    let input = user(rig.mock.script([call("fails", json!({})), echo()]));
    let values = rig.wait(&thread, json!({ "assistant_id": "a", "input": input, "context": context })).await;
    assert_eq!(answer(&values), "OSError: 401 for ?key=***");
    eventually("it is logged", async || rig.node.log().contains("OSError: 401 for ?key=***").then_some(())).await;
}

#[tokio::test]
async fn a_tools_files_are_the_agents_under_its_permissions() {
    let Some(rig) = rig_with_runtime().await else { return };
    let copy = |source: &str, target: &str| call("copy", json!({ "source": source, "target": target }));
    let write = |path: &str| call("write_file", json!({ "file_path": path, "content": "hello" }));
    let refused = [
        copy("/none", "/b"),
        copy("/private/a", "/b"),
        copy("/a", "/private/b"),
        copy("/a", "/gated/b"),
        copy("/a", "/a/b"),
    ];
    let steps = [write("/a").and(copy("/a", "copy.txt"))]
        .into_iter()
        .chain(refused)
        .chain([call("draw", json!({ "name": "x" }))]);
    let values = rig.ask(&rig.thread().await, "a", &rig.mock.script(steps)).await;
    let results = kinds(&values).into_iter().zip(texts(&values)).filter(|(kind, _)| kind == "tool").skip(1);
    let expected = [
        "HELLO",
        "FileNotFoundError",
        "PermissionError",
        "PermissionError",
        "PermissionError",
        "`/a/b` was not saved",
        "Saved 9 bytes",
    ];
    assert_eq!(
        results.zip(expected).filter(|((_, result), part)| result.contains(part)).count(),
        expected.len(),
        "{values}"
    );
    assert_eq!(Vec::from_iter(values["files"].as_object().unwrap().keys()), ["/a", "/copy.txt", "/out/x.png"]);

    let thread = rig.thread().await;
    rig.ask(&thread, "a", &rig.mock.script([call("draw", json!({ "name": "gated" }))])).await;
    rig.approval(&thread).await;

    // A call that has written a file and is still at work holds up no other call's writing, and a cancel drops its own.
    let (thread, gate) = (rig.thread().await, rig.mock.hold("slow"));
    let slow = call("copy", json!({ "source": "/a", "target": "/slow", "hold": "slow" }));
    let quick = call("copy", json!({ "source": "/a", "target": "/quick", "hold": "quick" }));
    let second_gate = rig.mock.hold("quick");
    let run = rig.begin(&thread, "a", &rig.mock.script([write("/a"), slow.and(quick)])).await;
    gate.reached().await;
    second_gate.open();
    eventually("the quick one has saved", async || rig.values(&thread).await["files"].get("/quick").map(drop)).await;
    rig.cancel(&thread, &run, "interrupt").await;
    assert!(rig.values(&thread).await["files"].get("/slow").is_none());
}

const FAULTY: &str = r#"
import socket
def bare(x: int): ...
def takes_socket(s: socket.socket): "d"
def generator():
    "d"
    yield
def fine(): "d"
def ls(): "d"
number = 1
listed, clashing = [fine], [ls]
"#;

#[tokio::test]
async fn code_that_cannot_work_is_a_fault_that_says_why() {
    let cases = [
        ("shop:bare", "has no docstring"),
        ("shop:takes_socket", "`s`: a model cannot write a `socket`"),
        ("shop:generator", "it is a generator"),
        ("shop:number", "name a function"),
        ("shop:nothing", "`shop` has no `nothing`"),
        ("shop.py", "is not `module:name`"),
        ("absent:tool", "there is no module `absent`"),
        ("broken:tool", "KeyError: 'UNSET' ("),
        ("shop:clashing", "built-in tool named `ls`"),
    ];
    let entries =
        cases.iter().enumerate().map(|(index, (reference, _))| format!("  t{index}: {{python: '{reference}'}}\n"));
    let agent = "{model: 'mock:plain', tools: [t8, listed, fine], interrupt_on: {listed: true}}";
    let config =
        format!("tools:\n{}  listed: {{python: 'shop:listed'}}\nagents: {{a: {agent}}}", entries.collect::<String>());
    let Some(site) = site_with(FAULTY, "", &config).await else { return };
    site.write("config/broken.py", "import os\nos.environ['UNSET']");
    let check = async || printed(site.command().arg("check")).await.unwrap_err();
    let faults = check().await;
    let more = ["broken.py, line 2", "`listed` is a list; name its tools: fine", "`fine` is in the list `listed`"];
    for fault in cases.map(|(_, fault)| fault).into_iter().chain(more) {
        assert!(faults.contains(fault), "{fault}: {faults}");
    }

    for (settings, code, fault) in [
        ("interpreter: .venv/bin/python", "", ".venv/bin/python` could not be started"),
        ("", "import os, sys; print('last words', file=sys.stderr); os._exit(3)", "exit status: 3: last words"),
        ("start_timeout: 0.5", "import time; time.sleep(600)", "its `start_timeout`"),
    ] {
        site.configure(&format!("python: {{{settings}}}\n{LIST}"));
        site.write("config/shop.py", code);
        let faults = check().await;
        assert!(faults.contains(fault) && faults.contains("has a fault"), "{faults}");
    }
}

#[tokio::test]
async fn a_server_without_python_code_looks_for_no_interpreter() {
    let rig = Rig::start(Engine::Sqlite, &format!("python: {{interpreter: /no/such/python}}{AGENTS}")).await;
    assert_eq!(answer(&rig.ask(&rig.thread().await, "basic", "hi").await), "ok");
}
