//! Waits in the config, the commands and the library.

use std::process::Stdio;

use harnessd::{Extensions, Object, Runtime, Tool, ToolEffect, ToolError, ToolOutput, ToolSpec, WaitFor, async_trait};
use tokio::io::AsyncWriteExt;

use super::*;

async fn output(command: &mut tokio::process::Command) -> (bool, String) {
    let ran = with_timeout("an exit", command.output()).await.unwrap();
    (ran.status.success(), String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap())
}

#[tokio::test]
async fn check_says_what_is_wrong_with_a_waiting_tool() {
    for (from, to, fault) in [
        ("public_url: https://agents.example.com/base/", "", "`export` has a callback; set `public_url`"),
        ("/base/", "/?a=b", "cannot have a `?`"),
        ("\n    callback: {timeout: 7200}", "", "`{callback_url}` is none of"),
        ("client: true}", "client: true, idempotent: true}", "`idempotent` does not apply"),
        ("7200}", "7200}\n    on_unknown: ask", "waits for its callback"),
    ] {
        let site = Site::new(Engine::Sqlite, &CONFIG.replace(from, to)).await;
        let said = complaint(site.command().arg("check")).await;
        assert!(said.contains(fault), "{said}");
    }
}

#[tokio::test]
async fn the_deploy_check_knows_kept_calls_and_each_kind() {
    let rig = start(Engine::Sqlite).await;
    let (kept, _) = waiting(&rig, [keyed("refund", "k")]).await;
    rig.ask(&kept, "other", "any news?").await;
    let mut threads = vec![kept];
    for reply in [ask_user("Which?"), call("get_cart", json!({})), keyed("export", "k")] {
        threads.push(waiting(&rig, [reply]).await.0);
    }
    let check = async || output(rig.site.command().args(["check", "--database-url", &rig.site.database.url])).await;
    assert!(check().await.0);

    let changed = CONFIG.replace("ask_user, sleep, get_cart, export, refund, record", "get_cart, record");
    rig.site.configure(&changed.replace("client: true", "http: {url: '${MOCK_URL}/tools/record'}"));
    let (passes, said) = check().await;
    let breaks = ["has no tool `refund`", "has no tool `ask_user`", "`get_cart` no longer waits"];
    assert!(!passes && breaks.iter().all(|how| said.contains(how)) && !said.contains("`export`"), "{said}");
    assert!(said.contains(&format!("thread {}, kept approval", threads[0])), "{said}");
}

#[tokio::test]
async fn a_case_gives_each_kind_its_answer() {
    let site = Site::new(Engine::Sqlite, CONFIG).await;
    let case = |name: &str, answers: &str| {
        format!(
            "
  - name: {name}
    agent: support
    input: go
    script:
      support:
        - tool_calls: [{{name: ask_user, args: {{question: 'Which?'}}}}, {{name: get_cart}}]
        - tool_calls: [{{name: sleep, args: {{seconds: 86400}}}}, {{name: export, args: {{key: sent}}}}]
        - text: done
    answers: [{answers}]
    expect:
      includes: [{{name: ask_user, result: blue}}, {{name: export, result: a.csv}}]
      text: done"
        )
    };
    let all = "{tool: ask_user, result: blue}, {tool: get_cart, error: closed}, {tool: export, result: {file: a.csv}}";
    let cases = [
        case("whole", all),
        case("lacking", "{tool: ask_user, result: blue}"),
        case("spare", &format!("{all}, {{tool: ask_user, result: red}}")),
    ];
    let file = site.write("cases.yaml", &format!("cases:{}", cases.concat()));
    let (_, said) = output(site.command().arg("test").arg(file)).await;
    let lines = [
        "ok      whole",
        "`get_cart` waits as a client tool call",
        "no call of `ask_user` waited",
        "1 passed, 2 failed",
    ];
    assert!(lines.iter().all(|line| said.contains(line)), "{said}");
    assert!(site.mock.ledger("sent").is_empty());
}

#[tokio::test]
async fn chat_shows_a_question_and_takes_an_options_number() {
    let rig = start(Engine::Sqlite).await;
    let asking = call("ask_user", json!({ "question": "Which?", "options": ["red", "blue"] }));
    let script = rig.mock.script([asking.and(ask_user("Why?")), echo()]);
    let said = chat(&rig, &format!("{script}\n2\njust so\n")).await;
    let lines = ["The agent asks: Which?", "2. blue", "The agent asks: Why?", "blue\njust so"];
    assert!(lines.iter().all(|line| said.contains(line)), "{said}");
}

