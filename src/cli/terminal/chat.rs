//! `harnessd chat`

use anyhow::{Context, bail};
use clap::Args;

use super::{
    Remote,
    follow::{self, Ending, Followed, Outcome, Turn},
    keyboard::{Keyboard, Typed},
    review::Reviewer,
    run::ContextOption,
    screen::{BOLD, DIM, PLAIN, RED, Screen, YELLOW},
    transcript::{Detail, Transcript},
};
use crate::{
    base::{AssistantId, Object, RunId, ThreadId, WaitId},
    domain::{RunStatus, WaitStatus},
    thread::Role,
    wire::{Client, ListedAgent},
};

const HELP: &str = "\
/new     Start another thread.
/review  Decide an approval that was left for later, or catch up with whoever decided it.
/exit    Leave. So does Ctrl-D.
Ctrl-C cancels a run. End a line with \\ to go on in the next.";

/// How many messages of an old thread are shown.
const RECAP: usize = 6;

#[derive(Args)]
pub(in crate::cli) struct Options {
    /// An agent's name or an assistant's id [default: the thread's, or the first that is available].
    agent: Option<String>,
    /// Go on with this thread.
    #[arg(long, short, value_name = "ID")]
    thread: Option<ThreadId>,
    #[command(flatten)]
    context: ContextOption,
    #[command(flatten)]
    remote: Remote,
}

pub(in crate::cli) async fn run(Options { agent, thread, context, remote }: Options) -> anyhow::Result<()> {
    remote
        .with(async |client| {
            let screen = &Screen::stdout();
            let last_run = match thread {
                Some(thread) => client.runs(thread, 1).await?.pop(),
                None => None,
            };
            let wanted = agent.or_else(|| Some(last_run.as_ref()?.assistant_id.to_string()));
            let agent = choose_agent(&client.agents().await?, wanted, screen)?;
            let (keyboard, context) = (Keyboard::new(screen), context.into_object());
            let mut chat = Chat { client, screen, keyboard, agent, context, thread, waiting: None };
            match last_run {
                Some(run) if matches!(run.status, RunStatus::Pending | RunStatus::Running) => {
                    let outcome = chat.join(run.thread_id, run.run_id).await?;
                    chat.see_through(outcome).await?;
                }
                Some(run) => chat.recap(run.thread_id).await?,
                None => {}
            }
            chat.converse().await
        })
        .await
}

fn choose_agent(agents: &[ListedAgent], wanted: Option<String>, screen: &Screen) -> anyhow::Result<String> {
    let available = || agents.iter().filter(|agent| agent.unavailable.is_none());
    let names = available().map(|agent| agent.name.as_str()).collect::<Vec<_>>().join(", ");
    let is_wanted = |agent: &&ListedAgent| {
        wanted.iter().any(|wanted| *wanted == agent.name || *wanted == AssistantId::built_in(&agent.name).to_string())
    };
    let name = match (agents.iter().find(is_wanted), &wanted) {
        (Some(ListedAgent { name, unavailable: Some(why) }), _) => bail!("the agent `{name}` is unavailable: {why}"),
        (Some(agent), _) => &agent.name,
        (None, Some(assistant)) if assistant.parse::<AssistantId>().is_ok() => assistant,
        (None, Some(name)) => bail!("there is no agent named `{name}`; these are available: {names}"),
        (None, None) => &available().next().context("the server has no agent that is available to you")?.name,
    };
    screen.write(BOLD, name);
    screen.write(DIM, " is listening. /help lists the commands, and Ctrl-D leaves.");
    if wanted.is_none() && available().count() > 1 {
        screen.line(DIM, &format!("`harnessd chat AGENT` chooses among: {names}"));
    }
    Ok(name.clone())
}

struct Chat<'a> {
    client: &'a Client,
    screen: &'a Screen,
    keyboard: Keyboard<'a>,
    agent: String,
    context: Object,
    /// `None` until the first message.
    thread: Option<ThreadId>,
    /// What the thread waits for.
    waiting: Option<WaitId>,
}

