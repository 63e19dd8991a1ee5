//! Input that has been accepted, and stays in its run's row until that run ends.

use super::{
    Result, Store, codec,
    listing::{Listing, Table},
    sql::Row,
    steering,
};
use crate::{
    base::{RunId, ThreadKey},
    domain::{InputKind, Page, RunInput},
    thread::Update,
};

static INPUTS: Table<AcceptedInput> = Table {
    from: "@runs",
    columns: "run_id",
    json: &[],
    packed: &["task", "steering"],
    identify: |query, row| Ok(query.push_with(" AND run_id = ?", row.get::<RunId>("run_id")?)),
    decode: input_from,
};

/// What a run has been given. Some of it may be in the journal by now.
pub(crate) struct AcceptedInput {
    pub run: RunId,
    pub input: Option<Update>,
    pub steering: Vec<Update>,
}

impl Store {
    /// That of a thread's runs which have not ended, oldest first.
    pub async fn accepted_inputs(&self, thread: ThreadKey, page: Page) -> Result<Listing<AcceptedInput>> {
        let query = INPUTS.select(page).push_with(" WHERE thread = ? AND ending IS NULL ORDER BY seq", thread);
        let query = query.page(page);
        Listing::read(&self.db, &INPUTS, || self.db.all(query.clone())).await
    }
}

fn input_from(row: &Row) -> Result<AcceptedInput> {
    let task = row.optional::<Vec<u8>>("task")?.map(|packed| codec::unpack::<RunInput>(&packed)).transpose()?;
    let input = match task.map(|task| task.kind) {
        Some(InputKind::Input(input)) => Some(input),
        _ => None,
    };
    Ok(AcceptedInput { run: row.get("run_id")?, input, steering: steering::inputs(row.optional("steering")?)? })
}