#[tokio::test]
async fn chat_returns_to_a_kept_approval() {
    let rig = start(Engine::Sqlite).await;
    let script = rig.mock.script([keyed("refund", "k")]);
    let typed = format!("{script}\nl\nany news?\n/review\napprove\n");
    let said = chat(&rig, &typed).await;
    assert_eq!(rig.mock.ledger("k").len(), 1, "{said}");
}

/// What `harnessd chat` shows of these lines.
async fn chat(rig: &Rig, typed: &str) -> String {
    let mut chat = harnessd(rig.site.folder.path());
    chat.args(["chat", "support", "--url", &rig.url, "--context", &json!({ "shop": SHOP }).to_string()]);
    let mut chat = chat.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    chat.stdin.take().unwrap().write_all(typed.as_bytes()).await.unwrap();
    String::from_utf8(with_timeout("an exit", chat.wait_with_output()).await.unwrap().stdout).unwrap()
}

/// Asks two questions in one call.
struct Interview(ToolEffect);

#[async_trait]
impl Tool for Interview {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new("interview", "Ask twice.", json!({ "type": "object" }))
    }

    fn effect(&self) -> ToolEffect {
        self.0
    }

    async fn call(&self, _: &Object, runtime: &Runtime) -> Result<ToolOutput, ToolError> {
        let mut answers = Vec::new();
        for question in ["Name?", "Town?"] {
            let outcome =
                runtime.wait(WaitFor::Question { question: question.to_owned(), options: Vec::new() }).await?;
            answers.push(ToolOutput::from(&*outcome).content.text().into_owned());
        }
        Ok(ToolOutput::success(answers.join(" of ")))
    }
}

#[tokio::test]
async fn a_rust_tool_can_wait_more_than_once_if_it_can_be_entered_again() {
    for effect in [ToolEffect::Contained, ToolEffect::Idempotent, ToolEffect::Unrepeatable] {
        let site = Site::new(Engine::Sqlite, "agents: {host: {model: 'mock:plain', tools: [interview]}}").await;
        let api = site.embedded(&Extensions::default().tool(Interview(effect))).await;
        let thread = api.thread().await;
        let first = api.ask(&thread, "host", &site.mock.script([call("interview", json!({})), echo()])).await;
        if effect == ToolEffect::Unrepeatable {
            assert!(first.to_string().contains("must be contained or idempotent"), "{first}");
            continue;
        }
        assert_eq!(api.ask(&thread, "host", "Ann").await["__interrupt__"][0]["value"]["question"], "Town?");
        assert_eq!(answer(&api.ask(&thread, "host", "York").await), "Ann of York");
    }
}

/// Has the client run two tools in one call.
struct Checkout;

#[async_trait]
impl Tool for Checkout {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new("checkout", "Check out.", json!({ "type": "object" }))
    }

    fn effect(&self) -> ToolEffect {
        ToolEffect::Contained
    }

    async fn call(&self, _: &Object, runtime: &Runtime) -> Result<ToolOutput, ToolError> {
        for name in ["get_cart", "get_address"] {
            runtime.wait(WaitFor::ClientTool { name: name.to_owned(), args: Object::new() }).await?;
        }
        Ok(ToolOutput::success("paid"))
    }
}

#[tokio::test]
async fn each_client_tool_of_one_call_has_its_own_id_and_the_model_hears_if_the_call_is_cut_short() {
    let site = Site::new(Engine::Sqlite, "agents: {shop: {model: 'mock:plain', tools: [checkout]}}").await;
    let api = site.embedded(&Extensions::default().tool(Checkout)).await;
    let thread = api.thread().await;
    let asked = |values: &Value| values["__interrupt__"][0]["value"]["tool_call"].clone();
    let first = asked(&api.ask(&thread, "shop", &site.mock.script([call("checkout", json!({}))])).await);
    let result = json!({ "assistant_id": "shop", "command": { "resume": { text(&first["id"]): "two hats" } } });
    for _sent_again in 0..2 {
        let second = asked(&api.wait(&thread, result.clone()).await);
        assert!(second["name"] == "get_address" && second["id"] != first["id"], "{second}");
    }

    let [(status, told)] = results(&api.ask(&thread, "shop", "hello?").await).try_into().unwrap();
    assert!(status == "error" && told.contains("answers that it had already had were dropped"), "{told}");
}
