//! `harnessd chat`

use anyhow::{Context, bail};
use clap::Args;
use reqwest::StatusCode;

use super::{
    Remote,
    files::Attachments,
    follow::{self, Ending, Followed, Outcome, Turn},
    keyboard::{Keyboard, Typed},
    review::Reviewer,
    run::ContextOption,
    screen::{BOLD, DIM, PLAIN, RED, Screen, YELLOW},
    transcript::{Detail, Transcript},
    waits,
};
use crate::{
    base::{AssistantId, Object, RunId, ThreadId, WaitId},
    domain::{RunStatus, WaitStatus},
    thread::Role,
    wire::{self, Client, ClientError, Interrupt, InterruptValue, ListedAgent, WaitValue},
};

const HELP: &str = "\
/new     Start another thread.
/review  Go back to what the agent waits for, or catch up if that has come.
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
    attachments: Attachments,
    #[command(flatten)]
    context: ContextOption,
    #[command(flatten)]
    remote: Remote,
}

pub(in crate::cli) async fn run(
    Options { agent, thread, attachments, context, remote }: Options,
) -> anyhow::Result<()> {
    attachments.check()?;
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
            let mut chat = Chat { client, screen, keyboard, agent, attachments, context, thread, waiting: None };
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
    /// They go with the first message.
    attachments: Attachments,
    context: Object,
    /// `None` until the first message.
    thread: Option<ThreadId>,
    /// What the thread waits for.
    waiting: Option<Interrupt>,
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
            "/review" if self.waiting.is_none() => self.review_kept().await?,
            "/review" => self.review().await?,
            _ => match self.waiting.clone() {
                Some(Interrupt { id, value: InterruptValue::Other(WaitValue::Question { options, .. }) }) => {
                    self.answer(&id, waits::chosen(text, &options)).await?;
                }
                _ => self.send(text).await?,
            },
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
        self.waiting = most_pressing(serde_json::from_value(state.interrupts.into())?);
        if self.waiting.is_none() && !self.client.pending_waits(thread).await?.is_empty() {
            self.screen.line(DIM, "An earlier call still waits. /review goes to it.");
        }
        self.review().await
    }

    async fn send(&mut self, text: &str) -> anyhow::Result<()> {
        let text = &self.attachments.send(self.client, &self.agent, &mut self.thread, text).await?;
        self.attachments = Attachments::default();
        let turn = Turn { agent: &self.agent, thread: self.thread, text, context: &self.context };
        let run = follow::start(self.client, turn).await?;
        self.thread = Some(run.thread);
        let outcome = run.until_end(Transcript::new(self.screen, Detail::Everything)).await?;
        self.see_through(outcome).await
    }

    /// By its id, so that the agent's other waits stay as they are.
    async fn answer(&mut self, question: &WaitId, text: &str) -> anyhow::Result<()> {
        match self.client.resolve(question, text).await {
            Ok(_) => {}
            Err(ClientError::Refused { status: StatusCode::CONFLICT, detail }) => {
                self.screen.line(YELLOW, &format!("Your answer was not used, because {detail}."));
            }
            Err(error) => return Err(error.into()),
        }
        self.review().await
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
            Ending::Finished { shortfall: Some(why), .. } => {
                self.screen.line(YELLOW, &format!("Not a finished answer: {why}."))
            }
            Ending::Finished { .. } => {}
            Ending::Waiting(interrupts) => self.waiting = most_pressing(interrupts),
            Ending::Failed(failure) => self.screen.line(RED, &format!("{}: {}", failure.error, failure.message)),
            Ending::Cancelled => self.screen.line(YELLOW, "Cancelled."),
        }
    }

    /// Asks and resumes, for as long as the thread waits and the person decides.
    async fn review(&mut self) -> anyhow::Result<()> {
        while let Some(Interrupt { id, value }) = &self.waiting {
            let standing = match value {
                InterruptValue::Approval(_) => self.review_approval(id).await?,
                InterruptValue::Other(value) => self.look_at(id, value).await?,
            };
            match standing {
                Standing::Pending => break,
                Standing::Resumed(thread, run) => {
                    let outcome = self.join(thread, run).await?;
                    self.take_note(outcome.ending);
                }
                Standing::Abandoned => self.waiting = None,
            }
        }
        Ok(())
    }

    /// Turns to a call that the conversation has passed by.
    async fn review_kept(&mut self) -> anyhow::Result<()> {
        let pending = match self.thread {
            Some(thread) => self.client.pending_waits(thread).await?,
            None => Vec::new(),
        };
        self.waiting =
            most_pressing(pending.into_iter().map(|it| Interrupt { id: it.wait_id, value: it.value }).collect());
        if self.waiting.is_none() {
            self.screen.line(DIM, "Nothing waits for a decision.");
        }
        self.review().await
    }

    async fn review_approval(&self, id: &WaitId) -> anyhow::Result<Standing> {
        let reviewer = Reviewer { client: self.client, screen: self.screen, keyboard: &self.keyboard };
        let approval = reviewer.review(self.client.approval(id).await?).await?;
        let Some(approval) = approval.filter(|approval| approval.status != WaitStatus::Pending) else {
            let note = "/review returns to it, and a new message abandons it unless the agent keeps such calls";
            self.screen.line(DIM, &format!("Approval {id} waits. {note}."));
            return Ok(Standing::Pending);
        };
        Ok(Standing::after(approval.thread_id, approval.resumed_run_id))
    }

    async fn look_at(&self, id: &WaitId, value: &WaitValue) -> anyhow::Result<Standing> {
        let wait = self.client.wait(id).await?;
        if wait.status != wire::WaitStatus::Pending {
            return Ok(Standing::after(wait.thread_id, wait.resumed_run_id));
        }
        waits::show(self.screen, value);
        let hint = match value {
            WaitValue::Question { .. } => "Your next message is the answer.",
            _ => "/review looks again. You can also send a message.",
        };
        self.screen.line(DIM, hint);
        Ok(Standing::Pending)
    }
}

enum Standing {
    Pending,
    Resumed(ThreadId, RunId),
    Abandoned,
}

impl Standing {
    fn after(thread: ThreadId, resumed: Option<RunId>) -> Self {
        resumed.map_or(Self::Abandoned, |run| Self::Resumed(thread, run))
    }
}

/// A question comes first, then an approval, and last what the person can do nothing about.
fn most_pressing(interrupts: Vec<Interrupt>) -> Option<Interrupt> {
    interrupts.into_iter().min_by_key(|interrupt| match interrupt.value {
        InterruptValue::Other(WaitValue::Question { .. }) => 0,
        InterruptValue::Approval(_) => 1,
        InterruptValue::Other(_) => 2,
    })
}
