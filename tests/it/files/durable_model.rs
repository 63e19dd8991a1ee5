//! Whatever is done to a thread, its durable workspace equals a plain model of it.

use std::collections::BTreeMap;

use super::{
    durable::{CONFIG, count, move_to_new_disk, start},
    *,
};

on_both_databases!(a_workspace_always_equals_its_model);

const STEPS: usize = 60;
const PATHS: [&str; 6] = ["a", "b", "dir/a", "dir/b", "dir/deep/a", "other/a"];

/// Each file's text, and whether it is executable.
type Model = BTreeMap<&'static str, (String, bool)>;

struct World {
    rig: Rig,
    files: ThreadFiles,
    random: fastrand::Rng,
    model: Model,
    /// The checkpoints that can be forked from, on any branch.
    past: Vec<(Value, Model)>,
}

/// A command, and what it makes of a model.
fn random_command(random: &mut fastrand::Rng, model: &Model) -> (String, Model) {
    let (path, mut after) = (random.choice(PATHS).unwrap(), model.clone());
    let make_room = format!("mkdir -p $(dirname {path})");
    let command = match (random.u8(..6), random.choice(model.keys().copied())) {
        (0, Some(old)) if old != path => {
            let moved = after.remove(old).unwrap();
            after.insert(path, moved);
            format!("{make_room}; mv {old} {path}")
        }
        (1, Some(old)) => {
            let is_executable = &mut after.get_mut(old).unwrap().1;
            *is_executable = !*is_executable;
            format!("chmod {} {old}", if *is_executable { "755" } else { "644" })
        }
        // The same size and the same time, so that only the change itself tells.
        (2, Some(old)) => {
            let letter = random.lowercase();
            after.get_mut(old).unwrap().0.replace_range(..1, &letter.to_string());
            format!("cp -p {old} /tmp/was; printf {letter} 1<> {old}; touch -r /tmp/was {old}")
        }
        (3, _) => {
            after.retain(|path, _| !path.starts_with("dir/"));
            "rm -rf dir".to_owned()
        }
        // Few different ones, so that chunks come back while they are being swept.
        _ => {
            let last = random.choice([1, 9, 9_000, 20_000]).unwrap();
            after.entry(path).or_default().0.extend((1..=last).map(|number| format!("{number}\n")));
            format!("{make_room}; seq {last} >> {path}")
        }
    };
    (command, after)
}

impl World {
    /// Says what it has done.
    async fn step(&mut self) -> String {
        let (command, after) = random_command(&mut self.random, &self.model);
        let (mock, thread, hanging) =
            (self.rig.mock.clone(), self.files.thread.clone(), format!("{command}; echo ready; sleep 600"));
        let action = ["fork", "rollback", "cancel", "crash", "prune", "sweep", "copy", "put", "delete", "write"];
        let action = action.get(self.random.usize(..15)).copied().unwrap_or("command");
        let path = self.random.choice(PATHS).unwrap();
        match action {
            "fork" => {
                let (checkpoint, model) = self.random.choice(&self.past).unwrap();
                self.files.fork(checkpoint).await;
                self.model = model.clone();
            }
            "rollback" => {
                let gate = Gate::default();
                let run =
                    self.rig.begin(&thread, "coder", &mock.script([execute(&command), say("x").held(&gate)])).await;
                gate.reached().await;
                self.rig.cancel(&thread, &run, "rollback").await;
            }
            "cancel" => self.rig.cancel(&thread, &self.files.begin(&mock, &hanging).await.run_id(), "interrupt").await,
            "crash" => {
                let run = self.files.begin(&mock, &hanging).await.run_id();
                if self.random.bool() {
                    move_to_new_disk(&mut self.rig).await
                } else {
                    self.rig.restart().await
                }
                self.files = self.files.on(&self.rig);
                self.rig.join(&thread, &run).await;
            }
            "prune" => {
                self.files.prune().await;
                self.past.clear();
            }
            "sweep" => self.sweep().await,
            "copy" => {
                self.files = self.files.copy().await;
                self.rig.delete(&format!("/threads/{thread}")).await.ok();
            }
            "put" | "write" => {
                let text = format!("{action} {}", self.random.u8(..3));
                match action {
                    "put" => self.files.put(&format!("/{path}"), text.as_bytes()).await.ok(),
                    _ => self.rig.ask(&thread, "coder", &mock.script([write(path, &text)])).await,
                };
                self.model.entry(path).or_default().0 = text;
            }
            "delete" => {
                let status = self.files.delete(&format!("/{path}")).await.status;
                assert_eq!(status, if self.model.remove(path).is_some() { 204 } else { 404 });
            }
            _ => {
                self.files.run(&mock, &command).await.says("[exit code 0]");
                self.model = after;
            }
        }
        format!("{action}: {command}")
    }

