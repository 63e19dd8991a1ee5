//! Any order of waits, input, resolutions and renewals, on the fold alone.

use std::collections::HashSet;

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::CommitBuilder;
use crate::{
    base::{CallId, Epoch, IdempotencyKey, Namespace, Object, Timestamp},
    thread::{
        Action, ActionRequest, Approval, ApprovalKind, Awaited, Callback, CallbackSecret, Decision, DecisionKind,
        Entry, Message, Next, OnNewInput, Record, Resolution, Review, SignIn, Source, Subject, ThreadState, ToolCall,
        Update, Wait, WaitKind, WaitOutcome,
    },
};

const KINDS: [WaitKind; 6] = [
    WaitKind::Approval,
    WaitKind::Question,
    WaitKind::ClientTool,
    WaitKind::Callback,
    WaitKind::Timer,
    WaitKind::Authorization,
];

#[derive(Debug, Clone)]
enum Move {
    /// A reply with a call that waits for each of these. Its approvals are to be kept.
    Reply(Vec<WaitKind>),
    Input,
    /// Of one of the open waits, whose call then finishes.
    Resolve(prop::sample::Index),
    Renew,
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let reply = prop::collection::vec(prop::sample::select(&KINDS[..]), 1..4).prop_map(Move::Reply);
    let any_move = prop_oneof![3 => reply, 3 => Just(Move::Input), 3 => any::<prop::sample::Index>().prop_map(Move::Resolve), 1 => Just(Move::Renew)];
    prop::collection::vec(any_move, 0..30)
}

fn subject(kind: WaitKind, index: usize, call: &ToolCall) -> Subject {
    let awaited = match kind {
        WaitKind::Approval => {
            let review = Review { on_new_input: OnNewInput::Keep, ..Review::new("", DecisionKind::ALL) };
            let requests = vec![ActionRequest { call: Some(index), call_id: None, action: Action::of(call), review }];
            return Subject::Approval(Approval { kind: ApprovalKind::ToolCalls, requests });
        }
        WaitKind::Authorization => {
            let (connection, url, sealed) = (call.id.to_string(), String::new(), String::new());
            return Subject::SignIn {
                sign_in: SignIn { connection, url, sealed, call: Some(index), takes_start_back: false },
            };
        }
        WaitKind::Question => Awaited::Question { question: "Which?".to_owned(), options: Vec::new() },
        WaitKind::ClientTool => Awaited::ClientTool(call.clone()),
        WaitKind::Timer => Awaited::Timer { until: Timestamp::from_micros(i64::MAX) },
        WaitKind::Callback => Awaited::Callback(Callback {
            tool: call.name.clone(),
            key: IdempotencyKey::generate(),
            secret: CallbackSecret::generate(),
            expires_at: Timestamp::default(),
            accepted: true,
        }),
    };
    Subject::Call { call: index, awaited }
}

fn reply(thread: &mut CommitBuilder, kinds: &[WaitKind]) {
    let calls: Vec<_> = kinds.iter().map(|_| ToolCall::new(CallId::generate(), "tool", Object::new())).collect();
    thread.push_root(Entry::checkpoint(Source::Loop, Next::Model));
    thread.push_all(thread.state.due_notices());
    thread.push_root(Entry::Reply(Message::ai("", calls.clone()).into()));
    thread.push_root(Entry::checkpoint(Source::Loop, Next::Tools));
    for (index, (kind, call)) in kinds.iter().zip(&calls).enumerate() {
        thread.push_root(Entry::Wait(Wait::new(None, subject(*kind, index, call))));
    }
}

fn resolve(thread: &mut CommitBuilder, asker: &Namespace, wait: &Wait) {
    let resolution = match wait.approval() {
        Some(_) => Resolution::Decisions(vec![Decision::Approve]),
        None => Resolution::Outcome(WaitOutcome::Result(json!([1]))),
    };
    let index = wait.calls().next().unwrap();
    let call = thread.state.agent(asker).unwrap().open.as_ref().unwrap().reply.calls()[index].clone();
    thread.push(Record(asker.clone(), Entry::Resolution { wait: wait.id.clone(), resolution }));
    thread.push(Record(asker.clone(), Entry::finished(index, Message::success(&call, "done"))));
}

fn open_waits(state: &ThreadState) -> Vec<(Namespace, Wait)> {
    state.waits().map(|(asker, wait)| (asker.clone(), wait.clone())).collect()
}

fn stored_and_read<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) -> T {
    serde_json::from_slice(&serde_json::to_vec(value).unwrap()).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn each_call_gets_one_result_and_each_kept_one_a_notice(moves in moves()) {
        let mut thread = CommitBuilder::after(ThreadState::default(), Epoch(1));
        for step in moves.into_iter().chain([Move::Input]) {
            let before = open_waits(&thread.state);
            match step {
                Move::Reply(kinds) if !thread.state.is_held_up() => reply(&mut thread, &kinds),
                Move::Resolve(pick) if !before.is_empty() => {
                    let (asker, wait) = pick.get(&before);
                    resolve(&mut thread, asker, wait);
                }
                Move::Input => {
                    thread.push_input(Update::message(Message::human("hello")), &[]);
                    let is_keepable = |wait: &&Wait| matches!(wait.kind(), WaitKind::Approval | WaitKind::Callback);
                    let keepable: HashSet<_> = before.iter().map(|(_, wait)| wait).filter(is_keepable).map(|it| &it.id).collect();
                    prop_assert_eq!(thread.state.waits().map(|(_, wait)| &wait.id).collect::<HashSet<_>>(), keepable);
                    prop_assert!(!thread.state.is_held_up());
                }
                Move::Renew => {
                    thread.push_renewal(&[]);
                    let renewed: HashSet<_> = thread.state.waits().map(|(_, wait)| wait.renews.as_ref()).collect();
                    // The URLs of these two lead back to the wait that they were made for.
                    let is_renewable = |wait: &Wait| !matches!(wait.kind(), WaitKind::Callback | WaitKind::Authorization);
                    let expected = before.iter().filter(|(_, wait)| is_renewable(wait)).map(|(_, wait)| Some(&wait.id));
                    prop_assert_eq!(renewed, expected.collect::<HashSet<_>>());
                    // As the loop does when the thread is continued, and the call still lacks its token.
                    for (asker, wait) in before.iter().filter(|(_, wait)| wait.sign_in().is_some()) {
                        thread.push(Record(asker.clone(), Entry::Wait(Wait::new(None, wait.subject.clone()))));
                    }
                }
                Move::Reply(_) | Move::Resolve(_) => {}
            }
            // As pruning does.
            prop_assert_eq!(&stored_and_read(&thread.state), &thread.state);
        }
        for (asker, wait) in open_waits(&thread.state) {
            resolve(&mut thread, &asker, &wait);
        }
        thread.push_all(thread.state.due_notices());

        let messages = &thread.state.main().messages;
        for call in messages.iter().flat_map(|message| message.calls()) {
            let results: Vec<_> = messages.iter().filter(|it| it.answer().is_some_and(|it| it.call == call.id)).collect();
            let notices = messages.iter().filter(|message| message.text().contains(&*call.id)).count();
            prop_assert_eq!(results.len(), 1);
            prop_assert_eq!(notices, usize::from(results[0].text().contains("A notice will bring")));
        }
        prop_assert_eq!(thread.state.kept_calls(), 0);
        prop_assert_eq!(&stored_and_read(&thread.commit.records), &thread.commit.records);
    }
}
