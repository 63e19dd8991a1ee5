-- No table changes. Journals may now have programs, which an older binary could not read, so it must refuse the database.
SELECT 1;
