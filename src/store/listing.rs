//! Lists of rows that may each be large. A list comes with the content of its small rows, and the
//! others are read one at a time, so no connection is held while a client reads.

use super::{
    Result, StoreError, codec,
    db::Db,
    sql::{Row, Sql, sql},
};
use crate::{
    base::json_weight,
    domain::Page,
    fairness::{Held, Permit, SMALL, offload_if_large},
};

/// A row with no more content than this comes with its list, however long that is.
const ALWAYS_INCLUDED: usize = 1 << 10;

/// What a row takes beside its content.
const PER_ROW: usize = 256;

/// How the rows of one kind are read.
pub(super) struct Table<T> {
    pub from: &'static str,
    /// Those whose size is bounded.
    pub columns: &'static str,
    /// The columns of JSON text, which a user can make large.
    pub json: &'static [&'static str],
    /// Likewise, of packed values.
    pub packed: &'static [&'static str],
    /// Appends the conditions that find this row again.
    pub identify: fn(Sql, &Row) -> Result<Sql>,
    pub decode: fn(&Row) -> Result<T>,
}

/// The rows that a query found, in its order.
pub(crate) struct Listing<T: 'static> {
    db: Db,
    table: &'static Table<T>,
    rows: Held<Vec<Row>>,
}

impl<T> Table<T> {
    /// The start of a query for a page, up to its `WHERE`.
    pub fn select(&self, page: Page) -> Sql {
        self.select_including((SMALL / page.limit.max(1)).max(ALWAYS_INCLUDED))
    }

    /// The same with each row's content, whatever its size.
    pub fn select_whole(&self) -> Sql {
        self.select_including(usize::MAX)
    }

    /// The first row that a query finds.
    pub async fn one(&'static self, db: &Db, query: Sql) -> Result<Option<Held<T>>>
    where
        T: Send,
    {
        Listing::read(db, self, || db.all(query.clone())).await?.get(0).await
    }

    fn select_including(&self, bytes: usize) -> Sql {
        let Self { columns, from, .. } = self;
        let content = || self.json.iter().chain(self.packed);
        let sizes: Vec<_> = content().map(|name| format!("coalesce(octet_length({name}), 0)")).collect();
        let size = format!("CAST({} AS bigint)", sizes.join(" + "));
        let content: String =
            content().map(|name| format!(", CASE WHEN {size} <= $1 THEN {name} END AS {name}")).collect();
        let left_out = format!("CASE WHEN {size} > $1 THEN {size} END AS left_out");
        sql!(format!("SELECT {columns}, {size} AS size, {left_out}{content} FROM {from}"), bytes)
    }

    /// How much JSON a row holds, once unpacked.
    fn text_bytes(&self, row: &Row) -> Result<usize> {
        let mut bytes = stored_bytes(row)?;
        for name in self.packed {
            bytes += row.optional::<Vec<u8>>(name)?.map_or(0, |packed| codec::unpacked_size(&packed));
        }
        Ok(bytes)
    }

    fn weight(&self, row: &Row) -> Result<usize> {
        let mut weight = PER_ROW;
        for name in self.json {
            weight += row.optional::<String>(name)?.map_or(0, |text| json_weight(text.as_bytes()));
        }
        for name in self.packed {
            if let Some(packed) = row.optional::<Vec<u8>>(name)? {
                weight += json_weight(&codec::unpacked(&packed)?);
            }
        }
        Ok(weight)
    }
}

impl<T: Send> Listing<T> {
    /// Runs a query that starts with [`Table::select`]. It is run again if its owner has to wait for room.
    pub(super) async fn read<F>(db: &Db, table: &'static Table<T>, query: impl Fn() -> F) -> Result<Self>
    where
        F: Future<Output = Result<Vec<Row>>>,
    {
        let (rows, weight) = weighed(query().await?)?;
        let rows = match Held::if_room(rows, weight) {
            Some(rows) => rows,
            None => {
                let permit = Permit::wait().await?;
                let (rows, weight) = weighed(query().await?)?;
                permit.hold(rows, weight)
            }
        };
        Ok(Self { db: db.clone(), table, rows })
    }

    /// Of rows that were picked from other listings.
    pub(super) fn of(db: &Db, table: &'static Table<T>, rows: Vec<Row>) -> Result<Self> {
        let (rows, weight) = weighed(rows)?;
        Ok(Self { db: db.clone(), table, rows: Permit::default().hold(rows, weight) })
    }

    pub(super) fn into_rows(self) -> Vec<Row> {
        self.rows.release()
    }

    /// A row as it came with the list, perhaps without its content.
    pub(super) fn listed(&self, place: usize) -> Option<&Row> {
        self.rows.get(place)
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// `None` if there is no such row, or it has been deleted since it was listed.
    pub async fn get(&self, place: usize) -> Result<Option<Held<T>>> {
        // A list of small rows would otherwise be gone through without a pause.
        tokio::task::consume_budget().await;
        let (table, Some(listed)) = (self.table, self.rows.get(place)) else { return Ok(None) };
        let stored = stored_bytes(listed)?;
        let mut permit = Permit::for_about(stored).await?;
        let whole;
        let row = if is_left_out(listed)? {
            let query = (table.identify)(table.select_whole().push(" WHERE true"), listed)?;
            whole = self.db.one(query).await?;
            whole.as_ref()
        } else {
            Some(listed)
        };
        let Some(row) = row else { return Ok(None) };
        let text_bytes = table.text_bytes(row)?;
        // What is small as it is stored may unpack to much more.
        if stored < SMALL {
            permit = Permit::for_about(text_bytes).await?;
        }
        let (value, weight) = offload_if_large(text_bytes, || ((table.decode)(row), table.weight(row))).await;
        Ok(Some(permit.hold(value?, weight?)))
    }

    /// The same, but a row that cannot be decoded is logged and passed over, so that it fails alone.
    pub async fn readable(&self, place: usize) -> Result<Option<Held<T>>> {
        match self.get(place).await {
            Err(error @ StoreError::Unreadable(_)) => {
                tracing::error!(%error, table = self.table.from, "a row is left out of a list");
                Ok(None)
            }
            outcome => outcome,
        }
    }

    /// The places of the first `most` rows that `pick` gives something for, each with that.
    pub async fn pick<K: Send>(&self, most: usize, pick: impl Fn(&T) -> Option<K> + Sync) -> Result<Vec<(usize, K)>>
    where
        T: Sync,
    {
        let mut picked = Vec::new();
        for place in 0..self.len() {
            if picked.len() == most {
                break;
            }
            if let Some(row) = self.readable(place).await? {
                picked.extend(offload_if_large(row.weight(), || pick(&row)).await.map(|key| (place, key)));
            }
        }
        Ok(picked)
    }

    /// Every readable row at once, for a caller that knows them to be few.
    pub async fn all(self) -> Result<Vec<T>> {
        let mut all = Vec::new();
        for place in 0..self.len() {
            all.extend(self.readable(place).await?.map(Held::release));
        }
        Ok(all)
    }
}

fn stored_bytes(row: &Row) -> Result<usize> {
    Ok(usize::try_from(row.get::<i64>("size")?).unwrap_or(0))
}

fn is_left_out(row: &Row) -> Result<bool> {
    Ok(row.optional::<i64>("left_out")?.is_some())
}

fn weighed(rows: Vec<Row>) -> Result<(Vec<Row>, usize)> {
    let mut weight = 0;
    for row in &rows {
        weight += PER_ROW + if is_left_out(row)? { 0 } else { stored_bytes(row)? };
    }
    Ok((rows, weight))
}
