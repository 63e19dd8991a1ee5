//! What runs have spent. The statement that ends a run puts that in its row. Only when the row is
//! deleted does it go to a sum for its day, so runs never queue for a row that they share.

use std::ops::ControlFlow;

use super::{
    Result, RunRecord, Store,
    db::Tx,
    sql::{Row, Sql, sql},
};
use crate::{
    base::{EntryId, Namespace, Owner, RunId, ThreadKey},
    domain::{DailyUsage, Page, RunInfo, Scope, UsageQuery},
    fairness::Held,
    thread::{Cost, Entry, Record, Span, Tally, Usage},
};

/// In both `runs` and `usage`, in the order of [`amounts`].
const COLUMNS: [&str; 10] = [
    "model_calls",
    "cached_replies",
    "tool_calls",
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "reasoning_tokens",
    "cost",
    "micros",
];

/// Keeps a provider's absurd count from overflowing a sum.
const MOST: u64 = 1 << 50;

/// The UTC day on which a run ended, as the time of its start.
const DAY: &str = "updated_at / 86400000000 * 86400000000";

impl Store {
    /// The spans in a run's part of the journal.
    pub async fn spans(&self, record: &RunRecord) -> Result<Held<Vec<(EntryId, Namespace, Span)>>> {
        let Some((first, latest)) = record.epochs else { return Ok(Held::default()) };
        let entries = first.first_entry()..latest.next().first_entry();
        let (mut commits, permit) = self.journal(record.thread, Some(EntryId(entries.start.0 - 1))).await?;
        let (places, mut spans) = (Vec::from_iter(commits.places_of(&entries)), Vec::new());
        let reading = commits.visit(&places, 0, |link, commit| {
            for Record(namespace, entry) in commit.records.iter().filter(|_| entries.contains(&link.head.id)) {
                if let Entry::Spent(span) = entry {
                    spans.push((link.head.id, namespace.clone(), (**span).clone()));
                }
            }
            ControlFlow::Continue(())
        });
        reading.await?;
        let weight = size_of_val(&*spans);
        Ok(permit.hold(spans, weight))
    }

    /// What a run had spent when it ended, which outlasts the pruning of its journal.
    pub async fn spent_by(&self, run: RunId) -> Result<Option<Tally>> {
        let select = format!("SELECT {} FROM @runs WHERE run_id = $1 AND agent IS NOT NULL", COLUMNS.join(", "));
        self.db.one(sql!(select, run)).await?.as_ref().map(tally_from).transpose()
    }

    /// What the runs that have ended spent, by day, owner and agent, in that order.
    pub async fn usage(&self, scope: &Scope, query: &UsageQuery, page: Page) -> Result<Vec<DailyUsage>> {
        let columns = COLUMNS.join(", ");
        let select = format!(
            "SELECT day, owner, agent, CAST(sum(runs) AS bigint) AS runs, {} FROM (\
             SELECT {DAY} AS day, owner, agent, 1 AS runs, {columns} FROM @runs WHERE agent IS NOT NULL \
             UNION ALL SELECT day, owner, agent, runs, {columns} FROM @usage) AS spent WHERE day >= $1",
            sums()
        );
        let select = (sql!(select, query.from).and("day < ?", query.until).and_in_reach_of(scope))
            .and("owner = ?", query.owner.as_ref())
            .and("agent = ?", query.agent.as_ref())
            .push(" GROUP BY day, owner, agent ORDER BY day, owner, agent");
        let daily = |row: &Row| {
            let (day, owner, agent) = (row.get("day")?, row.get("owner")?, row.get("agent")?);
            Ok(DailyUsage { day, owner, agent, runs: count(row, "runs")?, spent: tally_from(row)? })
        };
        self.db.search(select.page(page)).await?.iter().map(daily).collect()
    }
}

/// Adds to the `SET` list of an update of a run. A zero is a null, which takes no room.
pub(super) fn set(update: Sql, run: &RunInfo, spent: &Tally) -> Sql {
    let update = update.push_with(" agent = ?", &run.spec.agent);
    COLUMNS.into_iter().zip(amounts(spent)).fold(update, |update, (column, amount)| {
        update.push(", ").push(column).push_with(" = ?", (amount > 0).then(|| amount.min(MOST).cast_signed()))
    })
}

/// Keeps what one or all of a locked thread's runs have spent, before their rows are deleted.
pub(super) async fn keep(tx: &mut Tx, thread: ThreadKey, only: Option<RunId>) -> Result<()> {
    let insert = format!(
        "INSERT INTO @usage AS kept (day, owner, agent, runs, {}) SELECT {DAY}, owner, agent, count(*), {} \
         FROM @runs WHERE thread = $1 AND agent IS NOT NULL",
        COLUMNS.join(", "),
        sums()
    );
    // In one order, so that two deletions cannot each hold a row that the other wants.
    let insert = sql!(insert, thread).and("run_id = ?", only).push(" GROUP BY 1, 2, 3 ORDER BY 1, 2, 3");
    tx.run(insert.push(&adding_up())).await
}

/// Adds the sums that are kept for one owner to another's.
pub(super) async fn reassign(tx: &mut Tx, from: &Owner, to: &Owner) -> Result<()> {
    let columns = COLUMNS.join(", ");
    let insert = format!(
        "INSERT INTO @usage AS kept (day, owner, agent, runs, {columns}) \
         SELECT day, $2, agent, runs, {columns} FROM @usage WHERE owner = $1"
    );
    tx.run(sql!(insert, from, to).push(&adding_up())).await?;
    tx.run(sql!("DELETE FROM @usage WHERE owner = $1", from)).await
}

/// The end of an insert into `usage AS kept`.
fn adding_up() -> String {
    let added = COLUMNS.map(|column| format!(", {column} = kept.{column} + excluded.{column}")).concat();
    format!(" ON CONFLICT (day, owner, agent) DO UPDATE SET runs = kept.runs + excluded.runs{added}")
}

fn sums() -> String {
    COLUMNS.map(|column| format!("CAST(coalesce(sum({column}), 0) AS bigint) AS {column}")).join(", ")
}

fn amounts(&Tally { model_calls, cached_replies, tool_calls, usage, cost, micros }: &Tally) -> [u64; 10] {
    let Usage { input, output, cache_read, cache_write, reasoning } = usage;
    [model_calls, cached_replies, tool_calls, input, output, cache_read, cache_write, reasoning, cost.0, micros]
}

fn tally_from(row: &Row) -> Result<Tally> {
    let [model_calls, cached_replies, tool_calls, input, output, cache_read, cache_write, reasoning, cost, micros] =
        COLUMNS.map(|column| count(row, column));
    Ok(Tally {
        model_calls: model_calls?,
        cached_replies: cached_replies?,
        tool_calls: tool_calls?,
        usage: Usage {
            input: input?,
            output: output?,
            cache_read: cache_read?,
            cache_write: cache_write?,
            reasoning: reasoning?,
        },
        cost: Cost(cost?),
        micros: micros?,
    })
}

fn count(row: &Row, column: &str) -> Result<u64> {
    Ok(row.optional::<i64>(column)?.map_or(0, i64::unsigned_abs))
}
