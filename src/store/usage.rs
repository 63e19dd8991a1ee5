//! What runs have spent. The commit that ends a run puts that in its row, and adds it to the sums of its day.
//!
//! So `/usage` reads no run. A sum is spread over several rows, so that one owner's runs do not queue for one.

use std::ops::ControlFlow;

use super::{
    Result, RunRecord, Store, StoreError,
    db::Tx,
    runs,
    sql::{Row, Sql, sql},
};
use crate::{
    base::{EntryId, Owner, RunId, ThreadKey, Timestamp},
    domain::{Page, RunInfo, Scope, UsageField, UsageQuery, UsageSum},
    fairness::Held,
    thread::{Bill, Cost, Tally, Timeline, TimelineBuilder, Usage},
};

/// In both `runs` and `usage`, in the order of [`amounts`].
macro_rules! columns {
    () => {
        "model_calls, cached_replies, tool_calls, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, \
         reasoning_tokens, cost, micros, unpriced_calls, unmeasured_calls"
    };
}
pub(super) use columns;

fn column_names() -> impl Iterator<Item = &'static str> {
    columns!().split(", ")
}

/// Keeps a provider's absurd count from overflowing a sum.
pub(super) const MOST: u64 = 1 << 50;

/// How many rows a sum is spread over. A row is locked until its commit is on disk.
const PARTS: i64 = 16;

const MICROS_PER_DAY: i64 = 86_400_000_000;

impl Store {
    /// What a run's part of the journal says of its calls.
    pub async fn timeline(&self, record: &RunRecord) -> Result<Held<Timeline>> {
        let Some((first, latest)) = record.epochs else { return Ok(Held::default()) };
        let entries = first.first_entry()..latest.next().first_entry();
        let (mut commits, permit) = self.journal(record.thread, Some(EntryId(entries.start.0 - 1))).await?;
        let (places, mut builder) = (Vec::from_iter(commits.places_of(&entries)), TimelineBuilder::default());
        let reading = commits.visit(&places, 0, |_, commit| {
            commit.entries().filter(|(id, _)| entries.contains(id)).for_each(|(id, record)| builder.add(id, record));
            ControlFlow::Continue(())
        });
        reading.await?;
        let timeline = builder.finish(record.run.ending.is_none().then_some(latest));
        let weight = timeline.weight();
        Ok(permit.hold(timeline, weight))
    }

    /// What a run had spent when it ended, which outlasts the pruning of its journal.
    pub async fn spent_by(&self, run: RunId) -> Result<Tally> {
        let row = self.db.one(sql!(concat!("SELECT ", columns!(), " FROM @runs WHERE run_id = $1"), run)).await?;
        tally_from(&row.ok_or_else(|| StoreError::not_found("run", run))?)
    }

    /// What the runs that have ended spent.
    pub async fn usage(&self, scope: &Scope, query: &UsageQuery, page: Page) -> Result<Vec<UsageSum>> {
        let groups: Vec<_> = query.group_by.iter().map(|field| column_of(*field)).collect();
        let named: Vec<_> = groups.iter().map(|(value, name)| format!("{value} AS {name}")).collect();
        let values = groups.iter().map(|(value, _)| *value).collect::<Vec<_>>().join(", ");
        let select = format!("SELECT {}, {} FROM @usage WHERE day >= $1", named.join(", "), sums());
        let select = (sql!(select, query.from).and("day < ?", query.until).and_in_reach_of(scope))
            .and("owner = ?", query.owner.as_ref())
            .and("agent = ?", query.agent.as_ref())
            .push(&format!(" GROUP BY {values} ORDER BY {values}"));
        self.db.search(select.page(page)).await?.iter().map(|row| sum_from(row, &query.group_by)).collect()
    }
}

/// Its value in SQL, and its name in a row.
fn column_of(field: UsageField) -> (&'static str, &'static str) {
    match field {
        UsageField::Day => ("day", "day"),
        UsageField::Tenant => ("@tenant", "tenant"),
        UsageField::Owner => ("owner", "owner"),
        UsageField::Agent => ("agent", "agent"),
        UsageField::Model => ("model", "model"),
    }
}

fn sum_from(row: &Row, fields: &[UsageField]) -> Result<UsageSum> {
    let (day, tenant, owner, agent, model) = Default::default();
    let mut sum = UsageSum { day, tenant, owner, agent, model, runs: count(row, "runs")?, spent: tally_from(row)? };
    for field in fields {
        let (_, name) = column_of(*field);
        match field {
            UsageField::Day => sum.day = row.optional(name)?,
            UsageField::Tenant => sum.tenant = Some(row.get::<Owner>(name)?.tenant()),
            UsageField::Owner => sum.owner = row.optional(name)?,
            UsageField::Agent => sum.agent = row.optional(name)?,
            UsageField::Model => sum.model = Some(row.optional(name)?.filter(|model: &String| !model.is_empty())),
        }
    }
    Ok(sum)
}