    /// Waits for all that can be swept to be gone, as if every pin that no commit has kept had lapsed.
    async fn sweep(&self) {
        self.rig.site.database.execute("UPDATE pins SET expires_at = 0 WHERE expires_at IS NOT NULL").await;
        self.rig.site.database.execute("UPDATE pin_reviews SET due_at = 0").await;
        eventually("the sweep is over", async || {
            (count(&self.rig, "pin_reviews").await + count(&self.rig, "pins WHERE expires_at = 0").await == 0)
                .then_some(())
        })
        .await;
    }

    async fn check_as_stored(&self, history: &[String]) {
        let paths: Vec<_> = self.model.keys().map(|path| format!("/{path}")).collect();
        assert_eq!(self.files.paths().await, paths, "{history:#?}");
        for (path, (text, _)) in paths.iter().zip(self.model.values()) {
            assert!(self.files.bytes(path).await == text.as_bytes(), "{path} after {history:#?}");
        }
    }

    async fn check_as_a_command_sees_it(&self, history: &[String]) {
        let look = "for f in $(find * -type f | LC_ALL=C sort); do echo $f $(stat -c %a $f) $(sha256sum < $f); done 2>/dev/null";
        let line = |(path, (text, is_executable)): (&&str, &(String, bool))| {
            let digest = hex::encode(<sha2::Sha256 as sha2::Digest>::digest(text));
            format!("{path} {} {digest} -\n", if *is_executable { 755 } else { 644 })
        };
        let expected =
            if self.model.is_empty() { "[no output]\n".to_owned() } else { self.model.iter().map(line).collect() };
        assert_eq!(self.files.run(&self.rig.mock, look).await.ok(), expected + "[exit code 0]", "{history:#?}");
    }
}

/// `WORKSPACE_SEED` picks another sequence.
async fn a_workspace_always_equals_its_model(engine: Engine) {
    let usual_seed = if matches!(engine, Engine::Sqlite) { 1 } else { 2 };
    let seed = std::env::var("WORKSPACE_SEED").map_or(usual_seed, |seed| seed.parse().unwrap());
    let Some(rig) = start(Site::new(engine, CONFIG).await).await else { return };
    let files = ThreadFiles::new(&rig, "coder").await;
    rig.ask(&files.thread, "coder", "hello").await;
    let mut world = World { rig, files, random: fastrand::Rng::with_seed(seed), model: Model::new(), past: Vec::new() };

    let mut history = Vec::new();
    for _ in 0..STEPS {
        world.past.push((world.files.checkpoint().await, world.model.clone()));
        history.push(world.step().await);
        world.check_as_stored(&history).await;
        // Not each time, since this command brings the node's copy up to date.
        if world.random.bool() {
            world.check_as_a_command_sees_it(&history).await;
        }
    }
    world.sweep().await;
    for (checkpoint, model) in std::mem::take(&mut world.past) {
        world.files.fork(&checkpoint).await;
        world.model = model;
        world.check_as_stored(&history).await;
    }
    world.rig.delete(&format!("/threads/{}", world.files.thread)).await.ok();
    world.sweep().await;
    assert_eq!(count(&world.rig, "chunks").await, 0);
}