impl Chat<'_> {
    async fn converse(&mut self) -> anyhow::Result<()> {
        loop {
            self.screen.line(PLAIN, "");
            let text = match self.keyboard.message().await? {
                Typed::Line(text) => text,
                Typed::Interrupt => {
                    self.screen.line(DIM, "Ctrl-D leaves.");
                    continue;
                }
                Typed::End => break,
            };
            if matches!(text.trim(), "/exit" | "/quit") {
                break;
            }
            match self.act_on(&text).await {
                // A person can try again, but a script's next line would make no sense.
                Err(error) if Keyboard::is_terminal() => self.screen.line(RED, &format!("error: {error:#}")),
                done => done?,
            }
        }
        self.leave_thread();
        Ok(())
    }

    async fn act_on(&mut self, text: &str) -> anyhow::Result<()> {
        match text.trim() {
            "" => {}
            "/help" => self.screen.line(DIM, HELP),
            "/new" => self.leave_thread(),
            "/review" if self.waiting.is_none() => self.screen.line(DIM, "Nothing waits for a decision."),
            "/review" => self.review().await?,
            _ => self.send(text).await?,
        }
        Ok(())
    }

    fn leave_thread(&mut self) {
        self.waiting = None;
        if let Some(thread) = self.thread.take() {
            self.screen.line(DIM, &format!("To come back: harnessd chat --thread {thread}"));
        }
    }

    async fn recap(&mut self, thread: ThreadId) -> anyhow::Result<()> {
        let state = self.client.state(thread).await?;
        let spoken = state.messages().filter(|message| message.answer().is_none() && !message.text().is_empty());
        for message in spoken.rev().take(RECAP).collect::<Vec<_>>().into_iter().rev() {
            let prompt = if message.role == Role::Human { "\n> " } else { "" };
            self.screen.line(DIM, &format!("{prompt}{}", message.text()));
        }
        self.waiting = state.interrupts.first().and_then(|interrupt| interrupt["id"].as_str()).map(Into::into);
        self.review().await
    }

    async fn send(&mut self, text: &str) -> anyhow::Result<()> {
        let turn = Turn { agent: &self.agent, thread: self.thread, text, context: &self.context };
        let run = follow::start(self.client, turn).await?;
        self.thread = Some(run.thread);
        let outcome = run.until_end(Transcript::new(self.screen, Detail::Everything)).await?;
        self.see_through(outcome).await
    }

    async fn join(&self, thread: ThreadId, run: RunId) -> anyhow::Result<Outcome> {
        Followed::new(self.client, thread, run).until_end(Transcript::new(self.screen, Detail::Everything)).await
    }

    async fn see_through(&mut self, outcome: Outcome) -> anyhow::Result<()> {
        self.take_note(outcome.ending);
        self.review().await
    }

    fn take_note(&mut self, ending: Ending) {
        self.waiting = None;
        match ending {
            Ending::Finished { structured: Some(value), .. } => self.screen.line(PLAIN, &format!("{value:#}")),
            Ending::Finished { .. } => {}
            Ending::Waiting(approvals) => self.waiting = approvals.into_iter().next(),
            Ending::Failed(failure) => self.screen.line(RED, &format!("{}: {}", failure.error, failure.message)),
            Ending::Cancelled => self.screen.line(YELLOW, "Cancelled."),
        }
    }

    /// Asks and resumes, for as long as the thread waits and the person decides.
    async fn review(&mut self) -> anyhow::Result<()> {
        while let Some(id) = &self.waiting {
            let reviewer = Reviewer { client: self.client, screen: self.screen, keyboard: &self.keyboard };
            let approval = reviewer.review(self.client.approval(id).await?).await?;
            let Some(approval) = approval.filter(|approval| approval.status != WaitStatus::Pending) else {
                let note = format!("Approval {id} waits. /review returns to it, and a new message abandons it.");
                self.screen.line(DIM, &note);
                break;
            };
            match approval.resumed_run_id {
                Some(run) => {
                    let outcome = self.join(approval.thread_id, run).await?;
                    self.take_note(outcome.ending);
                }
                None => self.waiting = None,
            }
        }
        Ok(())
    }
}
