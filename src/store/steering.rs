//! Messages for a run in progress. They wait in its row until its worker has journaled them.

use super::{
    Lease, Result, Store, StoreError, codec,
    hints::{Hint, Reach},
    sql::{Row, sql},
    threads,
};
use crate::{
    base::{RunId, ThreadId},
    domain::Scope,
    thread::{Changed, Update},
};

/// They are all written again for each new one, so there must not be many.
const MOST_INPUTS: usize = 1_000;
const MOST_BYTES: usize = 32 << 20;

impl Store {
    /// Adds an input to a run, unless it has ended. Ending it takes the same lock, and looks for these.
    pub async fn steer(&self, scope: &Scope, thread: ThreadId, run: RunId, input: Update) -> Result<()> {
        let mut tx = self.db.begin().await?;
        let thread = threads::lock(&mut tx, scope, thread).await?.thread;
        let select = "SELECT steering, coalesce(ending, cancel) AS stop FROM @runs WHERE run_id = $1 AND thread = $2";
        let row = tx.one(sql!(select, run, thread.key)).await?.ok_or_else(|| StoreError::not_found("run", run))?;
        if row.optional::<String>("stop")?.is_some() {
            return Err(StoreError::Ended(run));
        }
        let mut inputs = inputs(row.optional("steering")?)?;
        if inputs.iter().any(|earlier| Changed::by(earlier).messages == Changed::by(&input).messages) {
            return Ok(());
        }
        inputs.push(input);
        if inputs.len() > MOST_INPUTS || codec::to_json(&inputs).len() > MOST_BYTES {
            let most = format!("{MOST_INPUTS} times, with {} MiB in all", MOST_BYTES >> 20);
            return Err(StoreError::Refused(format!("a run can be steered at most {most}; start a new run")));
        }
        let add = "UPDATE @runs SET steering = $2, steered = $3 WHERE run_id = $1";
        tx.run(sql!(add, run, codec::pack(&inputs), inputs.len())).await?;
        tx.hint(Hint::Signals, Reach::Everywhere);
        tx.commit().await
    }

    /// All the inputs that a run has been steered with, oldest first.
    pub async fn steering(&self, lease: &Lease) -> Result<Vec<Update>> {
        let row = self.db.one(sql!("SELECT steering FROM @runs").where_held(lease).push(" AND @unended")).await?;
        inputs(row.ok_or(StoreError::LeaseLost)?.optional("steering")?)
    }
}

/// How many inputs the run in a row has been steered with.
pub(super) fn count(row: &Row) -> Result<usize> {
    Ok(row.optional::<i64>("steered")?.and_then(|count| count.try_into().ok()).unwrap_or(0))
}

pub(super) fn inputs(packed: Option<Vec<u8>>) -> Result<Vec<Update>> {
    packed.map_or(Ok(Vec::new()), |packed| codec::unpack(&packed))
}
