//! Moving everything from SQLite to Postgres.

use anyhow::{Context, bail, ensure};

use super::{
    Result, Store, codec,
    db::Tx,
    sql::{Row, Sql, Terms, Value, sql},
};

/// All but those that say who is alive and which migrations have been applied.
const TABLES: &str = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%' \
     AND name NOT IN ('nodes', 'harnessd_migrations') ORDER BY rowid";

const ROWS_AT_ONCE: usize = 100;

struct Column {
    name: String,
    /// Postgres's name for its type.
    kind: String,
    /// It numbers its own rows.
    counts: bool,
}

impl Store {
    /// Copies every row in one transaction, which commits only if what Postgres stored is what was
    /// read. Gives the number of rows in each table.
    pub async fn copy_to(&self, target: &Self) -> anyhow::Result<Vec<(String, usize)>> {
        ensure!(!self.is_shared() && target.is_shared(), "a copy goes from a SQLite database to a Postgres one");
        let tables =
            self.db.all(sql!(TABLES)).await?.iter().map(|row| row.get("name")).collect::<Result<Vec<String>>>()?;
        let mut tx = target.db.begin().await?;
        tx.script("SET LOCAL idle_in_transaction_session_timeout = 0").await?;
        let mut counts = Vec::new();
        for table in &tables {
            tx.run(sql!(format!("LOCK TABLE @{table}"))).await?;
            if count(tx.one(counting(table)).await?)? > 0 {
                bail!("the target already has data, in `{table}`; copy to an empty database or schema");
            }
        }
        for table in &tables {
            let copied = self.copy_table(table, &mut tx).await.with_context(|| format!("cannot copy `{table}`"))?;
            let (here, there) = (count(self.db.one(counting(table)).await?)?, count(tx.one(counting(table)).await?)?);
            ensure!([here, there] == [copied as i64; 2], "`{table}` has {here} rows, but its copy has {there}");
            counts.push((table.clone(), copied));
        }
        tx.commit().await?;
        Ok(counts)
    }

    async fn copy_table(&self, table: &str, tx: &mut Tx) -> anyhow::Result<usize> {
        let columns = columns_of(table, tx).await?;
        let names = columns.iter().map(|column| &*column.name).collect::<Vec<_>>().join(", ");
        let values = |row: &Row| columns.iter().map(|column| column.read(row)).collect::<Result<Vec<_>>>();
        let (mut copied, mut after) = (0, i64::MIN);
        loop {
            let select =
                format!("SELECT rowid AS place, {names} FROM @{table} WHERE rowid > $1 ORDER BY rowid LIMIT $2");
            let rows = self.db.all(sql!(select, after, ROWS_AT_ONCE)).await?;
            let Some(last) = rows.last() else { break };
            let read = rows.iter().map(values).collect::<Result<Vec<_>>>()?;
            let tuples = (0..rows.len()).map(|row| {
                let places = (1..=columns.len()).map(|column| format!("${}", row * columns.len() + column));
                format!("({})", places.collect::<Vec<_>>().join(", "))
            });
            let text =
                format!("INSERT INTO @{table} ({names}) VALUES {} RETURNING *", tuples.collect::<Vec<_>>().join(", "));
            let stored = tx.all(Sql { text: text.into(), values: read.concat() }).await?;
            ensure!(stored.iter().map(values).collect::<Result<Vec<_>>>()? == read, "a row changed on its way");
            (copied, after) = (copied + rows.len(), last.get("place")?);
        }
        for Column { name, .. } in columns.iter().filter(|column| column.counts) {
            let counter = format!("pg_get_serial_sequence('@{table}', '{name}')");
            tx.run(sql!(format!("SELECT setval({counter}, max({name})) FROM @{table}"))).await?;
        }
        Ok(copied)
    }
}

impl Column {
    fn read(&self, row: &Row) -> Result<Value> {
        let name = &self.name;
        Ok(match &*self.kind {
            "bigint" => Value::Int(row.optional(name)?),
            "bytea" => Value::Bytes(row.optional(name)?),
            "uuid" => Value::Uuid(row.optional(name)?),
            "text" => Value::Text(row.optional(name)?),
            "bigint[]" => Value::Terms(row.get::<Terms>(name)?.0),
            kind => return Err(codec::unreadable(format!("column `{name}` has the unexpected type {kind}"))),
        })
    }
}

async fn columns_of(table: &str, tx: &mut Tx) -> Result<Vec<Column>> {
    let select = format!(
        "SELECT attname::text AS name, format_type(atttypid, NULL) AS kind, attidentity::text AS identity \
         FROM pg_attribute WHERE attrelid = '@{table}'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
    );
    let column = |row: &Row| {
        Ok(Column {
            name: row.get("name")?,
            kind: row.get("kind")?,
            counts: !row.get::<String>("identity")?.is_empty(),
        })
    };
    tx.all(sql!(select)).await?.iter().map(column).collect()
}

fn counting(table: &str) -> Sql {
    sql!(format!("SELECT count(*) AS count FROM @{table}"))
}

fn count(row: Option<Row>) -> Result<i64> {
    row.map_or(Ok(0), |row| row.get("count"))
}