/// Adds to the `SET` list of an update of a run. A zero is a null, which takes no room.
pub(super) fn set(update: Sql, run: &RunInfo, spent: &Tally) -> Sql {
    let update = update.push_with(" agent = ?", &run.spec.agent);
    column_names().zip(amounts(spent)).fold(update, |update, (column, amount)| {
        update.push(", ").push(column).push_with(" = ?", (amount > 0).then(|| amount.min(MOST).cast_signed()))
    })
}

/// Adds a run that ends now to the sums. Its rows come in the order of their models, so two runs cannot deadlock.
pub(super) fn addition(thread: ThreadKey, run: &RunInfo, bill: &Bill) -> Sql {
    let day = Timestamp::now().micros() / MICROS_PER_DAY * MICROS_PER_DAY;
    let by_model = bill.by_model.iter().map(|(model, tally)| (model.as_str(), 0_i64, *tally));
    let mut insert = sql!(insertion(), day, run.owner, run.spec.agent, thread.0.rem_euclid(PARTS));
    for (place, (model, runs, tally)) in [("", 1, bill.rest())].into_iter().chain(by_model).enumerate() {
        let row = insert.push(if place == 0 { "" } else { " UNION ALL" }).push(" SELECT $1, $2, $3, $4");
        let row = row.push_with(", ?", model).push_with(", ?", runs);
        let with_amount = |row: Sql, amount: u64| row.push_with(", ?", amount.min(MOST).cast_signed());
        insert = amounts(&tally).into_iter().fold(row, with_amount).push(" WHERE @allowed");
    }
    insert.push(&adding_up())
}

/// The same for a run of a locked thread that is about to be deleted under it.
pub(super) async fn add_if_unended(tx: &mut Tx, thread: ThreadKey, run: RunId, bill: &Bill) -> Result<()> {
    let unended = "SELECT run_id, thread_id, owner, spec FROM @runs WHERE run_id = $1 AND thread = $2 AND @unended";
    // A run that cannot be read can still be deleted.
    match tx.one(sql!(unended, run, thread)).await?.and_then(|row| runs::info_from(&row).ok()) {
        Some(info) => tx.run(addition(thread, &info, bill)).await,
        None => Ok(()),
    }
}

/// Adds one owner's sums to another's.
pub(super) async fn reassign(tx: &mut Tx, from: &Owner, to: &Owner) -> Result<()> {
    let theirs = format!(
        "{} SELECT day, $2, agent, part, model, runs, {} FROM @usage WHERE owner = $1 ORDER BY day, agent, part, model",
        insertion(),
        columns!()
    );
    tx.run(sql!(theirs, from, to).push(&adding_up())).await?;
    tx.run(sql!("DELETE FROM @usage WHERE owner = $1", from)).await
}

fn insertion() -> String {
    format!("INSERT INTO @usage AS sums (day, owner, agent, part, model, runs, {})", columns!())
}

/// The end of an [`insertion`].
fn adding_up() -> String {
    let added: String =
        column_names().map(|column| format!(", {column} = sums.{column} + excluded.{column}")).collect();
    format!(" ON CONFLICT (day, owner, agent, model, part) DO UPDATE SET runs = sums.runs + excluded.runs{added}")
}

fn sums() -> String {
    let sums =
        ["runs"].into_iter().chain(column_names()).map(|column| format!("CAST(sum({column}) AS bigint) AS {column}"));
    sums.collect::<Vec<_>>().join(", ")
}

fn amounts(tally: &Tally) -> [u64; 12] {
    let Usage { input, output, cache_read, cache_write, reasoning } = tally.usage;
    [
        tally.model_calls,
        tally.cached_replies,
        tally.tool_calls,
        input,
        output,
        cache_read,
        cache_write,
        reasoning,
        tally.cost.0,
        tally.micros,
        tally.unpriced_calls,
        tally.unmeasured_calls,
    ]
}

pub(super) fn tally_from(row: &Row) -> Result<Tally> {
    Ok(Tally {
        model_calls: count(row, "model_calls")?,
        cached_replies: count(row, "cached_replies")?,
        tool_calls: count(row, "tool_calls")?,
        usage: Usage {
            input: count(row, "input_tokens")?,
            output: count(row, "output_tokens")?,
            cache_read: count(row, "cache_read_tokens")?,
            cache_write: count(row, "cache_write_tokens")?,
            reasoning: count(row, "reasoning_tokens")?,
        },
        cost: Cost(count(row, "cost")?),
        micros: count(row, "micros")?,
        unpriced_calls: count(row, "unpriced_calls")?,
        unmeasured_calls: count(row, "unmeasured_calls")?,
    })
}

pub(super) fn count(row: &Row, column: &str) -> Result<u64> {
    Ok(row.optional::<i64>(column)?.map_or(0, i64::unsigned_abs))
}
