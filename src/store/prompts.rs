//! The texts that recorded requests refer to: system prompts, lists of tools and models' settings.
//!
//! Nothing counts the references. A text that the config has is kept for good. An owner's own goes once they have no
//! run left from the time in which it was in use.
//!
//! A text is stored before the entry that names it, so a failover can cost a record its prompt but nothing else. Only
//! the config's own texts are shared between owners.

use std::{collections::HashMap, time::Duration};

use super::{
    Result, Store, codec,
    sql::{Sql, sql},
};
use crate::base::{Owner, PromptId, Timestamp};

/// A node that has stored a text takes it to be there for this long. A failover or an erasure may have removed it.
pub(crate) const PROMPT_TRUSTED_FOR: Duration = Duration::from_secs(600);

const REVIEW_AFTER: Duration = Duration::from_hours(24);
const REVIEWED_AT_ONCE: usize = 200;

impl Store {
    pub async fn keep_prompt(&self, owner: &Owner, id: PromptId, text: &str) -> Result<()> {
        let now = Timestamp::now();
        let review_at = (*owner != Owner::shared()).then(|| now + REVIEW_AFTER);
        let keep = "INSERT INTO @prompts (prompt_id, owner, used_from, used_until, review_at, body) \
             VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (owner, prompt_id) \
             DO UPDATE SET used_until = excluded.used_until, review_at = excluded.review_at";
        self.db.all(sql!(keep, id, owner, now, now + PROMPT_TRUSTED_FOR, review_at, codec::pack(text))).await.map(drop)
    }

    /// Those of them that are there, of an owner's and the config's.
    pub async fn prompts(&self, owner: &Owner, ids: &[PromptId]) -> Result<HashMap<PromptId, String>> {
        let select = sql!("SELECT prompt_id, body FROM @prompts WHERE owner IN ($1, $2)", owner, Owner::shared());
        let rows = self.db.all(select.and_in("prompt_id", ids)).await?;
        rows.iter().map(|row| Ok((row.get("prompt_id")?, row.unpack("body")?))).collect()
    }

    pub async fn drop_unused_prompts(&self) -> Result<()> {
        let due = "SELECT owner, prompt_id FROM @prompts WHERE review_at <= @now LIMIT $1";
        for row in self.db.all(sql!(due, REVIEWED_AT_ONCE)).await? {
            let (owner, id): (Owner, PromptId) = (row.get("owner")?, row.get("prompt_id")?);
            let drop_if_unused = "DELETE FROM @prompts WHERE owner = $1 AND prompt_id = $2 AND review_at <= @now \
                 AND NOT EXISTS (SELECT 1 FROM @runs WHERE @listed AND runs.owner = $1 AND created_at <= used_until \
                 AND (ending IS NULL OR updated_at >= used_from))";
            self.db.all(sql!(drop_if_unused, owner, id)).await?;
            let postpone = "UPDATE @prompts SET review_at = @now + $3 WHERE owner = $1 AND prompt_id = $2";
            self.db.all(sql!(postpone, owner, id, REVIEW_AFTER)).await?;
        }
        Ok(())
    }
}

/// Gives one owner's texts to another, who may have some of the same.
pub(super) fn reassigning(from: &Owner, to: &Owner) -> Sql {
    let copy = "INSERT INTO @prompts (prompt_id, owner, used_from, used_until, review_at, body) \
         SELECT prompt_id, $2, used_from, used_until, review_at, body FROM @prompts WHERE owner = $1 \
         ON CONFLICT (owner, prompt_id) DO UPDATE SET used_from = 0, used_until = @now";
    sql!(copy, from, to)
}
